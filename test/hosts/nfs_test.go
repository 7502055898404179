//go:build hosts

package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

func TestOnNFSAResizeCopiesNothing(t *testing.T) {
	c := onNFS(t)
	s := c.boot(c.host1)
	assert.Contains(t, c.ctl1.run("ls /srv/instances"), s.id)
	s.failsToStart(c.host2, 2)
	// libvirt runs this after QEMU has gone, and gives the disks back to root only afterwards.
	c.host1.hook(`[ "$2" != stopped ] || sleep 8`)
	s.revertThenConfirm(c.host2, 2)
	move, err := c.api.Move(ctx, s.id)
	require.NoError(t, err)
	assert.Zero(t, move.BytesSent)

	s.noteWrites()
	c.ferry("host", "drain", "host2", "--mode", "cold")
	s.booted(5, after)
	s.settledOn(c.host1)
}

func TestOnNFSASquashedRootIsNamedBeforeAnyStart(t *testing.T) {
	c := onNFS(t)
	c.ctl1.atEnd("exportfs -r")
	c.ctl1.run("exportfs -o rw,root_squash,no_subtree_check host1:/srv/instances; exportfs -f")
	findings, err := c.host1.try("ferry doctor host")
	require.Error(t, err)
	assert.Regexp(t, `PROBLEM +ownership .*\n.*no_root_squash`, findings)
	c.host2.run("ferry doctor host")

	output, err := c.tryFerry("server", "create", "guest", "--flavor",
		before.Name, "--image", guestImage, "--host", "host1")
	require.Error(t, err)
	assert.Contains(t, output+err.Error(), "no_root_squash")
}

func TestOnNFSAGuestIsEvacuatedAfterAPowerCut(t *testing.T) {
	c := onNFS(t)
	s := c.boot(c.host1)
	s.noteWrites()
	c.host1.cutPower()
	c.ferry("host", "force-down", "host1")
	var request client.Request
	until(t, "the host's heartbeats and its NFS lease have lapsed", func() bool {
		var err error
		request, err = c.api.Evacuate(ctx, s.id, client.EvacuationOptions{})
		if err != nil {
			require.Regexp(t, "its agent has reported|until the dead host's lease ends", err.Error())
		}
		return err == nil
	})
	s.does(request, nil)
	s.booted(2, before)
	pid := s.runsOnOneOverlay(c.host2)

	starts := "grep -c 'starting up libvirt' /var/log/libvirt/qemu/*" + s.id + ".log"
	c.powerOnAll()
	c.ferry("host", "force-down", "--undo", "host1")
	c.awaitHosts()
	until(t, "the host that came back lets go of it", func() bool { return c.host1.run("virsh list --all --uuid") == "" })
	assert.Equal(t, pid, s.settledOn(c.host2))
	assert.Equal(t, "1", c.host1.run(starts), "it has not tried to start a second copy")
	s.restarted(3, before)
}
