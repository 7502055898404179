// Package teams gives the tests of a cloud with OVN their projects, networks and real guests, and the checks of what
// passes between them. Not for import by other programs.
package teams

import (
	"net/http"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/cli/dev/ovn"
	"github.com/ferry/ferry/test/apitest"
)

// These are the ranges of every team's own network.
const (
	Range4 = "10.0.0.0/24"
	Range6 = "fd00:10::/64"
)

// Site is a cloud that has the external network "public", with the range and the gateway of `ferry dev`.
type Site struct {
	T       testing.TB
	Admin   apitest.User
	Outside Outside
	// Silence is how long a packet must go unanswered to count as dropped. A fiftieth of it passes between polls.
	Silence time.Duration
	// Patience ends a wait that would hang.
	Patience time.Duration
	// Flavor and Image are those of the guests.
	Flavor, Image string
}

// NewSite adds a flavor and the guest's image to a `ferry dev --network ovn` that runs in dir.
func NewSite(admin apitest.User, dir string) *Site {
	path, err := guest.Image(admin.T.Context(), guest.Network, admin.T.Output())
	require.NoError(admin.T, err)
	image, err := os.ReadFile(path)
	require.NoError(admin.T, err)
	admin.NewFlavor("networked", `"vcpus": 1, "ram": 128, "disk": 1`)
	return &Site{
		T: admin.T, Admin: admin, Outside: Outside(dir + "/run/outside.netns"), Silence: 2 * time.Second,
		Patience: 3 * time.Minute, Flavor: "networked", Image: admin.NewImage("qcow2", image),
	}
}

// Gateway is the address that Outside has on the external network.
func (*Site) Gateway() netip.Addr { return ovn.OutsideAddress.Addr() }

// Until polls on the test's own goroutine.
func (s *Site) Until(what string, holds func() bool) {
	s.T.Helper()
	for deadline := time.Now().Add(s.Patience); !holds(); time.Sleep(s.Silence / 50) {
		require.True(s.T, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// Team is a project with a network behind a router, and a group that lets in pings and the guest's shell.
type Team struct {
	*Site
	// Member has no special rights. Operator is an administrator in the same project, and so may name hosts.
	Member, Operator       apitest.User
	Network, Router, Group apitest.Resource
	subnetID, publicID     string
}

// NewTeam makes a team.
func (s *Site) NewTeam(name string) *Team {
	u := s.Admin.NewTenant(name, "member")
	t := &Team{Site: s, Member: u, Operator: s.Admin.NewUser(name+"-operator", u.ProjectID, "admin")}
	t.publicID = u.Find("network", "name=public", "id")[0]
	t.Router = u.Make("router", apitest.JSONf(`"external_gateway_info": {"network_id": %s}`, t.publicID))
	t.Network = u.Make("network", apitest.JSONf(`"name": %s`, name))
	t.subnetID = t.Network.NewSubnet(Range4, `, "ip_version": 4`).ID
	automatic := t.Network.NewSubnet(Range6, `, "ip_version": 6, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"`)
	for _, id := range []string{t.subnetID, automatic.ID} {
		u.Do(http.MethodPut, t.Router.Path()+"/add_router_interface", apitest.JSONf(`{"subnet_id": %s}`, id)).
			Want(http.StatusOK)
	}
	t.Group = u.Make("security_group", `"name": "guests"`)
	t.letIn(`"protocol": "icmp"`)
	t.letIn(`"protocol": "ipv6-icmp", "ethertype": "IPv6"`)
	t.Allow(guest.ShellPort)
	return t
}

func (t *Team) letIn(fields string) apitest.Resource {
	return t.Member.Make("security_group_rule",
		apitest.JSONf(`"security_group_id": %s, "direction": "ingress", `, t.Group.ID)+fields)
}

// Allow makes a rule that lets TCP in to a port of the team's guests.
func (t *Team) Allow(port uint16) apitest.Resource {
	return t.letIn(apitest.JSONf(`"protocol": "tcp", "port_range_min": %s, "port_range_max": %[1]s`, port))
}

// Port is a port in a team's group.
type Port struct {
	apitest.Resource
	MAC string
	// V6 is not valid if the network has no IPv6.
	V4, V6 netip.Addr
}

// NewPort makes a port on any network that the team may use. more is further fields, each after a comma.
func (t *Team) NewPort(network apitest.Resource, more string) Port {
	p := Port{Resource: network.As(t.Member).NewPort(apitest.JSONf(`, "security_groups": [%s]`, t.Group.ID) + more)}
	shown := p.Show()
	p.MAC = shown.Text("mac_address")
	for _, text := range shown.Each("fixed_ips", "ip_address") {
		if address := netip.MustParseAddr(text); address.Is4() {
			p.V4 = address
		} else {
			p.V6 = address
		}
	}
	return p
}
