package serverapi

import (
	"cmp"
	"net"
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

type networkView struct {
	ID        string  `json:"id"`
	Label     string  `json:"label"`
	CIDR      *string `json:"cidr"`
	Netmask   *string `json:"netmask"`
	Gateway   *string `json:"gateway"`
	Broadcast *string `json:"broadcast"`
	CIDR6     *string `json:"cidr_v6"`
	Gateway6  *string `json:"gateway_v6"`
	DNS1      *string `json:"dns1"`
	DNS2      *string `json:"dns2"`
	// Bridge is shown only to administrators.
	Bridge string `json:"bridge,omitempty"`
}

func nullableAddress(address netip.Addr) *string {
	if !address.IsValid() {
		return nil
	}
	return new(address.String())
}

// viewNetwork shows the first subnet of each IP version.
func viewNetwork(r *nova.Request, n *networkdb.Network, subnets []networkdb.Subnet) networkView {
	view := networkView{ID: n.ID, Label: n.Name}
	var nameServers []netip.Addr
	for _, s := range subnets {
		switch {
		case s.Version() == 4 && view.CIDR == nil:
			view.CIDR, view.Gateway = new(s.CIDR.String()), nullableAddress(s.Gateway)
			view.Broadcast = nullableAddress(config.FlatNetwork{CIDR: s.CIDR}.Broadcast())
			view.Netmask = new(net.IP(net.CIDRMask(s.CIDR.Bits(), 32)).String())
		case s.Version() == 6 && view.CIDR6 == nil:
			view.CIDR6, view.Gateway6 = new(s.CIDR.String()), nullableAddress(s.Gateway)
		}
		nameServers = append(nameServers, s.DNS...)
	}
	var dns [2]netip.Addr
	copy(dns[:], nameServers)
	view.DNS1, view.DNS2 = nullableAddress(dns[0]), nullableAddress(dns[1])
	if r.Caller.Admin() {
		view.Bridge = n.Bridge
	}
	return view
}

// viewNetworks shows the networks that a query finds, the default first.
func (a *api) viewNetworks(r *nova.Request, query *gorm.DB) ([]networkView, error) {
	found, networksErr := db.All[networkdb.Network](query.Order("default_rank = 0, default_rank, ordinal"))
	subnets, err := db.All[networkdb.Subnet](networks.VisibleSubnets(a.DB.Read(r.Context()), r.Caller).
		Where("network_id IN ?", rest.Map(found, func(n *networkdb.Network) string { return n.ID })).Order("ordinal"))
	byNetwork := map[string][]networkdb.Subnet{}
	for _, subnet := range subnets {
		byNetwork[subnet.NetworkID] = append(byNetwork[subnet.NetworkID], subnet)
	}
	return rest.Map(found, func(n *networkdb.Network) networkView { return viewNetwork(r, n, byNetwork[n.ID]) }),
		cmp.Or(networksErr, err)
}

func (a *api) listNetworks(r *nova.Request) (rest.Reply, error) {
	views, err := a.viewNetworks(r, networks.UsableNetworks(a.DB.Read(r.Context()), r.Caller.ProjectID))
	return rest.OK("networks", views), err
}

func (a *api) showNetwork(r *nova.Request) (rest.Reply, error) {
	views, err := a.viewNetworks(r,
		networks.VisibleNetworks(a.DB.Read(r.Context()), r.Caller).Where("id = ?", r.Var("id")))
	if err != nil {
		return rest.Reply{}, err
	} else if len(views) == 0 {
		return rest.Reply{}, fault.New(fault.NotFound, "Network %s could not be found.", r.Var("id"))
	}
	return rest.OK("network", views[0]), nil
}
