package simcloud_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	domain "github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	. "github.com/ferry/ferry/test/apitest"
)

// gatedScript returns a script that logs WORD:HOST and waits while the file hold-WORD-HOST exists. It then
// fails if the file fail-WORD-HOST exists.
func (c *cloud) gatedScript(word string) string {
	return fmt.Sprintf(`cd '%s'; me=%s-$FERRY_MINION_ID; echo "%[2]s:$FERRY_MINION_ID" >>patched
for i in $(seq 1200); do [ -e "hold-$me" ] && sleep 0.1 || break; done
[ ! -e "fail-$me" ] || { echo "$me broke" >&2; exit 1; }`, c.dir, word)
}

// flag creates an empty file for the scripts to find, and returns a function that removes it.
func (c *cloud) flag(name string) (remove func()) {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, os.WriteFile(path, nil, 0o600))
	return func() { require.NoError(c.t, os.Remove(path)) }
}

func (c *cloud) awaitLogged(entry string) {
	Until(c.t, entry+" is logged", func() bool { return strings.Contains(strings.Join(c.scriptLog(), " "), entry) })
}

// takeScriptLog returns what the scripts have logged since it was last called.
func (c *cloud) takeScriptLog() []string {
	entries := c.scriptLog()
	c.flag("patched") // This truncates the log.
	return entries
}

func (c *cloud) fleet() *store.Store { return store.New(c.backends.DB, c.cfg) }

func (c *cloud) addScript(name, text string) {
	_, err := c.fleet().AddScript(c.t.Context(), domain.Caller{}, name, []byte(text))
	require.NoError(c.t, err)
}

// replaceScript deletes a script and adds new text under its name, so that the new text is version 1 again.
func (c *cloud) replaceScript(name, text string) {
	c.admin.Do(http.MethodDelete, "/ferry/v1/fleet/scripts/"+name, "").Want(http.StatusNoContent)
	c.addScript(name, text)
}

func (c *cloud) planOperation(kind, target, more string) Reply {
	return c.admin.Post(operationsPath+"/dry-run", operationBody(kind, target, more))
}

func (op hostOperation) resumeWith(body string) Reply { return op.Post(op.path+"/resume", body) }

func (c *cloud) disabledReasons() (reasons []string) {
	for _, name := range c.admin.Get("/ferry/v1/hosts").Each("hosts", "name") {
		host := c.admin.Get("/ferry/v1/hosts/" + name).Part("host")
		if host.Text("enabled") == "true" {
			reasons = append(reasons, "enabled")
		} else {
			reasons = append(reasons, host.Text("disabled_reason"))
		}
	}
	return reasons
}

func TestAFailedHostPassesBeforeAnyOtherGoesOn(t *testing.T) {
	c := newCloud(t, 4)
	c.enableFleet(map[string]string{"patch": c.gatedScript("patch"), "check": c.gatedScript("check")})
	repair, release := c.flag("fail-check-host2"), c.flag("hold-patch-host1")
	m := c.startOperation("maintain", "*", `, "script": "patch", "check": "check", "max_unavailable": 2`)
	Until(t, "host2 fails", func() bool { return m.show().Has("hosts/1/problem") })
	c.awaitLogged("patch:host1")
	m.control("pause")
	release()
	assert.Equal(t, []string{"checking", "checking", "waiting", "waiting"}, m.ends("failed").Each("hosts", "phase"))
	c.takeScriptLog()

	assert.Contains(t, m.control("resume").ends("failed").Text("outcome"), "check-host2 broke")
	assert.Equal(t, []string{"check:host2"}, c.takeScriptLog())

	// A failed host must still pass before the others go on, even if the operation is paused before its check.
	c.addScript("patch", c.gatedScript("again"))
	release = c.flag("hold-again-host2")
	m.resumeWith(`{"script": "patch"}`).Want(http.StatusAccepted)
	c.awaitLogged("again:host2")
	m.control("pause")
	release()
	m.ends("paused")
	m.control("resume").ends("failed")
	assert.Equal(t, []string{"again:host2", "check:host2"}, c.takeScriptLog())

	repair()
	m.control("resume").ends("done")
	ran := c.takeScriptLog()
	assert.Equal(t, "check:host2", ran[0])
	assert.ElementsMatch(t,
		strings.Fields("again:host1 check:host1 again:host3 check:host3 again:host4 check:host4"), ran[1:])
}

func TestAnOperatorsDisablingOutlastsEveryOperation(t *testing.T) {
	c := newCloud(t, 6)
	c.enableFleet(map[string]string{"patch": c.gatedScript("patch")})
	disable := func(host, reason string) {
		c.setService(host, JSONf(`{"status": "disabled", "disabled_reason": %s}`, reason))
	}
	disable("host3", "ferry operation broke its fan")
	disable("host4", "for a moment")
	drained := "ferry operation " + c.startOperation("drain", "host5", "").ends("done").Text("id") + " (drain)"
	release := c.flag("hold-patch-host1")
	m := c.startOperation("maintain", "*", `, "script": "patch"`)
	c.awaitLogged("patch:host1")
	disable("host1", "during its turn")
	disable("host2", "while it waits")
	c.setService("host4", `{"status": "enabled"}`)
	release()
	m.ends("done")
	want := []string{"during its turn", "while it waits", "ferry operation broke its fan", "enabled", drained, "enabled"}
	assert.Equal(t, want, c.disabledReasons())

	c.startOperation("drain", "host3", "").ends("done")
	repair := c.flag("fail-patch-host6")
	m = c.startOperation("maintain", "host6", `, "script": "patch"`)
	m.ends("failed")
	disable("host6", "after it failed")
	repair()
	m.control("resume").ends("done")
	c.flag("fail-patch-host2")
	m = c.startOperation("maintain", "host2", `, "script": "patch"`)
	m.ends("failed")
	m.control("cancel").ends("cancelled")
	want[5] = "after it failed"
	assert.Equal(t, want, c.disabledReasons())

	// A restore enables its host once, and not again when it is resumed.
	s := c.bootOn("host4", "small", "")
	c.startOperation("restore", "host1", "").ends("done")
	c.startOperation("drain", "host4", "").ends("done")
	c.accepts(s, `{"lock": null}`)
	restore := c.startOperation("restore", "host4", `, "return": true`)
	restore.ends("failed")
	c.accepts(s, `{"unlock": null}`)
	disable("host4", "second thoughts")
	assert.Contains(t, restore.control("resume").ends("failed").Text("outcome"), "second thoughts")
	assert.Equal(t, []string{"second thoughts", "host1"}, []string{c.disabledReasons()[3], s.Host()})
}

func TestAMaintenanceRunsOnlyTheTextThatWasPlanned(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 3, database)
		c.enableFleet(map[string]string{"fw": c.gatedScript("fw"), "check": c.gatedScript("check"), "life": "true"})
		const options = `, "script": "fw", "check": "check", "life": "script:life"`
		c.flag("fail-fw-host2")
		m := c.startOperation("maintain", "*", options)
		m.ends("failed")
		c.takeScriptLog()
		originals := map[string]string{"fw": c.gatedScript("fw"), "check": c.gatedScript("check"), "life": "true"}
		for name, text := range originals {
			c.replaceScript(name, c.gatedScript("other"))
			m.resumeWith("").Refused(http.StatusConflict, name+"@1 has been deleted or replaced")
			c.addScript(name, text) // The same text is accepted under any version number.
		}
		m.control("resume").ends("failed")
		assert.Equal(t, []string{"fw:host2"}, c.takeScriptLog())

		m.resumeWith(`{"script": "nothing"}`).Refused(http.StatusBadRequest, "no script")
		m.Post(m.path+"/cancel", `{"script": "fw"}`).Refused(http.StatusBadRequest, "only a resume")
		c.addScript("fw", c.gatedScript("fixed"))
		release := c.flag("hold-check-host2")
		m.resumeWith(`{"script": "fw"}`).Want(http.StatusAccepted)
		c.awaitLogged("check:host2")
		m.resumeWith(`{"script": "fw@2"}`).Refused(http.StatusConflict, "Pause it first")
		c.replaceScript("fw", c.gatedScript("other"))
		release()
		assert.Regexp(t, `^host3: .*fw@3 has been deleted or replaced`, m.ends("failed").Text("outcome"))
		assert.Equal(t, []string{"fixed:host2", "check:host2"}, c.takeScriptLog())

		c.addScript("recheck", c.gatedScript("recheck"))
		m.resumeWith(`{"script": "fw@1", "check": "recheck"}`).Want(http.StatusAccepted)
		shown := m.ends("done")
		assert.Equal(t, []string{"other:host3", "recheck:host3"}, c.takeScriptLog())
		assert.Equal(t, strings.Fields("host1 host1 host2 host2 host2 host2 host3 host3"), shown.Each("scripts", "host"))
		assert.Equal(t, strings.Fields("fw@1 check@1 fw@1 fw@1 fw@3 check@1 fw@1 recheck@1"),
			shown.Each("scripts", "script"))
		assert.Equal(t, strings.Fields("ok ok failed failed ok ok ok ok"), shown.Each("scripts", "status"))
		other := protocol.Digest([]byte(c.gatedScript("other")))
		assert.Equal(t, other, shown.Text("scripts/6/sha256"))
		corrections := slices.DeleteFunc(auditLog(c, ""), func(e client.AuditEntry) bool {
			return e.Action != "operation.correct"
		})
		assert.Contains(t, corrections[1].Detail, "script fw@1, SHA-256 "+other)

		// The request that a plan returns must run the scripts that the plan showed, or be refused.
		planned := c.planOperation("maintain", "host1", `, "script": "fw"`).Want(http.StatusOK).Text("plan/request")
		c.replaceScript("fw", c.gatedScript("late"))
		c.admin.Post(operationsPath, planned).Refused(http.StatusConflict, "fw@1 has been deleted or replaced")
	})
}

func TestCorrectingAScriptNeedsTheFleetRole(t *testing.T) {
	c := newCloud(t, 2)
	c.accepts(c.bootOn("host1", "small", ""), `{"lock": null}`)
	drain := c.startOperation("drain", "host1", "")
	drain.ends("failed")
	for _, body := range []string{`{"script": "fw"}`, `{"check": "fw"}`, `{"life": "script:fw"}`} {
		drain.resumeWith(body).Want(http.StatusForbidden)
	}
	c.enableFleet(map[string]string{"fw": "true"})
	hostOperation{c.admin, drain.path}.resumeWith(`{"script": "fw"}`).
		Refused(http.StatusBadRequest, "only for a maintenance")
}

func TestAMaintenanceStoredWithoutDigestsResumes(t *testing.T) {
	c := newCloud(t, 1)
	c.enableFleet(map[string]string{"fw": c.gatedScript("fw")})
	failed := func() hostOperation {
		defer c.flag("fail-fw-host1")()
		m := c.startOperation("maintain", "*", `, "script": "fw"`)
		const options = `{"kind":"maintain","target":"*","parallel":2,"life":{"kind":"disk"},"life_timeout":300000000000,"script":"fw@1"}`
		require.NoError(t, c.backends.DB.Read(t.Context()).
			Exec("UPDATE upkeeps SET terms = ? WHERE uuid = ?", options, m.ends("failed").Text("id")).Error)
		return m
	}
	failed().control("resume").ends("done")
	m := failed()
	c.replaceScript("fw", c.gatedScript("other"))
	m.resumeWith("").Refused(http.StatusConflict, "fw@1 has been deleted or replaced")
	assert.Equal(t, []string{"fw:host1", "fw:host1", "fw:host1"}, c.takeScriptLog())
}

func TestMovesAndJobsRunOnlyTheTextThatTheyBeganWith(t *testing.T) {
	c := newCloud(t, 2, "fleet.before_move=before", "fleet.after_move=after")
	c.enableFleet(map[string]string{
		"before": c.gatedScript("before"), "after": c.gatedScript("after"), "life": c.gatedScript("life"),
	})
	s := c.bootOn("host1", "small", "")
	meanwhile := func(change func()) {
		reached, release := c.hold(s.Host(), "SnapshotDisks")
		s.Act(Migrate).Want(http.StatusAccepted)
		<-reached
		change()
		release()
	}
	meanwhile(func() { c.replaceScript("before", c.gatedScript("other")) })
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "before@1 has been deleted or replaced")
	assert.Empty(t, c.takeScriptLog())
	meanwhile(func() {
		c.addScript("before", c.gatedScript("newer"))
		c.replaceScript("after", c.gatedScript("newer"))
	})
	assert.Contains(t, string(s.Settles("VERIFY_RESIZE").Body), "after@1 has been deleted or replaced")
	assert.Equal(t, []string{"other:host1"}, c.takeScriptLog())
	s.Does(Confirm, "ACTIVE")

	// A move must not be reverted only because the script for its life check is no longer available.
	reached, release := c.hold("host2", "SnapshotDisks")
	drain := c.startOperation("drain", "host2", `, "life": "script:life"`)
	<-reached
	c.replaceScript("life", c.gatedScript("other"))
	release()
	assert.Contains(t, drain.ends("failed").Text("outcome"), "life@1 has been deleted or replaced")
	assert.Equal(t, "VERIFY_RESIZE", s.Show().Text("status"))
	drain.resumeWith(`{"life": "disk"}`).Want(http.StatusAccepted)
	drain.ends("done")
	assert.Equal(t, []string{"newer:host2", "newer:host1"}, c.takeScriptLog())

	c.stops["minion-host1"]()
	_, err := c.fleet().
		Submit(t.Context(), domain.Caller{}, store.Spec{
			Target: "host1", Function: "script.run", Args: [][]byte{[]byte("life")},
		})
	require.NoError(t, err)
	c.admin.Do(http.MethodDelete, "/ferry/v1/fleet/scripts/life", "").Refused(http.StatusConflict, "still needs life")
}

func (c *cloud) keysOf(name string) (refs []store.KeyRef) {
	keys, err := db.All[fleetdb.Key](c.backends.DB.Read(c.t.Context()).Where("name = ?", name))
	require.NoError(c.t, err)
	for _, key := range keys {
		refs = append(refs, store.KeyRef{Name: name, Fingerprint: key.Fingerprint})
	}
	return refs
}

func (c *cloud) remove(host string) {
	service := "os-services/" + c.admin.Get("os-services?host="+host).Text("services/0/id")
	Until(c.t, host+" is removed", func() bool {
		c.expireHeartbeat(host)
		return c.admin.Status(http.MethodDelete, service, "") == http.StatusNoContent
	})
}

func TestAMaintenanceNamesEveryHostThatItCannotReach(t *testing.T) {
	c, nobody := newCloud(t, 3), domain.Caller{}
	c.enableFleet(map[string]string{"patch": "true"})
	ctx, fleet := t.Context(), c.fleet()
	require.NoError(t, fleet.Label(ctx, nobody, "host2", map[string]string{"rack": "a"}))
	require.NoError(t, fleet.Reject(ctx, nobody, c.keysOf("host2")))
	c.addHost("host4")
	c.addHost("host5")
	for _, name := range []string{"host4", "stranger"} {
		_, err := fleet.Enrol(ctx,
			store.Applicant{KeyRef: store.KeyRef{Name: name, Fingerprint: "f"}, Cluster: c.cfg.Fleet.Cluster}, 10)
		require.NoError(t, err)
	}
	const patch = `, "script": "patch"`
	for _, ask := range []func(kind, target, more string) Reply{c.planOperation, c.postOperation} {
		assert.Regexp(t, `(?s)host2: its key is rejected.*host4: its key is pending.*host5: it has no minion`,
			ask("maintain", "*", patch).Want(http.StatusConflict).Message())
		ask("maintain", "nova", patch+`, "target_type": "zone"`).Refused(http.StatusConflict, "host5: it has no minion")
		ask("maintain", "rack:a", patch+`, "target_type": "label"`).
			Refused(http.StatusConflict, "host2: its key is rejected")
	}
	assert.Contains(t,
		c.planOperation("maintain", "G@kernel:* and not host2", patch+`, "target_type": "compound"`).
			Want(http.StatusOK).Text("plan/left_out"), "host[4-5]: its grains are not known")

	// A removed host is no longer trusted, even if it comes back with a token that was made for it.
	token, _, err := fleet.NewToken(ctx, nobody, "", "host3", c.cfg.Fleet.Timeout.Duration)
	require.NoError(t, err)
	key := c.keysOf("host3")[0]
	c.stops["minion-host3"]()
	for _, host := range []string{"host2", "host3", "host4", "host5"} {
		c.stops[host]()
		c.remove(host)
	}
	assert.Equal(t, []string{"host1"}, c.admin.Get("/ferry/v1/fleet/minions").Each("minions", "name"))
	entries := auditLog(c, "subject=host3&user_name=admin")
	assert.Equal(t, "key.delete", entries[len(entries)-1].Action)
	shown := c.startOperation("maintain", "*", patch).ends("done")
	assert.Equal(t, []string{"host1"}, shown.Each("hosts", "host"))
	assert.Contains(t, shown.Text("left_out"), "stranger: its key is pending", "a machine that is no host blocks nothing")
	returned, err := fleet.Enrol(ctx, store.Applicant{KeyRef: key, Cluster: c.cfg.Fleet.Cluster, Token: token}, 10)
	require.NoError(t, err)
	assert.Equal(t, execution.KeyPending, returned.State)
}

func TestEachServerIsListedOnceWithItsPowerAndItsFate(t *testing.T) {
	c := newCloud(t, 3)
	c.enableFleet(map[string]string{"patch": "true"})
	named := func(name string) Server {
		s := c.admin.Create(name, "small", c.image, `, "host": "host1"`)
		s.Settles("ACTIVE")
		return s
	}
	locked, paused, pending, stopped := named("locked"), named("paused"), named("pending"), named("stopped")
	c.accepts(locked, `{"lock": null}`)
	paused.Does(`{"pause": null}`, "PAUSED")
	pending.Does(MigrateTo("host2"), "VERIFY_RESIZE")
	stopped.Does(Stop, "SHUTOFF")
	summaries := func(listing Reply) (all []string) {
		for i := range listing.Each("moves", "name") {
			move := listing.Part(fmt.Sprint("moves/", i))
			all = append(all, move.Text("name")+" "+move.Text("power")+" "+move.Text("phase")+" "+move.Text("restarts"))
		}
		return all
	}
	assert.ElementsMatch(t,
		[]string{
			"locked running blocked false", "paused paused blocked false",
			"pending running blocked false", "stopped stopped planned false",
		},
		summaries(c.planOperation("maintain", "*", `, "script": "patch"`).Want(http.StatusOK).Part("plan")))

	pending.Does(Revert, "ACTIVE")
	paused.Delete()
	c.hosts["host2"].fail("Rebase", 1000)
	c.hosts["host3"].fail("Rebase", 1000)
	drain := c.startOperation("drain", "host1", "")
	assert.ElementsMatch(t, []string{"locked", "pending", "stopped"}, drain.ends("failed").Each("moves", "name"))
	c.hosts["host2"].hooks.Clear()
	c.hosts["host3"].hooks.Clear()
	shown := drain.control("resume").ends("failed")
	assert.ElementsMatch(t,
		[]string{"locked running blocked false", "pending running moved true", "stopped stopped moved false"},
		summaries(shown))
	assert.Contains(t, strings.Join(shown.Each("moves", "earlier_failure"), ""), "Its move failed")
}
