package backup

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// verificationsAtOnce keeps verifications from taking all of a conductor's processors and bandwidth.
	verificationsAtOnce = 2
	progressInterval    = 250 * time.Millisecond
)

// verifyState is the stored state of a verification.
type verifyState struct {
	// Verdict is the backup's status if the verification has found fault with it.
	Verdict backupdb.Status `json:"verdict,omitempty"`
}

type verifyRun = runner.Run[verifyState]

// Verify admits a verification. If one is under way, the request joins it.
func (s *Service) Verify(ctx context.Context, r wire.BackupRequest) error {
	return s.admitOnBackup(ctx, r, operation.VerifyBackup, func(tx *gorm.DB, backup backupdb.Backup) (
		operationdb.Operation, error,
	) {
		if backup.Status == backupdb.Failed {
			return operationdb.Operation{}, refuse(backup, "verified", "it was never finished")
		} else if err := cmp.Or(s.requireStore(), requireIdle(tx, backup, "verified")); err != nil {
			return operationdb.Operation{}, err
		}
		return startOnBackup(tx, s.Runner, s.verify, operation.VerifyBackup, r.Caller, backup, verifyState{})
	})
}

func (s *Service) verifyWorkflow() *runner.Workflow[verifyState] {
	return &runner.Workflow[verifyState]{
		Kind:  operation.VerifyBackup.Kind,
		Steps: []runner.Step[verifyState]{{Name: operation.StepVerifyBackup, Do: s.readAll}},
		Done: func(tx *gorm.DB, run *verifyRun) error {
			whole := backupdb.Backup{ID: run.Subject(), Status: backupdb.Available, VerifiedAt: new(db.Now())}
			return db.Update(tx, &whole, "status", "problem", "verified_at")
		},
		Undone: func(tx *gorm.DB, run *verifyRun) (bool, error) {
			if run.State.Verdict == "" {
				return false, nil
			}
			bad := backupdb.Backup{ID: run.Subject(), Status: run.State.Verdict, Problem: run.Operation.Failure.Cause}
			return false, db.Update(tx, &bad, "status", "problem")
		},
	}
}

func (s *Service) readAll(ctx context.Context, run *verifyRun) error {
	if !s.verifying.TryAcquire(1) {
		run.Report(ctx, wire.Progress{}, fault.New(fault.Conflict, "waiting for other verifications to end"))
		if err := s.verifying.Acquire(ctx, 1); err != nil {
			return err
		}
	}
	defer s.verifying.Release(1)
	var mu sync.Mutex
	reports := rate.Sometimes{Interval: progressInterval}
	var latest wire.Progress
	err := s.store.Verify(ctx, run.Subject(), func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		latest = wire.Progress{Done: done, Total: total}
		reports.Do(func() { run.Report(ctx, latest, nil) })
	})
	run.SetFinalProgress(latest)
	if backupstore.IsDamage(err) {
		run.State.Verdict = backupdb.Damaged
	} else if fault.Is(err, fault.NotFound) {
		run.State.Verdict = backupdb.Missing
	}
	return err
}
