package simcloud_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

// exportChecks fakes a host's checks with a single one, of its NFS export. virt/hostcheck tests the real
// checks.
type exportChecks struct{ squashed atomic.Bool }

func (e *exportChecks) CheckDisks(ctx context.Context) []virt.Finding { return e.CheckAll(ctx) }

func (e *exportChecks) CheckAll(context.Context) []virt.Finding {
	if e.squashed.Load() {
		return []virt.Finding{
			{
				Check:       "ownership",
				Level:       virt.LevelProblem,
				Detail:      "root is squashed",
				Remedy:      "export it with no_root_squash",
				StopsGuests: true,
			},
		}
	}
	return []virt.Finding{{Check: "ownership", Level: virt.LevelOK, Detail: "root is root"}}
}

func TestAHostThatCannotStartGuestsGetsNoneUntilItIsRepaired(t *testing.T) {
	c, export := newCloud(t, 2), new(exportChecks)
	c.stops["host2"]()
	c.hosts["host2"].driver.Checks = export
	c.startAgent("host2")
	problems := func(count string) {
		Until(t, "the metric is "+count, func() bool {
			return strings.Contains(string(c.admin.Get("/metrics").Body),
				`ferry_host_problems{check="ownership",host="host2"} `+count)
		})
	}
	problems("0")
	s := c.bootOn("host1", "small", "")
	c.hosts["host1"].hooks.Store("PressPowerButton", func() error { t.Error("the guest was powered off"); return nil })

	// No periodic check is due, so only the destination's own check before the move can find the problem.
	export.squashed.Store(true)
	s.Act(MigrateTo("host2")).Want(http.StatusAccepted)
	c.waitUntilIdle()
	assert.Contains(t, string(c.admin.Get("/ferry/v1/moves/"+c.admin.Get("/ferry/v1/moves").Text("moves/0/id")).Body),
		"cannot start guests: root is squashed")
	problems("1")

	Until(t, "the scheduler knows", func() bool {
		reply := s.Act(MigrateTo("host2"))
		c.waitUntilIdle()
		return reply.Status != http.StatusAccepted &&
			assert.Contains(t, string(reply.Body), "cannot start guests: root is squashed (export it with no_root_squash)")
	})
	found := c.runDoctor(`{}`)
	assert.Equal(t, []string{"false", "setup", "host2", "export it with no_root_squash"},
		[]string{
			found.Text("agrees"), found.Text("findings/0/kind"),
			found.Text("findings/0/host"), found.Text("findings/0/remedy"),
		})
	assert.Contains(t, found.Text("findings/0/detail"), "ownership: root is squashed; no guest is sent")

	c.hosts["host1"].hooks.Delete("PressPowerButton")
	export.squashed.Store(false)
	problems("0")
	Until(t, "the host is used again", func() bool { return s.Act(MigrateTo("host2")).Status == http.StatusAccepted })
	c.waitUntilIdle()
	assert.Equal(t, "host2", c.admin.Get("servers/"+s.ID).Text("server/OS-EXT-SRV-ATTR:host"))
	assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
}
