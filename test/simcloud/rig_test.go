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

// This file has the helpers that inject faults into a cloud, and that check that it has recovered.

// invariants returns the cloud's invariant checker. It uses the drivers that have no hooks.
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

// recovers waits until the cloud is idle and every invariant holds.
func (c *cloud) recovers(t require.TestingT) {
	require.Empty(t, c.invariants().Await(c.t.Context(), time.Minute))
}

// waitUntilIdle waits until no operation is under way. It reads the database, which is far cheaper than
// asking the API.
func (c *cloud) waitUntilIdle() {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		idle, err := c.invariants().Idle(c.t.Context())
		require.NoError(c.t, err)
		if idle {
			return
		}
		require.True(c.t, time.Now().Before(deadline), "an operation is stuck")
	}
}

// interceptor is a runner.Interceptor that passes each attempt at a step to around, if that is set.
type interceptor struct {
	around atomic.Pointer[func(context.Context, runner.Attempt, func() error) error]
	// steps holds "kind/step" for every step that exists.
	steps sync.Map
}

func (p *interceptor) Registered(kind string, steps []string) {
	for _, step := range steps {
		p.steps.Store(kind+"/"+step, true)
	}
}

func (p *interceptor) Attempt(ctx context.Context, attempt runner.Attempt, work func() error) error {
	if around := p.around.Load(); around != nil {
		return (*around)(ctx, attempt, work)
	}
	return work()
}

// interceptConductor restarts the conductor with an interceptor.
func (c *cloud) interceptConductor(p *interceptor) {
	c.stops["conductor"]()
	c.interceptor = p
	c.startConductor("conductor", p)
}

func (c *cloud) startConductor(name string, p *interceptor) {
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

// forgetImage deletes an image's row. That is the state of a server that was adopted, or whose image was
// deleted under an earlier release.
func (c *cloud) forgetImage(id string) {
	require.NoError(c.t,
		c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
			return tx.Exec("DELETE FROM images WHERE id = ?", id).Error
		}))
}

func (c *cloud) runDoctor(body string) Reply {
	return c.admin.Post("/ferry/v1/doctor", body).Want(http.StatusOK).Part("diagnosis")
}

// link is a transport that can inject faults. If edit is set, it rewrites each message. If intercept is set,
// it decides whether, when and how often the message is delivered.
type link struct {
	rpc.Transport
	edit      atomic.Pointer[func(body []byte) []byte]
	intercept atomic.Pointer[func(body []byte, deliver func())]
}

func (l *link) Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error {
	if edit := l.edit.Load(); edit != nil {
		body = (*edit)(body)
	}
	intercept := l.intercept.Load()
	if intercept == nil {
		return l.Transport.Publish(ctx, queue, body, ttl)
	}
	// A delayed message gets its whole TTL again, so it can arrive later than any real broker would deliver it.
	(*intercept)(body, func() { _ = l.Transport.Publish(context.WithoutCancel(ctx), queue, body, ttl) })
	return nil
}
