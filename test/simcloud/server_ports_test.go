package simcloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	. "github.com/ferry/ferry/test/apitest"
)

// withFloatingAddress gives a port a floating address, through a new router and a new external network.
func (c *cloud) withFloatingAddress(subnet, port Resource) Resource {
	public := c.admin.Make("network",
		`"router:external": true, "provider:network_type": "flat", "provider:physical_network": "public"`)
	public.NewSubnet("203.0.113.0/24", "")
	router := port.Make("router", JSONf(`"external_gateway_info": {"network_id": %s}`, public.ID))
	port.Do(http.MethodPut, router.Path()+"/add_router_interface", JSONf(`{"subnet_id": %s}`, subnet.ID)).
		Want(http.StatusOK)
	return port.Make("floatingip", JSONf(`"floating_network_id": %s, "port_id": %s`, public.ID, port.ID))
}

func TestANewServerGetsThePortsAndGroupsThatItAsksFor(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, SimulatedOVN)
		u, stranger := c.admin.NewTenant("owner", "member"), c.admin.NewTenant("stranger", "member")
		ask := func(fields string, args ...any) Reply { return c.postServer(u, ", "+JSONf(fields, args...)) }
		boot := func(status, fields string, args ...any) Server {
			s := Server{User: u, ID: ask(fields, args...).Want(http.StatusAccepted).Text("server/id")}
			s.Settles(status)
			return s
		}
		assert.Empty(t, boot("ACTIVE", `"networks": "auto"`).Interfaces("port_id"), "the project has no network yet")
		net, subnet := u.NewNetwork("inner", "10.1.0.0/24")
		net.NewSubnet("fd00:1::/64", `, "ip_version": 6`)
		automatic := boot("ACTIVE", `"networks": "auto"`)
		assert.Equal(t, []string{"fixed 10.1.0.2", "fixed fd00:1::2"}, addressesOf(automatic, "inner"))
		assert.Equal(t, []string{"default"}, automatic.Show().Each("security_groups", "name"))

		bare, web := u.Make("network", `"name": "bare"`), u.Make("security_group", `"name": "web"`)
		theirs, _ := stranger.NewNetwork("theirs", "10.1.0.0/24")
		kept, unnumbered := net.NewPort(`, "fixed_ips": [{"ip_address": "10.1.0.50"}]`), bare.NewPort("")
		const web1 = `, "security_groups": [{"name": "web"}]`
		for _, refusal := range []struct {
			status int
			cause  string
			reply  Reply
		}{
			{409, "Multiple possible networks", ask(`"networks": "auto"`)},
			{400, "requires a subnet", ask(`"networks": [{"uuid": %s}]`, bare.ID)},
			{400, "could not be found", ask(`"networks": [{"uuid": %s}]`, theirs.ID)},
			{400, "could not be found", ask(`"networks": [{"port": %s}]`, theirs.NewPort("").ID)},
			{400, "already in use", ask(`"networks": [{"uuid": %s, "fixed_ip": "10.1.0.50"}]`, net.ID)},
			{400, "not a valid IP", ask(`"networks": [{"uuid": %s, "fixed_ip": "10.2.0.5"}]`, net.ID)},
			{400, "is not on network", ask(`"networks": [{"uuid": %s, "port": %s}]`, bare.ID, kept.ID)},
			{400, "has its addresses", ask(`"networks": [{"port": %s, "fixed_ip": "10.1.0.9"}]`, kept.ID)},
			{400, "cannot share", ask(`"networks": [{"port": %s}], "max_count": 2`, kept.ID)},
			{409, "in use", ask(`"networks": [{"port": %s}, {"port": %[1]s}]`, kept.ID)},
			{400, "none-such", ask(`"networks": [{"uuid": %s}], "security_groups": [{"name": "none-such"}]`, net.ID)},
			{400, "not in all of them", ask(`"networks": [{"port": %s}]`+web1, kept.ID)},
			{400, "no firewall", ask(`"networks": "none"` + web1)},
		} {
			refusal.reply.Refused(refusal.status, refusal.cause)
		}
		require.Len(t, u.Find("port", "", "id"), 3, "a refusal leaves no port")

		s := boot("ACTIVE",
			`"networks": [{"port": %s, "tag": "front"}, {"uuid": %s, "fixed_ip": "10.1.0.60"}, {"port": %s}]`+web1,
			kept.ID, net.ID, unnumbered.ID)
		own, floating := Resource{
			User: u, Kind: "port", ID: s.Interfaces("port_id")[1],
		}, c.withFloatingAddress(subnet, kept)
		address := floating.Show().Text("floating_ip_address")
		assert.Equal(t, []string{kept.ID, own.ID, unnumbered.ID}, s.Interfaces("port_id"))
		assert.Equal(t, []string{"front", "null", "null"}, s.Interfaces("tag"))
		assert.Equal(t, []string{"", "", ""}, s.As(u.At("2.69")).Interfaces("tag"))
		assert.Equal(t, []string{"fixed 10.1.0.50", "floating " + address, "fixed 10.1.0.60"}, addressesOf(s, "inner"))
		assert.Equal(t, []string{"default", "web"}, s.Show().Each("security_groups", "name"))
		assert.Equal(t, []string{web.ID}, own.Show().Each("security_groups", ""))
		assert.Len(t, u.Get("servers/"+s.ID+"/ips/inner").Each("inner", "addr"), 3)
		assert.Equal(t, string(s.Show().Part("addresses").Body), u.Get("servers/detail").Text("servers/0/addresses"))
		for query, want := range map[string][]string{
			"ip=" + address: {s.ID}, "ip=10.1.0": {s.ID, automatic.ID}, "ip6=fd00": {automatic.ID}, "ip=fd00": {},
		} {
			assert.Equal(t, want, u.Get("servers?"+query).Each("servers", "id"), query)
			assert.Equal(t, want, c.admin.Get("servers?all_tenants=1&"+query).Each("servers", "id"), query)
		}
		assert.Equal(t, []string{"10.1.0.0/24", "null"}, u.At("2.35").Get("os-networks").Each("networks", "cidr"))
		u.At("2.35").Get("os-networks/" + theirs.ID).Want(http.StatusNotFound)
		drive := c.onDrive(s, "network_data.json")
		assert.Equal(t, s.Interfaces("port_id"), drive.Each("links", "vif_id"))
		assert.Equal(t, []string{"1442", "10.1.0.60"}, []string{
			drive.Text("links/0/mtu"), drive.Text("networks/1/ip_address"),
		})
		assert.Equal(t, "front", c.onDrive(s, "meta_data.json").Text("devices/0/tags/0"))

		c.admin.Do(http.MethodPut, Neutron+"quotas/"+u.ProjectID, `{"quota": {"port": 4}}`).Want(http.StatusOK)
		ask(`"networks": [{"uuid": %s}]`, net.ID).Refused(403, "Quota exceeded")
		s.AskToPlug(`"net_id": %s`, net.ID).Refused(403, "Quota exceeded")
		c.doctorAgrees()

		// The server is deleted while its host is silent.
		floating.Set(JSONf(`"port_id": %s`, own.ID))
		host := s.As(c.admin).Host()
		c.loseHost(host)
		u.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
		Until(t, "it is gone", func() bool { return u.Get("servers/"+s.ID).Status == http.StatusNotFound })
		u.Get(own.Path()).Want(http.StatusNotFound)
		assert.Equal(t, []string{"null", ""}, []string{floating.Show().Text("port_id"), kept.Show().Text("device_id")})
		web.Delete()
		net.AskForPort(`, "fixed_ips": [{"ip_address": "10.1.0.60"}]`).Want(http.StatusConflict)
		c.reviveHost(host)
		c.waitUntilIdle()
		net.NewPort(`, "fixed_ips": [{"ip_address": "10.1.0.60"}]`)

		for _, h := range c.hosts {
			h.fail("Define", 1)
		}
		boot("ERROR", `"networks": [{"port": %s}]`, kept.ID)
		assert.Equal(t, []string{"null"}, boot("ACTIVE", `"networks": [{"port": %s}]`, kept.ID).Interfaces("tag"))
	})
}

func TestOnlyHostsWithAServersProviderNetworkGetIt(t *testing.T) {
	c := newCloud(t, 2, SimulatedOVN)
	wire := c.admin.Make("network", `"provider:network_type": "flat", "provider:physical_network": "wire"`)
	wire.NewSubnet("192.0.2.0/24", "")
	c.withhold("host2", hosttrait.AnyProvider)
	onWire := JSONf(`, "networks": [{"uuid": %s}]`, wire.ID)
	plan := c.admin.Post("/ferry/v1/servers/dry-run",
		JSONf(`{"flavor_id": "small", "image_id": %s, "networks": [{"uuid": %s}]}`, c.image, wire.ID)).Want(http.StatusOK)
	assert.Contains(t, string(plan.Body), "provider network")
	assert.Empty(t, c.admin.Find("port", "", "id"), "a dry run makes no port")
	refused := c.admin.Create("server", "small", c.image, onWire+`, "host": "host2"`)
	refused.Settles("ERROR")
	assert.Contains(t, refused.Show().Text("fault/message"), "provider network")
	c.bootOn("host2", "small", "").AskToPlug(`"net_id": %s`, wire.ID).Refused(409, "its host lacks")

	s := c.bootOn("host1", "small", onWire)
	s.Act(Migrate).Refused(400, "provider network")
	s.Unplug(s.Interfaces("port_id")[0])
	c.protect(s, "host2")
	s.AskToPlug(`"net_id": %s`, wire.ID).Refused(409, "the host of its standby")
	s.Succeeds(unprotect(s), "ACTIVE")
	c.waitUntilIdle()
	port := s.Plug(`"net_id": %s`, wire.ID)
	s.Act(MigrateLive).Refused(400, "provider network")

	c.withhold("host1", hosttrait.OfferOVN)
	s.Does(HardReboot, "ACTIVE")
	s.Does(RebuildFrom(c.image, ""), "ACTIVE")
	s.Unplug(port.ID)
	s.Does(MigrateLive, "ACTIVE")

	c.addOldHost("old")
	c.bootOn("old", "small", "").AskToPlug(`"net_id": %s`, wire.ID).Refused(409, "too old")
}

func TestALifeCheckDialsOnlyAnAddressThatAHostCanReach(t *testing.T) {
	c := newCloud(t, 2, SimulatedOVN)
	net, subnet := c.admin.NewNetwork("inner", "10.1.0.0/24")
	port := net.NewPort("")
	c.withFloatingAddress(subnet, port)
	reachable := c.bootOn("host1", "small", JSONf(`, "networks": [{"port": %s}]`, port.ID))
	private := c.bootOn("host1", "large", JSONf(`, "networks": [{"uuid": %s}]`, net.ID))
	outcome := c.startOperation("drain", "host1", `, "life": "tcp:22"`).ends("failed").Text("outcome")
	assert.Contains(t, outcome, "large has not moved. It has no floating address")
	assert.Equal(t, []string{"host2", "host1"}, []string{reachable.Host(), private.Host()})
}
