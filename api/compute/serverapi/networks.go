package serverapi

import (
	"net"
	"net/netip"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/internal/cloud"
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

func viewNetwork(r *nova.Request, n *networks.Network) networkView {
	var dns [2]netip.Addr
	copy(dns[:], n.DNS)
	view := networkView{ID: n.ID, Label: n.Name, DNS1: nullableAddress(dns[0]), DNS2: nullableAddress(dns[1])}
	if n.CIDR.Addr().Is4() {
		view.CIDR = new(n.CIDR.String())
		view.Gateway = nullableAddress(n.Gateway)
		view.Broadcast = nullableAddress(n.Broadcast())
		view.Netmask = new(net.IP(net.CIDRMask(n.CIDR.Bits(), 32)).String())
	} else {
		view.CIDR6, view.Gateway6 = new(n.CIDR.String()), nullableAddress(n.Gateway)
	}
	if r.Caller.Admin() {
		view.Bridge = n.Bridge
	}
	return view
}

func (a *api) listNetworks(r *nova.Request) (rest.Reply, error) {
	return rest.OK("networks",
		rest.Map(a.Networks, func(item *networks.Network) networkView { return viewNetwork(r, item) })), nil
}

func (a *api) showNetwork(r *nova.Request) (rest.Reply, error) {
	network, err := a.Networks.Get(r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	return rest.OK("network", viewNetwork(r, &network)), nil
}

type addressView struct {
	Version int    `json:"version"`
	Address string `json:"addr"`
	Type    string `json:"OS-EXT-IPS:type,omitempty"`
	MAC     string `json:"OS-EXT-IPS-MAC:mac_addr,omitempty"`
}

func viewAddresses(ports []cloud.Port, extended bool) map[string][]addressView {
	byNetwork := map[string][]addressView{}
	for _, port := range ports {
		view := addressView{Version: 4, Address: port.IP.String()}
		if port.IP.Is6() {
			view.Version = 6
		}
		if extended {
			view.Type, view.MAC = "fixed", port.MAC
		}
		byNetwork[port.Network] = append(byNetwork[port.Network], view)
	}
	return byNetwork
}

func (a *api) listAddresses(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	return rest.OK("addresses", viewAddresses(server.Ports, false)), err
}

func (a *api) listAddressesOnNetwork(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	found := viewAddresses(server.Ports, false)[r.Var("label")]
	if err == nil && found == nil {
		err = fault.New(fault.NotFound, "Instance %s is not a member of network %s.", server.ID, r.Var("label"))
	}
	return rest.OK(r.Var("label"), found), err
}
