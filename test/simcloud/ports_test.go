package simcloud_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func withIP(ip string) string { return JSONf(`, "fixed_ips": [{"ip_address": %s}]`, ip) }

func testFixedIPs(t *testing.T, owner, _, _ User) {
	network, first := owner.NewNetwork("n", "10.0.0.0/30")
	second := network.NewSubnet("10.1.0.0/29", `, "allocation_pools": [{"start": "10.1.0.4", "end": "10.1.0.5"}]`)
	port := network.NewPort("")
	assert.JSONEq(t, JSONf(`[{"subnet_id": %s, "ip_address": "10.0.0.2"}]`, first.ID), port.Show().Text("fixed_ips"))
	assert.Equal(t, "DOWN No server or router uses it.", attributesIn(port.Show(), "status", "status_reason"))
	assert.Equal(t, []string{"10.1.0.4"}, network.NewPort("").IPs(), "a full subnet is passed over")
	assert.Equal(t, []string{"10.1.0.2"}, network.NewPort(withIP("10.1.0.2")).IPs(), "the owner may go outside the pool")
	assert.Empty(t, network.NewPort(`, "fixed_ips": []`).IPs())

	network.AskForPort(withIP("10.0.0.2")).RefusedAs(409, "IpAddressAlreadyAllocated")
	network.AskForPort(withIP("10.0.0.3")).RefusedAs(400, "InvalidIpForSubnet")
	network.AskForPort(withIP("10.9.0.1")).RefusedAs(400, "InvalidIpForNetwork")
	network.AskForPort(`, "fixed_ips": [{}]`).Refused(400, "needs a subnet_id or an ip_address")
	network.AskForPort(`, "fixed_ips": [{"subnet_id": "gone"}]`).RefusedAs(404, "SubnetNotFound")
	network.AskForPort(JSONf(`, "fixed_ips": [{"subnet_id": %s, "ip_address": "10.1.0.3"}]`, first.ID)).
		RefusedAs(400, "InvalidIpForSubnet")

	port.Set(JSONf(`"fixed_ips": [{"subnet_id": %s}, {"subnet_id": %s}]`, second.ID, first.ID))
	assert.Equal(t, []string{"10.0.0.2", "10.1.0.5"}, port.IPs())
	network.AskForPort("").RefusedAs(409, "IpAddressGenerationFailure").Refused(409, "from 10.1.0.4 to 10.1.0.5")
	port.AskToSet(withIP("10.1.0.4")[1:]).RefusedAs(409, "IpAddressAlreadyAllocated")
	assert.Equal(t, []string{"10.0.0.2", "10.1.0.5"}, port.IPs(), "a refusal frees nothing")
	port.Set(withIP("10.1.0.5")[1:])
	first.Delete()

	network.AskForPort(`, "mac_address": "01:00:5e:00:00:01"`).Refused(400, "unicast")
	network.AskForPort(`, "mac_address": "00:00:00:00:00:00"`).Refused(400, "unicast")
	assert.Equal(t, "02:aa:00:00:00:01", port.Set(`"mac_address": "02-AA-00-00-00-01"`).Text("mac_address"))
	assert.Equal(t, []string{"10.1.0.5"}, port.IPs())
	network.AskForPort(`, "mac_address": "02:aa:00:00:00:01"`).RefusedAs(409, "MacAddressInUse")
	port.Delete()
	assert.Equal(t, []string{"10.1.0.5"}, network.NewPort(`, "mac_address": "02:aa:00:00:00:01"`).IPs())
}

// testAddressGaps takes a pool's last address first, so that every other one has to be searched for.
func testAddressGaps(t *testing.T, owner, _, _ User) {
	network := owner.Make("network", `"port_security_enabled": false`)
	network.NewSubnet("10.0.0.0/23", `, "dns_nameservers": ["10.0.0.3"], "allocation_pools": [
		{"start": "10.0.1.0", "end": "10.0.1.19"}, {"start": "10.0.0.2", "end": "10.0.0.252"}]`)
	network.NewPort(withIP("10.0.1.19"))
	const others = 20 + 251 - 2
	made := owner.Post(Neutron+"ports",
		`{"ports": [`+strings.Repeat(JSONf(`,{"network_id": %s}`, network.ID), others)[1:]+`]}`)
	var reply struct {
		Ports []struct {
			ID  string
			IPs []struct {
				IP string `json:"ip_address"`
			} `json:"fixed_ips"`
		}
	}
	require.NoError(t, json.Unmarshal(made.Want(http.StatusCreated).Body, &reply))
	byIP := map[string]Resource{}
	for _, port := range reply.Ports {
		byIP[port.IPs[0].IP] = Resource{User: owner, Kind: "port", ID: port.ID}
	}
	assert.Len(t, byIP, others)
	assert.NotContains(t, byIP, "10.0.0.3", "that is the name server")
	network.AskForPort("").RefusedAs(409, "IpAddressGenerationFailure")
	for _, ip := range []string{"10.0.1.17", "10.0.0.2"} {
		byIP[ip].Delete()
		assert.Equal(t, []string{ip}, network.NewPort("").IPs())
	}
}

func testAutomaticAddresses(t *testing.T, owner, _, _ User) {
	network, _ := owner.NewNetwork("n", "10.0.0.0/24")
	early := network.NewPort(`, "mac_address": "34:56:78:9a:bc:de"`)
	slaac := network.NewSubnet("fd00::/64", `, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"`)
	assert.Equal(t, []string{"10.0.0.2", "fd00::3656:78ff:fe9a:bcde"}, early.IPs())
	network.NewSubnet("fd01::/64", `, "ipv6_address_mode": "dhcpv6-stateful"`)
	late := network.NewPort(`, "mac_address": "02:00:00:00:00:01"`)
	assert.Equal(t, []string{"10.0.0.3", "fd00::ff:fe00:1", "fd01::2"}, late.IPs())

	network.AskForPort(withIP("fd00::9")).Refused(400, "automatic addresses")
	late.Set(`"mac_address": "02:00:00:00:00:02"` + withIP("10.0.0.9"))
	assert.Equal(t, []string{"10.0.0.9", "fd00::ff:fe00:2"}, late.IPs())
	slaac.Delete()
	assert.Equal(t, []string{"10.0.0.2"}, early.IPs())
}

func testPortFeatures(t *testing.T, owner, other, admin User) {
	network, _ := owner.NewNetwork("n", "10.0.0.0/24")
	port := network.NewPort("")
	assert.Equal(t, owner.Find("security_group", "name=default", "id"), port.Show().Each("security_groups", ""))
	port.AskToSet(JSONf(`"security_groups": [%s]`, other.Make("security_group", `"name": "g"`).ID)).
		Want(http.StatusNotFound)
	port.AskToSet(`"port_security_enabled": false`).RefusedAs(409, "PortSecurityPortHasSecurityGroup")

	pairs := port.Set(`"allowed_address_pairs": [{"ip_address": "10.0.0.9"},
		{"ip_address": "fd00::/8", "mac_address": "02:00:00:00:00:0A"}]`)
	assert.Equal(t, []string{"10.0.0.9", "fd00::/8"}, pairs.Each("allowed_address_pairs", "ip_address"))
	assert.Equal(t, []string{pairs.Text("mac_address"), "02:00:00:00:00:0a"},
		pairs.Each("allowed_address_pairs", "mac_address"))
	port.AskToSet(`"port_security_enabled": false, "security_groups": []`).
		RefusedAs(409, "AddressPairAndPortSecurityRequired")

	option := func(name, value string) string {
		return JSONf(`"extra_dhcp_opts": [{"opt_name": %s, "opt_value": %s}]`, name, value)
	}
	port.Set(option("bootfile-name", "pxelinux.0"))
	assert.Equal(t, []string{"pxelinux.0", "1300"}, port.Set(option("mtu", "1300")).Each("extra_dhcp_opts", "opt_value"))
	port.Set(`"extra_dhcp_opts": [{"opt_name": "bootfile-name", "opt_value": null}]`)
	assert.Equal(t, []string{"mtu"}, port.Show().Each("extra_dhcp_opts", "opt_name"))

	for fields, cause := range map[string]string{
		option("bootfile-name", `a"); drop;`):                                                  "double quote",
		option("colour", "red"):                                                                "not supported",
		option("server-ip-address", "fd00::1"):                                                 "an IPv4 address",
		`"allowed_address_pairs": [{"ip_address": "10.0.0.9/24"}]`:                             "host bits",
		`"allowed_address_pairs": [{"ip_address": "224.0.0.18"}]`:                              "multicast",
		`"allowed_address_pairs": [{"ip_address": "10.0.0.9 || 1"}]`:                           "not an IP address",
		`"allowed_address_pairs": [{"ip_address": "10.0.0.9"}, {"ip_address": "10.0.0.9/32"}]`: "given twice",
		`"binding:vnic_type": "direct"`:                                                        "must be normal",
		`"binding:profile": {"a": 1}`:                                                          "binding profiles",
		`"device_owner": "network:router_interface"`:                                           "makes by itself",
		`"network_id": "n"`:                                                                    "no such field",
	} {
		port.AskToSet(fields).Refused(400, cause)
	}
	open := port.Set(`"port_security_enabled": false, "security_groups": null, "allowed_address_pairs": null`)
	assert.Equal(t, "false [] []",
		attributesIn(open, "port_security_enabled", "security_groups", "allowed_address_pairs"))
	assert.Equal(t, "[]", network.NewPort(`, "port_security_enabled": false`).Show().Text("security_groups"))

	port.AskToSet(`"binding:host_id": "host1"`).Refused(403, "binding:host_id")
	port.As(admin).AskToSet(`"binding:host_id": "host9"`).Refused(400, "not a host")
	assert.Equal(t, "host1 ovs",
		attributesIn(port.As(admin).Set(`"binding:host_id": "host1"`), "binding:host_id", "binding:vif_type"))
	assert.False(t, port.Show().Has("binding:host_id"))
	assert.Empty(t, owner.Find("port", "binding:host_id=host1", "id"), "a filter reveals no host")
}

func testSharedNetworks(t *testing.T, owner, other, admin User) {
	network, subnet := owner.NewNetwork("n", "10.0.0.0/24")
	owners := network.NewPort("")
	network.As(admin).Set(`"shared": true`)
	shared := network.As(other)
	guest := shared.NewPort(JSONf(`, "fixed_ips": [{"subnet_id": %s}]`, subnet.ID))
	for _, fields := range []string{
		withIP("10.0.0.1")[1:], `"mac_address": "02:00:00:00:00:01"`,
		`"port_security_enabled": false, "security_groups": []`,
		`"allowed_address_pairs": [{"ip_address": "10.0.0.2"}]`,
	} {
		shared.AskForPort(", "+fields).Refused(403, "only the owner of network n")
		guest.AskToSet(fields).Refused(403, "only the owner of network n")
	}
	guest.Set(withIP(guest.IPs()[0])[1:] + JSONf(`, "mac_address": %s`, guest.Show().Text("mac_address")))
	shared.AskForSubnet("10.1.0.0/24", "").Want(http.StatusForbidden)
	for _, theirs := range []Resource{shared, subnet.As(other)} {
		theirs.AskToSet(`"name": "mine"`).Want(http.StatusForbidden)
		theirs.AskToDelete().Want(http.StatusForbidden)
	}
	other.Get(owners.Path()).RefusedAs(404, "PortNotFound")
	assert.Equal(t, []string{owners.ID, guest.ID}, owner.Find("port", "", "id"))

	network.As(admin).AskToSet(`"shared": false`).RefusedAs(409, "InvalidSharedSetting")
	guest.As(owner).AskToSet(`"name": "mine"`).Want(http.StatusForbidden)
	owner.Do(http.MethodDelete, guest.Path()+"/tags", "").Want(http.StatusForbidden)
	guest.As(owner).Delete()
	network.As(admin).Set(`"shared": false, "router:external": true`)
	shared.AskForPort("").Refused(403, "external and not shared")
	assert.Empty(t, other.Find("subnet", "network_id="+network.ID, "id"))
}

func testPortFilters(t *testing.T, owner, _, _ User) {
	network, _ := owner.NewNetwork("n", "10.0.0.0/24")
	six := network.NewSubnet("fd00::/64", "")
	group := owner.Make("security_group", `"name": "g"`)
	network.NewPort(`, "name": "a", "device_id": "d", "device_owner": "o", "mac_address": "02:00:00:00:00:0a"` +
		withIP("10.0.0.5"))
	second := network.NewPort(`, "name": "b", "admin_state_up": false` + withIP("10.0.0.50"))
	network.NewPort(JSONf(`, "name": "c", "security_groups": [%s]`, group.ID) + withIP("fd00::a"))
	for query, names := range map[string]string{
		"": "abc", "device_id=d": "a", "device_id=": "bc", "device_owner=o": "a", "mac_address=02:00:00:00:00:0A": "a",
		"fixed_ips=ip_address=10.0.0.5": "a", "fixed_ips=ip_address=FD00::0a": "c", "fixed_ips=ip_address=x": "",
		"fixed_ips=ip_address_substr=0.0.5": "ab", "fixed_ips=subnet_id=" + six.ID: "c", "fixed_ips=subnet_id=x": "",
		"fixed_ips=ip_address=10.0.0.5&fixed_ips=subnet_id=" + six.ID: "", "security_groups=" + group.ID: "c",
		"admin_state_up=false": "b", "status=ACTIVE": "", "marker=" + second.ID: "c", "sort_key=device_id": "bca",
		// That is the gateway's address, which each port's settings have too.
		"fixed_ips=ip_address_substr=10.0.0.1": "",
	} {
		assert.Equal(t, names, strings.Join(owner.Find("port", query, "name"), ""), query)
	}
	owner.Get(Neutron+"ports?fixed_ips=colour=red").Refused(400, "fixed_ips")
}

func testPortsOfRouters(t *testing.T, owner, _, admin User) {
	public := admin.Make("network", `"router:external": true`)
	public.NewSubnet("203.0.113.0/24", "")
	network, subnet := owner.NewNetwork("n", "10.0.0.0/24")
	router := owner.Make("router", JSONf(`"external_gateway_info": {"network_id": %s}`, public.ID))
	added := owner.Do(http.MethodPut, router.Path()+"/add_router_interface", JSONf(`{"subnet_id": %s}`, subnet.ID))
	inner, port := Resource{User: owner, Kind: "port", ID: added.Want(http.StatusOK).Text("port_id")}, network.NewPort("")
	floating := owner.Make("floatingip", JSONf(`"floating_network_id": %s, "port_id": %s`, public.ID, port.ID))

	inner.AskToDelete().RefusedAs(409, "ServicePortInUse")
	inner.AskToSet(`"fixed_ips": []`).RefusedAs(409, "ServicePortInUse")
	inner.AskToSet(`"device_id": ""`).RefusedAs(409, "PortBound")
	inner.AskToSet(`"port_security_enabled": true`).Refused(400, "has no port security")
	subnet.AskToSet(`"gateway_ip": null`).RefusedAs(409, "GatewayIpInUse")
	port.AskToSet(JSONf(`"device_id": %s`, router.ID)).RefusedAs(409, "DeviceIDNotOwnedByTenant")
	port.AskToSet(withIP("10.0.0.9")[1:]).Refused(409, "Disassociate it first")
	public.AskToSet(`"router:external": false`).RefusedAs(409, "ExternalNetworkInUse")
	public.AskToDelete().RefusedAs(409, "NetworkInUse")

	port.Delete()
	assert.Equal(t, "null", floating.Show().Text("port_id"))
	router.Set(`"external_gateway_info": {}`)
	public.Delete()
	owner.Get(floating.Path()).Want(http.StatusNotFound)
}
