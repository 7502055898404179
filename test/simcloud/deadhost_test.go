package simcloud_test

import (
	"context"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
)

func cancelMove(s Server) Reply {
	return s.Post("/ferry/v1/moves/"+migration(s).Text("uuid")+"/cancel", "")
}

// holdStep blocks the first attempt for which pick returns true, before it has any effect. The attempt waits
// until release is called or its context ends.
func (c *cloud) holdStep(pick func(runner.Attempt) bool) (reached <-chan struct{}, release func()) {
	arrived, released, p := make(chan struct{}), make(chan struct{}), &interceptor{}
	p.around.Store(new(func(ctx context.Context, at runner.Attempt, work func() error) error {
		if pick(at) && p.around.Swap(nil) != nil {
			close(arrived)
			select {
			case <-released:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return work()
	}))
	c.interceptConductor(p)
	return arrived, sync.OnceFunc(func() { close(released) })
}

func TestACancelDuringAnUndoChangesNeitherItsCauseNorWhatItKeeps(t *testing.T) {
	c := newCloud(t, 2)
	c.share()
	s := c.admin.Boot("small", c.image)
	undoing, release := c.holdStep(func(at runner.Attempt) bool { return at.Undoing })
	dead := c.dieAfter("host2", "Start")
	s.Act(ResizeTo("large")).Want(http.StatusAccepted)
	dead()
	c.loseHost("host2")
	<-undoing
	cancelMove(s).Want(http.StatusAccepted)
	release()
	assert.Equal(t, "finish_resize on host2: the host was forced down", s.Settles("ACTIVE").Text("failure"))
	assert.Equal(t, "error", migration(s).Text("status"))
	c.reviveHost("host2")
	c.waitUntilIdle()
	require.Equal(t, []string{"quarantine"}, c.runDoctor(`{}`).Each("findings", "kind"))
	c.recovers(t)
}

func TestACancelDuringAnUndoKeepsTheMoveFromTryingAnotherHost(t *testing.T) {
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	undoing, release := c.holdStep(func(at runner.Attempt) bool { return at.Undoing })
	c.hosts["host2"].fail("Rebase", 1)
	s.Act(Migrate).Want(http.StatusAccepted)
	<-undoing
	cancelMove(s).Want(http.StatusAccepted)
	release()
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "Rebase broke")
	assert.Equal(t, "cancelled", migration(s).Text("status"))
	c.isOnlyOn(s, "host1", true)
}

func TestAServerIsEvacuatedFromAnUnconfirmedResizeWithItsNewestWrites(t *testing.T) {
	for sameHost, dead := range map[string]string{"prefer": "host1", "never": "host2"} {
		t.Run(sameHost, func(t *testing.T) {
			c := newCloud(t, 2, "resize.same_host="+sameHost)
			c.share()
			s := c.admin.Boot("small", c.image)
			s.Does(ResizeTo("large"), "VERIFY_RESIZE")
			c.loseHost(dead)
			assert.Contains(t, string(s.Act(Confirm).Want(http.StatusConflict).Body), "ferry server evacuate")
			evacuate(s, false).Want(http.StatusAccepted)
			s.Settles("ACTIVE")
			assert.Contains(t, s.Console(), "ram_mib=2048\ndisk_mib=20480\nearlier_writes=3")
			c.reviveHost(dead)
			c.recovers(t)
			assert.Empty(t, c.runDoctor(`{}`).Each("findings", "kind"))
		})
	}
}

func TestAServerIsEvacuatedAfterItsImageIsDeleted(t *testing.T) {
	c := newCloud(t, 2)
	c.share()
	s := c.admin.Boot("small", c.image)
	c.admin.Do(http.MethodDelete, "/image/v2/images/"+c.image, "").Want(http.StatusNoContent)
	c.loseHost("host1")
	evacuate(s, false).Want(http.StatusAccepted)
	require.Equal(t, "done", s.Settles("ACTIVE").Text("state"))
	assert.Contains(t, s.Console(), "earlier_writes=1")
}

// An earlier release dropped a deleted image at once, even while servers used it.
func TestAnEvacuationGetsItsBaseFromAnotherHostWhenNoImageHasIt(t *testing.T) {
	c := newCloud(t, 3)
	c.share()
	s, neighbour := c.bootOn("host1", "small", ""), c.bootOn("host3", "small", "")
	require.NoError(t,
		c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error { return tx.Exec("DELETE FROM images").Error }))
	c.loseHost("host1")
	toHost2 := func() Reply { return s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", `{"host": "host2"}`) }

	c.stops["host3"]()
	c.expireHeartbeat("host3")
	assert.Contains(t, string(toHost2().Want(http.StatusBadRequest).Body), "cannot get the server's base")

	c.startAgent("host3")
	Until(t, "host3 offers the base", func() bool { return toHost2().Status == http.StatusAccepted })
	assert.Subset(t, s.Settles("ACTIVE").Each("steps", "name"), []string{"expect_base", "send_base", "rebuild"})
	assert.Equal(t, []string{"host2", "host3"}, []string{s.Host(), neighbour.Host()})
	assert.Contains(t, s.Console(), "earlier_writes=1")
	c.reviveHost("host1")
	c.recovers(t)
}

func TestAMemberCannotSteerPastAnAdministratorsLock(t *testing.T) {
	c := newCloud(t, 2)
	member := c.admin.NewTenant("member", "member")
	owned := member.Boot("small", c.image)
	// An administrator's lock counts as such whichever project the administrator's token is scoped to.
	for name, admin := range map[string]User{
		"outside": c.admin, "inside": c.admin.NewUser("inside", member.ProjectID, "admin"),
	} {
		s := owned.As(admin)
		s.Act(`{"lock": null}`).Want(http.StatusAccepted)
		reached, release := c.hold(s.Host(), "SnapshotDisks")
		s.Act(ResizeTo("large")).Want(http.StatusAccepted)
		<-reached
		owned.Post("/ferry/v1/moves/"+migration(s).Text("uuid")+"/cancel", "").
			Refused(http.StatusConflict, "is locked by its admin")
		release()
		s.Settles("VERIFY_RESIZE")
		for _, action := range []string{Confirm, Revert, Stop, HardReboot, ResizeTo("huge")} {
			owned.Act(action).Refused(http.StatusConflict, "is locked by its admin")
		}
		owned.Do(http.MethodDelete, "servers/"+s.ID, "").Refused(http.StatusConflict, "is locked by its admin")
		owned.Act(`{"lock": null}`).Want(http.StatusAccepted)
		assert.Equal(t, http.StatusForbidden, owned.Act(`{"unlock": null}`).Status, name)
		s.Does(Revert, "ACTIVE")
		s.Act(`{"unlock": null}`).Want(http.StatusAccepted)
	}
}
