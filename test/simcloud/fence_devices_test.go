package simcloud_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fencedevice"
)

// outlet is a fence device that is wired to nothing. It only remembers whether it is off.
type outlet struct{ off atomic.Bool }

func (o *outlet) plug() fencedevice.Plug {
	return fencedevice.Working(func() { o.off.Store(true) }, func() bool { return !o.off.Load() })
}

func (c *cloud) askForFence(host string) Reply {
	return c.admin.Post("/ferry/v1/hosts/"+host+"/fences", `{"reason": "it hangs"}`)
}

func (c *cloud) latestFence(host string) Reply {
	return c.admin.Get("/ferry/v1/hosts/" + host + "/fences").Want(http.StatusOK).Part("fences/0")
}

// fenceByHand returns the fence once it is no longer running.
// fenceByHand fences host1.
func (c *cloud) fenceByHand() Reply {
	const host = "host1"
	c.askForFence(host).Want(http.StatusAccepted)
	Until(c.t, "the fence ends", func() bool { return c.latestFence(host).Text("state") != "running" })
	return c.latestFence(host)
}

func (c *cloud) countsAsOff(host string) bool {
	dead, err := agents.Dead(c.backends.DB.Read(c.t.Context()), host)
	require.NoError(c.t, err)
	return dead
}

func (c *cloud) fenceFindings() string {
	var found []string
	diagnosis := c.runDoctor(`{}`)
	names, details := diagnosis.Each("findings", "host"), diagnosis.Each("findings", "detail")
	for i, kind := range diagnosis.Each("findings", "kind") {
		if kind == "fence" {
			found = append(found, names[i]+": "+details[i])
		}
	}
	return strings.Join(found, "\n")
}

func TestOnlyAConfirmedFenceIsProofAndOnlyUntilTheHostIsHeardFrom(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		strip := fencedevice.New(t)
		c := newCloud(t, 2, append(strip.Settings(), database, "conductor.service_down_time=10m")...)
		s := c.admin.Create("server", "small", c.image, `, "host": "host1"`)
		c.waitUntilIdle()
		fails := func(cause string, plugs ...fencedevice.Plug) {
			t.Helper()
			strip.Connect("host1", plugs...)
			fence := c.fenceByHand()
			assert.Equal(t, "failed", fence.Text("state"))
			assert.Contains(t, fence.Text("problem"), cause)
			assert.Equal(t, "false", c.admin.Get("/ferry/v1/hosts/host1").Text("host/forced_down"))
		}
		c.askForFence("host1").Refused(http.StatusConflict, "host1.toml")
		c.askForFence("host9").Refused(http.StatusNotFound, "host9")
		c.admin.Post("/ferry/v1/hosts/host1/fences", JSONf(`{"reason": %s}`, strings.Repeat("x", 256))).
			Refused(http.StatusBadRequest, "reason")
		fails(`device 1: fence_test failed at "off"`, func(string) int { return fencedevice.Failed })
		fails("device 2: it says that the power is still on", new(outlet).plug(), func(string) int {
			return fencedevice.On
		})
		fails("another machine's", new(outlet).plug())
		assert.Contains(t, c.fenceFindings(), "host1: the fence device 1 failed its check")

		// The last heartbeat is good for ten minutes more, and the proof does not wait for it.
		c.powerOff("host1")
		strip.Connect("host1", new(outlet).plug(), new(outlet).plug())
		fence := c.fenceByHand()
		assert.Equal(t, []string{"off", "admin", "it hangs", "2"},
			[]string{fence.Text("state"), fence.Text("asked_by"), fence.Text("reason"), fence.Text("devices/1")})
		require.True(t, c.countsAsOff("host1"))

		// A heartbeat cannot be told from one that is merely late.
		node, err := rpc.NewNode(t.Context(), c.backends.Transport, c.cfg.Bus.ResponseTimeout.Duration, c.log)
		require.NoError(t, err)
		defer node.Close()
		host, err := hosts.Get(c.backends.DB.Read(t.Context()), "host1")
		require.NoError(t, err)
		require.NoError(t, rpc.Cast(t.Context(), node, wire.ConductorQueue, wire.Heartbeat,
			wire.HostHeartbeat{Name: host.Name, UUID: host.UUID}))
		Until(t, "the proof ends", func() bool { return c.latestFence("host1").Text("state") == "ended" })
		c.expireHeartbeat("host1")
		require.False(t, c.countsAsOff("host1"), "silence after the proof has ended is no proof")

		c.fenceByHand()
		c.setService("host1", `{"forced_down": false}`)
		assert.Equal(t, "withdrawn", c.latestFence("host1").Text("ended_by"))
		require.False(t, c.countsAsOff("host1"))

		// A host that is turned on is back in service, and starts its server.
		c.fenceByHand()
		c.fenceByHand()
		c.startAgent("host1")
		Until(t, "the guest runs again", func() bool {
			guest, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), s.ID)
			return err == nil && guest.Running
		})
		assert.Equal(t, "true", c.admin.Get("/ferry/v1/hosts/host1").Text("host/up"))
		fences := c.admin.Get("/ferry/v1/hosts/host1/fences")
		assert.Equal(t, "returned replaced", fences.Text("fences/0/ended_by")+" "+fences.Text("fences/1/ended_by"))
		c.waitUntilIdle()

		// An operator's own force-down outlasts the proof.
		c.powerOff("host1")
		c.fenceByHand()
		c.setService("host1", `{"forced_down": true}`)
		c.startAgent("host1")
		Until(t, "the proof ends", func() bool { return c.latestFence("host1").Text("state") == "ended" })
		assert.Equal(t, "true", c.admin.Get("/ferry/v1/hosts/host1").Text("host/forced_down"))

		log := string(c.admin.Get("/ferry/v1/audit").Body)
		for _, entry := range []string{"fence.start", "fence.off", "fence.end", "the power is still on"} {
			assert.Contains(t, log, entry)
		}
	})
}

func TestACheckOfFenceDevicesChangesNothingAndTheDoctorReportsIt(t *testing.T) {
	strip, first := fencedevice.New(t), new(outlet)
	c := newCloud(t, 2, append(strip.Settings(), "failover.enabled=true")...)
	check := func(host string) Reply {
		return c.admin.Post("/ferry/v1/hosts/"+host+"/fence-check", "").Want(http.StatusOK)
	}
	strip.Connect("host1", first.plug(), func(string) int { return fencedevice.Failed })

	assert.Equal(t, "[]", check("host2").Text("devices"))
	checked := check("host1")
	assert.Equal(t, "on", checked.Text("devices/0/power"))
	assert.Contains(t, checked.Text("devices/1/problem"), "exit code 1")
	assert.False(t, first.off.Load())
	findings := c.fenceFindings()
	assert.Contains(t, findings, "host1: the fence device 2 failed its check")
	assert.Contains(t, findings, "host2: failover is enabled, but the host has no fence device")

	// A new file needs no restart.
	require.NoError(t, os.WriteFile(filepath.Join(strip.Dir, "host2.toml"), []byte("[[device]]\nagent = 'sh'"), 0o600))
	assert.Contains(t, check("host2").Text("devices/0/problem"), "fencing.agents_path")
	c.askForFence("host2").Refused(http.StatusConflict, "fencing.agents_path")
	for _, host := range []string{"host1", "host2"} {
		strip.Connect(host, first.plug())
		check(host)
	}
	assert.Empty(t, c.fenceFindings())
}

// fenceScenario fences a host that has no servers. Its device fails the test if it is asked to turn off once
// the proof is recorded, and the trial before must have left either proof or a cause.
var fenceScenario = scenario{"fence", func(c *cloud) func() {
	read := c.backends.DB.Read(context.Background())
	last, err := fencedb.Latest(read, "spare")
	require.NoError(c.t, err)
	require.Equal(c.t, last.ID != 0, (last.OffAt != nil) != (last.Problem != nil))
	if last.ID == 0 {
		c.addHost("spare")
		c.stops["spare"]()
		delete(c.hosts, "spare")
		c.expireHeartbeat("spare")
	} else {
		require.Equal(c.t, last.OffAt != nil, c.latestFence("spare").Text("state") == "off")
	}
	c.setService("spare", `{"forced_down": false}`)
	strip, device := fencedevice.New(c.t), new(outlet)
	require.NoError(c.t, c.cfg.Override(strip.Settings()...))
	c.interceptConductor(c.interceptor)
	strip.Connect("spare", func(action string) int {
		proved, err := db.Exists[fencedb.Fence](read.Where("id > ? AND off_at IS NOT NULL", last.ID))
		assert.NoError(c.t, err)
		assert.False(c.t, proved, "the device was used after the proof")
		return device.plug()(action)
	})
	return func() { c.askForFence("spare").Want(http.StatusAccepted) }
}}
