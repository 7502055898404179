package simcloud_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func TestRolesTellOfTheirHealthAndTheirWork(t *testing.T) {
	address := "127.0.0.1:" + services.FreePort(t)
	c := newCloud(t, 2, "resize.max_concurrent_moves=1")
	require.NoError(t,
		c.cfg.Override("compute.host=host3", "compute.state_path="+t.TempDir(), "monitor.compute="+address))
	c.startRole(serve.Compute)
	Until(t, "the agent listens", func() bool { return services.Listens(address) })
	nobody, agent := User{T: t, URL: c.admin.URL}, User{T: t, URL: "http://" + address}
	for _, role := range []User{nobody, agent} {
		role.Get("/healthz").Want(http.StatusOK)
		Until(t, "it is ready", func() bool { return role.Get("/readyz").Status == http.StatusOK })
	}
	nobody.Get("/metrics").Want(http.StatusUnauthorized)

	first, second := c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	reached, release := c.hold("host2", "Rebase")
	first.Act(MigrateTo("host2")).Want(http.StatusAccepted)
	<-reached
	second.Act(MigrateTo("host2")).Want(http.StatusAccepted)
	scraped := string(c.admin.Get("/metrics").Want(http.StatusOK).Body)
	for _, line := range []string{
		`queue_depth{queue="moves"} 1`, `moves_open{state="under_way"} 2`, `hosts{state="up"} 3`, "operations_held_up 0",
	} {
		assert.Contains(t, scraped, "\nferry_"+line+"\n")
	}
	release()
	c.waitUntilIdle()

	// The roles share this process, and so their metrics. Every metric that the alert rules use must exist,
	// except those that need a master, TLS or a real host.
	rules, err := os.ReadFile("../../etc/alerts.yml")
	require.NoError(t, err)
	Until(t, "a move is counted", func() bool {
		scraped = string(agent.Get("/metrics").Body)
		return strings.Contains(scraped, "ferry_move_off_seconds")
	})
	for _, name := range regexp.MustCompile(`ferry_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(name, "minions") && !strings.Contains(name, "certificate") && name != "ferry_host_problems" {
			assert.True(t, strings.Contains(scraped, "\n"+name), name)
		}
	}

	c.stops["conductor"]()
	Until(t, "the agent notices", func() bool { return string(agent.Get("/readyz").Body) == "waiting for: heartbeat" })
	require.NoError(t, c.backends.DB.Close())
	assert.Equal(t, "waiting for: database", string(nobody.Get("/readyz").Want(http.StatusServiceUnavailable).Body))
	nobody.Get("/healthz").Want(http.StatusOK)
}
