package simcloud_test

import (
	"net/http"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	. "github.com/ferry/ferry/test/apitest"
)

func checkFloatingIPs(c *cloud, public string) {
	t, o, admin := c.t, c.newNetOwner("floating"), netOwner{c.admin}
	network, subnet, router := o.routed("10.0.0.0/24", public)
	small, tiny := admin.lan("198.51.100.0/30", `"router:external": true`)
	v6 := admin.subnet(small, "2001:db8::/64", "")
	const on = `"floating_network_id": %s`
	o.ask("floatingip", on, network).Refused(400, "not an external network")
	o.ask("floatingip", on+`, "subnet_id": %s`, small, v6).Refused(400, "IPv4")
	o.ask("floatingip", on+`, "subnet_id": %s`, public, subnet).Refused(400, "is not on network")
	o.ask("floatingip", on+`, "dns_name": "www"`, public).Refused(400, "DNS")
	o.ask("floatingip", on+`, "fixed_ip_address": "10.0.0.5"`, public).Refused(400, "without a port_id")
	o.ask("floatingip", on+`, "floating_ip_address": "203.0.113.100"`, public).Refused(403, "floating_ip_address")
	admin.ask("floatingip", on+`, "floating_ip_address": "203.0.113.1"`, public).Refused(400, "gateway IP")
	const chosen = on + `, "floating_ip_address": "203.0.113.100", "project_id": %s`
	floating := admin.add("floatingip", chosen, public, o.ProjectID)
	admin.ask("floatingip", chosen, public, o.ProjectID).Refused(409, "already in use")
	elsewhere := o.add("floatingip", on+`, "subnet_id": %s`, small, tiny)
	o.ask("floatingip", on, small).Refused(409, "no free address")

	lead := func(floating, port, fixed string) Reply {
		return o.edit("floatingip", floating, `"port_id": %s, "fixed_ip_address": %s`, port, fixed)
	}
	told := func(change func()) []string { return c.toldOVN(networkdb.KindRouter, change) }
	port := o.add("port",
		`"network_id": %s, "fixed_ips": [{"ip_address": "10.0.0.5"}, {"ip_address": "10.0.0.6"}]`, network)
	lead(elsewhere, port, "10.0.0.5").Refused(404, "not reachable")
	lead(floating, port, "").Refused(400, "multiple fixed IPv4")
	lead(floating, port, "10.0.0.7").Refused(400, "does not have")
	lead(floating, o.Find("port", "device_id="+router, "id")[0], "").Refused(400, "router_interface")
	lead(floating, o.add("port", `"network_id": %s`, networks.FlatID("lan")), "").Refused(400, "flat bridge")
	assert.Equal(t, []string{router}, told(func() { lead(floating, port, "10.0.0.5").Want(http.StatusOK) }))
	shown := o.edit("floatingip", floating, `"description": "www"`).Part("floatingip")
	assert.Equal(t, []string{"10.0.0.5", network}, []string{
		shown.Text("fixed_ip_address"), shown.Text("port_details/network_id"),
	})
	assert.Equal(t, "DOWN", shown.Text("status"), "OVN has not been told of the router")
	assert.Equal(t, []string{floating}, o.Find("floatingip", "floating_ip_address=203.0.113.100&port_id="+port, "id"))
	o.ask("floatingip", on+`, "port_id": %s, "fixed_ip_address": "10.0.0.5"`, public, port).Refused(409, "already has")
	assert.Len(t, o.Find("floatingip", "", "id"), 2, "a failed association allocates nothing")
	o.part(router, "subnet_id", subnet).Refused(409, "203.0.113.100")
	o.edit("router", router, `"external_gateway_info": {}`).Refused(409, "203.0.113.100")
	o.edit("port", port, `"fixed_ips": [{"ip_address": "10.0.0.6"}]`).Refused(409, "203.0.113.100")

	farNetwork, _, farRouter := o.routed("10.0.0.0/24", public)
	far := o.add("port", `"network_id": %s`, farNetwork)
	assert.ElementsMatch(t, []string{router, farRouter}, told(func() { lead(floating, far, "").Want(http.StatusOK) }))
	assert.Equal(t, []string{farRouter}, told(o.one("port", far).Delete))
	assert.Equal(t, "null", o.one("floatingip", floating).Show().Text("router_id"))
	lead(floating, port, "10.0.0.6").Want(http.StatusOK)
	assert.Equal(t, []string{router},
		told(func() { o.edit("floatingip", floating, `"port_id": null`).Want(http.StatusOK) }))

	// A change to network.flat can leave an address outside its subnet.
	shrunk, shrunkSubnet, _ := o.routed("10.4.0.0/24", public)
	stray := o.add("port", `"network_id": %s, "fixed_ips": [{"ip_address": "10.4.0.200"}]`, shrunk)
	c.execSQL("UPDATE subnets SET cidr = '10.4.0.0/25' WHERE id = ?", shrunkSubnet)
	lead(floating, stray, "").Refused(400, "in no subnet")

	c.limitNetworks(o, `"floatingip": 2`)
	o.ask("floatingip", on, public).Refused(409, "floatingip")
	lead(floating, port, "10.0.0.6").Want(http.StatusOK)
	assert.Equal(t, []string{router}, told(o.one("floatingip", floating).Delete))
	admin.add("floatingip", chosen, public, o.ProjectID)
}

func checkFloatingStatus(c *cloud, public string) {
	o := c.newNetOwner("status")
	network, _, router := o.routed("10.0.0.0/24", public)
	floating := o.add("floatingip", `"floating_network_id": %s, "port_id": %s`,
		public, o.add("port", `"network_id": %s`, network))
	Until(c.t, "the address is active", func() bool {
		return o.one("floatingip", floating).Show().Text("status") == "ACTIVE"
	})
	o.edit("router", router, `"admin_state_up": false`).Want(http.StatusOK)
	assert.Equal(c.t, "DOWN", o.one("floatingip", floating).Show().Text("status"))
}

func checkNovasFloatingIPs(c *cloud, public string) {
	t, o := c.t, c.newNetOwner("nova-floating")
	old := o.At("2.35")
	assert.Equal(t, []string{"public"}, old.Get("os-floating-ip-pools").Each("floating_ip_pools", "name"))
	old.Post("os-floating-ips", `{"pool": "none"}`).Refused(404, "pool not found")
	first := old.Post("os-floating-ips", "").Want(http.StatusOK).Part("floating_ip")
	second := old.Post("os-floating-ips", JSONf(`{"pool": %s}`, public)).Want(http.StatusOK).Text("floating_ip/ip")
	address, path := first.Text("ip"), "os-floating-ips/"+first.Text("id")
	assert.Equal(t, "2", old.Get("limits").Text("limits/absolute/totalFloatingIpsUsed"))

	alone, _ := o.lan("10.1.0.0/24", "")
	routed, _, _ := o.routed("10.2.0.0/24", public)
	boot := func(list string) Server {
		s := o.Create("s", "small", c.image, `, "networks": [`+list+`]`)
		s.Settles("ACTIVE")
		return s.As(o.At("2.43"))
	}
	s := boot(JSONf(`{"uuid": %s, "fixed_ip": "10.1.0.5"}, {"uuid": %s, "fixed_ip": "10.2.0.5"}`, alone, routed))
	other := boot(JSONf(`{"uuid": %s}`, routed))
	add := func(address string) string { return JSONf(`{"addFloatingIp": {"address": %s}}`, address) }
	remove := JSONf(`{"removeFloatingIp": {"address": %s}}`, address)
	s.As(o.At("2.44")).Act(add(address)).Refused(404, "gone from microversion 2.44")
	s.Act(add("192.0.2.1")).Refused(404, "could not be found")
	s.Act(JSONf(`{"addFloatingIp": {"address": %s, "fixed_address": "10.1.0.5"}}`, address)).Refused(400, "not reachable")
	s.Act(JSONf(`{"addFloatingIp": {"address": %s, "fixed_address": "10.3.0.5"}}`, address)).Refused(400, "has no fixed")
	s.Act(add(address)).Want(http.StatusAccepted)
	s.Act(add(second)).Refused(400, "already has")
	assert.JSONEq(t, JSONf(`{"id": %s, "pool": "public", "ip": %s, "fixed_ip": "10.2.0.5", "instance_id": %s}`,
		first.Text("id"), address, s.ID), old.Get(path).Text("floating_ip"))
	other.Act(remove).Refused(409, "not associated")

	stranger := c.newNetOwner("floating-stranger").At("2.35")
	stranger.Get(path).Want(http.StatusNotFound)
	stranger.Do(http.MethodDelete, path, "").Want(http.StatusNotFound)
	s.Act(add(stranger.Post("os-floating-ips", "{}").Text("floating_ip/ip"))).Want(http.StatusNotFound)

	s.Act(`{"lock": null}`).Want(http.StatusAccepted)
	s.Act(remove).Refused(409, "is locked")
	s.Act(`{"unlock": null}`).Want(http.StatusAccepted)
	s.Act(remove).Want(http.StatusAccepted)
	other.Act(add(address)).Want(http.StatusAccepted)
	other.Delete()
	assert.Equal(t, []string{"null", "null"}, old.Get("os-floating-ips").Each("floating_ips", "fixed_ip"))
	old.Do(http.MethodDelete, path, "").Want(http.StatusAccepted)
	old.Get(path).Want(http.StatusNotFound)
}
