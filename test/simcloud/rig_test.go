package simcloud_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/rpc"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/invariant"
)

// This file adds to a cloud the means to break it anywhere, and to see that it has recovered.

// invariants are checked through drivers that no hook touches.
func (c *cloud) invariants() invariant.Cloud {
	var hosts []invariant.Host
	for _, h := range c.hosts {
		hosts = append(hosts, invariant.Host{Compute: h.cfg.Compute, Driver: h.plain})
	}
	return invariant.Cloud{
		DB:     c.backends.DB,
		Hosts:  hosts,
		Events: func() ([]invariant.Event, error) { return invariant.SimulatedEvents(hosts) },
	}
}

// recovers waits until the cloud is at rest with every invariant holding.
func (c *cloud) recovers(t require.TestingT) {
	require.Empty(t, c.invariants().Await(c.t.Context(), time.Minute))
}

// rests waits until no operation is under way. It is far cheaper than asking the API.
func (c *cloud) rests() {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		idle, err := c.invariants().Idle(c.t.Context())
		if require.NoError(c.t, err); idle {
			return
		}
		require.True(c.t, time.Now().Before(deadline), "an operation is stuck")
	}
}

// tap passes each attempt at a step to around, if that is set.
type tap struct {
	around atomic.Pointer[func(context.Context, runner.Attempt, func() error) error]
	// steps holds "kind/step" for every step that exists.
	steps sync.Map
}

func (p *tap) Registered(kind string, steps []string) {
	for _, step := range steps {
		p.steps.Store(kind+"/"+step, true)
	}
}

func (p *tap) Attempt(ctx context.Context, attempt runner.Attempt, work func() error) error {
	if around := p.around.Load(); around != nil {
		return (*around)(ctx, attempt, work)
	}
	return work()
}

// tapConductor replaces the conductor with one that is tapped.
func (c *cloud) tapConductor(p *tap) {
	c.stops["conductor"]()
	c.tapped = p
	c.startConductor("conductor", p)
}

func (c *cloud) startConductor(name string, p *tap) {
	node, err := rpc.NewNode(c.t.Context(), c.backends.Transport, c.cfg.Bus.ResponseTimeout.Duration, c.log)
	require.NoError(c.t, err)
	cfg := c.cfg
	c.background(name, func(ctx context.Context) error { return conductor.Run(ctx, cfg, c.backends.DB, node, c.log, p) })
}

// share gives all hosts one directory for their disks. They must have no servers yet.
func (c *cloud) share() {
	for name, h := range c.hosts {
		c.stops[name]()
		h.cfg.Compute.InstancesPath = filepath.Join(c.dir, "shared")
		c.startAgent(name)
	}
}

// powerOff ends a host's agent and its guests, and makes its next start a new boot.
func (c *cloud) powerOff(name string) {
	c.stops[name]()
	h := c.hosts[name]
	guests, err := h.plain.Hypervisor.List(c.t.Context())
	require.NoError(c.t, err)
	for _, guest := range guests {
		require.NoError(c.t, h.plain.Hypervisor.Kill(c.t.Context(), guest.ID))
	}
	h.cfg.Compute.BootIDFile = filepath.Join(c.t.TempDir(), "boot_id")
	require.NoError(c.t, os.WriteFile(h.cfg.Compute.BootIDFile, []byte(rand.Text()), 0o600))
}

// forgetImage leaves nothing of an image, as for a base that was adopted, or deleted under an earlier release.
func (c *cloud) forgetImage(id string) {
	require.NoError(c.t,
		c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
			return tx.Exec("DELETE FROM images WHERE id = ?", id).Error
		}))
}

func (c *cloud) examine(body string) Reply {
	return c.admin.Post("/ferry/v1/doctor", body).Want(http.StatusOK).Part("diagnosis")
}

// link is a transport that passes each message through edit and to mischief, if those are set.
type link struct {
	rpc.Transport
	edit     atomic.Pointer[func(body []byte) []byte]
	mischief atomic.Pointer[func(body []byte, deliver func())]
}

func (l *link) Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error {
	if edit := l.edit.Load(); edit != nil {
		body = (*edit)(body)
	}
	mischief := l.mischief.Load()
	if mischief == nil {
		return l.Transport.Publish(ctx, queue, body, ttl)
	}
	// A message that was held up gets a new life, which no broker would give it.
	(*mischief)(body, func() { _ = l.Transport.Publish(context.WithoutCancel(ctx), queue, body, ttl) })
	return nil
}
