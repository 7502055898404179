package configdrive

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/vm"
)

func TestEveryAddressIsDescribedWithOneDefaultRouteForItsFamily(t *testing.T) {
	prefix, ip := netip.MustParsePrefix, netip.MustParseAddr
	text, err := json.Marshal(describeNetworks("server", []vm.NIC{
		{ID: "bare", MAC: "m0"},
		{
			ID: "dual", MAC: "m1", NetworkID: "n", Address: prefix("10.0.0.5/24"), Gateway: ip("10.0.0.1"),
			NetworkDetails: vm.NetworkDetails{
				MTU: 1442, Routes: []vm.Route{{Destination: prefix("10.9.0.0/16"), NextHop: ip("10.0.0.9")}},
				MoreAddresses: []vm.NICAddress{
					{Address: prefix("10.0.1.5/25"), Gateway: ip("10.0.1.1")},
					{Address: prefix("fd00::5/64"), Gateway: ip("fd00::1"), DNS: []netip.Addr{ip("fd00::2")}},
				},
			},
		},
	}))
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"links": [
			{"id": "link0", "type": "phy", "ethernet_mac_address": "m0", "vif_id": "bare", "mtu": null},
			{"id": "link1", "type": "phy", "ethernet_mac_address": "m1", "vif_id": "dual", "mtu": 1442}],
		"networks": [
			{"id": "network0", "type": "ipv4", "link": "link1", "network_id": "n", "ip_address": "10.0.0.5",
				"netmask": "255.255.255.0", "services": [], "routes": [
					{"network": "10.9.0.0", "netmask": "255.255.0.0", "gateway": "10.0.0.9"},
					{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "10.0.0.1"}]},
			{"id": "network1", "type": "ipv4", "link": "link1", "network_id": "n", "ip_address": "10.0.1.5",
				"netmask": "255.255.255.128", "services": [], "routes": []},
			{"id": "network2", "type": "ipv6", "link": "link1", "network_id": "n", "ip_address": "fd00::5",
				"netmask": "ffff:ffff:ffff:ffff::", "services": [{"type": "dns", "address": "fd00::2"}],
				"routes": [{"network": "::", "netmask": "::", "gateway": "fd00::1"}]}],
		"services": [{"type": "dns", "address": "fd00::2"}]}`, string(text))
}
