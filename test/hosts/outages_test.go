//go:build hosts

package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

func TestAMoveOutlivesAPowerCutOfItsSource(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	c.host1.set(lowBandwidth)
	c.host1.run("rm /etc/default/ferry; sync") // so it comes back at full speed
	request := s.beginCopy()
	s.noteWrites()
	c.host1.cutPower()
	s.reaches(request, "the move waits for its source", func(step client.Step) bool { return step.Waiting != "" })
	assert.Empty(t, c.host2.run("virsh list --uuid"), "nothing runs on half a disk")

	c.powerOnAll()
	s.does(request, nil)
	s.booted(2, after)
	s.confirm()
	s.settledOn(c.host2)
}

func TestAGuestOutlivesAPowerCutOfItsDestination(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	pid := s.qemu(c.host1)
	c.host1.set(lowBandwidth)
	request := s.beginCopy()
	c.host2.run("sync")
	c.host2.cutPower()
	assert.Contains(t, s.ends(request).Failure, "host2")
	assert.Equal(t, pid, s.runsOnOneOverlay(c.host1), "the guest was not restarted")

	c.powerOnAll()
	c.awaitHosts()
	until(t, "the half of a disk is deleted", func() bool {
		return c.host2.run("ls /var/lib/ferry/compute/instances") == ""
	})
	assert.Equal(t, pid, s.settledOn(c.host1))
	s.restarted(2, before)
}

func TestAHungLibvirtdEndsTheStepWithItsCause(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	pid := s.qemu(c.host1)
	const wake = "systemctl kill --kill-who=main --signal=CONT libvirtd"
	c.host2.atEnd(wake)
	c.host2.run("systemctl kill --kill-who=main --signal=STOP libvirtd")
	op := s.ends(s.beginResize(c.host2))
	require.Equal(t, "undone", op.State)
	assert.Regexp(t, "prep_resize on host2: .*libvirt", op.Failure)

	c.host2.run(wake)
	c.awaitHosts()
	assert.Equal(t, pid, s.settledOn(c.host1), "the guest was not restarted")
}
