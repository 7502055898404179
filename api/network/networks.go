package network

import (
	"cmp"
	"encoding/json"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

type networkView struct {
	neutron.Standard
	Status       string   `json:"status"`
	Up           bool     `json:"admin_state_up"`
	Shared       bool     `json:"shared"`
	External     bool     `json:"router:external"`
	Subnets      []string `json:"subnets"`
	MTU          int      `json:"mtu"`
	PortSecurity bool     `json:"port_security_enabled"`
	IsDefault    bool     `json:"is_default"`
	// Only administrators see the segment.
	*segmentView
}

type segmentView struct {
	Type            networkdb.NetworkType `json:"provider:network_type"`
	PhysicalNetwork *string               `json:"provider:physical_network"`
	VLAN            *int                  `json:"provider:segmentation_id"`
}

func viewNetworks(r *rest.Request, read *gorm.DB, rows []networkdb.Network) ([]networkView, error) {
	subnets, err := networks.SubnetsOf(read, rest.Map(rows, func(n *networkdb.Network) string { return n.ID })...)
	subnetIDs := map[string][]string{}
	for i := range subnets {
		subnetIDs[subnets[i].NetworkID] = append(subnetIDs[subnets[i].NetworkID], subnets[i].ID)
	}
	return rest.Map(rows, func(n *networkdb.Network) networkView {
		view := networkView{
			Standard: neutron.StandardOf(&n.Resource), Status: networks.Active, Up: !n.Disabled, Shared: n.Shared,
			External: n.External, Subnets: neutron.List(subnetIDs[n.ID]), MTU: n.MTU, PortSecurity: n.PortSecurity,
		}
		if n.Disabled {
			view.Status = networks.Down
		}
		if r.Caller.Admin() {
			view.segmentView = &segmentView{n.Type, neutron.OrNull(n.PhysicalNetwork), neutron.OrNull(n.VLAN)}
		}
		return view
	}), err
}

// networkFields may be given both when a network is made and when it is changed.
type networkFields struct {
	Up              *rest.Bool `json:"admin_state_up"`
	Shared          *rest.Bool `json:"shared"`
	External        *rest.Bool `json:"router:external"`
	PortSecurity    *rest.Bool `json:"port_security_enabled"`
	MTU             *rest.Int  `json:"mtu" is:"min=0"`
	Type            *string    `json:"provider:network_type"`
	PhysicalNetwork *string    `json:"provider:physical_network"`
	VLAN            *rest.Int  `json:"provider:segmentation_id" is:"min=0"`

	Segments    json.RawMessage `json:"segments" lacks:"networks of several segments"`
	Zones       json.RawMessage `json:"availability_zone_hints" lacks:"availability zones for networks"`
	DNSDomain   json.RawMessage `json:"dns_domain" lacks:"DNS integration"`
	QoS         json.RawMessage `json:"qos_policy_id" lacks:"QoS policies"`
	Transparent json.RawMessage `json:"vlan_transparent" lacks:"VLAN transparency"`
	IsDefault   json.RawMessage `json:"is_default" lacks:"a default external network"`
}

func (f *networkFields) applyTo(r *rest.Request, n *networkdb.Network) error {
	was := *n
	n.Disabled, n.PortSecurity = !neutron.Flag(f.Up, !n.Disabled), neutron.Flag(f.PortSecurity, n.PortSecurity)
	n.Shared, n.External = neutron.Flag(f.Shared, n.Shared), neutron.Flag(f.External, n.External)
	n.MTU, n.VLAN = int(*cmp.Or(f.MTU, new(rest.Int(n.MTU)))), int(*cmp.Or(f.VLAN, new(rest.Int(n.VLAN))))
	n.Type = networkdb.NetworkType(*cmp.Or(f.Type, new(string(n.Type))))
	n.PhysicalNetwork = *cmp.Or(f.PhysicalNetwork, &n.PhysicalNetwork)
	return cmp.Or(neutron.OnlyAdmin(r, "shared", n.Shared != was.Shared),
		neutron.OnlyAdmin(r, "router:external", n.External != was.External),
		neutron.OnlyAdmin(r, "the provider attributes", !sameSegment(n, &was)))
}

func sameSegment(a, b *networkdb.Network) bool {
	return a.Type == b.Type && a.PhysicalNetwork == b.PhysicalNetwork && a.VLAN == b.VLAN
}

type newNetwork struct {
	neutron.New
	networkFields
}

type networkEdit struct {
	neutron.Edit
	networkFields
}

func (a *api) networkRoutes() []rest.Route {
	resource := neutron.Resource[networkdb.Network, networkView]{
		Name: "network", Visible: networks.VisibleNetworks, Get: networks.GetNetwork, Views: viewNetworks,
		Columns: map[string]string{"status": "CASE WHEN disabled THEN 'DOWN' ELSE 'ACTIVE' END"},
		Flags: map[string]string{
			"admin_state_up": "NOT disabled", "shared": "shared", "router:external": "external",
			"port_security_enabled": "port_security",
		},
		Create: neutron.Creating(a.createNetwork), Update: neutron.Updating(a.updateNetwork),
		Delete: func(_ *rest.Request, tx *gorm.DB, n *networkdb.Network) error { return networks.DeleteNetwork(tx, n) },
		MayChange: func(r *rest.Request, _ *gorm.DB, n *networkdb.Network) error {
			return cmp.Or(neutron.OnlyOwner(r, &n.Resource), networks.CheckEditable(n))
		},
	}
	return resource.Routes(a.API)
}

func (a *api) createNetwork(
	r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newNetwork,
) (networkdb.Network, error) {
	network := networkdb.Network{Resource: standard, PortSecurity: true}
	err := body.applyTo(r, &network)
	if err == nil {
		err = a.CreateNetwork(tx, &network)
	}
	return network, err
}

func (a *api) updateNetwork(r *rest.Request, tx *gorm.DB, network *networkdb.Network, body networkEdit) error {
	was := *network
	if err := body.applyTo(r, network); err != nil {
		return err
	} else if !sameSegment(network, &was) {
		return fault.New(fault.Invalid, "The provider attributes of a network cannot change.")
	}
	return a.UpdateNetwork(tx, &was, network)
}
