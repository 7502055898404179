package simcloud_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

// One cloud on each database serves all these, each of which has projects of its own.
func TestNeutronsAPI(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database, SimulatedOVN)
		for name, test := range map[string]func(t *testing.T, owner, other, admin User){
			"networks": testNetworks, "subnets": testSubnets, "lists": testNeutronLists, "tags": testNeutronTags,
			"quotas": testNetworkQuotas, "addresses": testFixedIPs, "gaps": testAddressGaps, "ipv6": testAutomaticAddresses,
			"features": testPortFeatures, "sharing": testSharedNetworks, "filters": testPortFilters,
			"routers": testPortsOfRouters,
		} {
			t.Run(name, func(t *testing.T) {
				admin := c.admin
				admin.T = t
				test(t, admin.NewTenant(name, "member"), admin.NewTenant(name+"-other", "member"), admin)
			})
		}
	})
}

// attributesIn returns some attributes of a resource, with spaces between them.
func attributesIn(r Reply, paths ...string) string {
	texts := make([]string, len(paths))
	for i, path := range paths {
		texts[i] = r.Text(path)
	}
	return strings.Join(texts, " ")
}

func testNetworks(t *testing.T, owner, other, admin User) {
	const name = `web"; <b>🚢`
	network := owner.Make("network", JSONf(`"name": %s, "shared": false, "qos_policy_id": null`, name))
	assert.Equal(t, name+" ACTIVE 1442 true false 0 "+owner.ProjectID,
		attributesIn(network.Show(), "name", "status", "mtu",
			"port_security_enabled", "shared", "revision_number", "tenant_id"))
	assert.False(t, network.Show().Has("provider:network_type"))
	assert.Equal(t, "geneve", network.As(admin).Show().Text("provider:network_type"))
	other.Get(network.Path()).RefusedAs(404, "NetworkNotFound")

	for fields, cause := range map[string]string{
		`"colour": "red"`: "network.colour: there is no such field", `"qos_policy_id": "q"`: "does not support QoS",
		`"mtu": 1443`: "from 68 to 1442", `"name": "a\u0000"`: "no NUL", `"admin_state_up": "perhaps"`: "true or false",
		`"project_id": "a", "tenant_id": "b"`: "the same as project_id",
	} {
		owner.AskFor("network", fields).Refused(400, cause)
	}
	for _, fields := range []string{
		`"shared": true`, `"router:external": true`,
		`"provider:network_type": "flat"`, JSONf(`"tenant_id": %s`, other.ProjectID),
	} {
		owner.AskFor("network", fields).Refused(403, "admin")
	}
	given := admin.Make("network", JSONf(`"project_id": %s`, other.ProjectID))
	assert.Equal(t, other.ProjectID, given.As(other).Show().Text("project_id"))

	const flat, vlan = `"provider:network_type": "flat"`, `"provider:network_type": "vlan"`
	const physical = `, "provider:physical_network": "physnet"`
	assert.Equal(t, "1500", admin.Make("network", flat+physical).Show().Text("mtu"))
	tagged := admin.Make("network", vlan+physical+`, "provider:segmentation_id": "7"`)
	admin.AskFor("network", flat+physical).RefusedAs(409, "FlatNetworkInUse")
	admin.AskFor("network", vlan+physical+`, "provider:segmentation_id": 7`).RefusedAs(409, "VlanIdInUse")
	admin.AskFor("network", vlan+physical+`, "provider:segmentation_id": 4095`).Refused(400, "from 1 to 4094")
	admin.AskFor("network", flat+`, "provider:physical_network": "a:b"`).Refused(400, "physical_network")
	admin.AskFor("network", `"provider:network_type": "vxlan"`).Refused(400, "not supported")
	tagged.AskToSet(`"provider:segmentation_id": 8`).Refused(400, "cannot change")
	assert.Equal(t, []string{tagged.ID}, admin.Find("network", "provider:segmentation_id=7", "id"))

	assert.Equal(t, "DOWN 1 d",
		attributesIn(network.Set(`"admin_state_up": false, "description": "d"`),
			"status", "revision_number", "description"))
	network.As(owner.With("If-Match: revision_number=0")).AskToSet(`"name": "late"`).
		RefusedAs(412, "RevisionNumberConstraintFailed")
	network.As(owner.With("If-Match: revision_number=1")).Set(`"name": "web"`)

	owner.Post(Neutron+"networks", `{"networks": [{"name": "first"}, {"mtu": 1}]}`).Refused(400, "mtu")
	assert.Equal(t, []string{"web"}, owner.Find("network", "project_id="+owner.ProjectID, "name"), "all or nothing")
	assert.Equal(t, []string{"a", "b"}, owner.Post(Neutron+"networks", `{"networks": [{"name": "a"}, {"name": "b"}]}`).
		Want(http.StatusCreated).Each("networks", "name"))

	subnet := network.NewSubnet("10.0.0.0/24", "")
	port := network.NewPort("")
	network.AskToDelete().RefusedAs(409, "NetworkInUse")
	subnet.AskToDelete().RefusedAs(409, "SubnetInUse")
	port.Delete()
	network.Delete()
	owner.Get(subnet.Path()).RefusedAs(404, "SubnetNotFound")
}

func testSubnets(t *testing.T, owner, other, _ User) {
	network, subnet := owner.NewNetwork("n", "10.0.0.0/24")
	assert.Equal(t, `4 10.0.0.1 [{"start":"10.0.0.2","end":"10.0.0.254"}] true []`,
		attributesIn(subnet.Show(), "ip_version", "gateway_ip", "allocation_pools", "enable_dhcp", "host_routes"))
	assert.Equal(t, []string{"10.1.0.1", "10.1.0.10"},
		network.NewSubnet("10.1.0.0/24", `, "gateway_ip": "10.1.0.9"`).Show().Each("allocation_pools", "start"))
	assert.Equal(t, `null [{"start":"fd00::1","end":"fd00::ffff:ffff:ffff:ffff"}]`,
		attributesIn(network.NewSubnet("fd00::/64", `, "gateway_ip": null`).Show(), "gateway_ip", "allocation_pools"))
	other.NewNetwork("the same range", "10.0.0.0/24")
	network.As(other).AskForSubnet("10.9.0.0/24", "").Want(http.StatusNotFound)

	pools := func(ends ...any) string {
		pairs := strings.Repeat(`,{"start": "10.2.0.%d", "end": "10.2.0.%d"}`, len(ends)/2)
		return fmt.Sprintf(`, "allocation_pools": [`+pairs[1:]+`]`, ends...)
	}
	for _, bad := range []struct{ cidr, more, cause string }{
		{"10.0.0.128/25", "", "overlaps with another subnet"},
		{"10.2.0.5/24", "", "Use 10.2.0.0/24"},
		{"ten", "", "is not a range"},
		{"0.0.0.0/0", "", "reserved"},
		{"::ffff:10.2.0.0/120", "", "is not a range"},
		{"10.2.0.0/31", "", "too small for DHCP"},
		{"10.2.0.0/24", `, "ip_version": 6`, "is IPv4"},
		{"10.2.0.0/24", `, "gateway_ip": "10.2.0.255"`, "Gateway 10.2.0.255 is not valid"},
		{"10.2.0.0/24", pools(2, 255), "spans beyond"},
		{"10.2.0.0/24", pools(9, 8), "ends before it starts"},
		{"10.2.0.0/24", `, "dns_nameservers": ["dns.example"]`, "is not an IP address"},
		{"10.2.0.0/24", `, "dns_nameservers": ["fd00::1"]`, "must be IPv4"},
		{"10.2.0.0/24", `, "host_routes": [{"destination": "fd00::/8", "nexthop": "fd00::1"}]`, "must be for IPv4"},
		{"10.2.0.0/24", `, "ipv6_ra_mode": "slaac"`, "Only an IPv6 subnet"},
		{"10.2.0.0/24", `, "subnetpool_id": "p"`, "does not support subnet pools"},
		{"fd01::/80", `, "ipv6_address_mode": "slaac"`, "must be a /64"},
		{"fd01::/64", `, "ipv6_address_mode": "slaac", "enable_dhcp": false`, "needs enable_dhcp"},
		{"fd01::/64", `, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "dhcpv6-stateful"`, "differs"},
	} {
		network.AskForSubnet(bad.cidr, bad.more).Refused(400, bad.cause)
	}
	network.AskForSubnet("10.2.0.0/24", pools(5, 9, 2, 5)).RefusedAs(409, "OverlappingAllocationPools")
	subnet.AskToSet(`"gateway_ip": "10.0.0.2"`).RefusedAs(409, "GatewayConflictWithAllocationPools")
	subnet.AskToSet(`"cidr": "10.0.0.0/16"`).Refused(400, "subnet.cidr")
	network.AskToSet(`"mtu": 1279`).RefusedAs(409, "NetworkMTUSubnetConflict")

	subnet.Set(`"gateway_ip": null, "enable_dhcp": false, "dns_nameservers": ["192.0.2.2", "192.0.2.1"]`)
	assert.Equal(t, `null false ["192.0.2.2","192.0.2.1"]`,
		attributesIn(subnet.Show(), "gateway_ip", "enable_dhcp", "dns_nameservers"))
	assert.Equal(t, []string{"fd00::/64"}, owner.Find("subnet", "ip_version=6&network_id="+network.ID, "cidr"))
}

func testNeutronLists(t *testing.T, owner, _, _ User) {
	for _, fields := range []string{
		`"name": "b"`, `"name": "d", "mtu": 1300`, `"name": "a", "admin_state_up": false`, `"name": "c"`,
	} {
		owner.Make("network", fields)
	}
	own := "project_id=" + owner.ProjectID + "&"
	for query, names := range map[string]string{
		"": "bdac", "name=a&name=d": "da", "name=A": "", "admin_state_up=False": "a", "status=ACTIVE": "bdc",
		"mtu=1442&limit=2": "ba", "sort_key=name&sort_dir=desc": "dcba", "limit=2&page_reverse=true": "ac",
		"sort_key=admin_state_up&sort_key=name": "abcd", "changed_since=2099-01-01T00:00:00Z": "",
		"changed_since=2001-01-01T00:00:00Z": "bdac",
	} {
		assert.Equal(t, names, strings.Join(owner.Find("network", own+query, "name"), ""), query)
	}
	for query, cause := range map[string]string{
		"colour=red": "there is no colour", "sort_key=subnets": "sort_key", "shared=perhaps": "true or false",
		"marker=gone": "marker [gone] not found", "limit=-1": "limit",
	} {
		owner.Get(Neutron+"networks?"+query).Refused(400, cause)
	}
	assert.JSONEq(t, `{"networks": [{"name": "d", "mtu": 1300}]}`,
		string(owner.Get(Neutron+"networks?name=d&fields=name&fields=mtu&fields=qos_policy_id").Body))

	one := Neutron + "networks/" + owner.Find("network", own+"name=d", "id")[0] + "?"
	assert.Equal(t, `{"name":"d"}`, owner.Get(one+own+"mtu=1300&fields=name").Text("network"))
	owner.Get(one+"shared=true").Refused(404, "does not match")

	follow := func(page Reply, rel string) Reply {
		at := slices.Index(page.Each("networks_links", "rel"), rel)
		require.GreaterOrEqual(t, at, 0, "%s in %s", rel, page.Body)
		return owner.Get(strings.TrimPrefix(page.Each("networks_links", "href")[at], owner.URL))
	}
	last := follow(owner.Get(Neutron+"networks?"+own+"limit=3&sort_key=name"), "next")
	assert.Equal(t, []string{"d"}, last.Each("networks", "name"))
	assert.NotContains(t, last.Each("networks_links", "rel"), "next")
	assert.Equal(t, []string{"a", "b", "c"}, follow(last, "previous").Each("networks", "name"))
}

func testNeutronTags(t *testing.T, owner, _, _ User) {
	red := owner.Make("network", `"name": "r", "tags": ["red"]`)
	both := owner.Make("network", `"name": "b"`)
	owner.Make("network", `"name": "n"`)
	owner.Do(http.MethodPut, both.Path()+"/tags", `{"tags": ["red", "red"]}`).Want(http.StatusOK)
	owner.Do(http.MethodPut, both.Path()+"/tags/a%2Fb", "").Want(http.StatusCreated)
	assert.Equal(t, `["a/b","red"] 2`, attributesIn(both.Show(), "tags", "revision_number"))
	for query, names := range map[string]string{
		"tags=red,a/b": "b", "tags-any=red,x": "rb", "not-tags=red,a/b": "rn", "not-tags-any=red,x": "n",
	} {
		assert.Equal(t, names, strings.Join(owner.Find("network", query+"&tenant_id="+owner.ProjectID, "name"), ""), query)
	}
	owner.Do(http.MethodPut, red.Path()+"/tags/a,b", "").Refused(400, "comma")
	owner.Get(red.Path() + "/tags/red").Want(http.StatusNoContent)
	owner.Do(http.MethodDelete, red.Path()+"/tags/red", "").Want(http.StatusNoContent)
	owner.Get(red.Path()+"/tags/red").RefusedAs(404, "TagNotFound")
	owner.Do(http.MethodDelete, both.Path()+"/tags", "").Want(http.StatusNoContent)
	assert.Equal(t, "[]", owner.Get(both.Path()+"/tags").Text("tags"))
}

func testNetworkQuotas(t *testing.T, owner, _, admin User) {
	path := Neutron + "quotas/" + owner.ProjectID
	admin.Do(http.MethodPut, "os-quota-sets/"+owner.ProjectID, `{"quota_set": {"cores": 3}}`).Want(http.StatusOK)
	admin.Do(http.MethodPut, path, `{"quota": {"network": 1, "subnet": 1, "port": 3}}`).Want(http.StatusOK)
	network, _ := owner.NewNetwork("n", "10.0.0.0/24")
	owner.AskFor("network", "").RefusedAs(409, "OverQuota").Refused(409, "Quota exceeded for resources: ['network']")
	network.AskForSubnet("10.1.0.0/24", "").RefusedAs(409, "OverQuota")

	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() { assert.Contains(t, []int{201, 409}, network.AskForPort("").Status) })
	}
	racers.Wait()
	assert.JSONEq(t, `{"limit": 3, "used": 3, "reserved": 0}`, owner.Get(path+"/details").Text("quota/port"))
	admin.Do(http.MethodPut, path, `{"quota": {"port": 2, "check_limit": true}}`).Refused(400, "already used")
	admin.Do(http.MethodPut, path, `{"quota": {"rbac_policy": 2}}`).Refused(400, "rbac_policy")

	assert.Contains(t, admin.Get(Neutron+"quotas").Each("quotas", "project_id"), owner.ProjectID)
	admin.Do(http.MethodDelete, path, "").Want(http.StatusNoContent)
	assert.NotContains(t, admin.Get(Neutron+"quotas").Each("quotas", "project_id"), owner.ProjectID)
	assert.JSONEq(t, owner.Get(path+"/default").Text("quota"), owner.Get(path).Text("quota"))
	assert.Equal(t, "3", owner.Get("os-quota-sets/"+owner.ProjectID).Text("quota_set/cores"), "Nova's limits stay")
}
