package simcloud_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cable"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fencedevice"
	"github.com/ferry/ferry/virt/sim"
)

// rack is a cloud whose hosts have a power switch, a network cable and a fence device.
type rack struct {
	*cloud
	strip    *fencedevice.Strip
	machines map[string]*machine
}

// machine may be switched from any goroutine, as its fence device does.
type machine struct {
	*cloud
	name string
	cut  atomic.Uint32

	mu sync.Mutex
	// stop ends the agent, and is nil while the power is off.
	stop  func()
	boots int
	// fences counts the times that its device was told to cut the power.
	fences atomic.Int64
}

const downTime = 3 * time.Second

// newRack is serial, so that its caller decides how it runs beside others.
func newRack(t *testing.T, hosts int, settings ...string) *rack {
	r := &rack{strip: fencedevice.New(t), machines: map[string]*machine{}}
	r.cloud = serialEmptyCloud(t, slices.Concat(r.strip.Settings(), []string{
		"conductor.service_down_time=" + downTime.String(), "compute.report_interval=400ms", fastRounds,
		"log.level=error",
	}, settings)...).populate(hosts)
	for name := range r.hosts {
		r.stops[name]()
		m := &machine{cloud: r.cloud, name: name}
		r.machines[name] = m
		m.mend()
		t.Cleanup(m.cutPower)
		r.strip.Connect(name, m.plug())
	}
	return r
}

func (m *machine) plug() fencedevice.Plug {
	return fencedevice.Working(func() { m.fences.Add(1); m.cutPower() }, m.isOn)
}

func (m *machine) isOn() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stop != nil
}

func (m *machine) cutCable(kinds cable.Cut) { m.cut.Store(uint32(kinds)) }

// cutPower cuts the cable first, so that nothing leaves the host while its agent stops.
func (m *machine) cutPower() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stop == nil {
		return
	}
	m.cutCable(cable.All)
	m.killGuests()
	m.stop()
	m.killGuests() // The agent may have been starting one.
	m.stop = nil
}

func (m *machine) killGuests() {
	hypervisor := m.hosts[m.name].plain.Hypervisor
	guests, err := hypervisor.List(context.Background())
	for _, guest := range guests {
		err = errors.Join(err, hypervisor.Kill(context.Background(), guest.ID))
	}
	assert.NoError(m.t, err)
}

// mend plugs the cable in, and boots the machine if it is off.
func (m *machine) mend() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cutCable(0)
	if m.stop != nil {
		return
	}
	h := m.hosts[m.name]
	cfg := h.cfg
	m.boots++
	cfg.Compute.BootIDFile = filepath.Join(m.dir, m.name+".boot_id")
	assert.NoError(m.t, os.WriteFile(cfg.Compute.BootIDFile, fmt.Append(nil, m.boots), 0o600))
	ctx, cancel := context.WithCancel(cable.With(context.Background(), func() cable.Cut {
		return cable.Cut(m.cut.Load())
	}))
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.runAgent(ctx, cfg, h.driver, m.log); ctx.Err() == nil {
			assert.NoError(m.t, err, m.name)
		}
	})
	m.stop = func() { cancel(); running.Wait() }
}

// mendAll returns once every host is up, and every invariant holds.
func (r *rack) mendAll() {
	r.bringAllUp()
	r.recovers(r.t)
}

// bringAllUp keeps mending the machines until each has reported anew, since a fence may still be on its way to one.
func (r *rack) bringAllUp() {
	for _, m := range r.machines {
		m.mend()
	}
	mended := time.Now()
	Until(r.t, "every host is up, and the cloud is idle", func() bool {
		all, err := db.All[hostdb.Host](hostdb.Query(r.backends.DB.Read(r.t.Context())))
		idle, idleErr := r.invariants().Idle(r.t.Context())
		up := idle && cmp.Or(idleErr, err) == nil
		for _, h := range all {
			up = up && h.Up() && h.ReportedAt.After(mended) && r.machines[h.Name].isOn()
			r.machines[h.Name].mend()
		}
		return up
	})
}

// shareAmong gives some hosts one directory for their disks. They must have no servers yet.
func (r *rack) shareAmong(names ...string) {
	for _, name := range names {
		r.machines[name].cutPower()
		r.hosts[name].cfg.Compute.InstancesPath = filepath.Join(r.dir, "shared")
		r.machines[name].mend()
		Until(r.t, name+" says that it shares its disks", func() bool { return !r.hostRow(name).Facts.LocalDisks })
	}
}

func (c *cloud) hostRow(name string) hostdb.Host {
	row, err := db.One[hostdb.Host](hostdb.Query(c.backends.DB.Read(c.t.Context())).Where("name = ?", name), db.ErrNoRow)
	require.NoError(c.t, err)
	return row
}

func (c *cloud) serverRow(s Server) serverdb.Server {
	row, err := db.One[serverdb.Server](c.backends.DB.Read(c.t.Context()).Where("id = ?", s.ID), db.ErrNoRow)
	require.NoError(c.t, err)
	return row
}

// protectedOn boots a server on host1, and returns once it has a whole standby.
func (c *cloud) protectedOn(standbyHost, more string) Server {
	s := c.bootOn("host1", "small", more)
	c.protect(s, standbyHost)
	return s
}

// awaitRound returns once a server's standby holds all that its guest has written so far.
func (c *cloud) awaitRound(s Server) {
	now := time.Now()
	Until(c.t, "the standby has caught up", func() bool {
		instant := c.standbyRow(s).Instant
		return instant != nil && instant.After(now)
	})
}

func (c *cloud) runsOn(s Server, host string) bool {
	guest, err := c.hosts[host].plain.Hypervisor.Inspect(c.t.Context(), s.ID)
	require.NoError(c.t, err)
	return guest.Running
}

func (c *cloud) write(s Server, host, text string) {
	written, err := sim.Write(c.hosts[host].plain, s.ID, text)
	require.NoError(c.t, err)
	require.True(c.t, written, "the guest does not run on %s", host)
}

// writesOf returns what a server's guest finds on its disk.
func (c *cloud) writesOf(s Server) []string {
	guest, err := c.hosts[c.serverRow(s).Host].plain.Hypervisor.Inspect(c.t.Context(), s.ID)
	require.NoError(c.t, err)
	require.NotEmpty(c.t, guest.Files)
	texts, err := sim.Written(guest.Files[0])
	require.NoError(c.t, err)
	return texts
}

// writesLeftOn returns what is in any of the layers that a host has of a server.
func (c *cloud) writesLeftOn(s Server, host string) (all []string) {
	layers, err := filepath.Glob(filepath.Join(c.dir, host, "instances", s.ID+".*", "root*.qcow2"))
	require.NoError(c.t, err)
	for _, layer := range layers {
		texts, _ := sim.Written(layer) // A standby's layers come and go.
		all = append(all, texts...)
	}
	return all
}

func (c *cloud) evacuateHost(host, options string) Reply {
	return c.admin.Post("/ferry/v1/hosts/"+host+"/evacuation", options)
}

func (c *cloud) planEvacuation(host, options string) Reply {
	return c.admin.Post("/ferry/v1/hosts/"+host+"/evacuation/dry-run", options).Want(http.StatusOK).Part("plan")
}

// failoverOf returns a host's latest failover, once that is in the given state.
func (c *cloud) failoverOf(host, state string) (shown Reply) {
	c.t.Helper()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("%s\n%s", shown.Body, c.admin.Get("/ferry/v1/failover-status").Body)
		}
	}()
	Until(c.t, "the failover of "+host+" is "+state, func() bool {
		if latest := c.admin.Get("/ferry/v1/failovers?limit=1&host=" + host); latest.Has("failovers/0") {
			shown = c.admin.Get("/ferry/v1/failovers/" + latest.Text("failovers/0/id")).Want(http.StatusOK).Part("failover")
		}
		return shown.Body != nil && shown.Text("state") == state
	})
	return shown
}

// isHeld waits until a host is down and is not fenced for the given cause, and returns the reason.
func (r *rack) isHeld(host, cause string) (reason string) {
	r.t.Helper()
	Until(r.t, host+" is held: "+cause, func() bool {
		status := r.admin.Get("/ferry/v1/failover-status")
		at := slices.Index(status.Each("status/held", "host"), host)
		if at < 0 {
			return false
		}
		reason = status.Each("status/held", "reason")[at]
		return status.Each("status/held", "cause")[at] == cause
	})
	return reason
}

func (r *rack) fencesSoFar() (count int64) {
	for _, m := range r.machines {
		count += m.fences.Load()
	}
	return count
}

func (c *cloud) arm(body string) Reply {
	return c.admin.Do(http.MethodPut, "/ferry/v1/failover-status", body)
}

func instantOf(r Reply) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, r.Text("recovery/at"))
	return at
}
