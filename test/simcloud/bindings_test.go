package simcloud_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	. "github.com/ferry/ferry/test/apitest"
)

// watchBindings returns a function that lists, for each guest that has stopped, started or resumed since its last call,
// the hosts to which the cloud's one port was then bound.
func (c *cloud) watchBindings() func() []string {
	var mu sync.Mutex
	var seen []string
	for name, h := range c.hosts {
		h.around.Store(new(func(method string, real func() error) error {
			if slices.Contains([]string{"PressPowerButton", "Start", "Unpause"}, method) {
				port, err := db.One[networkdb.Port](c.backends.DB.Read(context.Background()), nil)
				assert.NoError(c.t, err)
				mu.Lock()
				seen = append(seen, fmt.Sprint(method, " on ", name, ": ", port.Host, " ", cmp.Or(port.NextHost, "alone"),
					map[bool]string{true: ", live"}[port.Live]))
				mu.Unlock()
			}
			return real()
		}))
	}
	return func() []string {
		c.recovers(c.t)
		mu.Lock()
		defer mu.Unlock()
		taken := slices.Compact(seen)
		seen = nil
		return taken
	}
}

func TestAPortIsBoundToAHostBeforeItsGuestRunsThere(t *testing.T) {
	c := newCloud(t, 2, SimulatedOVN, `network.ovn_repair_interval="1s"`)
	network, _ := c.admin.NewNetwork("net", "10.0.0.0/24")
	bindings := c.watchBindings()
	s := c.admin.Create("web", "small", c.image, JSONf(`, "host": "host1", "networks": [{"uuid": %s}]`, network.ID))
	assert.Equal(t, []string{"Start on host1: host1 alone"}, bindings())
	after := func(action string) []string {
		c.accepts(s, action)
		return bindings()
	}
	out := []string{"PressPowerButton on host1: host1 host2", "Start on host2: host2 alone"}

	c.hosts["host2"].fail("Define", 1)
	assert.Equal(t, []string{out[0], "Start on host1: host1 alone"}, after(Migrate), "a move that is undone")
	assert.Equal(t, out, after(Migrate))
	assert.Equal(t, []string{"Start on host1: host1 alone"}, after(Revert))
	assert.Equal(t, out, after(Migrate))
	s.Decide("revert", keepWrites).Want(http.StatusAccepted)
	assert.Equal(t, []string{"PressPowerButton on host2: host2 host1", "Start on host1: host1 alone"}, bindings())
	assert.Equal(t, []string{"Unpause on host2: host1 host2, live"}, after(MigrateLive))

	c.loseHost("host2")
	evacuate(s, true).Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	c.reviveHost("host2")
	assert.Equal(t, []string{"Start on host1: host1 alone"}, bindings())
	c.setService("host1", `{"status": "disabled"}`)
	after(Shelve)
	if s.Show().Text("status") == "SHELVED" {
		after(Offload)
	}
	assert.Equal(t, []string{"Start on host2: host2 alone"}, after(Unshelve))

	// This is what a conductor leaves if it dies just as an operation ends.
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return tx.Exec("UPDATE ports SET host = 'host1', next_host = 'host2'").Error
	}))
	c.recovers(t)
}

// bindingScenario is actionScenario for a server with a port under OVN.
func bindingScenario(name string, actions ...string) scenario {
	return scenario{name, func(c *cloud) func() {
		if len(c.admin.Find("network", "", "id")) == 0 {
			c.admin.NewNetwork("net", "10.0.0.0/16")
		}
		s := c.bootOn("host1", "small", `, "networks": "auto"`)
		for _, action := range actions[:len(actions)-1] {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		return func() { c.accepts(s, actions[len(actions)-1]) }
	}}
}

var bindingScenarios = withEveryScenario(nil,
	bindingScenario("migrate on OVN", Migrate),
	bindingScenario("revert on OVN", Migrate, Revert),
	bindingScenario("live on OVN", MigrateLive),
)
