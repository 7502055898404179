package routerapi

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/routers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

type floatingView struct {
	neutron.Standard
	Status          string       `json:"status"`
	NetworkID       string       `json:"floating_network_id"`
	Address         netip.Addr   `json:"floating_ip_address"`
	PortID          *string      `json:"port_id"`
	FixedAddress    *netip.Addr  `json:"fixed_ip_address"`
	RouterID        *string      `json:"router_id"`
	Port            *portDetails `json:"port_details"`
	PortForwardings [0]struct{}  `json:"port_forwardings"`
}

type portDetails struct {
	Name        string `json:"name"`
	NetworkID   string `json:"network_id"`
	MAC         string `json:"mac_address"`
	Up          bool   `json:"admin_state_up"`
	Status      string `json:"status"`
	DeviceID    string `json:"device_id"`
	DeviceOwner string `json:"device_owner"`
}

func (a *api) floatingIPs() *neutron.Resource[networkdb.FloatingIP, floatingView] {
	return &neutron.Resource[networkdb.FloatingIP, floatingView]{
		Name:  "floatingip",
		Get:   routers.FindFloating,
		Views: viewFloating,
		Columns: map[string]string{
			"floating_network_id": "network_id", "floating_ip_address": "address", "port_id": "port_id",
			"fixed_ip_address": "fixed_address", "router_id": "router_id",
		},
		SkipsUnknownFilters: true,
		Create:              neutron.Creating(a.createFloating),
		Update:              neutron.Updating(updateFloating),
		Delete: func(_ *rest.Request, tx *gorm.DB, floating *networkdb.FloatingIP) error {
			return routers.Release(tx, floating)
		},
	}
}

func viewFloating(r *rest.Request, read *gorm.DB, rows []networkdb.FloatingIP) ([]floatingView, error) {
	details, detailsErr := detailsOf(r, read, rest.Map(rows, func(f *networkdb.FloatingIP) string { return f.PortID }))
	working, err := routers.Working(read, rest.Map(rows, func(f *networkdb.FloatingIP) string { return f.RouterID }))
	return rest.Map(rows, func(f *networkdb.FloatingIP) floatingView {
		view := floatingView{
			Standard: neutron.StandardOf(&f.Resource), Status: networks.Down, NetworkID: f.NetworkID, Address: f.Address,
			PortID: neutron.OrNull(f.PortID), FixedAddress: neutron.OrNull(f.FixedAddress),
			RouterID: neutron.OrNull(f.RouterID), Port: details[f.PortID],
		}
		if slices.Contains(working, f.RouterID) {
			view.Status = networks.Active
		}
		return view
	}), cmp.Or(detailsErr, err)
}

// detailsOf leaves out another project's port, to which only an administrator can have led a floating address.
func detailsOf(r *rest.Request, read *gorm.DB, portIDs []string) (map[string]*portDetails, error) {
	ports, portsErr := db.All[networkdb.Port](read.Where("id IN ?", portIDs))
	var running []string
	err := read.Table("servers").
		Where("running AND id IN ?", rest.Map(ports, func(p *networkdb.Port) string { return p.ServerID })).
		Pluck("id", &running).Error
	details := map[string]*portDetails{}
	for i := range ports {
		port := &ports[i]
		if !port.OwnedBy(r.Caller) {
			continue
		}
		status, _ := networks.PortStatus(port, slices.Contains(running, port.ServerID))
		details[port.ID] = &portDetails{
			port.Name, port.NetworkID, port.MAC, !port.Disabled, status, port.DeviceID, port.DeviceOwner,
		}
		if port.ServerID != "" {
			details[port.ID].DeviceID, details[port.ID].DeviceOwner = port.ServerID, "compute:nova"
		}
	}
	return details, cmp.Or(portsErr, err)
}

// association has the attributes that both make and change a floating address.
type association struct {
	PortID       neutron.Optional[*string] `json:"port_id"`
	FixedAddress *string                   `json:"fixed_ip_address"`

	QoSPolicyID json.RawMessage `json:"qos_policy_id" lacks:"QoS policies"`
	DNSName     json.RawMessage `json:"dns_name" lacks:"DNS records"`
	DNSDomain   json.RawMessage `json:"dns_domain" lacks:"DNS records"`
	Distributed json.RawMessage `json:"distributed" lacks:"distributed floating IPs"`
}

func (a *association) applyTo(r *rest.Request, tx *gorm.DB, floating *networkdb.FloatingIP) error {
	fixed, err := neutron.Address("floatingip.fixed_ip_address", rest.OrEmpty(a.FixedAddress))
	switch portID := rest.OrEmpty(a.PortID.Value); {
	case err != nil:
		return err
	case portID != "":
		return routers.Associate(tx, r.Caller, floating, portID, fixed)
	case fixed.IsValid():
		return rest.Invalid("floatingip.fixed_ip_address", "it cannot be given without a port_id")
	case a.PortID.Given && floating.PortID != "":
		return routers.Disassociate(tx, floating)
	}
	return nil
}

type newFloating struct {
	neutron.New
	association
	NetworkID string  `json:"floating_network_id" is:"required,min=1"`
	SubnetID  *string `json:"subnet_id"`
	Address   *string `json:"floating_ip_address"`
}

func (a *api) createFloating(
	r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newFloating,
) (networkdb.FloatingIP, error) {
	floating := networkdb.FloatingIP{Resource: standard, NetworkID: body.NetworkID}
	address, err := neutron.Address("floatingip.floating_ip_address", rest.OrEmpty(body.Address))
	if err = cmp.Or(a.RequireOVN("floating IPs"), err); err == nil {
		err = routers.Allocate(
			tx,
			r.Caller,
			&floating,
			networks.FixedIP{SubnetID: rest.OrEmpty(body.SubnetID), IP: address},
		)
	}
	if err == nil {
		err = body.applyTo(r, tx, &floating)
	}
	return floating, err
}

type floatingEdit struct {
	neutron.Edit
	association
}

func updateFloating(r *rest.Request, tx *gorm.DB, floating *networkdb.FloatingIP, body floatingEdit) error {
	return body.applyTo(r, tx, floating)
}
