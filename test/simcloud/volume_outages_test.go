package simcloud_test

import (
	"bytes"
	"context"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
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

func TestAVolumeStaysWholeWhereItWasIfItsDestinationDies(t *testing.T) {
	c := newCloud(t, 2)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	s.Detach(v)
	c.powerOff("host2")
	v.Act(`{"os-migrate_volume": {"host": "host2"}}`).Want(http.StatusAccepted)
	require.Equal(t, "2 1", c.usedDisk())
	c.loseHost("host2")
	require.Contains(t, v.Becomes("available").Fault(), "the host")
	require.Equal(t, "2 0", c.usedDisk())

	// The cleanup waits for the dead host, and keeps nobody else waiting.
	s.Attach(v)
	c.reviveHost("host2")
	c.recovers(t)
	require.Equal(t, []string{"attach", "attach"}, c.writtenTo(v.ID))
}

func TestAnAbandonedAttachKeepsItsVolumeUntilADetach(t *testing.T) {
	c, p := newCloud(t, 1, "log.level=error"), &interceptor{}
	s, other := c.serverOn("host1"), c.serverOn("host1")
	v := c.volumeBeside(s, "local")
	c.interceptConductor(p)
	p.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
		if !at.Undoing {
			_ = work()
		}
		panic("a bug")
	}))
	s.AskToAttach(v, "").Want(http.StatusOK)
	s.Settles("ERROR")
	p.around.Store(nil)

	other.AskToAttach(v.Becomes("reserved"), "").Refused(http.StatusBadRequest, "already attached")
	s.Detach(v)
	other.Attach(v)
	c.recovers(t)
	require.Equal(t, []string{"attach", "attach"}, c.writtenTo(v.ID))
}

func TestAVolumeThatIsBeingDetachedOutlivesItsServer(t *testing.T) {
	c := newCloud(t, 1)
	s := c.serverOn("host1")
	v := c.volumeBeside(s, "local")
	s.AskToAttach(v, `, "delete_on_termination": true`).Want(http.StatusOK)
	c.waitUntilIdle()
	reached, release := c.hold("host1", "UnplugDisk")
	s.AskToDetach(v).Want(http.StatusAccepted)
	<-reached
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	release()
	c.recovers(t)
	require.Contains(t, c.writtenTo(v.Becomes("available").ID), "attach")
}

func TestVolumesSurviveConcurrentRequestsAndMessagesThatAreLostRepeatedAndLate(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 2, withCeph, "log.level=error", "bus.rpc_response_timeout=1500ms")
	c.startConductor("second conductor", &interceptor{})
	servers := []Server{c.serverOn("host1"), c.serverOn("host2")}
	volumes := []Volume{
		c.preciousIn(servers[0], "local"), c.preciousIn(servers[1], "local"), c.preciousIn(servers[0], "rbd"),
	}
	var size atomic.Int64
	size.Store(1)
	detach := func(_ Server, v Volume) Reply { return v.Act(`{"os-detach": {}}`) }
	attach := func(s Server, v Volume) Reply { return s.AskToAttach(v, "") }
	requests := []func(Server, Volume) Reply{
		attach, attach, attach, detach, detach, detach,
		func(_ Server, v Volume) Reply { return v.AskForSnapshot(precious) },
		func(_ Server, v Volume) Reply { return v.Extend(int(size.Add(1))) },
		func(_ Server, v Volume) Reply {
			return v.AskForVolume(JSONf(`"name": %s, "source_volid": %s`, precious, v.ID))
		},
		func(s Server, _ Volume) Reply { return s.Act(HardReboot) },
	}
	seed := mathrand.Uint64()
	t.Log("seed", seed)
	var delays, accepted atomic.Int64
	c.link.intercept.Store(new(unreliableDelivery(seed, 0.05, &delays)))
	var users sync.WaitGroup
	for user := range uint64(3) {
		random := mathrand.New(mathrand.NewPCG(seed, user))
		users.Go(func() {
			for sent := 0; sent < 20 || accepted.Load() < 20 && sent < 500; sent++ {
				reply := requests[random.IntN(len(requests))](servers[random.IntN(2)], volumes[random.IntN(3)])
				assert.NotEqual(t, http.StatusInternalServerError, reply.Status, "%s", reply.Body)
				if reply.Status < 300 {
					accepted.Add(1)
				}
			}
		})
	}
	users.Wait()
	c.waitUntilIdle()
	c.link.intercept.Store(nil)
	Until(t, "the late messages have come", func() bool { return delays.Load() == 0 })
	c.recovers(t)
	require.GreaterOrEqual(t, accepted.Load(), int64(20))
	c.empty()
}

// One step sends three tasks, so the next conductor must not take one's outcome for another's.
func TestAnotherConductorGoesOnWithAVolumesTransferAtAnyOfItsTasks(t *testing.T) {
	c := newCloud(t, 2)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	s.Detach(v)
	for i, task := range []string{"expect_volume", "send_volume", "accept_volume"} {
		c.waitUntilIdle()
		var sent, answered atomic.Bool
		c.link.intercept.Store(new(func(body []byte, deliver func()) {
			if bytes.Contains(body, []byte(JSONf(`"kind":%s`, task))) {
				sent.Store(true)
			} else if sent.Load() && bytes.Contains(body, []byte(`"outcome"`)) {
				answered.Store(true)
				return
			}
			deliver()
		}))
		destination := []string{"host2", "host1"}[i%2]
		v.Act(JSONf(`{"os-migrate_volume": {"host": %s}}`, destination)).Want(http.StatusAccepted)
		Until(t, "the task has ended", answered.Load)
		planned := c.volumeRow(v.ID).Next
		require.Equal(t, destination, planned.Host)
		c.stops["conductor"]()
		c.link.intercept.Store(nil)
		c.startRole(serve.Conductor)
		c.recovers(t)
		require.Equal(t, planned, c.volumeRow(v.ID).Location, task)
		require.Equal(t, []string{"attach"}, c.writtenTo(v.ID))
	}
}

func TestATaskThatArrivesAfterItsVolumeWasGivenUpMakesNothing(t *testing.T) {
	c := newCloud(t, 1)
	late := make(chan func(), 1)
	var refused atomic.Bool
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		refused.CompareAndSwap(false, bytes.Contains(body, []byte("has overtaken")))
		if !bytes.Contains(body, []byte(`"kind":"create_volume"`)) {
			deliver()
		} else if len(late) == 0 {
			late <- deliver
		}
	}))
	v := c.admin.CreateVolume(`"size": 1`)
	Until(t, "the task is on its way", func() bool { return len(late) > 0 })
	c.loseHost("host1")
	v.Becomes("error").Delete()
	c.reviveHost("host1")
	c.recovers(t)

	refused.Store(false)
	(<-late)()
	Until(t, "the agent refuses it", refused.Load)
	c.recovers(t)
}
