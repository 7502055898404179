package configdrive

import (
	"fmt"
	"net"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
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

// describeNetworks gives each NIC its static address. The first gateway of each address family becomes the
// default route.
func describeNetworks(serverID string, nics []vm.NIC) networkData {
	data := networkData{Links: []link{}, Networks: []network{}, Services: []service{}}
	routed := map[string]bool{}
	for i, nic := range nics {
		ip, family, anyAddress := nic.Address.Addr(), "ipv4", "0.0.0.0"
		if ip.Is6() {
			family, anyAddress = "ipv6", "::"
		}
		n := network{
			ID:        fmt.Sprint("network", i),
			Type:      family,
			Link:      fmt.Sprint("link", i),
			NetworkID: nic.NetworkID,
			Address:   ip.String(),
			Netmask:   net.IP(net.CIDRMask(nic.Address.Bits(), ip.BitLen())).String(),
			Routes:    []route{},
			Services:  []service{},
		}
		if nic.Gateway.IsValid() && !routed[family] {
			n.Routes, routed[family] = []route{{anyAddress, anyAddress, nic.Gateway.String()}}, true
		}
		for _, dns := range nic.DNS {
			s := service{"dns", dns.String()}
			n.Services = append(n.Services, s)
			if !slices.Contains(data.Services, s) {
				data.Services = append(data.Services, s)
			}
		}
		data.Links = append(data.Links, link{
			ID: n.Link, Type: "phy", MAC: nic.MAC, PortID: cloud.PortID(serverID, nic.MAC),
		})
		data.Networks = append(data.Networks, n)
	}
	return data
}
