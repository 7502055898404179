package bridged

import (
	"context"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/layers"
)

// Fail cuts a host's power or its network, as `ferry dev fail` does.
func (c *Cloud) Fail(host, how string) { c.Ferry("dev", "fail", host, "--dir", c.dir, "--how", how) }

// Mend returns once a host is back in service.
func (c *Cloud) Mend(host string) { c.Ferry("dev", "mend", host, "--dir", c.dir) }

// LastFence returns a host's latest fence, which has no fields if there is none.
func (c *Cloud) LastFence(host string) apitest.Reply {
	return c.Admin.Get("/ferry/v1/hosts/" + host + "/fences").Want(http.StatusOK).Part("fences/0")
}

// Protected waits until a server's standby has all that was written before the call, and returns its host.
func Protected(s apitest.Server) (host string) {
	s.T.Helper()
	now := time.Now()
	apitest.Until(s.T, "the standby has caught up", func() bool {
		standby := s.Standby()
		host = standby.Optional("host")
		return standby.Text("state") == "whole" && Instant(standby, "instant").After(now)
	})
	return host
}

// Instant reads a time from a reply. One that is missing is the zero time.
func Instant(reply apitest.Reply, path string) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, reply.Optional(path))
	return at
}

// DiscardQuarantine waits for the copy that a server has left on a host that died, and deletes it.
func (c *Cloud) DiscardQuarantine(s apitest.Server) {
	c.T.Helper()
	quarantined := func() bool {
		return slices.Contains(c.Admin.Post("/ferry/v1/doctor", `{}`).Each("diagnosis/findings", "kind"), "quarantine")
	}
	apitest.Until(c.T, "the old copy is quarantined", quarantined)
	c.Admin.Post("/ferry/v1/doctor", apitest.JSONf(`{"discard": %s}`, s.ID)).Want(http.StatusOK)
	apitest.Until(c.T, "the old copy is discarded", func() bool { return !quarantined() })
}

// Writes follows what a guest announces, and notes when. A write is on disk before it is announced.
type Writes struct {
	seen []seenWrite
	stop func()
}

type seenWrite struct {
	number int
	at     time.Time
}

// FollowWrites follows the console log of the copy on which a server runs now.
func (c *Cloud) FollowWrites(s apitest.Server) *Writes {
	top := regexp.MustCompile(`vda\s+(.+)`).FindStringSubmatch(c.Virsh(s.Host(), "domblklist", s.ID))
	require.NotNil(c.T, top)
	ctx, cancel := context.WithCancel(c.T.Context())
	var following sync.WaitGroup
	w := &Writes{stop: func() { cancel(); following.Wait() }}
	following.Go(func() {
		for ended := false; !ended; {
			ended = backoff.Sleep(ctx, 20*time.Millisecond) != nil
			tail, _ := layers.ConsoleTail(filepath.Join(filepath.Dir(top[1]), layers.ConsoleName), 1000)
			w.seen = append(w.seen, seenWrite{guest.LastWrite(string(tail)), time.Now()})
		}
	})
	return w
}

// Before stops following, and returns the last write that had been seen by a time.
func (w *Writes) Before(at time.Time) (last int) {
	w.stop()
	for _, write := range w.seen {
		if !write.at.After(at) {
			last = max(last, write.number)
		}
	}
	return last
}

// Last is Before for all that the guest has announced.
func (w *Writes) Last() int { return w.Before(time.Now().Add(time.Hour)) }
