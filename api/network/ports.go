package network

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

type optionBody struct {
	Name string `json:"opt_name" is:"required,max=64"`
	// A null value takes the option away.
	Value     *string  `json:"opt_value" is:"required"`
	IPVersion rest.Int `json:"ip_version"`
}

// portFields may be given both when a port is made and when it is changed.
type portFields struct {
	Up           *rest.Bool                      `json:"admin_state_up"`
	MAC          *string                         `json:"mac_address"`
	FixedIPs     []neutron.FixedIP               `json:"fixed_ips"`
	DeviceID     *string                         `json:"device_id"`
	DeviceOwner  *string                         `json:"device_owner"`
	Groups       neutron.Optional[[]string]      `json:"security_groups"`
	PortSecurity *rest.Bool                      `json:"port_security_enabled"`
	AddressPairs neutron.Optional[[]addressPair] `json:"allowed_address_pairs"`
	DHCPOptions  []optionBody                    `json:"extra_dhcp_opts"`
	Host         neutron.Optional[*string]       `json:"binding:host_id"`
	VNICType     string                          `json:"binding:vnic_type" enum:"normal"`

	Profile   json.RawMessage `json:"binding:profile" lacks:"binding profiles"`
	DNSName   json.RawMessage `json:"dns_name" lacks:"DNS integration"`
	DNSDomain json.RawMessage `json:"dns_domain" lacks:"DNS integration"`
	QoS       json.RawMessage `json:"qos_policy_id" lacks:"QoS policies"`
	Uplink    json.RawMessage `json:"propagate_uplink_status" lacks:"SR-IOV"`
}

// applyTo leaves out the addresses and the port security, whose defaults are the network's.
func (f *portFields) applyTo(r *rest.Request, port *networkdb.Port) (err error) {
	port.Disabled, port.MAC = !neutron.Flag(f.Up, !port.Disabled), *cmp.Or(f.MAC, &port.MAC)
	if port.ServerID == "" {
		port.DeviceID, port.DeviceOwner = *cmp.Or(f.DeviceID, &port.DeviceID), *cmp.Or(f.DeviceOwner, &port.DeviceOwner)
	} else if *cmp.Or(f.DeviceID, &port.ServerID) != port.ServerID ||
		*cmp.Or(f.DeviceOwner, new(serverOwner)) != serverOwner {
		return networkdb.Refuse(fault.Conflict, "PortBound",
			"Port %s is attached to server %s. Detach it to change its device_id or device_owner.", port.ID, port.ServerID)
	}
	if f.Groups.Given {
		port.Groups = neutron.List(f.Groups.Value)
	}
	if f.AddressPairs.Given {
		port.AddressPairs, err = parsePairs(f.AddressPairs.Value)
	}
	if err := cmp.Or(err, f.applyOptions(port)); err != nil || !f.Host.Given {
		return err
	}
	host := *cmp.Or(f.Host.Value, new(""))
	err = neutron.OnlyAdmin(r, "binding:host_id", host != "" || port.Host != "")
	port.Host = host
	return err
}

func parsePairs(given []addressPair) (pairs []networkdb.AddressPair, err error) {
	const field = "allowed_address_pairs"
	for _, item := range given {
		pair := networkdb.AddressPair{MAC: item.MAC, Bare: !strings.Contains(item.IP, "/")}
		if pair.Bare {
			var ip netip.Addr
			ip, err = neutron.Address(field, item.IP)
			pair.Prefix = netip.PrefixFrom(ip, ip.BitLen())
		} else {
			pair.Prefix, err = neutron.CIDR(field, item.IP)
		}
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, pair)
	}
	return pairs, nil
}

// applyOptions changes the options that are named, and keeps the others, as Neutron does.
func (f *portFields) applyOptions(port *networkdb.Port) error {
	kept := slices.Clone(port.DHCPOptions)
	var given []networkdb.DHCPOption
	for _, body := range f.DHCPOptions {
		version := int(cmp.Or(body.IPVersion, 4))
		if version != 4 && version != 6 {
			return rest.Invalid("extra_dhcp_opts", "an ip_version must be 4 or 6")
		}
		kept = slices.DeleteFunc(kept, func(o networkdb.DHCPOption) bool {
			return o.Name == body.Name && o.IPVersion == version
		})
		if body.Value != nil {
			given = append(given, networkdb.DHCPOption{Name: body.Name, Value: *body.Value, IPVersion: version})
		}
	}
	port.DHCPOptions = slices.Concat(kept, given)
	return nil
}

type newPort struct {
	neutron.New
	portFields
	NetworkID string `json:"network_id" is:"required"`
}

type portEdit struct {
	neutron.Edit
	portFields
}

func (a *api) portRoutes() []rest.Route {
	resource := neutron.Resource[networkdb.Port, portView]{
		Name: "port", Visible: networks.VisiblePorts, Get: networks.GetPort, Views: viewPorts,
		Columns: map[string]string{
			"network_id": "network_id", "mac_address": "mac",
			"device_id":    "CASE WHEN server_id = '' THEN device_id ELSE server_id END",
			"device_owner": "CASE WHEN server_id = '' THEN device_owner ELSE '" + serverOwner + "' END",
		},
		Flags:   map[string]string{"admin_state_up": "NOT disabled", "port_security_enabled": "port_security"},
		Filters: portFilters, Sieve: bySubstring,
		Order:  []db.SortKey{{SQL: "COALESCE(created_at, '')"}, {SQL: "server_id"}, {SQL: "position"}},
		Create: neutron.Creating(createPort), Update: neutron.Updating(updatePort),
		Delete: func(_ *rest.Request, tx *gorm.DB, p *networkdb.Port) error { return networks.RemovePort(tx, p) },
		// The owner of a network may clear other projects' ports off it, but not change them.
		MayChange: func(r *rest.Request, _ *gorm.DB, p *networkdb.Port) error {
			if r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "/ports/"+p.ID) && r.Var("tag") == "" {
				return nil
			}
			return neutron.OnlyOwner(r, &p.Resource)
		},
	}
	return resource.Routes(a.API)
}

func createPort(r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newPort) (networkdb.Port, error) {
	port := networkdb.Port{Resource: standard}
	network, networkErr := networks.GetNetwork(tx, r.Caller, body.NetworkID)
	wanted, addressesErr := neutron.FixedIPs("fixed_ips", body.FixedIPs)
	if err := cmp.Or(body.applyTo(r, &port), addressesErr, networkErr); err != nil {
		return port, err
	}
	if err := networks.CheckDevice(tx, &networkdb.Port{}, &port); err != nil {
		return port, err
	}
	return networks.CreatePort(tx, r.Caller, &network,
		networks.NewPort{Port: port, FixedIPs: wanted, Security: (*bool)(body.PortSecurity)})
}

func updatePort(r *rest.Request, tx *gorm.DB, port *networkdb.Port, body portEdit) error {
	was := *port
	port.PortSecurity = neutron.Flag(body.PortSecurity, port.PortSecurity)
	wanted, err := neutron.FixedIPs("fixed_ips", body.FixedIPs)
	if err := cmp.Or(body.applyTo(r, port), err); err != nil {
		return err
	}
	return networks.UpdatePort(tx, r.Caller, &was, port, wanted)
}
