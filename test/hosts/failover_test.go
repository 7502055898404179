//go:build hosts

package hosts_test

import (
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/fencedevice"
)

const restartConductor = "systemctl restart ferry-conductor; " + awaitReady + "9772/readyz"

// enableFailover plugs each host into a power strip that kills its QEMU, until the test ends. The strip's agent
// runs in the conductor's sandbox.
func (c *cloud) enableFailover() {
	strip := fencedevice.NewAt(c.t, "192.0.2.254")
	for _, m := range c.hosts {
		cut := func() {
			for pid := m.pid(); pid != 0; pid = m.pid() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
				time.Sleep(10 * time.Millisecond)
			}
		}
		strip.Connect(m.name, fencedevice.Working(cut, func() bool { return m.pid() != 0 }))
	}
	c.ctl1.atEnd("rm -f /etc/default/ferry /etc/ferry/fence.d/* /usr/sbin/fence_test; " + restartConductor)
	c.ctl1.upload(filepath.Join(strip.Dir, "*"))
	c.ctl1.run(`install fence_test /usr/sbin; install -m 640 host1.toml host2.toml /etc/ferry/fence.d
		rm fence_test host1.toml host2.toml
		echo FERRY_FAILOVER__ENABLED=true > /etc/default/ferry; ` + restartConductor)
	c.ferry("host", "check-fence")
}

// awaitReplication waits for a round that has begun after the call. The first new instant may be older.
func (s *server) awaitReplication() {
	var instants []time.Time
	until(s.t, "the standby has caught up", func() bool {
		standby, err := s.api.Standby(ctx, s.id)
		require.NoError(s.t, err)
		if standby.Instant != nil && !slices.ContainsFunc(instants, standby.Instant.Equal) {
			instants = append(instants, *standby.Instant)
		}
		return len(instants) > 3
	})
}

func TestAProtectedGuestFailsOverUnaided(t *testing.T) {
	c := onLocalDisks(t)
	c.enableFailover()
	s := c.boot(c.host1)
	c.ferry("server", "protect", s.id)
	s.noteWrites()
	s.awaitReplication()

	c.host1.cutPower()
	var failover client.Failover
	until(t, "the failover has done what it can", func() bool {
		var err error
		failover, err = c.api.Failover(ctx, "host1")
		return err == nil && failover.Settled()
	})
	require.Equal(t, "done", failover.State, "%+v", failover)
	assert.True(t, failover.Automatic)
	t.Logf("it ended %s after the last heartbeat", failover.FinishedAt.Sub(failover.LastHeardAt).Round(time.Second))
	s.booted(2, before)
	pid := s.qemu(c.host2)

	c.ferry("server", "unprotect", s.id)
	c.powerOnAll()
	c.awaitHosts()
	until(t, "the old copy is quarantined", func() bool {
		diagnosis, err := c.api.Examine(ctx, client.DoctorOptions{})
		require.NoError(t, err)
		return slices.ContainsFunc(diagnosis.Findings, func(f client.Finding) bool { return f.Kind == "quarantine" })
	})
	assert.Empty(t, c.host1.run("virsh list --uuid"))
	c.ferry("doctor", "--discard", s.id)
	assert.Equal(t, pid, s.settledOn(c.host2))

	// The machine was off already when the failover fenced it. This shows that the device ends one that runs.
	c.host1.run("sync")
	c.ferry("host", "fence", "host1", "--yes")
	assert.Zero(t, c.host1.pid())
}
