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

// exportChecks stands for a host whose one check is of its NFS export. virt/hostcheck tests the real checks.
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

func TestAHostThatCannotStartGuestsGetsNoneUntilItIsMended(t *testing.T) {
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
	s := c.on("host1", "small", "")
	c.hosts["host1"].hooks.Store("PressPowerButton", func() error { t.Error("the guest was powered off"); return nil })

	// No check is due, so only the destination's own look before the move can find it.
	export.squashed.Store(true)
	s.Act(MigrateTo("host2")).Want(http.StatusAccepted)
	c.rests()
	assert.Contains(t, string(c.admin.Get("/ferry/v1/moves/"+c.admin.Get("/ferry/v1/moves").Text("moves/0/id")).Body),
		"cannot start guests: root is squashed")
	problems("1")

	Until(t, "the scheduler knows", func() bool {
		reply := s.Act(MigrateTo("host2"))
		c.rests()
		return reply.Status != http.StatusAccepted &&
			assert.Contains(t, string(reply.Body), "cannot start guests: root is squashed (export it with no_root_squash)")
	})
	found := c.examine(`{}`)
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
	c.rests()
	assert.Equal(t, "host2", c.admin.Get("servers/"+s.ID).Text("server/OS-EXT-SRV-ATTR:host"))
	assert.Equal(t, "[]", c.examine(`{}`).Text("findings"))
}
