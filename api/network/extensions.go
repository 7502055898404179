package network

import (
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

type extension struct {
	alias, name, description string
	// needsOVN hides the extension in a cloud with only flat networks, so that clients do not offer it.
	needsOVN bool
}

var extensions = []extension{
	{"allowed-address-pairs", "Allowed Address Pairs", "A port's guest may use further addresses.", true},
	{"binding", "Port Binding", "Administrators see the host of a port.", false},
	{"ext-gw-mode", "Router Gateway Modes", "A router's gateway may have SNAT turned off.", true},
	{"external-net", "External Networks", "A network may carry gateways and floating IPs.", false},
	{"extra_dhcp_opt", "Extra DHCP Options", "A port may have DHCP options of its own.", true},
	{"extraroute", "Extra Routes", "A router may have static routes.", true},
	{"extraroute-atomic", "Atomic Extra Routes", "A router's routes can be added and removed one by one.", true},
	{"fip-port-details", "Floating IP Port Details", "A floating IP shows its port.", true},
	{"ip-substring-filtering", "IP Substring Filtering", "Ports can be found by part of an address.", false},
	{"net-mtu", "Network MTU", "A network shows its MTU.", false},
	{"net-mtu-writable", "Writable Network MTU", "A network's MTU can be set.", true},
	{"pagination", "Pagination", "Lists take a limit and a marker.", false},
	{"port-security", "Port Security", "A port's filter can be turned off.", true},
	{"port-security-groups-filtering", "Port Filtering by Group", "Ports can be found by security group.", true},
	{"project-id", "Project ID", "Resources have a project_id beside their tenant_id.", false},
	{"provider", "Provider Networks", "A network may be a physical one, flat or in a VLAN.", true},
	{"quota_details", "Quota Details", "Quotas show their usage.", false},
	{"quotas", "Quotas", "Projects have limits on their networks.", false},
	{"revision-if-match", "Revision Conditions", "A change may name the revision that it expects.", false},
	{"router", "Routers", "Routers join subnets, and carry floating IPs.", true},
	{"security-group", "Security Groups", "Rules say which traffic a port allows.", true},
	{"sorting", "Sorting", "Lists take a sort_key and a sort_dir.", false},
	{"standard-attr-description", "Descriptions", "Resources have a description.", false},
	{"standard-attr-revisions", "Revisions", "Resources count their changes.", false},
	{"standard-attr-tag", "Tags", "Resources have tags.", false},
	{"standard-attr-timestamp", "Timestamps", "Resources say when they were made and changed.", false},
	{"stateful-security-group", "Stateless Security Groups", "A security group may track no connections.", true},
}

type extensionView struct {
	Alias       string       `json:"alias"`
	Name        string       `json:"name"`
	Description string       `json:"description"`
	Updated     string       `json:"updated"`
	Links       [0]rest.Link `json:"links"`
}

func (a *api) offered() (views []extensionView) {
	for _, e := range extensions {
		if !e.needsOVN || a.Settings.HasOVN() {
			views = append(views,
				extensionView{Alias: e.alias, Name: e.name, Description: e.description, Updated: "2026-12-31T00:00:00Z"})
		}
	}
	return views
}

func (a *api) listExtensions(*rest.Request) (rest.Reply, error) {
	return rest.OK("extensions", a.offered()), nil
}

func (a *api) showExtension(r *rest.Request) (rest.Reply, error) {
	for _, view := range a.offered() {
		if view.Alias == r.Var("alias") {
			return rest.OK("extension", view), nil
		}
	}
	return rest.Reply{}, networkdb.Refuse(fault.NotFound, "ExtensionNotFound",
		"Extension with alias %s does not exist.", r.Var("alias"))
}
