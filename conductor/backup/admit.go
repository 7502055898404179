package backup

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// A verification and a deletion are operations whose subject is the backup, since its server may be gone. The
// backup's row lock orders them and the restores, as a server's does the operations on the server.

// admitOnBackup locks a backup and calls start, unless the request is a repeat or the same work is under way.
func (s *Service) admitOnBackup(
	ctx context.Context, r wire.BackupRequest, kind *operation.Operation,
	start func(*gorm.DB, backupdb.Backup) (operationdb.Operation, error),
) error {
	var op operationdb.Operation
	err := s.DB.Tx(ctx, func(tx *gorm.DB) error {
		op = operationdb.Operation{}
		backup, backupErr := backups.Get(db.Locked(tx), r.Caller, r.ID)
		repeated, err := db.Exists[operationdb.Operation](tx.Where("subject = ? AND request_id = ?",
			r.ID, requestid.From(ctx)))
		if err != nil || repeated {
			return err
		}
		underWay, err := db.Exists[operationdb.Operation](backupdb.UnfinishedOperations(tx).
			Where("id = ? AND kind = ?", backup.OperationID, kind.Kind))
		if err := cmp.Or(backupErr, err); err != nil || underWay {
			return err
		}
		op, err = start(tx, backup)
		return err
	})
	if err == nil && op.ID != 0 {
		s.Runner.Launch(op)
	}
	return err
}

// startOnBackup stores an operation, and writes it and the status to the backup's record.
func startOnBackup[S any](
	tx *gorm.DB, r *runner.Runner, w *runner.Workflow[S], kind *operation.Operation,
	caller cloud.Caller, backup backupdb.Backup, state S,
) (operationdb.Operation, error) {
	op, err := runner.Start(tx, r, w, operationdb.Operation{
		Action: kind.Action, Subject: backup.ID, RequestID: requestid.From(tx.Statement.Context),
		UserID: caller.UserID, ProjectID: caller.ProjectID,
	}, state)
	if err != nil {
		return op, err
	}
	backup.OperationID = op.ID
	return op, db.Update(tx, &backup, "operation_id", "status")
}

func refuse(backup backupdb.Backup, verb, reason string) *fault.Error {
	return fault.New(fault.Conflict, "Backup %s cannot be %s: %s.", backup.ID, verb, reason)
}

// requireIdle refuses work on a backup that is being made, verified or deleted.
func requireIdle(tx *gorm.DB, backup backupdb.Backup, verb string) error {
	other, err := db.One[operationdb.Operation](backupdb.UnfinishedOperations(tx).Select("id", "kind").
		Where("id = ?", backup.OperationID), nil)
	if err != nil || other.ID == 0 {
		return err
	}
	return refuse(backup, verb, "it is being "+map[string]string{
		operation.Backup.Kind: "made", operation.VerifyBackup.Kind: "verified", operation.DeleteBackup.Kind: "deleted",
	}[other.Kind])
}
