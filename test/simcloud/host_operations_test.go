package simcloud_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/invariant"
	"github.com/ferry/ferry/test/services"
)

const operationsPath = "/ferry/v1/host-operations"

// hostOperation is a drain, a restore or a maintenance, as one user sees it through the API.
type hostOperation struct {
	User
	path string
}

// operationBody is the request for a host operation, whose moves are cold unless more says otherwise. more is
// extra JSON fields, starting with a comma.
func operationBody(kind, target, more string) string {
	if !strings.Contains(more, `"mode"`) {
		more += `, "mode": "cold"`
	}
	return JSONf(`{"kind": %s, "target": %s`, kind, target) + more + "}"
}

func (c *cloud) postOperation(kind, target, more string) Reply {
	return c.admin.Post(operationsPath, operationBody(kind, target, more))
}

func (c *cloud) startOperation(kind, target, more string) hostOperation {
	id := c.postOperation(kind, target, more).Want(http.StatusAccepted).Text("host_operation/id")
	return hostOperation{c.admin, operationsPath + "/" + id}
}

func (op hostOperation) show() Reply {
	return op.Get(op.path).Want(http.StatusOK).Part("host_operation")
}

// control requests a pause, a resume or a cancel, which must be accepted.
func (op hostOperation) control(verb string) hostOperation {
	op.Post(op.path+"/"+verb, "").Want(http.StatusAccepted)
	return op
}

func (op hostOperation) ends(state string) Reply {
	op.T.Helper()
	Until(op.T, "the host operation ends", func() bool { return op.show().Has("finished_at") })
	shown := op.show()
	require.Equal(op.T, state, shown.Text("state"), "%s", shown.Body)
	return shown
}

func (c *cloud) bootOn(host, flavor, more string) Server {
	s := c.admin.Create(flavor, flavor, c.image, JSONf(`, "host": %s`, host)+more)
	s.Settles("ACTIVE")
	return s
}

func (c *cloud) enabled(host string) bool {
	return c.admin.Get("/ferry/v1/hosts/"+host).Text("host/enabled") == "true"
}

func (c *cloud) moveCount() int { return len(c.admin.Get("os-migrations").Each("migrations", "id")) }

func draining() scenario {
	return scenario{"drain", func(c *cloud) func() {
		c.bootOn("host1", "small", "")
		return func() { c.startOperation("drain", "host1", "") }
	}}
}

func TestADrainKeepsPowerStatesAndARestoreBringsServersBack(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) { drainAndRestore(t, newCloud(t, 3, database)) })
}

func drainAndRestore(t *testing.T, c *cloud) {
	running, stopped := c.bootOn("host1", "small", ""), c.bootOn("host1", "large", "")
	elsewhere := c.bootOn("host1", "small", "")
	stopped.Does(Stop, "SHUTOFF")
	plan := c.planOperation("drain", "host1", "").
		Want(http.StatusOK).Part("plan")
	assert.Equal(t, []string{"large", "small", "small"}, plan.Each("moves", "name"))
	assert.Equal(t, []string{"false", "true", "true"}, plan.Each("moves", "restarts"))
	assert.NotEqual(t, "0", plan.Text("moves/1/off_seconds"))
	assert.True(t, c.enabled("host1"))

	drained := c.startOperation("drain", "host1", "").ends("done")
	assert.Equal(t, plan.Each("moves", "destination"), drained.Each("moves", "destination"))
	assert.Equal(t, []string{"ACTIVE", "SHUTOFF"}, []string{running.Show().Text("status"), stopped.Show().Text("status")})
	assert.Equal(t, []string{"confirmed", "confirmed", "confirmed"},
		c.admin.Get("os-migrations").Each("migrations", "status"))
	assert.Empty(t, c.files("host1"))
	assert.False(t, c.enabled("host1"))

	elsewhere.Does(Migrate, "VERIFY_RESIZE")
	elsewhere.Does(Confirm, "ACTIVE")
	c.startOperation("restore", "host1", `, "return": true`).ends("done")
	assert.True(t, c.enabled("host1"))
	assert.Equal(t, []string{"host1", "host1"}, []string{running.Host(), stopped.Host()})
	assert.NotEqual(t, "host1", elsewhere.Host(), "somebody has put it where it is")
	c.recovers(t)
}

func TestADrainThatDoesNotFitMovesNothingUnlessToldTo(t *testing.T) {
	c := newCloud(t, 1)
	c.admin.NewFlavor("half", `"vcpus": 1, "ram": 10000, "disk": 1`)
	servers := []Server{c.bootOn("host1", "half", ""), c.bootOn("host1", "half", ""), c.bootOn("host1", "small", "")}
	c.postOperation("drain", "host1", "").Refused(http.StatusConflict, "small on host1: No valid host was found")

	c.addHost("host10")
	c.bootOn("host10", "half", "")
	assert.Regexp(t, `(?s)half on host1: No valid host.*host10: needs 10000 MiB`,
		c.postOperation("drain", "host1", "").Want(http.StatusConflict).Message())
	assert.True(t, c.enabled("host1"))
	assert.Zero(t, c.moveCount())

	assert.Contains(t, c.startOperation("drain", "host1", `, "partial": true`).ends("failed").Text("outcome"),
		"half has not moved")
	assert.Equal(t, []string{"host10", "host1", "host10"},
		[]string{servers[0].Host(), servers[1].Host(), servers[2].Host()})
	assert.True(t, c.enabled("host10"))
	c.recovers(t)
}

func TestADrainIsNotUndoneUnderItsFeet(t *testing.T) {
	c := newCloud(t, 2)
	first, second := c.bootOn("host1", "large", ""), c.bootOn("host1", "small", "")
	reached, release := c.hold("host1", "SnapshotDisks")
	drain := c.startOperation("drain", "host1", `, "parallel": 1`)
	<-reached
	c.postOperation("restore", "host1", "").Refused(http.StatusConflict, "ferry operation cancel")
	c.postOperation("drain", "host1", "").Refused(http.StatusConflict, "is in operation")
	service := "os-services/" + c.admin.Get("os-services?host=host1").Text("services/0/id")
	c.admin.Do(http.MethodPut, service, `{"status": "enabled"}`).Refused(http.StatusConflict, "is in operation")

	drain.control("pause")
	release()
	assert.Equal(t, []string{"moved", "planned"}, drain.ends("paused").Each("moves", "phase"))

	reached, release = c.hold("host1", "SnapshotDisks")
	drain.control("resume")
	<-reached
	drain.control("cancel")
	Until(t, "the move is turned back", func() bool { return second.Latest().Has("failure") })
	release()
	drain.ends("cancelled")
	drain.Post(drain.path+"/resume", "").Refused(http.StatusConflict, "is cancelled")
	c.startOperation("restore", "host1", "").ends("done")
	assert.Equal(t, []string{"host2", "host1"}, []string{first.Host(), second.Host()})
	c.recovers(t)
}

func TestAGuestThatShowsNoLifeGoesBackAndItsNewerDiskIsKept(t *testing.T) {
	for _, layout := range []string{"apart", "shared"} {
		t.Run(layout, func(t *testing.T) {
			c := newCloud(t, 2, "resize.confirm_window=100ms")
			if layout == "shared" {
				c.share()
			}
			dead, alive := c.bootOn("host1", "large", `, "metadata": {"sim_life": "none"}`), c.bootOn("host1", "small", "")
			outcome := c.startOperation("drain", "host1", `, "life_timeout_seconds": 1`).ends("failed").Text("outcome")
			assert.Contains(t, outcome, "large has not moved. It showed no sign of life (disk) on host2 within 1s")
			assert.Equal(t, []string{"host1", "ACTIVE", "host2"},
				[]string{dead.Host(), dead.Show().Text("status"), alive.Host()})
			assert.Equal(t, 2, c.moveCount(), "it is not tried again")
			found := c.runDoctor(`{}`)
			require.Equal(t, []string{"quarantine"}, found.Each("findings", "kind"))
			c.runDoctor(JSONf(`{"discard": %s}`, dead.ID))
			c.recovers(t)
		})
	}
}

func TestADrainNamesWhatItCannotMove(t *testing.T) {
	c := newCloud(t, 2)
	locked, paused := c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	pending, broken := c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	tagged := c.bootOn("host1", "small", `, "tags": ["do-not-move"]`)
	c.accepts(locked, `{"lock": null}`)
	c.accepts(broken, `{"os-resetState": {"state": "error"}}`)
	paused.Does(`{"pause": null}`, "PAUSED")
	pending.Does(ResizeTo("large"), "VERIFY_RESIZE")

	drain := c.startOperation("drain", "host1", "")
	assert.Regexp(t, `(?s)is locked.*is paused.*--confirm-pending.*in ERROR.*tag do-not-move`,
		drain.ends("failed").Text("outcome"))
	assert.Equal(t, "VERIFY_RESIZE", pending.Show().Text("status"))

	c.accepts(locked, `{"unlock": null}`)
	paused.Does(`{"unpause": null}`, "ACTIVE")
	broken.Delete()
	tagged.Do(http.MethodDelete, "servers/"+tagged.ID+"/tags", "").Want(http.StatusNoContent)
	assert.NotContains(t, drain.control("resume").ends("failed").Text("outcome"), "\n", "only the resize is left")

	c.defineForeign("host1")
	assert.Contains(t,
		c.startOperation("drain", "host1", `, "confirm_pending": true`).ends("failed").Text("outcome"), "not Ferry's")
	assert.Equal(t, "ACTIVE", pending.Show().Text("status"))
	c.dropForeign("host1", false)
	c.startOperation("drain", "host1", "").ends("done")
	c.recovers(t)
}

func TestADrainKeepsGroupsWhole(t *testing.T) {
	c := newCloud(t, 3)
	member := func(hint string) Server {
		s := c.createWithHints(c.admin, `, "host": "host1"`, hint)
		c.builtOn(s)
		return s
	}
	_, affinity := newGroup(c.admin, `"policy": "affinity"`)
	_, antiAffinity := newGroup(c.admin, `"policy": "anti-affinity", "rules": {"max_server_per_host": 2}`)
	together := []Server{member(affinity), member(affinity), member(affinity)}
	apart := []Server{member(antiAffinity), member(antiAffinity)}
	follower := member(JSONf(`"same_host": %s`, apart[0].ID))

	// The first attempt to move one member fails, so the whole group has to go back and move again.
	p, failed := &interceptor{}, false
	p.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
		if at.Subject == together[1].ID && at.Step == "prep_resize" && !failed {
			failed = true
			return errInjected
		}
		return work()
	}))
	c.interceptConductor(p)
	c.startOperation("drain", "host1", `, "parallel": 6`).ends("done")
	assert.Equal(t, []string{together[0].Host(), together[0].Host()}, []string{together[1].Host(), together[2].Host()})
	assert.Equal(t, apart[0].Host(), follower.Host())

	events, err := c.invariants().Events()
	require.NoError(t, err)
	slices.SortFunc(events, func(a, b invariant.Event) int { return a.At.Compare(b.At) })
	var power []bool
	for _, e := range events {
		if e.ServerID == apart[0].ID || e.ServerID == apart[1].ID {
			power = append(power, e.On)
		}
	}
	assert.Equal(t, []bool{true, true, false, true, false, true}, power, "the two were never off together")
}

// enableFleet gives each host a minion, and the administrator the fleet role, as a maintenance needs.
func (c *cloud) enableFleet(scripts map[string]string) {
	c.startMinions(scripts)
	c.admin.Do(http.MethodPut, "/identity/v3/projects/"+c.admin.ProjectID+"/users/"+c.admin.ID+"/roles/fleet", "").
		Want(http.StatusNoContent)
	c.admin = Login(c.t, c.admin.URL, "admin", "pw")
}

func (c *cloud) scriptLog() []string {
	log, _ := os.ReadFile(filepath.Join(c.dir, "patched"))
	return strings.Fields(string(log))
}

func TestTenHostsWithThirtyServersArePatchedWithThirtyMoves(t *testing.T) {
	services.Need(t, "a long time")
	for _, atOnce := range []int{1, 3} {
		t.Run(fmt.Sprint(atOnce, " at a time"), func(t *testing.T) {
			c := newCloud(t, 10)
			c.enableFleet(map[string]string{
				"patch": "cd '" + c.dir + `'; [ -z "$(ls "$FERRY_MINION_ID/instances")" ] && echo "$FERRY_MINION_ID" >>patched`,
			})
			for i := range 30 {
				c.admin.Create("server", "small", c.image, fmt.Sprintf(`, "host": "host%d"`, i%9+1))
			}
			c.waitUntilIdle()
			c.startOperation("maintain", "*", fmt.Sprint(`, "script": "patch", "max_unavailable": `, atOnce)).ends("done")
			assert.Equal(t, 30, c.moveCount())
			assert.Equal(t, "host10", c.scriptLog()[0], "the emptiest goes first")
			assert.ElementsMatch(t, slices.Collect(maps.Keys(c.hosts)), c.scriptLog())
			assert.NotContains(t, c.admin.Get("/ferry/v1/hosts").Each("hosts", "enabled"), "false")
			c.recovers(t)
		})
	}
}

func TestAFailingScriptStopsAMaintenanceWhichCanBeResumed(t *testing.T) {
	c := newCloud(t, 4, "compute.host=host4")
	c.postOperation("maintain", "*", `, "script": "patch"`).Want(http.StatusForbidden)
	c.enableFleet(map[string]string{
		"patch": "cd '" + c.dir +
			`'; [ ! -e "break-$FERRY_MINION_ID" ] || { echo no space >&2; exit 9; }; echo "$FERRY_MINION_ID" >>patched`,
		"health": "cd '" + c.dir + `'; [ -e "asked-$1" ] || { touch "asked-$1"; exit 1; }`,
	})
	servers := []Server{c.bootOn("host2", "small", ""), c.bootOn("host3", "large", "")}
	c.setService("host4", `{"status": "disabled", "disabled_reason": "bad fan"}`)
	const pastDeadline = `, "script": "patch", "stop_by": "2020-01-01T00:00:00Z"`
	for cause, refused := range map[string]Reply{
		"host9 could not be found":   c.postOperation("drain", "host9", ""),
		"No host matches":            c.postOperation("maintain", "host", `, "script": "patch"`),
		"nothing":                    c.postOperation("maintain", "*", `, "script": "nothing"`),
		"host4 runs the last live":   c.postOperation("maintain", "*", `, "reboot": true`),
		"tcp:PORT":                   c.postOperation("drain", "host1", `, "life": "tcp:0"`),
		"has passed":                 c.postOperation("maintain", "*", pastDeadline),
		"only for a maintenance":     c.postOperation("drain", "host1", `, "reboot": true`),
		"a script, a reboot or both": c.postOperation("maintain", "*", ""),
	} {
		assert.Contains(t, refused.Message(), cause)
	}

	broken := filepath.Join(c.dir, "break-host2")
	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	maintenance := c.startOperation("maintain", "*", `, "script": "patch", "life": "script:health"`)
	assert.Regexp(t, `^host2: .*exit code 9: "no space"`, maintenance.ends("failed").Text("outcome"))
	assert.Equal(t, []string{"host1", "host4"}, c.scriptLog())
	assert.Equal(t, []string{"true", "false", "true", "false"}, c.admin.Get("/ferry/v1/hosts").Each("hosts", "enabled"))
	c.recovers(t)

	require.NoError(t, os.Remove(broken))
	maintenance.Post(maintenance.path+"/resume", `{"stop_by": "2020-01-01T00:00:00Z"}`).Want(http.StatusAccepted)
	assert.Contains(t, maintenance.ends("paused").Text("outcome"), "no host is started after")
	maintenance.control("resume").ends("done")
	assert.Equal(t, []string{"host1", "host4", "host2", "host3"}, c.scriptLog())
	assert.Equal(t, "bad fan", c.admin.Get("/ferry/v1/hosts/host4").Text("host/disabled_reason"))
	assert.FileExists(t, filepath.Join(c.dir, "asked-"+servers[1].ID))

	c.stops["minion-host1"]()
	Until(t, "the minion is offline", func() bool {
		return c.admin.Get("/ferry/v1/fleet/minions").Text("minions/0/status") != "online"
	})
	c.postOperation("maintain", "*", `, "script": "patch"`).Refused(http.StatusConflict, "minion of host1 is offline")
	c.recovers(t)
}

func TestAHostThatFailsItsCheckStaysDisabled(t *testing.T) {
	c := newCloud(t, 2)
	c.enableFleet(map[string]string{
		"patch": "true", "check": `[ "$FERRY_MINION_ID" = host1 ] || { echo wrong kernel >&2; exit 1; }`,
	})
	assert.Regexp(t, `^host2: .*"wrong kernel"`,
		c.startOperation("maintain", "*", `, "script": "patch", "check": "check"`).ends("failed").Text("outcome"))
	assert.Equal(t, []bool{true, false}, []bool{c.enabled("host1"), c.enabled("host2")})
}
