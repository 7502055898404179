package simcloud_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const schedulesPath = "/ferry/v1/backup-schedules"

type backupSchedule struct {
	User
	id string
}

// newSchedule adds a schedule that runs only when a test makes it. more is extra JSON fields, starting with a
// comma.
func newSchedule(u User, name, more string) backupSchedule {
	created := u.Post(schedulesPath, JSONf(`{"name": %s, "cron": "0 0 29 2 *"`, name)+more+"}").Want(http.StatusCreated)
	return backupSchedule{u, created.Text("schedule/id")}
}

func (s backupSchedule) show() Reply {
	return s.Get(schedulesPath + "/" + s.id).Want(http.StatusOK).Part("schedule")
}

func (s backupSchedule) run() { s.Post(schedulesPath+"/"+s.id+"/run", "").Want(http.StatusAccepted) }

// backups lists the ids of the schedule's good backups, newest first.
func (s backupSchedule) backups() []string {
	return s.Get(backupsPath+"?status=available&schedule="+s.id).Each("backups", "id")
}

// settles waits until nothing is due, and returns the backups.
func (s backupSchedule) settles() []string {
	Until(s.T, "nothing is due", func() bool { return s.show().Text("due") == "[]" })
	return s.backups()
}

func (s backupSchedule) runs() []string {
	s.run()
	return s.settles()
}

func (s backupSchedule) keepsOnly(ids ...string) {
	Until(s.T, "retention has run", func() bool {
		return slices.Equal(ids, s.Get(backupsPath+"?schedule="+s.id).Each("backups", "id"))
	})
}

func TestASchedulesOptionsAreChecked(t *testing.T) {
	c := newCloud(t, 1)
	ann, theirs := c.admin.NewTenant("ann", "member"), c.admin.Boot("small", c.image)
	for more, cause := range map[string]string{
		`"cron": ""`: "empty", `"cron": "* * * * * *"`: "5 fields", `"cron": "61 * * * *"`: "above maximum",
		`"cron": "@every 1s"`: "five fields", `"cron": "TZ=UTC"`: "five fields", `"cron": "0 0 30 2 *"`: "names no time",
		`"cron": "@daily", "time_zone": "Mars/Base"`:          "no time zone",
		`"cron": "@daily", "time_zone": "Local"`:              "no time zone",
		`"cron": "@daily", "keep": {"last": -1}`:              "between 0 and 1000",
		`"cron": "@daily", "keep": {"hourly": 1}`:             "hourly",
		`"cron": "@daily", "tag": "a,b"`:                      "comma",
		`"cron": "@daily", "tag": "a", "server_id": "b"`:      "not for both",
		JSONf(`"cron": "@daily", "server_id": %s`, theirs.ID): "could not be found",
	} {
		ann.Post(schedulesPath, `{"name": "n", `+more+`}`).Refused(http.StatusBadRequest, cause)
	}
	ann.Post(schedulesPath, JSONf(`{"name": "n", "cron": "@daily", "project_id": %s}`, c.admin.ProjectID)).
		Want(http.StatusForbidden)
	const body = `{"name": "n", "cron": " 30\t2  * * * ", "time_zone": "Asia/Kolkata"}`
	made := ann.Post(schedulesPath, body).Want(http.StatusCreated).Part("schedule")
	assert.Equal(t, "30 2 * * *", made.Text("cron"))
	assert.Contains(t, made.Text("next_run_at"), "T21:00:00Z")
	ann.Post(schedulesPath, body).Refused(http.StatusConflict, "already")
	c.admin.Do(http.MethodPut, schedulesPath+"/"+made.Text("id"),
		JSONf(`{"name": "n", "cron": "@daily", "server_id": %s}`, theirs.ID)).Refused(http.StatusBadRequest, "project")
}

func TestSchedulesRunOnceAndKeepWhatTheySay(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, "log.level=error")
		ann := c.admin.NewTenant("ann", "member")
		s, other := ann.Create("db", "small", c.image, `, "tags": ["prod"]`), ann.Boot("small", c.image)
		c.admin.Create("theirs", "small", c.image, `, "tags": ["prod"]`).Settles("ACTIVE")
		s.Settles("ACTIVE")
		manual := backUp(s, "available").Text("id")
		tagged, whole := newSchedule(ann, "tagged", `, "tag": "prod", "keep": {"last": 2}`), newSchedule(ann, "whole", "")

		c.startConductor("second", &interceptor{})
		c.backdate("backup_schedules", "next_run_at", 48*time.Hour)
		Until(t, "both have run", func() bool {
			return tagged.show().Has("last_run_at") && whole.show().Has("last_run_at")
		})
		first := tagged.settles()
		require.Len(t, first, 1)
		assert.Len(t, whole.settles(), 2)
		c.stops["second"]()
		assert.Len(t, ann.Get(backupsPath).Each("backups", "id"), 4)

		// Retention waits for a restore, and runs beside a backup.
		second := tagged.runs()[0]
		reached, release := c.holdBackupStep("spawn")
		restored := restoredServer(ann, restoreBackup(ann, first[0], `{"name": "copy"}`))
		<-reached
		third := tagged.runs()[0]
		assert.Equal(t, []string{third, second, first[0]}, tagged.backups())
		release()
		restored.Settles("ACTIVE")
		restored.Delete()
		tagged.keepsOnly(third, second)
		reached, release = c.holdBackupStep("store_disks")
		running := startBackup(s, `{}`)
		<-reached
		ann.Do(http.MethodPut, schedulesPath+"/"+tagged.id,
			`{"name": "tagged", "cron": "0 0 29 2 *", "tag": "prod", "keep": {"daily": 1}}`).Want(http.StatusOK)
		tagged.keepsOnly(third)

		// The server is busy with that backup, which makes the schedule late but is no failure.
		tagged.run()
		Until(t, "it has been tried", func() bool { return tagged.show().Has("due/0/problem") })
		assert.Equal(t, "ok", tagged.show().Text("state"))
		c.backdate("due_backups", "late_at", time.Minute)
		assert.Equal(t, "late", tagged.show().Text("state"))
		assert.Regexp(t, "tagged is late since .* its backup is under way", c.runDoctor(`{}`).Text("findings"))
		release()
		verifyBackup(ann, backupEnds(ann, running, "available").Text("id"), "available")
		newest := tagged.settles()[0]
		tagged.keepsOnly(newest)

		mount := c.unmountStore()
		tagged.run()
		Until(t, "it fails", func() bool { return tagged.show().Text("state") == "failing" })
		assert.Regexp(t, "tagged is failing since [^}]*backup store", c.runDoctor(`{}`).Text("findings"))
		// The clouds of all tests share the metrics, so another's scrape may come in between.
		Until(t, "the metrics show it", func() bool {
			return strings.Contains(string(c.admin.Get("/metrics").Body), `ferry_backup_schedules{state="failing"} 1`)
		})
		mount()
		assert.Equal(t, []string{newest}, tagged.backups())
		c.backdate("due_backups", "try_at", time.Second)
		assert.NotEqual(t, newest, tagged.settles()[0])

		c.waitUntilIdle()
		c.setQuota(ann, `"backups": 1`)
		single := newSchedule(ann, "single", JSONf(`, "server_id": %s`, other.ID))
		single.run()
		Until(t, "it fails", func() bool { return single.show().Text("state") == "failing" })
		assert.Contains(t, single.show().Text("due/0/problem"), "Quota exceeded")
		other.Delete()
		assert.Empty(t, single.runs())

		kept := whole.backups()
		ann.Do(http.MethodDelete, schedulesPath+"/"+whole.id, "").Want(http.StatusNoContent)
		for _, id := range append(kept, manual) {
			assert.False(t, verifyBackup(ann, id, "available").Has("schedule_id"))
		}
		c.recovers(t)
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
	})
}
