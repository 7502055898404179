package configdrive

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/internal/cloud/vm"
)

type networkData struct {
	Links    []link    `json:"links"`
	Networks []network `json:"networks"`
	Services []service `json:"services"`
}

type link struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	MAC    string `json:"ethernet_mac_address"`
	PortID string `json:"vif_id"`
	// MTU is null, as in Nova for a network that names none.
	MTU *int `json:"mtu"`
}

type network struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Link      string    `json:"link"`
	NetworkID string    `json:"network_id"`
	Address   string    `json:"ip_address"`
	Netmask   string    `json:"netmask"`
	Routes    []route   `json:"routes"`
	Services  []service `json:"services"`
}

type route struct {
	Network string `json:"network"`
	Netmask string `json:"netmask"`
	Gateway string `json:"gateway"`
}

type service struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// describeNetworks gives each NIC its static addresses. The first gateway of each address family becomes the
// default route. A NIC with no address is only a link.
func describeNetworks(serverID string, nics []vm.NIC) networkData {
	data := networkData{Links: []link{}, Networks: []network{}, Services: []service{}}
	routed := map[string]bool{}
	for i, nic := range nics {
		l := link{ID: fmt.Sprint("link", i), Type: "phy", MAC: nic.MAC, PortID: nic.PortID(serverID)}
		if nic.MTU > 0 {
			l.MTU = &nic.MTU
		}
		data.Links = append(data.Links, l)
		for _, address := range nic.Addresses() {
			n := describeAddress(address, routed)
			n.ID, n.Link, n.NetworkID = fmt.Sprint("network", len(data.Networks)), l.ID, nic.NetworkID
			data.Networks = append(data.Networks, n)
			for _, s := range n.Services {
				if !slices.Contains(data.Services, s) {
					data.Services = append(data.Services, s)
				}
			}
		}
	}
	return data
}

// describeAddress records in routed that the address's family has its default route.
func describeAddress(address vm.NICAddress, routed map[string]bool) network {
	n := network{
		Type: "ipv4", Address: address.Address.Addr().String(), Netmask: netmask(address.Address),
		Routes: []route{}, Services: []service{},
	}
	everywhere := netip.PrefixFrom(address.Address.Addr(), 0).Masked()
	if everywhere.Addr().Is6() {
		n.Type = "ipv6"
	}
	routes := slices.Clone(address.Routes)
	if address.Gateway.IsValid() { // A subnet's own default route comes before its gateway, as with DHCP.
		routes = append(routes, vm.Route{Destination: everywhere, NextHop: address.Gateway})
	}
	for _, r := range routes {
		if r.Destination == everywhere && routed[n.Type] {
			continue
		}
		routed[n.Type] = routed[n.Type] || r.Destination == everywhere
		n.Routes = append(n.Routes, route{r.Destination.Addr().String(), netmask(r.Destination), r.NextHop.String()})
	}
	for _, dns := range address.DNS {
		n.Services = append(n.Services, service{"dns", dns.String()})
	}
	return n
}

func netmask(prefix netip.Prefix) string {
	mask, _ := netip.AddrFromSlice(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()))
	return mask.String()
}

// device names no bus, since a new guest's drive is made before its NICs have slots. A guest finds one by its MAC.
type device struct {
	Type    string   `json:"type"`
	Bus     string   `json:"bus"`
	Address string   `json:"address"`
	MAC     string   `json:"mac"`
	Tags    []string `json:"tags"`
}

func taggedDevices(nics []vm.NIC) []device {
	devices := []device{}
	for _, nic := range nics {
		if nic.Tag != "" {
			devices = append(devices, device{
				Type: "nic", Bus: "none", Address: "none", MAC: nic.MAC, Tags: []string{nic.Tag},
			})
		}
	}
	return devices
}
