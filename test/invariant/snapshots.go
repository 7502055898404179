package invariant

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// snapshotsAreWhole checks that a guest's copy has exactly the server's snapshots, and that they are charged. It
// returns the paths of their layers.
func (c *check) snapshotsAreWhole(host Host, guest virt.Guest) map[string]bool {
	rows, err := snapshotdb.Of(c.DB.Read(c.ctx), guest.ID)
	file := durable.DoubleBufferedFile{Path: filepath.Join(host.StatePath, "journal", guest.ID+".json")}
	encoded, readErr := file.Read()
	var journalled journal.Record
	err = cmp.Or(err, readErr, json.Unmarshal(encoded, &journalled))
	at := slices.IndexFunc(journalled.Copies, func(own journal.Copy) bool { return own.ID == guest.Copy })
	if err != nil || at < 0 {
		c.fail("lost data: the journal of %s on %s lacks copy %s: %v", guest.ID, host.Host, guest.Copy, err)
		return nil
	}
	own, held := journalled.Copies[at], map[string]bool{}
	if len(own.Snapshots) != len(rows) || (c.records[guest.ID].Flavor.SnapshotGiB > 0) != (len(rows) > 0) {
		c.fail("snapshots: %s has %d recorded and %d on %s, and is charged %d GiB for them",
			guest.ID, len(rows), len(own.Snapshots), host.Host, c.records[guest.ID].Flavor.SnapshotGiB)
	}
	for _, row := range rows {
		if !row.Ready || own.Snapshots[row.ID] == nil {
			c.fail("snapshots: %q of %s is not whole on %s", row.Name, guest.ID, host.Host)
		}
		for _, top := range own.Snapshots[row.ID] {
			for path := filepath.Join(host.instances(), own.Dir, top); strings.HasSuffix(path, ".qcow2"); {
				header, err := host.Disks.Header(path)
				if err != nil {
					c.fail("lost data: the snapshot %q of %s on %s: %v", row.Name, guest.ID, host.Host, err)
				}
				held[path], path = true, header.Backing
			}
		}
	}
	if own.Restraints != (journal.Restraints{}) || sim.Frozen(host.StatePath, guest.ID) {
		c.fail("stuck: %s is still frozen, paused or exported on %s", guest.ID, host.Host)
	}
	return held
}

// rolledBack reports whether a rollback, which was not undone, may have changed the disk between two events.
func (r *record) rolledBack(after, before time.Time) bool {
	return slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return op.Action == cloud.ActionRollback && op.State != operationdb.Undone && op.CreatedAt.Before(before) &&
			(op.FinishedAt == nil || op.FinishedAt.After(after))
	})
}

// aSnapshotIsUnmerged reports whether the merge of a deleted snapshot has failed. Its layers are then left to the doctor.
func (c *check) aSnapshotIsUnmerged(r *record) bool {
	failed, _ := db.Exists[operationdb.Step](c.DB.Read(c.ctx).Where(
		"operation_id IN (SELECT id FROM operations WHERE subject = ?) AND name = ? AND error LIKE '%not free yet%'",
		r.ID, operation.StepDeleteSnapshot))
	return failed
}
