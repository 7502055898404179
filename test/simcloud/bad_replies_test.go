package simcloud_test

import (
	"bytes"
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
)

// editMessages passes every later message through edit.
func (c *cloud) editMessages(edit func(body []byte) []byte) { c.link.edit.Store(&edit) }

func TestADestinationThatNamesNoPeerIsReplaced(t *testing.T) {
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	c.editMessages(func(body []byte) []byte {
		if bytes.Contains(body, []byte(`"host":"host2"`)) {
			return bytes.Replace(body, []byte(`"result":{"peer"`), []byte(`"result":{"pier"`), 1)
		}
		return body
	})
	s.Act(Migrate).Want(http.StatusAccepted)
	op := s.Settles("VERIFY_RESIZE")
	assert.Contains(t, string(op.Body), "names no peer")
	assert.Equal(t, "host3", s.Host())
	c.recovers(t)
}

func TestAPanicFailsOneOperation(t *testing.T) {
	c := newCloud(t, 2, "log.level=error")
	s, p := c.admin.Boot("small", c.image), &interceptor{}
	c.interceptConductor(p)
	panicAt := func(pick func(runner.Attempt) bool) {
		p.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
			if pick(at) {
				panic("a bug")
			}
			return work()
		}))
	}
	fails := func(status string) string {
		s.Act(Migrate).Want(http.StatusAccepted)
		return s.Settles(status).Text("failure")
	}

	panicAt(func(at runner.Attempt) bool { return at.Step == "precopy" && !at.Undoing })
	assert.Regexp(t, "precopy on host1: .*panic: a bug", fails("ACTIVE"))
	p.around.Store(nil)
	for host, method := range map[string]string{"host1": "SnapshotDisks", "host2": "Define"} {
		c.hosts[host].hooks.Store(method, func() error { c.hosts[host].hooks.Delete(method); panic("a bug") })
		assert.Regexp(t, " on "+host+": .*panic: a bug", fails("ACTIVE"))
	}
	c.recovers(t)

	// The guest may have started, so the move must stand.
	c.hosts["host2"].around.Store(new(func(method string, call func() error) error {
		if err := call(); method != "Start" {
			return err
		}
		panic("a bug")
	}))
	s.Does(Migrate, "VERIFY_RESIZE")
	c.hosts["host2"].around.Store(nil)
	c.recovers(t)
	s.Does(Confirm, "ACTIVE")

	// When an undo can never succeed, the server goes to ERROR. Otherwise every conductor would keep failing on
	// it.
	panicAt(func(at runner.Attempt) bool { return at.Step == "check_source" })
	assert.Contains(t, fails("ERROR"), "could be neither finished nor undone")
	p.around.Store(nil)
	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	s.Does(HardReboot, "ACTIVE")
	c.recovers(t)
}
