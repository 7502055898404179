// Package configdrive lays out an OpenStack config drive, from which cloud-init and cloudbase-init
// take a guest's name, key, addresses and user data. Not for import by other programs.
package configdrive

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// Label is how guests find the drive.
const Label = "config-2"

// versions are the folders that hold the files. A reader looks for a dated one that it knows first.
var versions = []string{"2018-08-27", "latest"}

type metaData struct {
	UUID        string            `json:"uuid"`
	Name        string            `json:"name"`
	Hostname    string            `json:"hostname"`
	ProjectID   string            `json:"project_id"`
	LaunchIndex int               `json:"launch_index"`
	Meta        map[string]string `json:"meta,omitempty"`
	PublicKeys  map[string]string `json:"public_keys,omitempty"`
}

type networkData struct {
	Links    []link    `json:"links"`
	Networks []network `json:"networks"`
	Services []service `json:"services"`
}

type link struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	MAC  string `json:"ethernet_mac_address"`
}

type network struct {
	ID        string  `json:"id"`
	Type      string  `json:"type"`
	Link      string  `json:"link"`
	NetworkID string  `json:"network_id"`
	Address   string  `json:"ip_address"`
	Netmask   string  `json:"netmask"`
	Routes    []route `json:"routes"`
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

// Files maps each path on a server's drive to its content. The same machine always gives the same files.
func Files(serverID string, m cloud.Machine) (map[string][]byte, error) {
	seed := m.Seed
	meta := metaData{UUID: serverID, Name: m.Name, Hostname: seed.Hostname, ProjectID: seed.ProjectID, LaunchIndex: seed.LaunchIndex, Meta: seed.Metadata}
	if seed.PublicKey != "" {
		meta.PublicKeys = map[string]string{seed.KeyName: seed.PublicKey}
	}
	metaJSON, metaErr := json.Marshal(meta)
	networkJSON, networkErr := json.Marshal(describeNetworks(m.Hardware.NICs))
	userData, userErr := base64.StdEncoding.DecodeString(seed.UserData)
	files := map[string][]byte{}
	for _, version := range versions {
		folder := "openstack/" + version + "/"
		files[folder+"meta_data.json"], files[folder+"network_data.json"] = metaJSON, networkJSON
		if len(userData) > 0 {
			files[folder+"user_data"] = userData
		}
	}
	return files, cmp.Or(metaErr, networkErr, userErr)
}

// describeNetworks gives static addresses, and a default route by the first gateway of each family.
func describeNetworks(nics []cloud.NIC) networkData {
	data := networkData{Links: []link{}, Networks: []network{}, Services: []service{}}
	routed := map[string]bool{}
	for i, nic := range nics {
		ip, family, everywhere := nic.Address.Addr(), "ipv4", "0.0.0.0"
		if ip.Is6() {
			family, everywhere = "ipv6", "::"
		}
		n := network{
			ID: fmt.Sprint("network", i), Type: family, Link: fmt.Sprint("link", i), NetworkID: nic.NetworkID,
			Address: ip.String(), Netmask: net.IP(net.CIDRMask(nic.Address.Bits(), ip.BitLen())).String(), Routes: []route{},
		}
		if nic.Gateway.IsValid() && !routed[family] {
			n.Routes, routed[family] = []route{{everywhere, everywhere, nic.Gateway.String()}}, true
		}
		data.Links, data.Networks = append(data.Links, link{n.Link, "phy", nic.MAC}), append(data.Networks, n)
		for _, dns := range nic.DNS {
			if s := (service{"dns", dns.String()}); !slices.Contains(data.Services, s) {
				data.Services = append(data.Services, s)
			}
		}
	}
	return data
}
