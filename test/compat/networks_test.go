//go:build compat

package compat_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
)

func TestOpenstackNetworkCommands(t *testing.T) {
	row(t, "openstack network", "networks, subnets, ports, groups, routers, floating addresses, servers' ports, quotas")
	c := startCloud(t, "--network", "ovn")
	c.admin.NewImage("raw", []byte("any bytes"))
	member := c.admin.NewTenant("web", "member")
	const floating = "203.0.113.77"
	for _, step := range []struct{ user, command, shows string }{
		{"web", "network create --tag blue shop", "1442"},
		{"web", "network set --description till shop", ""},
		{"web", "network list --long --tags blue", "shop"},
		{"web", "network list --external", "public"},
		{"web", "subnet create --network shop --subnet-range 10.0.1.0/24 --dns-nameserver 10.0.1.2 shop", "10.0.1.1"},
		{
			"web", "subnet create --network shop --subnet-range fd00:1::/64 --ip-version 6 --ipv6-address-mode slaac six",
			"slaac",
		},
		{"web", "subnet set --host-route destination=10.9.0.0/16,gateway=10.0.1.9 shop", ""},
		{"web", "subnet list --long --network shop", "10.9.0.0/16"},
		{"web", "router create edge", "ACTIVE"},
		{"web", "router set --external-gateway public edge", ""},
		{"web", "router add subnet edge shop", ""},
		{"web", "router set --route destination=10.8.0.0/16,gateway=10.0.1.9 edge", ""},
		{"web", "router show edge -c interfaces_info", "10.0.1.1"},
		{"web", "router list --long", "10.8.0.0/16"},
		{"web", "security group create web", "egress"},
		{"web", "security group rule create --protocol tcp --dst-port 8000:8080 --remote-ip 192.0.2.0/24 web", "8080"},
		{"web", "security group rule create --protocol icmp --remote-group default web", "icmp"},
		{"web", "security group rule list --ingress web", "8000:8080"},
		{
			"web", "port create --network shop --fixed-ip subnet=shop,ip-address=10.0.1.50 --security-group web vip",
			"fd00:1::",
		},
		{"web", "port set --allowed-address ip-address=10.0.1.60 vip", ""},
		{"web", "server create --flavor m1.tiny --image image --network shop --security-group web --wait till", "10.0.1."},
		{"web", "server add security group till default", ""},
		{"web", "server show till -c security_groups", "default"},
		{"web", "server remove security group till default", ""},
		{"admin", "floating ip create --project web --floating-ip-address " + floating + " public", floating},
		{"web", "server add floating ip till " + floating, ""},
		{"web", "server list", floating},
		{"web", "floating ip list --long", "ACTIVE"},
		{"web", "server remove floating ip till " + floating, ""},
		{"web", "floating ip set --port vip " + floating, ""},
		{"web", "server add port till vip", ""},
		{"web", "port list --server till --long", "10.0.1.50"},
		{"web", "server remove port till vip", ""},
		{"web", "server add network till private", ""},
		{"web", "server show till -c addresses", "private="},
		{"web", "server remove network till private", ""},
		{"admin", "quota set --routers 3 --secgroups 4 --floating-ips 5 web", ""},
		{"web", "quota show -f value -c floating-ips -c routers -c secgroups", "5\n3\n4"},
		{"admin", "quota list --network --detail --project web", "routers"},
		{"web", "availability zone list", "nova"},
		{"web", "extension list --network", "security-group"},
		{"web", "server delete --wait till", ""},
		{"web", "floating ip delete " + floating, ""},
		{"web", "port delete vip", ""},
		{"web", "security group delete web", ""},
		{"web", "router set --no-route edge", ""},
		{"web", "router remove subnet edge shop", ""},
		{"web", "router delete edge", ""},
		{"web", "network delete shop", ""},
	} {
		args := strings.Fields(step.command)
		if step.user != "admin" {
			args = append(strings.Fields("--os-username web --os-password pw --os-project-name web"), args...)
		}
		output, err := process.Output(c.command("openstack", args...))
		assert.NoError(t, err, "%s\n%s", step.command, output)
		assert.Contains(t, output, step.shows, step.command)
		apitest.Until(t, "the server is at rest", func() bool {
			tasks := member.Get("servers/detail").Each("servers", "OS-EXT-STS:task_state")
			return len(tasks) == 0 || tasks[0] == "null"
		})
	}
	hasNothing(t, member)
}
