package simcloud_test

import (
	"bytes"
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

func TestAnEvacuationTakesNoPortThatWasDetachedWhileItWasScheduled(t *testing.T) {
	c := newCloud(t, 2, oneNetwork, "bus.rpc_response_timeout=2m")
	s := c.bootOn("host1", "small", `, "networks": "auto"`)
	unplugged, scheduling, p := make(chan struct{}, 1), make(chan struct{}), &interceptor{}
	p.around.Store(new(func(ctx context.Context, at runner.Attempt, work func() error) error {
		if err := work(); err != nil || at.Step != operation.StepUnplugInterface {
			return err
		}
		unplugged <- struct{}{}
		select {
		case <-scheduling:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	c.interceptConductor(p)
	s.AskToUnplug(s.Interfaces("port_id")[0]).Want(http.StatusAccepted)
	<-unplugged
	c.loseHost("host1")
	finishDetach := sync.OnceFunc(func() {
		close(scheduling)
		assert.Eventually(t, func() bool {
			attached, err := db.Exists[serverdb.Port](c.backends.DB.Read(t.Context()))
			return err == nil && !attached
		}, time.Minute, 10*time.Millisecond)
	})
	c.link.edit.Store(new(func(body []byte) []byte {
		if bytes.Contains(body, []byte(wire.SelectHosts)) {
			finishDetach()
		}
		return body
	}))
	evacuate(s, true).Refused(http.StatusConflict, "changed while it was being scheduled")
	s.Succeeds(evacuate(s, true), "ACTIVE")
	c.reviveHost("host1")
	c.recovers(t)
}
