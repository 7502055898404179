package simcloud_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/fault"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func tag(s Server, name string) {
	s.Do(http.MethodPut, "servers/"+s.ID+"/tags/"+name, "").Want(http.StatusCreated)
}

func liveMigrationPath(s Server) string {
	path := "servers/" + s.ID + "/migrations"
	return path + "/" + s.Get(path).Want(http.StatusOK).Text("migrations/0/id")
}

func TestALiveMigrationIsShownAsNovaShowsIt(t *testing.T) {
	c := newCloud(t, 2)
	s := c.bootOn("host1", "small", "")
	s.Do(http.MethodDelete, "servers/"+s.ID+"/migrations/1", "").Refused(http.StatusConflict, "not being migrated live")
	sending, release := c.hold("host1", "PerformMigration")
	s.At("2.1").Post("servers/"+s.ID+"/action",
		`{"os-migrateLive": {"host": null, "block_migration": false, "disk_over_commit": false}}`).Want(http.StatusAccepted)
	<-sending
	path := liveMigrationPath(s)
	shown := s.Get(path).Want(http.StatusOK).Part("migration")
	assert.Equal(t, []string{"MIGRATING", "running", s.ID, "host1", "host2", "0"}, []string{
		s.Show().Text("status"), shown.Text("status"), shown.Text("server_uuid"), shown.Text("source_compute"),
		shown.Text("dest_compute"), shown.Text("disk_remaining_bytes"),
	})
	assert.NotEqual(t, "0", shown.Text("disk_processed_bytes"))
	assert.Contains(t, s.Get("os-migrations").Text("migrations/0/links/0/href"), path)
	assert.Contains(t, s.Console(), "earlier_writes=0", "a query does not wait for the migration")
	s.Act(Stop).Refused(http.StatusConflict, "task_state migrating")
	s.Post(path+"/action", `{"force_complete": null}`).Want(http.StatusAccepted)
	s.Post(path+"0/action", `{"force_complete": null}`).Refused(http.StatusBadRequest, "could not be found")
	release()

	s.Settles("ACTIVE")
	c.isOnlyOn(s, "host2", true)
	record := s.Get("os-migrations").Part("migrations/0")
	assert.Equal(t, []string{"completed", "live-migration"},
		[]string{record.Text("status"), record.Text("migration_type")})
	s.Get(path).Refused(http.StatusNotFound, "its status is completed")
	assert.Equal(t, "live-migration", s.Latest().Text("action"))
	assert.Regexp(t, `earlier_writes=0\nmigrated`, s.Console(), "the log goes on")
	s.Does(HardReboot, "ACTIVE")
	assert.NotContains(t, s.Console(), "migrated")
	c.recovers(t)
}

func TestALiveMigrationThatCannotBeIsRefusedByName(t *testing.T) {
	c := newCloud(t, 2)
	s := c.serverWithHLE()
	owned := c.admin.NewTenant("owner", "member").Boot("small", c.image)
	owned.Act(MigrateLive).Want(http.StatusForbidden)
	s.Act(MigrateLiveTo("host1")).Refused(http.StatusBadRequest, "needs another host")
	s.Act(`{"os-migrateLive": {"host": null, "block_migration": false}}`).
		Refused(http.StatusBadRequest, "does not share the server's disks")
	c.bootOn("host1", "small", `, "metadata": {"sim_migration": "blocked"}`).Act(MigrateLive).
		Refused(http.StatusConflict, "simulated blocker")

	tag(owned, "no-live-migration")
	owned.As(c.admin).Act(MigrateLive).Refused(http.StatusConflict, "tag no-live-migration")
	tag(owned, "no-cold-migration")
	owned.As(c.admin).Act(Migrate).Refused(http.StatusConflict, "tag no-cold-migration")
	owned.Does(Stop, "SHUTOFF")
	owned.As(c.admin).Act(MigrateLive).Refused(http.StatusConflict, "vm_state stopped")

	c.addOldHost("old")
	s.Act(MigrateLiveTo("old")).Refused(http.StatusBadRequest, "live_migrate")
	c.hosts["host2"].features.Store(&[]string{"sse2"})
	Until(t, "the scheduler knows that host2 has lost a feature", func() bool {
		return s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", `{"live": true}`).Has("plan/refusal")
	})
	s.Act(MigrateLive).Refused(http.StatusBadRequest, "host2: lacks the CPU feature hle, which the running guest uses")
	assert.Zero(t, c.moveCount())

	plan := c.planOperation("drain", "host1", `, "mode": "auto", "partial": true`).Part("plan")
	at := slices.Index(plan.Each("moves", "server_id"), s.ID)
	assert.Contains(t, plan.Each("moves", "restart_reason")[at], "lacks the CPU feature hle")
}

func TestASourceThatCannotCleanUpNeverStartsTheGuestAgain(t *testing.T) {
	c := newCloud(t, 2)
	s := c.bootOn("host1", "small", "")
	c.hosts["host1"].fail("StopMigrated", 1000)
	s.Does(MigrateLive, "ACTIVE")
	s.Does(HardReboot, "ACTIVE")
	c.powerOff("host1")
	c.hosts["host1"].hooks.Clear()
	c.startAgent("host1")
	c.recovers(t)
	c.isOnlyOn(s, "host2", true)
}

func TestAQueuedLiveMigrationIsAbortedAndMovesInFlightCountForGroups(t *testing.T) {
	c := newCloud(t, 3, "resize.max_concurrent_moves=1")
	group := c.admin.Post("os-server-groups", `{"server_group": {"name": "apart", "policy": "anti-affinity"}}`).
		Want(http.StatusOK).Text("server_group/id")
	member := func(host string) Server {
		return c.bootOn(host, "small", JSONf(`}, "os:scheduler_hints": {"group": %s`, group))
	}
	first, second, queued := member("host1"), member("host2"), c.bootOn("host1", "large", "")
	sending, release := c.hold("host1", "PerformMigration")
	first.Act(MigrateLive).Want(http.StatusAccepted)
	<-sending
	second.Act(MigrateLive).Refused(http.StatusBadRequest, "anti-affinity")

	used := c.usedRAM()
	queued.Act(MigrateLive).Want(http.StatusAccepted)
	assert.Equal(t, "queued", queued.Move().Text("status"))
	queued.Post(liveMigrationPath(queued)+"/action", `{"force_complete": null}`).Refused(http.StatusBadRequest, "queued")
	queued.Do(http.MethodDelete, liveMigrationPath(queued), "").Want(http.StatusAccepted)
	queued.Settles("ACTIVE")
	assert.Equal(t, []string{"cancelled", used}, []string{queued.Move().Text("status"), c.usedRAM()})
	release()
	c.recovers(t)
	assert.Equal(t, "host3", first.Host())
}

func TestInDoubtTheGuestStaysPausedUntilTheDestinationAnswersOrIsForcedDown(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ name, after, ends string }{
		{"it had not taken the guest", "FinishMigration", "host1"},
		{"it had taken the guest", "Unpause", "host2"},
		{"it is forced down", "Unpause", "host1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := newCloud(t, 2, "bus.rpc_response_timeout=6s")
			s := c.bootOn("host1", "small", "")
			called, cancel := make(chan struct{}), c.cancels["host2"]
			c.hosts["host2"].around.Store(new(func(method string, call func() error) error {
				err := call()
				if method != test.after {
					return err
				}
				// The agent dies before it can tell the source.
				cancel()
				close(called)
				time.Sleep(100 * time.Millisecond)
				return fault.New(fault.Unavailable, "the agent is dead")
			}))
			s.Act(MigrateLiveTo("host2")).Want(http.StatusAccepted)
			<-called
			c.powerOff("host2")
			c.hosts["host2"].around.Store(nil)
			Until(t, "the move is in doubt", func() bool { return s.Move().Text("live/in_doubt") == "true" })
			assert.Contains(t, waitingOf(s), "only host2 knows")
			c.expireHeartbeat("host2")
			assert.Contains(t, c.runDoctor(`{}`).Each("findings", "kind"), "waiting")
			source, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), s.ID)
			require.NoError(t, err)
			require.True(t, source.Paused)

			if test.name == "it is forced down" {
				c.loseHost("host2")
				s.Settles("ACTIVE")
			}
			c.reviveHost("host2")
			c.recovers(t)
			quarantines := slices.Contains(c.runDoctor(`{}`).Each("findings", "kind"), "quarantine")
			assert.Equal(t, []any{test.ends, test.ends == "host2", test.name == "it is forced down"},
				[]any{s.Host(), s.Move().Text("live/restarted") == "true", quarantines})
		})
	}
}

func TestACancelThatMeetsTheHandoverLetsTheMoveComplete(t *testing.T) {
	c := newCloud(t, 2)
	s := c.bootOn("host1", "small", "")
	undoing, goOn := c.holdStep(func(at runner.Attempt) bool { return at.Undoing })
	resuming, release := c.hold("host2", "Unpause")
	s.Act(MigrateLive).Want(http.StatusAccepted)
	<-resuming
	cancelMove(s).Want(http.StatusAccepted)
	<-undoing
	goOn()
	release()
	assert.Equal(t, "done", s.Settles("ACTIVE").Text("state"))
	c.isOnlyOn(s, "host2", true)
	c.recovers(t)
}

func TestADrainMovesLiveWhereItCanAndSaysWhoRestarts(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		servers := map[string]Server{}
		for _, name := range []string{"running", "paused", "stopped", "no-live-migration"} {
			servers[name] = c.admin.Create(name, "small", c.image, `, "host": "host1"`)
			servers[name].Settles("ACTIVE")
		}
		servers["paused"].Does(Pause, "PAUSED")
		servers["stopped"].Does(Stop, "SHUTOFF")
		tag(servers["no-live-migration"], "no-live-migration")
		tag(servers["running"], "no-cold-migration")
		plan := func(mode, field string) []string {
			return c.admin.Post(operationsPath+"/dry-run", JSONf(`{"kind": "drain", "target": "host1", "mode": %s}`, mode)).
				Want(http.StatusOK).Each("plan/moves", field)
		}
		assert.Equal(t, []string{"true", "true", "false", "false"}, plan("", "live"))
		assert.Equal(t, []string{"", "", "", "it has the tag no-live-migration"}, plan("", "restart_reason"))
		assert.Equal(t, "It cannot move live: it has the tag no-live-migration. It cannot be restarted: the mode is live.",
			plan("live", "problem")[0])
		assert.Regexp(t, "tag no-cold-migration.*paused, and would lose its memory", plan("cold", "problem"))
		c.postOperation("drain", "host1", `, "mode": "warm"`).Refused(http.StatusBadRequest, "auto, live or cold")
		c.postOperation("drain", "host1", `, "mode": "live", "life": "agent"`).Refused(http.StatusBadRequest, "none does")

		for _, kind := range []string{"drain", "restore"} {
			more := map[string]string{"restore": `, "return": true`}[kind]
			done := c.startOperation(kind, "host1", `, "mode": "auto"`+more).ends("done")
			assert.Equal(t, []string{"false", "false", "false", "true"}, done.Each("moves", "restarts"), kind)
			assert.Equal(t, []string{"running", "paused", "stopped", "running"}, done.Each("moves", "power"), kind)
			assert.Equal(t, "completed", servers["running"].Move().Text("status"))
		}
		assert.Empty(t, c.files("host2"))
		c.recovers(t)
	})
}

func TestAnAffinityGroupThatHasArrivedInPartFollowsOnAResume(t *testing.T) {
	c := newCloud(t, 3)
	group := c.admin.Post("os-server-groups", `{"server_group": {"name": "together", "policy": "affinity"}}`).
		Want(http.StatusOK).Text("server_group/id")
	hint := JSONf(`}, "os:scheduler_hints": {"group": %s`, group)
	first, second := c.bootOn("host1", "small", hint), c.bootOn("host1", "small", hint)
	c.hosts["host1"].fail("SnapshotDisks", 1)
	drain := c.startOperation("drain", "host1", `, "mode": "live"`)
	drain.ends("failed")
	require.NotEqual(t, first.Host(), second.Host())
	drain.control("resume").ends("done")
	assert.Equal(t, first.Host(), second.Host())
	c.recovers(t)
}

func TestAGuestThatOutrunsEveryThrottleStaysWhereItIs(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 2, "live_migration.max_pause_budget=50ms", "live_migration.stall_timeout=5m")
	s := c.bootOn("host1", "small", "")
	c.hosts["host1"].outrun.Store(1)
	sending, release := c.hold("host1", "PerformMigration")
	s.Act(MigrateLive).Want(http.StatusAccepted)
	<-sending
	// The source stops asking for the progress once it has given up.
	Until(t, "the source gives up", func() bool {
		passes := c.hosts["host1"].outrun.Load()
		time.Sleep(3 * time.Second)
		return passes > 100 && c.hosts["host1"].outrun.Load() == passes
	})
	release()
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "faster than the link")
	c.isOnlyOn(s, "host1", true)
	c.recovers(t)
}
