package doctor

import (
	"cmp"
	"maps"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// checkSnapshots compares a server's recorded snapshots with those of the guest's copy. They differ after the
// database is restored, or if the server was evacuated in the middle of an operation on one.
func (chk *checker) checkSnapshots(host *hostView, server serverdb.Server, c wire.InventoryCopy) {
	if c.SnapshotDamage != "" {
		chk.problem("snapshot", host.Name, server.ID, "has a snapshot that cannot be read: %s", c.SnapshotDamage).
			advise("restore that file, or delete the snapshots that need it")
		return
	}
	report := func(name, problem, remedy string, write func(*gorm.DB) error) {
		f := chk.problem("snapshot", host.Name, server.ID, "has the snapshot %q, %s", name, problem)
		if server.VMState == cloud.Resized {
			f.advise("confirm or revert its move, and then repair")
			return
		}
		f.repairBy(remedy).write = func(tx *gorm.DB) error {
			if err := write(tx); err != nil {
				return err
			}
			return snapshot.RecordUsage(tx, server.ID, c.Snapshots)
		}
	}
	unrecorded := maps.Clone(c.Snapshots.Each)
	for _, row := range chk.snapshots[server.ID] {
		if _, has := c.Snapshots.Each[row.ID]; !has {
			report(row.Name, "but its host has no such layers", "forget it",
				func(tx *gorm.DB) error { return tx.Delete(&snapshotdb.Snapshot{ID: row.ID}).Error })
		} else if !row.Ready {
			row.Ready, row.Consistency = true, cmp.Or(row.Consistency, cloud.AsAfterCrash)
			report(row.Name, "which is whole but not recorded as ready", "record it as ready",
				func(tx *gorm.DB) error { return db.Update(tx, &row, "ready", "consistency") })
		}
		delete(unrecorded, row.ID)
	}
	for id := range unrecorded {
		report(id, "which the database does not know of", "record it", func(tx *gorm.DB) error {
			return tx.Create(&snapshotdb.Snapshot{
				ID: id, ServerID: server.ID, Name: "recovered-" + id, UserID: server.UserID, Ready: true,
				Description: "Found on the host by the doctor", Consistency: cloud.AsAfterCrash, CreatedAt: db.Now(),
			}).Error
		})
	}
}

func readSnapshots(read *gorm.DB) (map[string][]snapshotdb.Snapshot, error) {
	rows, err := db.All[snapshotdb.Snapshot](read)
	byServer := map[string][]snapshotdb.Snapshot{}
	for _, row := range rows {
		byServer[row.ServerID] = append(byServer[row.ServerID], row)
	}
	return byServer, err
}
