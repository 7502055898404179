//go:build hosts

package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

// revertThenConfirm resizes a server from host1 to a host twice. It reverts the first resize and confirms the
// second. boots is how often the guest has booted so far.
func (s *server) revertThenConfirm(to *machine, boots int) {
	s.t.Helper()
	s.resize(to)
	s.booted(boots+1, after)
	s.revert()
	s.booted(boots+1, before)
	s.settledOn(s.host1)

	s.resize(to)
	s.booted(boots+2, after)
	pid := s.qemu(to)
	s.confirm()
	assert.Equal(s.t, pid, s.settledOn(to), "the guest was not restarted")
}

// failsToStart has a host's libvirt refuse to start the guest at its new size. The resize thus fails after
// the guest has stopped, and must bring it back.
func (s *server) failsToStart(on *machine, boots int) {
	s.t.Helper()
	on.hook(`if [ "$2" = prepare ] && grep -q '>196608</currentMemory>'; then echo 'not today' >&2; exit 1; fi`)
	op := s.ends(s.beginResize(on))
	require.Regexp(s.t, "(?s)finish_resize on "+on.name+": .*not today", op.Failure)
	on.run("rm /etc/libvirt/hooks/qemu")
	s.booted(boots, before)
	s.settledOn(s.host1)
}

// lowBandwidth is a setting for host1 that makes a copy from it last for minutes.
const lowBandwidth = "FERRY_TRANSFER__BANDWIDTH=8KiB/s"

// beginCopy begins a resize to host2, and returns while the disk is on its way.
func (s *server) beginCopy() client.Request {
	s.t.Helper()
	request := s.beginResize(s.host2)
	s.reaches(request, "the disk is on its way", func(step client.Step) bool {
		return step.Name == "precopy" && step.BytesTotal > 0
	})
	return request
}

func TestAResizeAcrossHostsIsRevertedAndConfirmed(t *testing.T) {
	c := onLocalDisks(t)
	c.boot(c.host1).revertThenConfirm(c.host2, 1)
}

func TestAResizeInPlaceIsRevertedAndConfirmed(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	s.revertThenConfirm(c.host1, 1)
	s.restarted(4, after)
}

func TestAGuestMovesToAnOpenVSwitchBridge(t *testing.T) {
	c := onLocalDisks(t)
	c.host2.atEnd("ovs-vsctl --if-exists del-br br0; systemctl stop openvswitch-switch; ip link add br0 up type bridge")
	c.host2.run("ip link delete br0; systemctl start openvswitch-switch; ovs-vsctl add-br br0; ip link set br0 up")
	t.Cleanup(c.empty)
	s := c.boot(c.host1)
	s.resize(c.host2)
	s.booted(2, after)
	assert.Equal(t, s.domain(c.host2).Devices.Interfaces[0].Target.Dev, c.host2.run("ovs-vsctl list-ports br0"))
}

func TestAMoveIsCancelledAndThenFails(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	pid := s.qemu(c.host1)
	c.host1.set(lowBandwidth)
	request := s.beginCopy()
	c.ferry("move", "cancel", s.id)
	assert.Equal(t, "undone", s.ends(request).State)
	assert.Equal(t, pid, s.settledOn(c.host1), "the guest was not restarted")

	c.host1.set()
	s.failsToStart(c.host2, 2)
	s.failsToStart(c.host1, 3)
}
