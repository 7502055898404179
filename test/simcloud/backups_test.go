package simcloud_test

import (
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/backupstore"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/invariant"
	"github.com/ferry/ferry/virt/sim"
)

const backupsPath = "/ferry/v1/backups"

func startBackup(s Server, body string) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/backups", body)
}

func showBackup(u User, id string) Reply {
	return u.Get(backupsPath + "/" + id).Want(http.StatusOK).Part("backup")
}

// backupEnds waits for the operation that a request has started on a backup, which must then have the status.
func backupEnds(u User, accepted Reply, status string) Reply {
	u.T.Helper()
	backup := accepted.Want(http.StatusAccepted).Part("backup")
	Until(u.T, "the backup's operation ends", func() bool {
		backup = showBackup(u, backup.Text("id"))
		return backup.Has("operation/finished_at")
	})
	require.Equal(u.T, status, backup.Text("status"), "%s", backup.Body)
	return backup
}

func backUp(s Server, status string) Reply {
	s.T.Helper()
	return backupEnds(s.User, startBackup(s, `{"wait": true}`), status)
}

func verifyBackup(u User, id, status string) Reply {
	u.T.Helper()
	return backupEnds(u, u.Post(backupsPath+"/"+id+"/verify", ""), status)
}

func deleteBackup(u User, id string) {
	u.Do(http.MethodDelete, backupsPath+"/"+id, "").Want(http.StatusAccepted)
	Until(u.T, "the backup is gone", func() bool { return u.Get(backupsPath+"/"+id).Status == http.StatusNotFound })
}

func restoreBackup(u User, id, body string) Reply { return u.Post(backupsPath+"/"+id+"/restore", body) }

func restoredServer(u User, accepted Reply) Server {
	u.T.Helper()
	return Server{User: u, ID: accepted.Want(http.StatusAccepted).Text("restore/server_id")}
}

// writesAtStarts lists how many writes a server's disk had at each of its starts.
func (c *cloud) writesAtStarts(s Server) (writes []int) {
	events, err := c.invariants().Events()
	require.NoError(c.t, err)
	slices.SortFunc(events, func(a, b invariant.Event) int { return a.At.Compare(b.At) })
	for _, e := range events {
		if e.ServerID == s.ID && e.On {
			writes = append(writes, e.Writes)
		}
	}
	return writes
}

// writesOnDisk counts the writes on the disk of a server that has one layer.
func (c *cloud) writesOnDisk(s Server) int {
	paths, _ := filepath.Glob(filepath.Join(c.dir, "*", "instances", s.ID+".*", "root*.qcow2"))
	require.Len(c.t, paths, 1)
	return sim.Writes(paths[0])
}

// storedPacks lists the files of the store that hold a server's data.
func (c *cloud) storedPacks(s Server) []string {
	paths, _ := filepath.Glob(filepath.Join(c.cfg.Backup.Store, "servers", s.ID, "*", "*"))
	return slices.DeleteFunc(paths, func(path string) bool { return strings.Contains(filepath.Base(path), "map") })
}

// unmountStore puts a file in the place of the store.
func (c *cloud) unmountStore() (mount func()) {
	store := c.cfg.Backup.Store
	require.NoError(c.t, os.Rename(store, store+".away"))
	require.NoError(c.t, os.WriteFile(store, nil, 0o600))
	return func() { require.NoError(c.t, errors.Join(os.Remove(store), os.Rename(store+".away", store))) }
}

func (c *cloud) holdBackupStep(step string) (reached <-chan struct{}, release func()) {
	return c.holdStep(func(at runner.Attempt) bool { return at.Step == step && !at.Undoing })
}

func quotaUsed(u User, resource string) string {
	quotas := u.Get("/ferry/v1/quotas/" + u.ProjectID)
	return quotas.Each("quotas", "used")[slices.Index(quotas.Each("quotas", "resource"), resource)]
}

func (c *cloud) setQuota(u User, limits string) {
	c.admin.Do(http.MethodPut, "/ferry/v1/quotas/"+u.ProjectID, `{"force": true, "limits": {`+limits+`}}`).
		Want(http.StatusNoContent)
}

func TestABackupLeavesItsServerAsItWasAndOutlivesIt(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, oneNetwork)
		ann, stranger := c.admin.NewTenant("ann", "member"), c.admin.NewTenant("stranger", "member")
		image, _ := ann.Upload(`{"disk_format": "raw", "hw_qemu_guest_agent": "yes"}`, []byte("private"))
		s := ann.Create("数据 <db>", "large", image, `, "tags": ["prod"], "metadata": {"k": "v"}, "networks": "auto"`)
		s.Settles("ACTIVE")
		address := s.Show().Text("addresses/lan/0/addr")

		s.Act(`{"lock": null}`).Want(http.StatusAccepted)
		first := backupEnds(ann, startBackup(s, `{"name": "first 🚢"}`), "available")
		restoreBackup(ann, first.Text("id"), `{}`).Refused(http.StatusConflict, "locked")
		s.Act(`{"unlock": null}`).Want(http.StatusAccepted)
		assert.Equal(t, []string{"true", "false", "21474836480"},
			[]string{first.Text("frozen"), first.Text("incremental"), first.Text("disk_bytes")})
		assert.NotEmpty(t, first.Text("full_reason"))
		assert.NotEqual(t, "0", first.Text("bytes_stored"))
		for _, state := range [][3]string{
			{Pause, "PAUSED", Unpause}, {Suspend, "SUSPENDED", Resume}, {Stop, "SHUTOFF", ""},
		} {
			s.Does(state[0], state[1])
			backup := backUp(s, "available")
			assert.Equal(t, []string{"false", "true"}, []string{backup.Text("frozen"), backup.Text("incremental")}, state[1])
			s.Settles(state[1])
			if state[2] != "" {
				s.Does(state[2], "ACTIVE")
			}
		}
		ids, writes := ann.Get(backupsPath).Each("backups", "id"), c.writesOnDisk(s)
		require.Len(t, ids, 4)
		assert.Len(t, slices.Compact(ann.Get(backupsPath).Each("backups", "name")), 4, "default names differ")
		require.Positive(t, writes)
		assert.Equal(t, ids[3:], ann.Get(backupsPath+"?limit=2&marker="+ids[2]).Each("backups", "id"))
		assert.Equal(t, ids[3:], ann.Get(backupsPath+"?name="+url.QueryEscape("first 🚢")).Each("backups", "id"))
		assert.Empty(t, stranger.Get(backupsPath+"?server="+s.ID).Each("backups", "id"))
		assert.Equal(t, []string{"4", "1"}, []string{quotaUsed(ann, "backups"), quotaUsed(ann, "backup_gigabytes")})
		c.setQuota(ann, `"backups": 4`)
		startBackup(s, `{}`).Refused(http.StatusForbidden, "backups: that would make 5, and the limit is 4")
		c.setQuota(ann, `"backups": 5, "backup_gigabytes": 0`)
		startBackup(s, `{}`).Refused(http.StatusForbidden, "backup_gigabytes")
		startBackup(s, `{"name": " x"}`).Refused(http.StatusBadRequest, "white space")
		ann.Get(backupsPath+"?status=good").Refused(http.StatusBadRequest, "available")

		// The newest backup still needs, and is now charged for, the data of those before it.
		latest := ids[0]
		for _, id := range ids[1:] {
			deleteBackup(ann, id)
		}
		assert.Equal(t, "1", quotaUsed(ann, "backup_gigabytes"))
		assert.True(t, verifyBackup(ann, latest, "available").Has("verified_at"))

		s.Does(Start, "ACTIVE")
		restoreBackup(ann, latest, `{"flavor_id": "huge"}`).Refused(http.StatusBadRequest, "needs a name")
		s.Succeeds(restoreBackup(ann, latest, `{}`), "ACTIVE")
		starts := c.writesAtStarts(s)
		assert.Equal(t, []int{writes, writes}, starts[len(starts)-2:], "it starts again from the disk of the backup")
		assert.Equal(t, address, s.Show().Text("addresses/lan/0/addr"))

		s.Delete()
		ann.Do(http.MethodDelete, "/image/v2/images/"+image, "").Want(http.StatusNoContent)
		c.admin.Do(http.MethodDelete, "flavors/large", "").Want(http.StatusAccepted)
		restoreBackup(ann, latest, `{}`).Refused(http.StatusConflict, "Give a name")
		restoreBackup(ann, latest, `{"name": "n", "flavor_id": "small"}`).
			Refused(http.StatusBadRequest, "has 1 GiB for the root disk, and the backup's has 20")
		restoreBackup(ann, latest, `{"name": "n", "host": "host1"}`).Refused(http.StatusForbidden, "admin")
		restoreBackup(ann, latest, JSONf(`{"name": "n", "project_id": %s}`, stranger.ProjectID)).Want(http.StatusForbidden)
		restoreBackup(ann, latest, `{"name": "n", "network_ids": ["none"]}`).Refused(http.StatusBadRequest, "Network none")
		c.setQuota(ann, `"instances": 0`)
		restoreBackup(c.admin, latest, `{"name": "n"}`).Refused(http.StatusForbidden, "Quota exceeded for instances")
		c.setQuota(ann, `"instances": 1`)
		restored := restoredServer(ann, restoreBackup(c.admin, latest, `{"name": "again", "host": "host2"}`))
		restored.Settles("ACTIVE")
		shown := restored.Show()
		assert.Equal(t, []string{ann.ID, "large", `["prod"]`, "v"},
			[]string{shown.Text("user_id"), shown.Text("flavor/original_name"), shown.Text("tags"), shown.Text("metadata/k")})
		assert.NotEqual(t, address, shown.Text("addresses/lan/0/addr"))
		assert.Equal(t, []int{writes}, c.writesAtStarts(restored))
		c.isOnlyOn(restored, "host2", true)
		restored.As(c.admin).Does(Migrate, "VERIFY_RESIZE")
		startBackup(restored, `{}`).Refused(http.StatusConflict, "VERIFY_RESIZE")
		restored.Does(Confirm, "ACTIVE")

		deleteBackup(ann, latest)
		assert.Empty(t, c.storedPacks(s))
		assert.Equal(t, "0", quotaUsed(ann, "backup_gigabytes"))
		var audited []string
		for _, entry := range auditLog(c, "") {
			if entry.Outcome == "done" {
				audited = append(audited, entry.Action)
			}
		}
		at := backupsPath + "/" + latest
		assert.Subset(t, audited, []string{
			"POST /ferry/v1/servers/" + s.ID + "/backups",
			"POST " + at + "/verify", "POST " + at + "/restore", "DELETE " + at,
		})
		c.recovers(t)
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
	})
}

func TestWorkBesideABackup(t *testing.T) {
	c := newCloud(t, 2)
	s := c.bootOn("host1", "small", "")
	parent := backUp(s, "available").Text("id")

	reached, release := c.holdBackupStep("store_disks")
	running := startBackup(s, `{}`)
	<-reached
	id := running.Text("backup/id")
	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	s.Act(ResizeTo("large")).Refused(http.StatusConflict, "its backup is under way")
	startBackup(s, `{}`).Refused(http.StatusConflict, "its backup is under way")
	s.Do(http.MethodDelete, backupsPath+"/"+id, "").Refused(http.StatusConflict, "it is being made")
	restoreBackup(c.admin, id, `{"name": "n"}`).Refused(http.StatusConflict, "creating")
	deleteBackup(c.admin, parent)
	drain := c.startOperation("drain", "host1", "")
	Until(t, "the drain waits", func() bool {
		return strings.Contains(string(drain.show().Body), "waiting for the operation")
	})
	release()
	backupEnds(c.admin, running, "available")
	drain.ends("done")
	verifyBackup(c.admin, id, "available")

	reached, release = c.holdBackupStep("spawn")
	restored := restoredServer(c.admin, restoreBackup(c.admin, id, `{"name": "n"}`))
	<-reached
	s.Do(http.MethodDelete, backupsPath+"/"+id, "").Refused(http.StatusConflict, "it is being restored")
	release()
	restored.Settles("ACTIVE")

	reached, release = c.holdBackupStep("store_disks")
	running = startBackup(s, `{}`)
	<-reached
	s.Delete()
	assert.Equal(t, "the server was deleted", backupEnds(c.admin, running, "failed").Text("problem"))
	release()
	verifyBackup(c.admin, id, "available")
	c.recovers(t)
}

func TestADrainWaitsForABackupThatBeginsAfterItsPlan(t *testing.T) {
	c := newCloud(t, 2)
	c.bootOn("host1", "large", "")
	second := c.bootOn("host1", "small", "")
	backingUp, endBackup := c.holdBackupStep("store_disks")
	moving, endMove := c.hold("host2", "Rebase")
	drain := c.startOperation("drain", "host1", `, "parallel": 1`)
	<-moving
	running := startBackup(second, `{}`).Want(http.StatusAccepted)
	<-backingUp
	schedule := newSchedule(c.admin, "nightly", JSONf(`, "server_id": %s`, second.ID))
	schedule.run()
	Until(t, "the schedule holds back", func() bool {
		return strings.Contains(schedule.show().Text("due"), "its host is being drained")
	})
	endMove()
	Until(t, "the drain waits", func() bool {
		return strings.Contains(string(drain.show().Body), "waiting for the operation on small")
	})
	endBackup()
	backupEnds(c.admin, running, "available")
	assert.Equal(t, []string{"moved", "moved"}, drain.ends("done").Each("moves", "phase"), "no move was refused")
	assert.Len(t, schedule.settles(), 1)
}

func TestABadStoreIsNamedAndNothingIsLost(t *testing.T) {
	c := newCloud(t, 1, "log.level=error")
	ann := c.admin.NewTenant("ann", "member")
	s := ann.Boot("small", c.imageWith(`"hw_qemu_guest_agent": "yes"`))
	id := backUp(s, "available").Text("id")
	findings := func() string { return c.runDoctor(`{}`).Text("findings") }

	mount := c.unmountStore()
	for range 5 {
		problem := backUp(s, "failed").Text("problem")
		assert.Contains(t, problem, "backup store")
		assert.NotContains(t, problem, c.dir, "an owner is told no path")
	}
	assert.Len(t, c.admin.Get(backupsPath+"?status=failed").Each("backups", "id"), 4, "old failures are forgotten")
	assert.Equal(t, "1", quotaUsed(ann, "backups"))
	assert.Contains(t, verifyBackup(ann, id, "available").Text("operation/failure"), "backup store")
	deletion := backupEnds(ann, ann.Do(http.MethodDelete, backupsPath+"/"+id, ""), "available")
	assert.Contains(t, deletion.Text("operation/failure"), "backup store")
	restoreBackup(ann, id, `{}`).Refused(http.StatusServiceUnavailable, "backup store")
	assert.Contains(t, findings(), c.cfg.Backup.Store)
	mount()
	assert.Equal(t, "[]", findings())

	// The host fails halfway, here because it cannot write where the server's data goes.
	data := filepath.Join(c.cfg.Backup.Store, "servers")
	require.NoError(t, errors.Join(os.Rename(data, data+".away"), os.WriteFile(data, nil, 0o600)))
	backUp(s, "failed")
	assert.False(t, sim.Frozen(c.hosts["host1"].cfg.Compute.StatePath, s.ID))
	require.NoError(t, errors.Join(os.Remove(data), os.Rename(data+".away", data)))
	verifyBackup(ann, id, "available")

	pack := c.storedPacks(s)[0]
	whole, err := os.ReadFile(pack)
	require.NoError(t, err)
	flipped := slices.Clone(whole)
	flipped[len(flipped)/2] ^= 1
	for _, damage := range []func() error{
		func() error { return os.WriteFile(pack, flipped, 0o600) }, func() error { return os.Remove(pack) },
	} {
		require.NoError(t, damage())
		starts := c.writesAtStarts(s)
		restoreBackup(ann, id, `{}`).Want(http.StatusAccepted)
		assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "damaged")
		assert.Equal(t, starts, c.writesAtStarts(s), "the guest ran on")
		restored := restoredServer(ann, restoreBackup(ann, id, `{"name": "n"}`))
		assert.Contains(t, restored.Settles("ERROR").Text("failure"), "damaged")
		restored.Delete()

		assert.Contains(t, verifyBackup(ann, id, "damaged").Text("problem"), filepath.Base(pack))
		restoreBackup(ann, id, `{}`).Refused(http.StatusConflict, "it is damaged")
		assert.Contains(t, findings(), id+") is damaged")
		require.NoError(t, os.WriteFile(pack, whole, 0o600))
		assert.False(t, verifyBackup(ann, id, "available").Has("problem"))
	}

	require.NoError(t, backupstore.Open(c.cfg.Backup).Delete(t.Context(), id))
	assert.Contains(t, findings(), id+") is missing")
	deleteBackup(ann, id)
	verifyBackup(ann, backUp(s, "available").Text("id"), "available")
	c.recovers(t)
	assert.Equal(t, "[]", findings())
}

func TestANewCloudRestoresFromTheStoreAlone(t *testing.T) {
	old := newCloud(t, 1, oneNetwork)
	ann := old.admin.NewTenant("ann", "member")
	s := ann.Create("db", "large", old.image, `, "networks": "auto"`)
	s.Settles("ACTIVE")
	nightly := newSchedule(ann, "nightly", `, "keep": {"last": 1}`)
	first := nightly.runs()[0]

	c := serialEmptyCloud(t, "backup.store="+old.cfg.Backup.Store,
		`network.flat=[{name="other", bridge="br0", cidr="10.9.0.0/24"}]`).populate(1)
	Until(t, "the conductor imports it at its start", func() bool {
		return c.admin.Get(backupsPath+"/"+first).Status == http.StatusOK
	})
	s.Does(Stop, "SHUTOFF")
	second := nightly.runs()[0]
	nightly.keepsOnly(second)
	listed := c.admin.Get(backupsPath + "?server=db")
	assert.Equal(t, []string{second}, listed.Each("backups", "id"), "a list follows the store")
	assert.Equal(t, "true", listed.Text("backups/0/imported"))
	assert.False(t, listed.Has("backups/0/schedule_id"))
	namesake := c.admin.NewTenant("ann", "member")
	assert.Empty(t, namesake.Get(backupsPath).Each("backups", "id"))

	restoreBackup(c.admin, second, `{}`).Refused(http.StatusConflict, "Give a name")
	restoreBackup(c.admin, second, `{"name": "db", "project_id": "none"}`).Refused(http.StatusBadRequest, "none")
	mine := restoredServer(c.admin, restoreBackup(c.admin, second, `{"name": "db", "flavor_id": "huge"}`))
	assert.Contains(t, mine.Settles("ERROR").Text("failure"), "No valid host")
	assert.Equal(t, c.admin.ProjectID, mine.Show().Text("tenant_id"))
	restored := restoredServer(namesake,
		restoreBackup(c.admin, second, JSONf(`{"name": "db", "project_id": %s}`, namesake.ProjectID)))
	restored.Settles("ACTIVE")
	assert.True(t, restored.Show().Has("addresses/other/0/addr"))
	s.Does(Start, "ACTIVE")
	assert.Equal(t, old.writesAtStarts(s)[1:], c.writesAtStarts(restored))

	own := newSchedule(namesake, "nightly", `, "keep": {"last": 1}`)
	own.runs()
	own.runs()
	verifyBackup(c.admin, second, "available")
	c.recovers(t)
}

func TestAnAdoptedServerIsRestoredBesideItself(t *testing.T) {
	c := newCloud(t, 2, oneNetwork)
	c.defineForeign("host1")
	c.admin.Post("/ferry/v1/hosts/host1/adoptions", `{"all": true}`).Want(http.StatusOK)
	c.waitUntilIdle()
	s := Server{User: c.admin, ID: c.admin.Get("servers").Text("servers/0/id")}
	id := backUp(s, "available").Text("id")
	restoreBackup(c.admin, id, `{"name": "n", "network_ids": ["any"]}`).Refused(http.StatusBadRequest, "adopted")
	restored := restoredServer(c.admin, restoreBackup(c.admin, id, `{"name": "n", "host": "host2"}`))
	restored.Settles("ACTIVE")
	assert.Equal(t, c.diskRows(s), c.diskRows(restored))
	c.recovers(t)
}

func TestACloudWithNoStoreSaysSo(t *testing.T) {
	c := newCloud(t, 1, `backup.store=""`)
	startBackup(c.admin.Boot("small", c.image), `{}`).Refused(http.StatusConflict, "backup.store")
	c.admin.Post(schedulesPath, `{"name": "n", "cron": "@daily"}`).Refused(http.StatusConflict, "backup.store")
	assert.Equal(t, "[]", c.admin.Get(backupsPath).Text("backups"))
	assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
}
