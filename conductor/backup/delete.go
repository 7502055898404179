package backup

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// deleteState is the stored state of a deletion.
type deleteState struct {
	ServerID string `json:"server_id"`
	// Was is the status to go back to if the deletion fails.
	Was backupdb.Status `json:"was"`
}

type deleteRun = runner.Run[deleteState]

// Delete admits the deletion of a backup.
func (s *Service) Delete(ctx context.Context, r wire.BackupRequest) error {
	return s.admitOnBackup(ctx, r, operation.DeleteBackup, func(tx *gorm.DB, backup backupdb.Backup) (
		operationdb.Operation, error,
	) {
		return s.startDelete(tx, r.Caller, backup)
	})
}

// startDelete needs the backup's row lock.
func (s *Service) startDelete(
	tx *gorm.DB, caller cloud.Caller, backup backupdb.Backup,
) (none operationdb.Operation, err error) {
	restoring, err := db.Exists[backupdb.Hold](tx.Where("backup_id = ? AND operation_id IN (?)",
		backup.ID, backupdb.UnfinishedOperations(tx)))
	if restoring {
		err = refuse(backup, "deleted", "it is being restored")
	}
	if err := cmp.Or(err, s.requireStore(), requireIdle(tx, backup, "deleted")); err != nil {
		return none, err
	}
	state := deleteState{ServerID: backup.ServerID, Was: backup.Status}
	backup.Status = backupdb.Deleting
	return startOnBackup(tx, s.Runner, s.delete, operation.DeleteBackup, caller, backup, state)
}

func (s *Service) deleteWorkflow() *runner.Workflow[deleteState] {
	return &runner.Workflow[deleteState]{
		Kind: operation.DeleteBackup.Kind,
		Steps: []runner.Step[deleteState]{
			{
				Name: operation.StepDeleteBackup,
				Do:   func(ctx context.Context, run *deleteRun) error { return s.store.Delete(ctx, run.Subject()) },
			},
			{Name: operation.StepFreeSpace, Irreversible: true, Do: func(ctx context.Context, run *deleteRun) error {
				// What this leaves is freed by the regular collection.
				_, err := s.store.Collect(ctx, run.State.ServerID)
				return runner.Tolerate(err)
			}},
		},
		Done: func(tx *gorm.DB, run *deleteRun) error { return forget(tx, run.Subject()) },
		// If the store did delete the backup, its next check finds it missing.
		Undone: func(tx *gorm.DB, run *deleteRun) (bool, error) {
			// Retention then waits for the schedule's next backup, instead of trying again at once.
			return false, cmp.Or(db.Update(tx, &backupdb.Backup{ID: run.Subject(), Status: run.State.Was}, "status"),
				setNeedsPruning(tx, run.Subject(), false))
		},
	}
}

func forget(tx *gorm.DB, id string) error {
	backup, err := db.One[backupdb.Backup](db.Locked(tx).Where("id = ?", id), nil)
	return cmp.Or(err, passChargeOn(tx, backup),
		tx.Where("backup_id = ?", id).Delete(&backupdb.Hold{}).Error,
		tx.Where("id = ?", id).Delete(&backupdb.Backup{}).Error)
}
