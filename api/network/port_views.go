package network

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

// serverOwner is the device_owner of a server's port.
const serverOwner = "compute:nova"

type portView struct {
	neutron.Standard
	NetworkID    string            `json:"network_id"`
	Status       string            `json:"status"`
	StatusReason string            `json:"status_reason,omitempty"`
	Up           bool              `json:"admin_state_up"`
	MAC          string            `json:"mac_address"`
	FixedIPs     []neutron.FixedIP `json:"fixed_ips"`
	DeviceID     string            `json:"device_id"`
	DeviceOwner  string            `json:"device_owner"`
	Groups       []string          `json:"security_groups"`
	PortSecurity bool              `json:"port_security_enabled"`
	AddressPairs []addressPair     `json:"allowed_address_pairs"`
	DHCPOptions  []optionView      `json:"extra_dhcp_opts"`
	VNICType     string            `json:"binding:vnic_type"`
	// Only administrators see the binding.
	*bindingView
}

type addressPair struct {
	IP  string `json:"ip_address" is:"required,min=1"`
	MAC string `json:"mac_address"`
}

type optionView struct {
	Name      string `json:"opt_name"`
	Value     string `json:"opt_value"`
	IPVersion int    `json:"ip_version"`
}

type bindingView struct {
	Host    string   `json:"binding:host_id"`
	VIFType string   `json:"binding:vif_type"`
	Profile struct{} `json:"binding:profile"`
	Details struct {
		Filtered bool   `json:"port_filter,omitempty"`
		Bridge   string `json:"bridge_name,omitempty"`
	} `json:"binding:vif_details"`
}

// portUser is what a port's view needs of its server.
type portUser struct {
	ID, Host string
	Running  bool
}

func viewPorts(r *rest.Request, read *gorm.DB, rows []networkdb.Port) ([]portView, error) {
	distinct := func(of func(*networkdb.Port) string) []string {
		return slices.Compact(slices.Sorted(slices.Values(rest.Map(rows, of))))
	}
	subnets, subnetsErr := networks.SubnetsOf(read, distinct(func(p *networkdb.Port) string { return p.NetworkID })...)
	servers, err := db.All[portUser](read.Table("servers").Select("id", "host", "running").
		Where("id IN ?", distinct(func(p *networkdb.Port) string { return p.ServerID })))
	if err := cmp.Or(subnetsErr, err, networkdb.AddDetails(read, rows)); err != nil {
		return nil, err
	}
	users := map[string]portUser{}
	for _, server := range servers {
		users[server.ID] = server
	}
	return rest.Map(rows, func(port *networkdb.Port) portView {
		view := viewPort(port, subnets, users[port.ServerID].Running)
		if r.Caller.Admin() {
			view.bindingView = viewBinding(port, cmp.Or(port.Host, users[port.ServerID].Host))
		}
		return view
	}), nil
}

func viewPort(port *networkdb.Port, subnets []networkdb.Subnet, running bool) portView {
	view := portView{
		Standard: neutron.StandardOf(&port.Resource), NetworkID: port.NetworkID, Up: !port.Disabled, MAC: port.MAC,
		FixedIPs: neutron.ViewFixedIPs(subnets, port), DeviceID: port.DeviceID, DeviceOwner: port.DeviceOwner,
		Groups: neutron.List(port.Groups), PortSecurity: port.PortSecurity, VNICType: "normal",
		DHCPOptions: rest.Map(port.DHCPOptions, func(o *networkdb.DHCPOption) optionView { return optionView(*o) }),
		AddressPairs: rest.Map(port.AddressPairs, func(pair *networkdb.AddressPair) addressPair {
			if pair.Bare {
				return addressPair{pair.Prefix.Addr().String(), pair.MAC}
			}
			return addressPair{pair.Prefix.String(), pair.MAC}
		}),
	}
	view.Status, view.StatusReason = networks.PortStatus(port, running)
	if port.ServerID != "" {
		view.DeviceID, view.DeviceOwner = port.ServerID, serverOwner
	}
	return view
}

func viewBinding(port *networkdb.Port, host string) *bindingView {
	view := bindingView{Host: host}
	switch {
	case host == "":
		view.VIFType = "unbound"
	case port.UnderOVN():
		view.VIFType, view.Details.Filtered, view.Details.Bridge = "ovs", true, "br-int"
	default:
		view.VIFType, view.Details.Bridge = "bridge", port.Settings.Bridge
	}
	return &view
}
