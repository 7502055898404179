package simcloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestAForcedDetachLeavesADeadHostsGuestWithoutItsVolumes(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s, other := c.serverOn("host1"), c.serverOn("host2")
	local, remote, kept := c.preciousIn(s, "local"), c.preciousIn(s, "rbd"), c.preciousIn(s, "rbd")

	// On a host that is up it is an ordinary detach, whatever the status.
	resetStatus(local, "error")
	local.Act(forceDetach).Want(http.StatusAccepted)
	c.waitUntilIdle()
	s.Attach(local.Becomes("available"))
	c.waitUntilIdle()

	c.powerOff("host1")
	s.AskToDetach(local).Want(http.StatusAccepted) // This waits for the host.
	c.loseHost("host1")
	local.Act(forceDetach).Want(http.StatusAccepted)
	require.Contains(t, local.Becomes("error").Fault(), "its data is on host1")
	resetStatus(local, "available")
	other.AskToAttach(local, "").Refused(http.StatusBadRequest, "left on a dead host")

	require.NoError(t, c.pool().SetDown(true))
	kept.Act(forceDetach).Want(http.StatusAccepted)
	require.Contains(t, kept.Becomes("in-use").Fault(), "Ceph")
	require.NoError(t, c.pool().SetDown(false))
	remote.Act(forceDetach).Want(http.StatusAccepted)
	remote.Becomes("available")
	require.Equal(t, 1, c.pool().Blocklistings(c.volumeRow(remote.ID).Image))
	other.Attach(remote)

	c.reviveHost("host1")
	Until(t, "the guest runs again", func() bool { return s.Latest().Text("action") != "detach_volume" })
	c.recovers(t)
	require.Equal(t, []string{"attach", "attach"}, c.writtenTo(local.Becomes("available").ID))
	require.Equal(t, []string{"attach", "attach"}, c.writtenTo(remote.ID))
	require.ElementsMatch(t, []string{"attach", "boot"}, c.writtenTo(kept.ID))
}

func TestAnEvacuationEndsAnAttachThatWaitsForTheDeadHost(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s := c.serverOn("host1")
	v := c.volumeBeside(s, "rbd")
	c.powerOff("host1")
	s.AskToAttach(v, "").Want(http.StatusOK)
	c.loseHost("host1")
	evacuate(s, true).Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	require.Contains(t, v.Becomes("available").Fault(), "evacuated")
	s.Attach(v)
	c.reviveHost("host1")
	c.recovers(t)
}

func TestTheDeletionOfAVolumeWaitsForItsHostAndSaysSo(t *testing.T) {
	c := newCloud(t, 2)
	first, second := c.admin.NewVolume(`"size": 1`), c.admin.NewVolume(`"size": 1`)
	returns, removed := c.volumeRow(first.ID).Host, c.volumeRow(second.ID).Host
	require.NotEqual(t, returns, removed)
	second.Snapshot("s")
	for host, v := range map[string]Volume{returns: first, removed: second} {
		c.loseHost(host)
		require.Contains(t, v.Extend(2).Message(), host+" is down")
		v.AskToDelete("?cascade=true").Want(http.StatusAccepted)
		require.Contains(t, v.Becomes("deleting").Fault(), "ferry host remove "+host)
	}
	c.reviveHost(returns)
	first.Gone()
	id := c.admin.Get("os-services?host=" + removed).Text("services/0/id")
	c.admin.Do(http.MethodDelete, "os-services/"+id, "").Want(http.StatusNoContent)
	second.Gone()
	delete(c.hosts, removed)
	c.recovers(t)
}

func TestWithCephDownEveryOperationOnAVolumeEndsWithTheCause(t *testing.T) {
	c := newCloud(t, 1, withCeph)
	s := c.serverOn("host1")
	attached, spare := c.preciousIn(s, "rbd"), c.volumeBeside(s, "rbd")
	require.NoError(t, c.pool().SetDown(true))

	unmade := c.admin.CreateVolume(`"size": 1, "volume_type": "rbd"`)
	require.Contains(t, unmade.Becomes("error").Fault(), "Ceph")
	s.AskToAttach(spare, "").Want(http.StatusOK)
	require.Contains(t, spare.Becomes("available").Fault(), "Ceph")
	for _, v := range []Volume{attached, spare} {
		v.Extend(2).Want(http.StatusAccepted)
		require.Contains(t, v.Becomes("error_extending").Fault(), "Ceph")
		require.Equal(t, "1", v.Show().Text("size"))
	}
	spare.AskToDelete("").Want(http.StatusAccepted)
	require.Contains(t, spare.Becomes("error_deleting").Fault(), "Ceph")
	s.Attach(c.admin.NewVolume(`"size": 1`))

	require.NoError(t, c.pool().SetDown(false))
	attached.Extend(2).Want(http.StatusAccepted)
	attached.Becomes("in-use")
	spare.AskToDelete("").Want(http.StatusAccepted)
	spare.Gone()
	unmade.Delete()
	c.recovers(t)
}
