package simcloud_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db/snapshotdb"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

func (h hookedHypervisor) Freeze(ctx context.Context, id string) error {
	return h.before("Freeze", func() error { return h.Hypervisor.Freeze(ctx, id) })
}

func (h hookedHypervisor) Thaw(ctx context.Context, id string) error {
	return h.before("Thaw", func() error { return h.Hypervisor.Thaw(ctx, id) })
}

func (h hookedHypervisor) CopyTop(
	ctx context.Context, id, top, to string, beforeSwitch func() error, progress virt.Progress,
) error {
	return h.before("CopyTop", func() error { return h.Hypervisor.CopyTop(ctx, id, top, to, beforeSwitch, progress) })
}

// rollsBackTo checks how many writes the guest finds on its disk after a rollback.
func rollsBackTo(s Server, name string, writes int) {
	s.T.Helper()
	s.Succeeds(s.RollBack(name, `{"discard": true}`), "ACTIVE")
	assert.Contains(s.T, s.Console(), fmt.Sprintf("earlier_writes=%d\n", writes))
}

func (c *cloud) imageWithAgent() string {
	image, _ := c.admin.Upload(`{"name": "agent", "disk_format": "raw", "hw_qemu_guest_agent": "yes"}`, []byte("bytes"))
	return image
}

func TestSnapshotsFollowTheirServerThroughEveryKindOfMove(t *testing.T) {
	for _, layout := range []string{"apart", "shared", "in place"} {
		t.Run(layout, func(t *testing.T) {
			c := newCloud(t, 2, "resize.same_host="+map[bool]string{true: "prefer", false: "never"}[layout == "in place"])
			if layout == "shared" {
				c.share()
			}
			c.admin.NewFlavor("roomy", `"vcpus": 2, "ram": 1024, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 1`)
			c.admin.NewFlavor("roomier", `"vcpus": 3, "ram": 1024, "disk": 3, "OS-FLV-EXT-DATA:ephemeral": 1`)
			s := c.admin.Boot("small", c.image)
			s.Succeeds(s.Snapshot("one"), "ACTIVE")
			s.Does(Stop, "SHUTOFF")
			s.Succeeds(s.Snapshot("two"), "SHUTOFF")
			s.Does(Start, "ACTIVE")
			s.Succeeds(s.RollBack("one", `{"keep_as": "four"}`), "ACTIVE")
			assert.Equal(t, []string{"crash", "stopped", "stopped"}, s.Snapshots().Each("snapshots", "consistency"))

			for _, move := range []func(){
				func() { s.Does(ResizeTo("roomy"), "VERIFY_RESIZE"); c.recovers(t); s.Does(Revert, "ACTIVE") },
				func() {
					s.Does(ResizeTo("roomy"), "VERIFY_RESIZE")
					s.Succeeds(s.Decide("revert", keepWrites), "ACTIVE")
				},
				func() { s.Does(ResizeTo("roomy"), "VERIFY_RESIZE"); s.Does(Confirm, "ACTIVE") },
				func() { s.Does(MigrateLive, "ACTIVE") },
				func() { s.Succeeds(s.ResizeLive("roomier", ""), "VERIFY_RESIZE"); s.Does(Confirm, "ACTIVE") },
			} {
				move()
				c.recovers(t)
				rollsBackTo(s, "four", 4)
			}
			assert.Contains(t, s.Console(), "disk_mib=3072", "a rollback never shrinks a disk")
			diskUsed := func() string { return c.admin.Get("/ferry/v1/hosts/" + s.Host()).Text("host/disk_gib/used") }
			assert.Equal(t, "5", diskUsed())
			s.Succeeds(s.DeleteSnapshot("one"), "ACTIVE")
			rollsBackTo(s, "two", 2)
			s.Succeeds(s.DeleteSnapshot("two"), "ACTIVE")
			rollsBackTo(s, "four", 4)
			s.Succeeds(s.DeleteSnapshot("four"), "ACTIVE")
			assert.Equal(t, "4", diskUsed())
			assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
			c.recovers(t)
		})
	}
}

func TestASnapshotIsRefusedWithTheReason(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		owner := c.admin.NewTenant("owner", "member")
		s := owner.Boot("small", c.image)
		limit := func(change string) {
			c.admin.Do(http.MethodPut, "/ferry/v1/quotas/"+owner.ProjectID, `{"limits": `+change+`}`).
				Want(http.StatusNoContent)
		}
		limit(`{"disk_gigabytes": 1}`)
		s.Snapshot("a").Refused(http.StatusForbidden, "disk")
		limit(`{"disk_gigabytes": 100, "snapshots": 1}`)
		s.Snapshot(" a").Refused(http.StatusBadRequest, "white space")
		s.Snapshot(strings.Repeat("n", 256)).Refused(http.StatusBadRequest, "255")
		s.Succeeds(s.Snapshot(`<a/b> 'c'`), "ACTIVE")
		id := s.Snapshots().Text("snapshots/0/id")
		s.Snapshot(`<a/b> 'c'`).Refused(http.StatusConflict, "already")
		s.Snapshot("b").Refused(http.StatusForbidden, "snapshots")
		s.RollBack(id, `{}`).Refused(http.StatusForbidden, "snapshots")
		s.RollBack(id, `{"discard": true, "keep_as": "b"}`).Refused(http.StatusBadRequest, "keep_as")
		s.RollBack("b", `{}`).Refused(http.StatusNotFound, `no snapshot "b"`)
		s.As(c.admin.NewTenant("stranger", "member")).DeleteSnapshot(id).Want(http.StatusNotFound)
		rollsBackTo(s, id, 1)

		s.Does(Suspend, "SUSPENDED")
		s.DeleteSnapshot(id).Refused(http.StatusConflict, "suspended")
		s.Does(Resume, "ACTIVE")
		s.Does(ResizeTo("large"), "VERIFY_RESIZE")
		s.RollBack(id, `{"discard": true}`).Refused(http.StatusConflict, "resized")
		s.Delete()
		c.recovers(t)

		c.addHost("full", "compute.disk_gb=1")
		c.bootOn("full", "small", "").Snapshot("a").Refused(http.StatusConflict, "needs 1 GiB more for a snapshot")
	})
}

func TestFilesystemsAreThawedOnEveryPathAndAPausedGuestStaysPaused(t *testing.T) {
	c := newCloud(t, 1)
	s, host := c.admin.Boot("small", c.imageWithAgent()), c.hosts["host1"]
	frozen := func() bool { return sim.Frozen(host.cfg.Compute.StatePath, s.ID) }
	reached, release := c.hold("host1", "SnapshotDisks")
	s.Snapshot("frozen").Want(http.StatusAccepted)
	<-reached
	assert.True(t, frozen())
	release()
	s.Settles("ACTIVE")
	assert.False(t, frozen())

	host.fail("SnapshotDisks", 1)
	s.Snapshot("failed").Want(http.StatusAccepted)
	assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"))
	assert.False(t, frozen())

	host.fail("Thaw", 1<<20)
	s.Succeeds(s.Snapshot("left frozen"), "ACTIVE")
	c.stops["host1"]()
	assert.True(t, frozen())
	host.hooks.Clear()
	c.startAgent("host1")
	Until(t, "the new agent has thawed the guest", func() bool { return !frozen() })

	host.fail("Freeze", 1)
	s.Succeeds(s.Snapshot("not frozen"), "ACTIVE")
	s.Does(Pause, "PAUSED")
	s.Succeeds(s.Snapshot("paused"), "PAUSED")
	assert.Equal(t, []string{"frozen", "frozen", "crash", "crash"}, s.Snapshots().Each("snapshots", "consistency"))
	assert.Contains(t, s.Snapshots().Text("snapshots/2/why_not_frozen"), "could not freeze")
	s.Succeeds(s.DeleteSnapshot("frozen"), "PAUSED")
	guest, err := host.plain.Hypervisor.Inspect(t.Context(), s.ID)
	require.NoError(t, err)
	assert.True(t, guest.Paused)
	c.recovers(t)
}

func TestAnEvacuationKeepsTheSnapshotsOrSaysThatTheyAreGone(t *testing.T) {
	for name, loseDisks := range map[string]bool{"shared": false, "local": true} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, 2)
			if !loseDisks {
				c.share()
			}
			s := c.bootOn("host1", "small", "")
			s.Succeeds(s.Snapshot("a"), "ACTIVE")
			s.Does(HardReboot, "ACTIVE")
			c.loseHost("host1")
			s.Succeeds(evacuate(s, loseDisks), "ACTIVE")
			if loseDisks {
				assert.Equal(t, "[]", s.Snapshots().Text("snapshots"))
			} else {
				rollsBackTo(s, "a", 1)
			}
			c.reviveHost("host1")
			c.recovers(t)
		})
	}
}

func TestTheDoctorFindsSnapshotsThatTheDatabaseHasWrong(t *testing.T) {
	c := newCloud(t, 1)
	s := c.admin.Boot("small", c.image)
	s.Succeeds(s.Snapshot("a"), "ACTIVE")
	id := s.Snapshots().Text("snapshots/0/id")
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return tx.Model(&snapshotdb.Snapshot{}).Where("id = ?", id).Update("id", "of another time").Error
	}))
	Until(
		t,
		"the doctor has repaired both",
		func() bool { return len(c.runDoctor(`{"repair": true}`).Each("findings", "kind")) == 2 },
	)
	c.recovers(t)
	assert.Equal(t, []string{"recovered-" + id}, s.Snapshots().Each("snapshots", "name"))
	rollsBackTo(s, id, 1)

	layers, err := filepath.Glob(filepath.Join(c.dir, "host1", "instances", "*", "root.qcow2"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(layers[0]))
	assert.Contains(t, c.runDoctor(`{}`).Text("findings/0/detail"), "root.qcow2")
}
