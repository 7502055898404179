package simcloud_test

import (
	"net/http"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	. "github.com/ferry/ferry/test/apitest"
)

// netOwner names Neutron's resources by their ids, since these tests mostly put one resource's id into another. It
// formats fields as JSONf does.
type netOwner struct{ User }

func (c *cloud) newNetOwner(name string) netOwner { return netOwner{c.admin.NewTenant(name, "member")} }

func (o netOwner) one(kind, id string) Resource { return Resource{User: o.User, Kind: kind, ID: id} }

func (o netOwner) path(kind string, more ...string) string {
	return path.Clean(o.one(kind, path.Join(more...)).Path())
}

func (o netOwner) ask(kind, fields string, args ...any) Reply {
	return o.AskFor(kind, JSONf(fields, args...))
}

func (o netOwner) add(kind, fields string, args ...any) (id string) {
	o.T.Helper()
	return o.Make(kind, JSONf(fields, args...)).ID
}

func (o netOwner) edit(kind, id, fields string, args ...any) Reply {
	return o.one(kind, id).AskToSet(JSONf(fields, args...))
}

// lan makes a network that has one subnet.
func (o netOwner) lan(cidr, networkFields string) (network, subnet string) {
	o.T.Helper()
	network = o.add("network", networkFields)
	return network, o.subnet(network, cidr, "")
}

func (o netOwner) subnet(network, cidr, more string) string {
	o.T.Helper()
	return o.one("network", network).NewSubnet(cidr, more).ID
}

// join and part add and remove a router's interface. by is "subnet_id" or "port_id".
func (o netOwner) join(router, by, id string) Reply {
	return o.Do(http.MethodPut, o.path("router", router, "add_router_interface"), JSONf(`{%s: %s}`, by, id))
}

func (o netOwner) part(router, by, id string) Reply {
	return o.Do(http.MethodPut, o.path("router", router, "remove_router_interface"), JSONf(`{%s: %s}`, by, id))
}

// routed makes a network, and a router between that and an external one.
func (o netOwner) routed(cidr, external string) (network, subnet, router string) {
	o.T.Helper()
	network, subnet = o.lan(cidr, "")
	router = o.add("router", `"external_gateway_info": {"network_id": %s}`, external)
	o.join(router, "subnet_id", subnet).Want(http.StatusOK)
	return network, subnet, router
}

func (c *cloud) limitNetworks(o netOwner, limits string) {
	c.admin.Do(http.MethodPut, Neutron+"quotas/"+o.ProjectID, `{"quota": {`+limits+`}}`).Want(http.StatusOK)
}

// toldOVN returns the ids of one kind of which change tells the reconciler. The conductor must be stopped.
func (c *cloud) toldOVN(kind networkdb.Kind, change func()) (ids []string) {
	read := c.backends.DB.Read(c.t.Context())
	last, err := db.One[networkdb.Change](read.Order("ordinal DESC"), nil)
	require.NoError(c.t, err)
	change()
	require.NoError(c.t, read.Model(&networkdb.Change{}).Where("ordinal > ? AND kind = ?", last.Ordinal, kind).
		Distinct().Pluck("id", &ids).Error)
	return ids
}

// The parts share one cloud, and each has projects of its own.
func TestSecurityGroupsRoutersAndFloatingAddresses(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database, oneNetwork, SimulatedOVN)
		public, _ := netOwner{c.admin}.lan("203.0.113.0/24", `"name": "public", "router:external": true`)
		checkNovasGroups(c)
		checkNovasFloatingIPs(c, public)
		checkFloatingStatus(c, public)
		// With no reconciler, the changes that OVN is told of stay in the database.
		c.stops["host1"]()
		c.stops["conductor"]()
		checkRules(c)
		checkGroups(c)
		checkGateways(c, public)
		checkInterfaces(c)
		checkExtraRoutes(c, public)
		checkFloatingIPs(c, public)
		checkNetworkOwnership(c, public)
	})
}

func TestACloudWithNoOVNHasNoGroupsRoutersOrFloatingAddresses(t *testing.T) {
	c := newCloud(t, 1, oneNetwork)
	s, old := c.admin.Boot("small", c.image), c.admin.At("2.35")
	for _, proxy := range []string{"os-security-groups", "os-security-group-rules", "os-floating-ips"} {
		c.admin.Post(proxy, "{}").Refused(400, "has no OVN")
	}
	s.Act(`{"addSecurityGroup": {"name": "default"}}`).Refused(400, "has no OVN")
	s.Act(`{"addFloatingIp": {"address": "192.0.2.1"}}`).Refused(400, "has no OVN")
	for kind, fields := range map[string]string{
		"security_group": "", "router": "", "floatingip": `"floating_network_id": "n"`,
	} {
		c.admin.AskFor(kind, fields).Refused(400, "has no OVN")
		assert.Empty(t, c.admin.Find(kind, "", "id"))
	}
	assert.Empty(t, old.Get("os-security-groups").Each("security_groups", "id"))
	assert.Empty(t, old.Get("os-floating-ips").Each("floating_ips", "id"))
}
