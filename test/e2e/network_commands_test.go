package e2e_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/apitest"
)

// The hosts and OVN are simulated: this is about the command line, and no packet flows.
func TestTheNetworkCommands(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "1", "--network", "ovn")
	c.addFlavors()
	c.admin.NewImage("raw", []byte("any bytes"))
	c.admin.NewTenant("web", "member")
	c.admin.NewTenant("rival", "member")
	admin := terminalUser{c, nil}
	member := terminalUser{c, []string{"OS_USERNAME=web", "OS_PASSWORD=pw", "OS_PROJECT_NAME=web"}}
	rival := terminalUser{c, []string{"OS_USERNAME=rival", "OS_PASSWORD=pw", "OS_PROJECT_NAME=rival"}}
	network := func(words string) []string { return strings.Fields("network " + words) }
	shows := func(pattern, words string) string {
		t.Helper()
		output := member.must(network(words)...)
		assert.Regexp(t, "(?s)"+pattern, output, words)
		return output
	}
	create := func(words string) string {
		return member.must(strings.Fields("server create --flavor small --image image " + words)...)
	}

	shows(`shop-v4 +10.0.1.0/24 +10.0.1.1 +yes +10.0.1.2\n.*shop-v6 +fd00:1::/64 +\S+ +slaac.*router interface`,
		"create shop --cidr 10.0.1.0/24 --cidr fd00:1::/64 --dns 10.0.1.2 --gateway public")
	member.refused("verlap", network("create twin --cidr 10.0.3.0/24 --cidr 10.0.1.0/25 --router shop")...)
	member.refused("external", network("create twin --cidr 10.0.3.0/24 --gateway private")...)
	member.refused("--gateway needs a subnet", network("create twin --gateway public")...)
	member.refused("is not a range", network("create twin --cidr 10.0.3.0")...)
	assert.NotContains(t, shows(`shop +private +10.0.1.0/24, fd00:1::/64`, "list"), "twin", "a refusal leaves nothing")
	assert.NotContains(t, admin.must(network("list")...), "shop")
	assert.Regexp(t, `shop +private .* web`, admin.must(network("list --all-projects")...))
	assert.Contains(t, admin.must(strings.Fields("server create plain --flavor small --image image")...), " on private",
		"the administrator's own external network is not taken for a default")
	shows(`name +back`, "create back")
	shows(`back-v4 +10.0.2.0/24`, "subnet create back 10.0.2.0/24")
	shows(`gateway +203.0.113.\d+ on public.*10.0.2.1 on back`, "router add shop 10.0.2.0/24")

	shows(`IPv4 +any +to anywhere`, "group create web")
	shows(`name +db`, "group create db")
	shows(`IPv4 +tcp 8000-8080 +from 192.0.2.0/24`, "rule add web --port 8000-8080 --from 192.0.2.0/24")
	shows(`IPv4 +tcp 5432 +from group web`, "rule add db --port 5432 --from web")
	shows(`IPv6 +ipv6-icmp +from ::/0`, "rule add web --protocol icmp --from ::/0")
	member.refused("has no ports", network("rule add web --protocol icmp --port 8 --from ::/0")...)
	member.refused("not an address or a range", network("rule add web --port 22 --from 10.0.0.300")...)
	shows(`status +DOWN\nbecause .*groups +db`, "port create back --name vip --address 10.0.2.10 --security-group db")
	assert.Regexp(t, `Address +10.0.1.5, fd00:1:\S+ on shop\nGroups +web`,
		create("till --network shop=10.0.1.5 --security-group web"))
	assert.Contains(t, create("db --port vip"), "10.0.2.10 on back")

	allowed := func(words string) bool {
		var answer client.TrafficAnswer
		require.NoError(t, json.Unmarshal([]byte(member.must(network("explain --format json "+words)...)), &answer))
		return answer.Allowed
	}
	apitest.Until(t, "the ports are up", func() bool {
		return allowed("db --from 10.0.1.5 --port 5432") && allowed("till --from fd00:1::9 --protocol icmp")
	})
	shows(`^Allowed: tcp port 5432 from 10.0.1.5 to db at 10.0.2.10.*through router shop.*of group db allows`,
		"explain db --from 10.0.1.5 --port 5432")
	shows(`^Blocked.*no port of that group has 10.0.1.6`, "explain db --from 10.0.1.6 --port 5432")
	member.refused("needs a port", network("explain db --from 10.0.1.6")...)
	member.refused("one IP address", network("explain db --from 10.0.1.0/24 --port 1")...)
	member.refused("It has 10.0.2.10", network("explain db --from 10.0.1.6 --port 1 --to 10.0.2.11")...)
	rival.refused("No server has", network("explain db --from 10.0.1.6 --port 1")...)

	// The commands that it offers do let the connection in.
	outside := "till --from 198.51.100.7 --port 443"
	_, fixes, _ := strings.Cut(shows(`^Blocked.*has no floating address.*No rule of group web`, "explain "+outside),
		"in:\n")
	for fix := range strings.Lines(fixes) {
		member.must(strings.Fields(fix)[1:]...)
	}
	assert.True(t, allowed(outside))
	floating := regexp.MustCompile(`203\.0\.113\.\d+`).FindString(shows(`10.0.1.5 +till`, "floating list"))
	assert.Contains(t, member.must("server", "show", "till"), floating+" (floating)")
	shows(`groups +none`, "group remove web till")
	assert.False(t, allowed(outside))
	shows(`groups +web`, "group add web till")
	rule := regexp.MustCompile(`Rule (\S+) of group web`).FindStringSubmatch(shows("^Allowed", "explain "+outside))
	require.NotNil(t, rule)
	member.must(network("rule delete " + rule[1])...)
	assert.False(t, allowed(outside))

	shows(`10.0.2.10 +db`, "floating add db --address "+floating)
	shows(`DOWN +- +-`, "floating remove "+floating)
	member.must(network("port detach vip")...)
	shows(`used by +till`, "port attach vip till")
	shows(`vip +10.0.2.10 +\w+ +till`, "port list till")
	member.refused("give --to", network("floating add till")...)
	assert.Regexp(t, `(?s)networks +2 +100.*ports +2 +500.*floating_ips +1 +50`, member.must("quota", "show"))
	admin.must("quota", "set", "web", "routers=1")
	member.refused("Quota exceeded", network("router create second")...)

	member.refused("in use", network("delete back")...)
	member.must("server", "delete", "till", "db")
	for _, words := range []string{
		"floating delete " + floating, "port delete vip", "group delete db web", "router remove shop shop-v6",
		"subnet delete fd00:1::/64", "router delete shop --detach", "delete shop back",
	} {
		member.must(network(words)...)
	}
	for _, kind := range []string{"port", "router", "floating"} {
		assert.JSONEq(t, "[]", member.must(network(kind+" list --format json")...))
	}
	assert.NotContains(t, shows(`10.88.0.0/16`, "subnet list"), "10.0.")
}
