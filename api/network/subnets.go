package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

type subnetView struct {
	neutron.Standard
	NetworkID    string              `json:"network_id"`
	Version      int                 `json:"ip_version"`
	CIDR         netip.Prefix        `json:"cidr"`
	Gateway      *netip.Addr         `json:"gateway_ip"`
	DNS          []netip.Addr        `json:"dns_nameservers"`
	DHCP         bool                `json:"enable_dhcp"`
	Routes       []vm.Route          `json:"host_routes"`
	Pools        []networkdb.Pool    `json:"allocation_pools"`
	AddressMode  *networkdb.IPv6Mode `json:"ipv6_address_mode"`
	RAMode       *networkdb.IPv6Mode `json:"ipv6_ra_mode"`
	SubnetPoolID *string             `json:"subnetpool_id"`
	ServiceTypes [0]string           `json:"service_types"`
}

func viewSubnets(_ *rest.Request, _ *gorm.DB, rows []networkdb.Subnet) ([]subnetView, error) {
	return rest.Map(rows, func(s *networkdb.Subnet) subnetView {
		return subnetView{
			Standard: neutron.StandardOf(&s.Resource), NetworkID: s.NetworkID, Version: s.Version(), CIDR: s.CIDR,
			Gateway: neutron.OrNull(s.Gateway), DNS: neutron.List(s.DNS), DHCP: s.DHCP, Routes: neutron.List(s.Routes),
			Pools: neutron.List(s.Pools), AddressMode: neutron.OrNull(s.AddressMode), RAMode: neutron.OrNull(s.RAMode),
		}
	}), nil
}

type poolBody struct {
	Start string `json:"start" is:"required,min=1"`
	End   string `json:"end" is:"required,min=1"`
}

// subnetFields may be given both when a subnet is made and when it is changed.
type subnetFields struct {
	Gateway neutron.Optional[*string]         `json:"gateway_ip"`
	Pools   []poolBody                        `json:"allocation_pools"`
	DNS     neutron.Optional[[]string]        `json:"dns_nameservers"`
	Routes  neutron.Optional[[]neutron.Route] `json:"host_routes"`
	DHCP    *rest.Bool                        `json:"enable_dhcp"`

	Segment      json.RawMessage `json:"segment_id" lacks:"networks of several segments"`
	ServiceTypes json.RawMessage `json:"service_types" lacks:"service types"`
	Publish      json.RawMessage `json:"dns_publish_fixed_ip" lacks:"DNS integration"`
}

func (f *subnetFields) applyTo(s *networkdb.Subnet) error {
	var refusals []error
	parse := func(field, text string) netip.Addr {
		ip, err := neutron.Address(field, text)
		refusals = append(refusals, err)
		return ip
	}
	s.DHCP = neutron.Flag(f.DHCP, s.DHCP)
	if f.Gateway.Given {
		s.Gateway = parse("gateway_ip", *cmp.Or(f.Gateway.Value, new("")))
	}
	if f.Pools != nil {
		s.Pools = rest.Map(f.Pools, func(pool *poolBody) networkdb.Pool {
			return networkdb.Pool{Start: parse("allocation_pools", pool.Start), End: parse("allocation_pools", pool.End)}
		})
	}
	if f.DNS.Given {
		s.DNS = rest.Map(f.DNS.Value, func(text *string) netip.Addr { return parse("dns_nameservers", *text) })
	}
	if f.Routes.Given {
		routes, err := neutron.Routes("host_routes", f.Routes.Value)
		s.Routes, refusals = routes, append(refusals, err)
	}
	return cmp.Or(refusals...)
}

type newSubnet struct {
	neutron.New
	subnetFields
	NetworkID   string    `json:"network_id" is:"required"`
	CIDR        string    `json:"cidr" is:"required"`
	Version     *rest.Int `json:"ip_version"`
	AddressMode *string   `json:"ipv6_address_mode"`
	RAMode      *string   `json:"ipv6_ra_mode"`

	SubnetPool   json.RawMessage `json:"subnetpool_id" lacks:"subnet pools"`
	DefaultPool  json.RawMessage `json:"use_default_subnetpool" lacks:"subnet pools"`
	PrefixLength json.RawMessage `json:"prefixlen" lacks:"subnet pools"`
}

type subnetEdit struct {
	neutron.Edit
	subnetFields
}

func (a *api) subnetRoutes() []rest.Route {
	resource := neutron.Resource[networkdb.Subnet, subnetView]{
		Name: "subnet", Visible: networks.VisibleSubnets, Get: networks.GetSubnet, Views: viewSubnets,
		Columns: map[string]string{
			"network_id": "network_id", "cidr": "cidr", "gateway_ip": "gateway",
			"ip_version":        "CASE WHEN INSTR(cidr, ':') > 0 THEN '6' ELSE '4' END",
			"ipv6_address_mode": "address_mode", "ipv6_ra_mode": "ra_mode",
		},
		Flags: map[string]string{
			"enable_dhcp": "dhcp", "shared": "network_id IN (SELECT id FROM networks WHERE shared)",
			"router:external": "network_id IN (SELECT id FROM networks WHERE external)",
		},
		Create: neutron.Creating(a.createSubnet), Update: neutron.Updating(updateSubnet),
		Delete: func(_ *rest.Request, tx *gorm.DB, s *networkdb.Subnet) error { return networks.DeleteSubnet(tx, s) },
		MayChange: func(r *rest.Request, tx *gorm.DB, s *networkdb.Subnet) error {
			network, err := networks.GetNetwork(tx, networks.Ferry, s.NetworkID)
			return cmp.Or(err, neutron.OnlyOwner(r, &network.Resource), networks.CheckEditable(&network))
		},
	}
	return resource.Routes(a.API)
}

func parseMode(field string, text *string) (networkdb.IPv6Mode, error) {
	mode := networkdb.IPv6Mode(*cmp.Or(text, new("")))
	if !slices.Contains([]networkdb.IPv6Mode{"", networkdb.SLAAC, networkdb.DHCPv6Stateless, networkdb.DHCPv6Stateful},
		mode) {
		return mode, rest.Invalid(field, "it must be slaac, dhcpv6-stateless or dhcpv6-stateful")
	}
	return mode, nil
}

func (a *api) createSubnet(
	r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newSubnet,
) (networkdb.Subnet, error) {
	cidr, err := neutron.CIDR("cidr", body.CIDR)
	addressMode, addressErr := parseMode("ipv6_address_mode", body.AddressMode)
	raMode, raErr := parseMode("ipv6_ra_mode", body.RAMode)
	if err := cmp.Or(err, addressErr, raErr); err != nil {
		return networkdb.Subnet{}, err
	}
	subnet := networkdb.Subnet{
		Resource: standard, NetworkID: body.NetworkID, CIDR: cidr, Gateway: networks.DefaultGateway(cidr), DHCP: true,
		AddressMode: addressMode, RAMode: raMode,
	}
	if body.Version != nil && int(*body.Version) != subnet.Version() {
		return subnet, rest.Invalid("ip_version", fmt.Sprintf("the cidr %s is IPv%d", cidr, subnet.Version()))
	}
	if err := body.applyTo(&subnet); err != nil {
		return subnet, err
	}
	if body.Pools == nil {
		subnet.Pools = networks.DefaultPools(cidr, subnet.Gateway)
	}
	err = a.CreateSubnet(tx, r.Caller, &subnet)
	return subnet, err
}

func updateSubnet(_ *rest.Request, tx *gorm.DB, subnet *networkdb.Subnet, body subnetEdit) error {
	was := *subnet
	if err := body.applyTo(subnet); err != nil {
		return err
	}
	return networks.UpdateSubnet(tx, &was, subnet)
}
