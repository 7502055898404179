package simcloud_test

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	. "github.com/ferry/ferry/test/apitest"
)

func checkRules(c *cloud) {
	t, o := c.t, c.newNetOwner("rules")
	group := o.add("security_group", `"name": "web"`)
	rule := func(fields string) Reply {
		return o.ask("security_group_rule", `"security_group_id": %s, "direction": "ingress", `+fields, group)
	}
	const v6 = `"ethertype": "IPv6", `
	ports := func(protocol string, low, high any) string {
		return JSONf(`"protocol": %s, "port_range_min": %s, "port_range_max": %s`, protocol, low, high)
	}
	for fields, cause := range map[string]string{
		ports("gre", 1, 2):                     "only for TCP, UDP and SCTP",
		ports("dccp", 80, 80):                  "only for TCP, UDP and SCTP",
		ports("136", 80, 80):                   "only for TCP, UDP and SCTP",
		ports("", 80, 80):                      "must also name a protocol",
		ports("0", 80, 80):                     "must also name a protocol",
		ports("tcp", 0, 80):                    "Invalid value for port 0",
		ports("udp", 80, 65536):                "Invalid value for port 65536",
		ports("tcp", 80, 79):                   "must be <=",
		ports("sctp", 80, nil):                 "both of its ends",
		ports("tcp", "80 || 1", 80):            "port_range_min",
		ports("icmp", nil, 0):                  "type (port-range-min) is missing",
		ports("icmp", 256, nil):                "ICMP type",
		ports("icmp", 3, -1):                   "ICMP code",
		`"protocol": "tcp || ip4"`:             "is not supported",
		`"protocol": 256`:                      "is not supported",
		`"protocol": "-6"`:                     "is not supported",
		`"protocol": "ipv6-icmp"`:              "Invalid ethertype IPv4",
		v6 + `"protocol": "ipv6-opts"`:         "extension header",
		`"ethertype": "ARP"`:                   "IPv4 or IPv6",
		`"direction": "both"`:                  "ingress or egress",
		`"remote_ip_prefix": "::/0"`:           "Conflicting value ethertype",
		`"remote_ip_prefix": "10.0.0.0/8) ||"`: "not an address or a range",
		`"remote_ip_prefix": "010.0.0.1"`:      "not an address or a range",
		`"remote_address_group_id": "a"`:       "address groups",

		v6 + `"remote_ip_prefix": "::ffff:10.0.0.1"`:             "not an address or a range",
		v6 + `"remote_ip_prefix": "fe80::1%%eth0"`:               "not an address or a range",
		`"remote_ip_prefix": "10.0.0.1", "remote_group_id": "g"`: "Only one of",
	} {
		rule(fields).Refused(400, cause)
	}
	assert.Len(t, o.Find("security_group_rule", "security_group_id="+group, "id"), 2, "only the two for going out")

	// The first of each pair is new, and the second allows the same packets.
	for _, pair := range [][2]string{
		{ports("TCP", 22, 22), ports("6", "22", "22") + `, "remote_ip_prefix": "0.0.0.0/0"`},
		{ports("udp", 1, 65535), `"protocol": 17, "remote_ip_prefix": null, "remote_group_id": null, "ethertype": null`},
		{`"remote_ip_prefix": "10.2.3.124/24"`, `"protocol": "any", "remote_ip_prefix": "10.2.3.0/24"`},
		{`"remote_ip_prefix": "10.2.3.4"`, `"protocol": 0, "remote_ip_prefix": "10.2.3.4/32"`},
		{v6 + `"protocol": "icmp"`, `"ethertype": "ipv6", "protocol": 58, "remote_ip_prefix": "::/0"`},
		{`"protocol": "icmp"`, `"protocol": 1`},
		{ports("icmp", 1, nil), ports("1", 1, nil)},
		{ports("icmp", 0, nil), ports("1", 0, nil)},
		{ports("icmp", 0, 0), ports("1", 0, 0)},
	} {
		first := rule(pair[0]).Want(http.StatusCreated).Text("security_group_rule/id")
		assert.Equal(t, "SecurityGroupRuleExists", rule(pair[1]).Refused(409, first).Text("NeutronError/type"))
	}
	incoming := "direction=ingress&security_group_id=" + group
	assert.Equal(t, []string{"tcp", "udp", "null", "null", "ipv6-icmp", "icmp", "icmp", "icmp", "icmp"},
		o.Find("security_group_rule", incoming, "protocol"))
	assert.Equal(t, []string{"10.2.3.0/24"},
		o.Find("security_group_rule", "remote_ip_prefix=10.2.3.124/24", "normalized_cidr"))

	bulk := func(ports ...int) Reply {
		var rules []string
		for _, port := range ports {
			rules = append(rules, JSONf(`{"security_group_id": %s, "direction": "egress", "protocol": "tcp", `+
				`"port_range_min": %s, "port_range_max": %[2]s}`, group, port))
		}
		return o.Post(o.path("security_group_rule"), `{"security_group_rules": [`+strings.Join(rules, ",")+`]}`)
	}
	c.limitNetworks(o, `"security_group_rule": 17`)
	bulk(1, 1).Refused(409, "already exists")
	bulk(1, 0).Refused(400, "port 0")
	bulk(1, 2, 3).Refused(409, "security_group_rule")
	assert.Equal(t, []string{"1", "2"},
		bulk(1, 2).Want(http.StatusCreated).Each("security_group_rules", "port_range_min"),
		"the requests that were refused left nothing behind")

	// The group has 13 rules, and no quota lets it have more than 1000.
	c.limitNetworks(o, `"security_group_rule": -1`)
	many := make([]networkdb.SecurityGroupRule, 986)
	for i := range many {
		many[i] = networkdb.SecurityGroupRule{Resource: networkdb.NewResource(o.ProjectID), GroupID: group}
	}
	require.NoError(t,
		c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error { return tx.CreateInBatches(many, 100).Error }))
	bulk(4).Want(http.StatusCreated)
	bulk(3).Refused(409, "has 1000 rules")
}

func checkGroups(c *cloud) {
	t, o, admin := c.t, c.newNetOwner("groups"), netOwner{c.admin}
	theirs := admin.Find("security_group", "name=default&project_id="+o.ProjectID, "id")
	require.Len(t, theirs, 1, "an administrator's list makes a project's default group")
	assert.Equal(t, theirs, o.Find("security_group", "", "id"))
	standard := theirs[0]
	assert.Equal(t, []string{"null", "null", standard, standard},
		o.one("security_group", standard).Show().Each("security_group_rules", "remote_group_id"))
	o.ask("security_group", `"name": "Default"`).Refused(409, "name default")
	o.edit("security_group", standard, `"name": "other"`).Refused(409, "cannot be renamed")
	o.edit("security_group", standard, `"name": "default", "description": "mine"`).Want(http.StatusOK)
	o.one("security_group", standard).AskToDelete().Refused(409, "Only an administrator")
	o.ask("security_group", `"shared": true`).Refused(400, "sharing")

	web, stateless := o.add("security_group", `"name": "web"`), o.add("security_group", `"stateful": false`)
	o.edit("security_group", web, `"name": "default"`).Refused(409, "name default")
	assert.Equal(t, []string{stateless}, o.Find("security_group", "stateful=false", "id"))
	c.limitNetworks(o, `"security_group": 3`)
	o.ask("security_group", "").Refused(409, "security_group")

	network, _ := o.lan("10.0.0.0/24", "")
	o.ask("port", `"network_id": %s, "security_groups": [%s, %s]`, network, web, stateless).Refused(409, "stateful")
	port := o.add("port", `"network_id": %s, "security_groups": [%s]`, network, web)
	o.one("security_group", web).AskToDelete().Refused(409, port)
	o.edit("security_group", web, `"stateful": false`).Refused(409, port)
	o.one("port", port).Delete()
	told := func(change func()) []string { return c.toldOVN(networkdb.KindGroup, change) }
	assert.Equal(t, []string{stateless},
		told(func() { o.edit("security_group", stateless, `"stateful": true`).Want(200) }))

	var rule string
	fromWeb := func() {
		rule = admin.add("security_group_rule", `"security_group_id": %s, "direction": "ingress", "remote_group_id": %s`,
			standard, web)
	}
	assert.Equal(t, []string{standard}, told(fromWeb))
	assert.Equal(t, o.ProjectID, o.one("security_group_rule", rule).Show().Text("project_id"))
	assert.Equal(t, []string{standard}, told(o.one("security_group_rule", rule).Delete))
	fromWeb()
	revision := o.one("security_group", standard).Show().Text("revision_number")
	assert.ElementsMatch(t, []string{standard, web}, told(o.one("security_group", web).Delete))
	o.Get(o.path("security_group_rule", rule)).Want(http.StatusNotFound)
	assert.NotEqual(t, revision, o.one("security_group", standard).Show().Text("revision_number"))

	var actions []string
	for _, entry := range auditLog(c, "") {
		if entry.Subject == web && entry.Outcome == "done" {
			actions = append(actions, entry.UserName+" "+strings.TrimSuffix(entry.Action, web))
		}
	}
	assert.Equal(t, []string{"groups POST /network/v2.0/security-groups", "groups DELETE /network/v2.0/security-groups/"},
		actions)

	assert.ElementsMatch(t, []string{standard, stateless}, told(func() {
		c.admin.Do(http.MethodDelete, "/identity/v3/projects/"+o.ProjectID, "").Want(http.StatusNoContent)
	}))
	assert.Empty(t, admin.Find("security_group", "project_id="+o.ProjectID, "id"))
}

func checkNovasGroups(c *cloud) {
	t, o := c.t, c.newNetOwner("nova-groups")
	old := o.At("2.35")
	o.At("2.36").Get("os-security-groups").Refused(404, "gone from microversion 2.36")
	assert.Equal(t, []string{"default"}, old.Get("os-security-groups?all_tenants=1").Each("security_groups", "name"))
	create := func(name string) Reply {
		return old.Post("os-security-groups", JSONf(`{"security_group": {"name": %s, "description": "d"}}`, name))
	}
	web := create("www").Want(http.StatusOK).Text("security_group/id")
	create("default").Refused(400, "name default")
	create(" ").Refused(400, "must not be empty")
	old.Do(http.MethodPut, "os-security-groups/"+web, `{"security_group": {"name": "web"}}`).Want(http.StatusOK)
	rule := func(fields string) Reply {
		return old.Post("os-security-group-rules", JSONf(`{"security_group_rule": {"parent_group_id": %s`, web)+fields+`}}`)
	}
	const ping = `, "ip_protocol": "icmp", "from_port": -1, "to_port": -1`
	rule("").Refused(400, "needs ip_protocol")
	first := rule(ping).Want(http.StatusOK).Text("security_group_rule/id")
	rule(ping).Refused(400, "already exists")
	for _, protocol := range []string{"TCP", "17", "sctp"} {
		rule(JSONf(`, "ip_protocol": %s, "from_port": -1, "to_port": -1`, protocol)).Refused(400, "from 1 to 65535")
	}
	rule(`, "ip_protocol": "tcp", "from_port": "22", "to_port": "22", "cidr": "fd00::/8"`).Want(http.StatusOK)
	rule(JSONf(`, "group_id": %s`, web)).Want(http.StatusOK)
	shown := old.Get("os-security-groups/" + web).Part("security_group")
	assert.Equal(t, []string{"-1", "22", "null"}, shown.Each("rules", "from_port"))
	assert.Equal(t, []string{"0.0.0.0/0", "fd00::/8", ""}, shown.Each("rules", "ip_range/cidr"))
	assert.Equal(t, []string{"", "", "web"}, shown.Each("rules", "group/name"))
	assert.Equal(t, "2", old.Get("limits").Text("limits/absolute/totalSecurityGroupsUsed"))

	stranger := c.newNetOwner("nova-stranger").At("2.35")
	stranger.Get("os-security-groups/" + web).Want(http.StatusNotFound)
	stranger.Do(http.MethodPut, "os-security-groups/"+web, `{"security_group": {"name": "n"}}`).Want(http.StatusNotFound)
	stranger.Do(http.MethodDelete, "os-security-groups/"+web, "").Want(http.StatusNotFound)
	stranger.Do(http.MethodDelete, "os-security-group-rules/"+first, "").Want(http.StatusNotFound)
	old.Do(http.MethodDelete, "os-security-group-rules/"+first, "").Want(http.StatusAccepted)

	one, _ := o.lan("10.1.0.0/24", "")
	two, _ := o.lan("10.2.0.0/24", "")
	boot := func(first, second string) Server {
		s := o.Create("s", "small", c.image, JSONf(`, "networks": [{"uuid": %s}, {"uuid": %s}]`, first, second))
		s.Settles("ACTIVE")
		return s
	}
	s, halfFlat := boot(one, two), boot(one, networks.FlatID("lan"))
	groupsOf := func(s Server) []string {
		return s.Get("servers/"+s.ID+"/os-security-groups").Each("security_groups", "name")
	}
	const add, remove = `{"addSecurityGroup": {"name": "web"}}`, `{"removeSecurityGroup": {"name": "web"}}`
	s.Act(remove).Refused(404, "not associated")
	s.Act(`{"addSecurityGroup": {"name": "none"}}`).Refused(404, "does not exist")
	s.As(c.admin).Act(add).Want(http.StatusAccepted)
	s.Act(add).Want(http.StatusAccepted)
	assert.Equal(t, []string{"default", "web"}, groupsOf(s))
	assert.Len(t, o.Find("port", "security_groups="+web, "id"), 2)
	halfFlat.Act(add).Refused(400, "flat bridge")
	assert.Equal(t, []string{"default"}, groupsOf(halfFlat))
	old.Do(http.MethodDelete, "os-security-groups/"+web, "").Refused(400, "in use")

	s.Act(`{"lock": null}`).Want(http.StatusAccepted)
	s.Act(remove).Refused(409, "is locked")
	s.As(c.admin).Act(remove).Want(http.StatusAccepted)
	assert.Equal(t, []string{"default"}, groupsOf(s))
	s.Act(`{"unlock": null}`).Want(http.StatusAccepted)

	create("web").Want(http.StatusOK)
	s.Act(add).Refused(409, "2 security groups have the name")
	s.Act(JSONf(`{"addSecurityGroup": {"name": %s}}`, web)).Want(http.StatusAccepted)
	c.admin.At("2.35").Do(http.MethodPut, "os-quota-sets/"+o.ProjectID, `{"quota_set": {"security_groups": 3}}`).Want(200)
	create("more").Refused(403, "Quota exceeded")
	s.Delete()
	old.Do(http.MethodDelete, "os-security-groups/"+web, "").Want(http.StatusAccepted)
}
