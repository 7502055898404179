package simcloud_test

import (
	"bytes"
	"context"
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

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/config"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func TestAnAuditBetweenAnyTwoStepsFindsEachFlavorChargedOnce(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	var seen []string
	p := &interceptor{}
	p.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
		assert.Equal(t, []string{"busy"}, c.runDoctor(`{"repair": true}`).Each("findings", "kind"))
		seen = append(seen, at.Kind+" "+c.usedRAM())
		return work()
	}))
	c.interceptConductor(p)
	for _, decision := range []string{Revert, Confirm} {
		s.Does(ResizeTo("large"), "VERIFY_RESIZE")
		assert.Equal(t, "[]", c.runDoctor(`{"repair": true}`).Text("findings"))
		s.Does(decision, "ACTIVE")
	}
	c.stops["conductor"]()
	assert.Equal(t,
		[]string{"move 512 2048", "revert 512 2048", "revert 512 0", "move 512 2048", "confirm 512 2048", "confirm 0 2048"},
		slices.Compact(seen))
}

func TestASecondDestinationIsTriedWhileTheFirstIsStillBeingCleared(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	c.hosts["host2"].fail("Rebase", 1)
	dropped := []byte(`"kind":"discard"`)
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		if !bytes.Contains(body, dropped) && !bytes.Contains(body, []byte(`"kind":"retire"`)) {
			deliver()
		}
	}))
	c.cfg.Conductor.ServiceDownTime.Duration = 5 * time.Second
	c.interceptConductor(&interceptor{})
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, []string{"host3", "512 0 2048"}, []string{s.Host(), c.usedRAM()})
	assert.NotEmpty(t, c.files("host2"))
	c.link.intercept.Store(nil)
	c.recovers(t)
}

func TestAStoppedServerIsNeverStartedByAMove(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	s.Does(Stop, "SHUTOFF")
	c.hosts["host1"].fail("Check", 1)
	s.Act(ResizeTo("large")).Want(http.StatusAccepted)
	assert.Contains(t, s.Settles("SHUTOFF").Text("failure"), "check_source on host1")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	s.Does(Confirm, "SHUTOFF")
	events, err := c.invariants().Events()
	require.NoError(t, err)
	assert.Len(t, events, 2, "its first start and its stop")
}

func TestOnlyASourceThatIsUpMayBeLeft(t *testing.T) {
	c := newCloud(t, 2, "conductor.service_down_time=4s")
	s := c.admin.Boot("small", c.image)
	c.stops["host1"]()
	Until(t, "host1 is down", func() bool { return c.admin.Get("/ferry/v1/hosts/host1").Text("host/up") == "false" })
	for _, change := range []string{`{"status": "enabled"}`, `{"status": "disabled"}`, `{"forced_down": true}`} {
		c.setService("host1", change)
		s.Act(Migrate).Refused(http.StatusConflict, "down")
	}
	assert.Equal(t, []string{"create", "512 0"}, []string{s.Latest().Text("action"), c.usedRAM()})
}

func TestTheConfirmWindowConfirmsAndTheHistorySaysSo(t *testing.T) {
	c := newCloud(t, 2)
	kept, s := c.create(c.image), c.create(c.image)
	kept.Does(Migrate, "VERIFY_RESIZE")
	c.hosts["host1"].fail("Start", 1)
	kept.Act(Revert).Want(http.StatusAccepted)
	kept.Settles("VERIFY_RESIZE")
	s.Does(Migrate, "VERIFY_RESIZE")

	c.cfg.Resize.ConfirmWindow.Duration = time.Millisecond
	c.interceptConductor(&interceptor{})
	Until(t, "it is confirmed", func() bool { return migration(s).Text("status") == "confirmed" })
	latest := s.Get("servers/" + s.ID + "/os-instance-actions").Part("instanceActions/0")
	assert.Equal(t, []string{"confirmResize", "resize.confirm_window"},
		[]string{latest.Text("action"), latest.Text("user_id")})
	assert.Equal(t, "resize.confirm_window",
		s.Get("/ferry/v1/moves/"+migration(s).Text("uuid")).Text("move/operations/1/user_id"))
	assert.Equal(t, "finished", migration(kept).Text("status"), "its owner wanted the old copy back")
}

func TestConfirmRevertDeleteAndTheTimerRace(t *testing.T) {
	c := newCloud(t, 2, "resize.confirm_window=1ms")
	for round := range 6 {
		s := c.create(c.image)
		s.Act(Migrate).Want(http.StatusAccepted)
		Until(t, "the move ends", func() bool { return s.Show().Text("status") != "RESIZE" })
		var statuses [2]int
		var racers sync.WaitGroup
		racers.Go(func() { statuses[0] = s.Act(Confirm).Status })
		racers.Go(func() { statuses[1] = s.Act(Revert).Status })
		if round%2 == 1 {
			racers.Go(func() { s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent) })
		}
		racers.Wait()
		assert.Subset(t, []int{202, 204, 404, 409}, statuses[:])
		assert.GreaterOrEqual(t, max(statuses[0], statuses[1]), 400, "at most one wins")
		c.recovers(t)
		assert.Empty(t, c.admin.Get("servers?status=ERROR").Each("servers", "id"))
	}
}

func TestASecondConductorCarriesOnWhenTheFirstIsStopped(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	reached, release := c.hold("host1", "SnapshotDisks")
	var snapshots atomic.Int64
	c.hosts["host1"].around.Store(new(func(method string, call func() error) error {
		if method == "SnapshotDisks" {
			snapshots.Add(1)
		}
		return call()
	}))
	s.Act(Migrate).Want(http.StatusAccepted)
	<-reached
	c.startConductor("second", &interceptor{})
	c.stops["conductor"]()
	Until(t, "the second conductor has the move", func() bool {
		taken, _ := db.Exists[operationdb.Operation](c.backends.DB.Read(t.Context()).Where("kind = 'move' AND epoch = 2"))
		return taken
	})
	release()
	s.Settles("VERIFY_RESIZE")
	assert.EqualValues(t, 1, snapshots.Load(), "the task that was sent again joined the one that was running")
}

func TestOneRequestIDRunsThroughEveryRolesLog(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	logs := map[string]string{}
	for _, name := range []string{"conductor", "scheduler", "api", "host1", "host2"} {
		logs[name] = filepath.Join(t.TempDir(), "log")
		file, err := os.Create(logs[name])
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		c.stops[name]()
		c.log = serve.NewLogger(file, config.Log{Level: "debug"})
		if c.hosts[name] != nil {
			c.startAgent(name)
		} else {
			c.startRole(serve.Role(name))
		}
	}
	Until(t, "the API listens", func() bool { return services.Listens(c.cfg.API.Listen) })
	request := s.Does(Migrate, "VERIFY_RESIZE").Text("request_id")
	for name, path := range logs {
		log, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Contains(t, string(log), "request="+request, name)
	}
}
