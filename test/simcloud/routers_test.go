package simcloud_test

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	. "github.com/ferry/ferry/test/apitest"
)

func checkGateways(c *cloud, public string) {
	t, o, admin := c.t, c.newNetOwner("gateways"), netOwner{c.admin}
	o.ask("router", `"distributed": true`).Refused(400, "distributed routers")
	o.ask("router", `"ha": true`).Refused(400, "does not support ha")
	router := o.add("router", `"distributed": false, "ha": null, "availability_zone_hints": [], "admin_state_up": false`)
	assert.Equal(t, []string{router}, o.Find("router", "admin_state_up=false", "id"))
	gateway := func(u netOwner, network, more string) Reply {
		return u.edit("router", router, `"external_gateway_info": {"network_id": %s`+more+`}`, network)
	}
	at := func(ip string) string { return JSONf(`, "external_fixed_ips": [{"ip_address": %s}]`, ip) }
	private, overlapping := o.lan("203.0.113.128/25", "")
	gateway(o, private, "").Refused(400, "not an external network")
	gateway(o, networks.FlatID("lan"), "").Refused(400, "flat bridge")
	gateway(o, admin.add("network", `"router:external": true`), "").Refused(400, "has no subnet")
	gateway(o, public, `, "qos_policy_id": "q"`).Refused(400, "QoS")
	gateway(o, public, `, "enable_snat": false`).Refused(403, "enable_snat")
	gateway(o, public, at("203.0.113.200")).Refused(403, "external_fixed_ips")
	gateway(admin, public, at("203.0.113.1")).Refused(400, "gateway IP")
	o.join(router, "subnet_id", overlapping).Want(http.StatusOK)
	gateway(o, public, "").Refused(400, "overlaps")
	o.part(router, "subnet_id", overlapping).Want(http.StatusOK)

	assert.Equal(t, []string{router}, c.toldOVN(networkdb.KindRouter, func() {
		gateway(o, public, `, "enable_snat": true, "external_fixed_ips": null`).Want(http.StatusOK)
	}))
	o.join(router, "subnet_id", overlapping).Refused(400, "overlaps")
	port := admin.Find("port", "device_id="+router, "id")
	gateway(admin, public, `, "enable_snat": false`+at("203.0.113.200")).Want(http.StatusOK)
	info := o.one("router", router).Show().Part("external_gateway_info")
	assert.Equal(t, "false", info.Text("enable_snat"))
	assert.Equal(t, []string{"203.0.113.200"}, info.Each("external_fixed_ips", "ip_address"))
	o.edit("router", router, `"external_gateway_info": %s`, info.Body).Want(http.StatusOK)
	assert.JSONEq(t, string(info.Body), gateway(o, public, "").Text("router/external_gateway_info"))
	assert.Equal(t, port, admin.Find("port", "device_id="+router, "id"), "the gateway keeps its port")
	assert.Empty(t, o.Find("port", "", "id"))
	o.part(router, "port_id", port[0]).Want(http.StatusNotFound)
	second := `"external_gateway_info": {"network_id": %s` + at("203.0.113.200") + `}`
	admin.ask("router", second, public).Refused(409, "already in use")

	c.limitNetworks(o, `"router": 1`)
	o.ask("router", "").Refused(409, "router")
	assert.Equal(t, "null", o.edit("router", router, `"external_gateway_info": {}`).Text("router/external_gateway_info"))
	admin.one("router", admin.add("router", second, public)).Delete()
	assert.Empty(t, admin.Find("port", "fixed_ips=ip_address=203.0.113.200", "id"))
	assert.Equal(t, []string{router}, c.toldOVN(networkdb.KindRouter, func() { o.one("router", router).Delete() }))
}

func checkInterfaces(c *cloud) {
	t, o := c.t, c.newNetOwner("interfaces")
	router := o.add("router", "")
	network, subnet := o.lan("10.0.0.0/24", "")
	addresses := func(port string) []string { return o.one("port", port).Show().Each("fixed_ips", "ip_address") }
	inside := o.join(router, "subnet_id", subnet).Want(http.StatusOK).Text("port_id")
	assert.Equal(t, []string{"10.0.0.1"}, addresses(inside))
	o.join(router, "subnet_id", subnet).Refused(400, "already has a port")
	o.join(o.add("router", ""), "subnet_id", subnet).Refused(409, "already in use")
	o.join(router, "subnet_id", "").Refused(400, "subnet_id or port_id")
	other, wider := o.lan("10.0.0.0/16", "")
	o.join(router, "subnet_id", wider).Refused(400, "overlaps")
	o.join(router, "subnet_id", o.subnet(other, "10.9.0.0/24", `, "gateway_ip": null`)).Refused(400, "gateway IP")
	o.join(router, "subnet_id", o.subnet(other, "fd09::/64", `, "ipv6_address_mode": "slaac"`)).
		Refused(400, "ipv6_ra_mode")
	netOwner{c.admin}.join(router, "subnet_id", networks.FlatSubnetID(networks.FlatID("lan"))).Refused(400, "flat bridge")
	o.one("router", router).AskToDelete().Refused(409, inside)
	o.one("port", inside).AskToDelete().Want(http.StatusConflict)
	o.one("subnet", subnet).AskToDelete().Want(http.StatusConflict)

	const slaac = `, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"`
	first, second := o.subnet(network, "fd01::/64", slaac), o.subnet(network, "fd02::/64", slaac)
	assert.Equal(t, []string{"10.0.0.1"}, addresses(inside), "a router takes no automatic address")
	shared := o.join(router, "subnet_id", first).Want(http.StatusOK).Text("port_id")
	assert.Equal(t, shared, o.join(router, "subnet_id", second).Text("port_id"))
	assert.Equal(t, []string{"fd01::1", "fd02::1"}, addresses(shared))
	o.part(router, "subnet_id", first).Want(http.StatusOK)
	assert.Equal(t, []string{"fd02::1"}, addresses(shared))
	o.part(router, "subnet_id", first).Refused(404, "no interface")
	o.part(router, "subnet_id", second).Want(http.StatusOK)
	o.Get(o.path("port", shared)).Want(http.StatusNotFound)

	third, _ := o.lan("10.3.0.0/24", "")
	port := func(ips string) string { return o.add("port", `"network_id": %s, "fixed_ips": [`+ips+`]`, third) }
	o.join(router, "port_id", port("")).Refused(400, "no fixed IP")
	o.join(router, "port_id", port(`{"ip_address": "10.3.0.8"}, {"ip_address": "10.3.0.9"}`)).Refused(400, "several IPv4")
	// A port that was made before its network was brought under OVN is on the bridge until a server takes it.
	left := port(`{"ip_address": "10.3.0.4"}`)
	c.execSQL(`UPDATE ports SET settings = '{"bridge": "br0"}' WHERE id = ?`, left)
	o.join(router, "port_id", left).Refused(400, "still on the bridge")
	many := strings.Repeat("fixed_ips=ip_address_substr=1&", 1100)
	o.Get(o.path("port")+"?"+many).Refused(400, "at most 500")
	own := port(`{"ip_address": "10.3.0.5"}`)
	assert.Contains(t, c.toldOVN(networkdb.KindPort, func() { o.join(router, "port_id", own).Want(http.StatusOK) }), own)
	shown := o.one("port", own).Show()
	assert.Equal(t, []string{router, "network:router_interface", "false", "[]"}, []string{
		shown.Text("device_id"), shown.Text("device_owner"), shown.Text("port_security_enabled"),
		shown.Text("security_groups"),
	})
	o.join(o.add("router", ""), "port_id", own).Refused(409, "attached device")
	assert.Equal(t, []string{router},
		c.toldOVN(networkdb.KindRouter, func() { o.part(router, "port_id", own).Want(200) }))
	o.Get(o.path("port", own)).Want(http.StatusNotFound)
}

func checkExtraRoutes(c *cloud, public string) {
	t, o := c.t, c.newNetOwner("routes")
	_, subnet, router := o.routed("10.0.0.0/24", public)
	const oneRoute = `"routes": [{"destination": %s, "nexthop": %s}]`
	route := func(u netOwner, destination, hop string) Reply {
		return u.edit("router", router, oneRoute, destination, hop)
	}
	route(o, "10.8.0.0/16", "10.1.0.5").Refused(400, "not connected")
	route(o, "10.8.0.0/16", "10.0.0.1").Refused(400, "used by router")
	route(o, "10.8.0.1/16", "10.0.0.5").Refused(400, "host bits")
	route(o, "fd00::/8", "10.0.0.5").Refused(400, "IP version")
	route(o, "10.8.0.0/16", "203.0.113.250").Refused(403, "gives to projects")
	route(o, "10.8.0.0/16", "203.0.113.1").Want(http.StatusOK)
	route(netOwner{c.admin}, "10.8.0.0/16", "203.0.113.250").Want(http.StatusOK)
	o.edit("router", router, `"external_gateway_info": null`).Refused(409, "its route to 10.8.0.0/16")

	change := func(action string) []string {
		return o.Do(http.MethodPut, o.path("router", router, action),
			JSONf(`{"router": {`+oneRoute+`}}`, "10.9.0.0/16", "10.0.0.5")).
			Want(http.StatusOK).Each("router/routes", "nexthop")
	}
	assert.Equal(t, []string{router}, c.toldOVN(networkdb.KindRouter, func() { change("add_extraroutes") }))
	assert.Equal(t, []string{"203.0.113.250", "10.0.0.5"}, change("add_extraroutes"))
	o.part(router, "subnet_id", subnet).Refused(409, "its route to 10.9.0.0/16")
	assert.Equal(t, []string{"203.0.113.250"}, change("remove_extraroutes"))
	o.part(router, "subnet_id", subnet).Want(http.StatusOK)

	many := make([]string, 101)
	for i := range many {
		many[i] = fmt.Sprintf(`{"destination": "10.%d.0.0/16", "nexthop": "203.0.113.1"}`, i)
	}
	o.edit("router", router, `"routes": [`+strings.Join(many, ",")+`]`).Refused(400, "at most 100")
	assert.Equal(t, "[]", o.edit("router", router, `"routes": null, "external_gateway_info": null`).Text("router/routes"))
}

// checkNetworkOwnership has one project name another's resources, in a path and in each place in a body.
func checkNetworkOwnership(c *cloud, public string) {
	t, owner, stranger := c.t, c.newNetOwner("owner"), c.newNetOwner("stranger")
	type holdings map[string]string
	own := func(o netOwner, cidr string) holdings {
		h := holdings{"security_group": o.add("security_group", "")}
		h["security_group_rule"] = o.one("security_group", h["security_group"]).Show().Text("security_group_rules/0/id")
		h["network"], h["subnet"], h["router"] = o.routed(cidr, public)
		h["port"] = o.add("port", `"network_id": %s`, h["network"])
		h["floatingip"] = o.add("floatingip", `"floating_network_id": %s`, public)
		return h
	}
	theirs, mine := own(owner, "10.1.0.0/24"), own(stranger, "10.2.0.0/24")
	for _, kind := range []string{"security_group", "security_group_rule", "router", "floatingip"} {
		assert.NotContains(t, stranger.Find(kind, "", "id"), theirs[kind])
		assert.Empty(t, stranger.Find(kind, "project_id="+owner.ProjectID, "id"))
		stranger.Get(owner.path(kind, theirs[kind])).Want(http.StatusNotFound)
		stranger.one(kind, theirs[kind]).AskToDelete().Want(http.StatusNotFound)
		if kind != "security_group_rule" {
			stranger.edit(kind, theirs[kind], `"description": "taken"`).Want(http.StatusNotFound)
		}
	}
	const rule = `"direction": "ingress", "security_group_id": %s, "remote_group_id": %s`
	for _, refused := range []Reply{
		stranger.ask("security_group_rule", rule, theirs["security_group"], mine["security_group"]),
		stranger.ask("security_group_rule", rule, mine["security_group"], theirs["security_group"]),
		stranger.edit("port", mine["port"], `"security_groups": [%s]`, theirs["security_group"]),
		stranger.join(theirs["router"], "subnet_id", mine["subnet"]),
		stranger.part(theirs["router"], "subnet_id", theirs["subnet"]),
		stranger.part(mine["router"], "subnet_id", theirs["subnet"]),
		stranger.Do(http.MethodPut, owner.path("router", theirs["router"], "add_extraroutes"), `{"router": {}}`),
		stranger.join(mine["router"], "subnet_id", theirs["subnet"]),
		stranger.join(mine["router"], "port_id", theirs["port"]),
		stranger.ask("router", `"external_gateway_info": {"network_id": %s}`, theirs["network"]),
		stranger.edit("floatingip", mine["floatingip"], `"port_id": %s`, theirs["port"]),
		stranger.ask("floatingip", `"floating_network_id": %s, "port_id": %s`, public, theirs["port"]),
	} {
		refused.Want(http.StatusNotFound)
	}
	stranger.ask("router", `"project_id": %s`, owner.ProjectID).Want(http.StatusForbidden)

	// Sharing a network lets others have ports and floating addresses there, but no routers.
	netOwner{c.admin}.edit("network", theirs["network"], `"shared": true`).Want(http.StatusOK)
	guest := stranger.add("port", `"network_id": %s`, theirs["network"])
	stranger.join(mine["router"], "subnet_id", theirs["subnet"]).Refused(403, "only the owner")
	stranger.join(mine["router"], "port_id", guest).Refused(403, "only the owner")
	owner.join(owner.add("router", ""), "port_id", guest).Refused(403, "does not belong")
	owner.edit("floatingip", theirs["floatingip"], `"port_id": %s`, guest).Refused(400, "another project")
	assert.Equal(t, theirs["router"],
		stranger.edit("floatingip", mine["floatingip"], `"port_id": %s`, guest).Text("floatingip/router_id"))
}
