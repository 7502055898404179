package dashboard_test

import (
	"net/http"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/test/apitest"
)

func (s session) addresses() {
	create := func(kind, body string, args ...any) string {
		return s.admin.Post("/network/v2.0/"+kind+"s", `{"`+kind+`": `+apitest.JSONf(body, args...)+`}`).
			Want(http.StatusCreated).Text(kind + "/id")
	}
	outer := create("network",
		`{"router:external": true, "provider:network_type": "flat", "provider:physical_network": "public"}`)
	create("subnet", `{"network_id": %s, "cidr": "203.0.113.0/24", "ip_version": 4}`, outer)
	inner := create("network", `{"name": %s}`, markup)
	subnet := create("subnet", `{"network_id": %s, "cidr": "10.0.1.0/24", "ip_version": 4}`, inner)
	create("subnet",
		`{"network_id": %s, "cidr": "fd00:1:2:3::/64", "ip_version": 6, "ipv6_address_mode": "slaac"}`, inner)
	router := create("router", `{"external_gateway_info": {"network_id": %s}}`, outer)
	s.admin.Do(http.MethodPut, "/network/v2.0/routers/"+router+"/add_router_interface",
		apitest.JSONf(`{"subnet_id": %s}`, subnet)).Want(http.StatusOK)
	port := s.admin.Post("servers/"+s.db.ID+"/os-interface",
		apitest.JSONf(`{"interfaceAttachment": {"net_id": %s}}`, inner)).Want(http.StatusOK).
		Text("interfaceAttachment/port_id")
	s.admin.Post("servers/"+s.db.ID+"/os-interface", `{"interfaceAttachment": {}}`).Want(http.StatusOK)
	create("floatingip", `{"floating_network_id": %s, "port_id": %s, "floating_ip_address": "203.0.113.9"}`, outer, port)

	s.open("/servers/" + s.db.ID)
	s.Sees("#facts", "203.0.113.9 (floating)")
	assert.Regexp(s.T, `10\.0\.1\.\d+, .*fd00:1:2:3:.* on <script>.*\s+10\.\S+ on private`, s.Text("#facts"))
	s.inspect("addresses")
}
