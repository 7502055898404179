package move

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// autoConfirmCaller is the caller that the history shows for an automatic confirm.
var autoConfirmCaller = cloud.Caller{UserID: "resize.confirm_window", Roles: []string{cloud.RoleAdmin}}

// RunAutoConfirm confirms the moves that nobody has decided within resize.confirm_window, until ctx ends.
func (s *Service) RunAutoConfirm(ctx context.Context, log *slog.Logger) {
	window := s.cfg.Resize.ConfirmWindow.Duration
	for window > 0 && backoff.Sleep(ctx, min(max(window/10, 100*time.Millisecond), 5*time.Second)) == nil {
		// A confirm that fails updates the move's updated_at, so it is tried again one window later.
		due, err := db.All[serverdb.Move](s.DB.Read(ctx).
			Where("status = ? AND updated_at < ?", cloud.MoveFinished, db.Now().Add(-window)))
		for _, m := range due {
			failure := s.confirmIfUntouched(requestid.With(ctx, requestid.New()), m)
			if !fault.Is(failure, fault.Conflict) {
				err = errors.Join(err, failure)
			}
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot confirm the moves that are due", "error", err)
		}
	}
}

// confirmIfUntouched leaves a move alone if the old copy may still be wanted: a revert was tried, the guest
// did not start or has stopped since, or a host operation made the move.
func (s *Service) confirmIfUntouched(ctx context.Context, due serverdb.Move) error {
	reverted, err := db.Exists[operationdb.Operation](s.DB.Read(ctx).
		Where("id = ? AND action = ?", due.DecisionID, cloud.ActionRevert))
	// A host operation confirms or reverts its own moves, after a life check.
	byHostOp, hostOpErr := db.Exists[hostdb.ServerMove](s.DB.Read(ctx).
		Where("server_id = ? AND request_id = (SELECT request_id FROM operations WHERE id = ?)",
			due.ServerID, due.OperationID))
	err = cmp.Or(err, hostOpErr)
	if err != nil || reverted || byHostOp || due.Figures.Problem != "" {
		return err
	}
	return s.decide(ctx, wire.ServerRequest{Caller: autoConfirmCaller, ServerID: due.ServerID}, operation.Confirm,
		func(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
			same, err := db.Exists[serverdb.Move](req.Tx.Where("id = ? AND id = ? AND decision_id = ?",
				d.MoveID, due.ID, due.DecisionID))
			if err != nil || !same || d.WasRunning && !d.Running {
				return "", cmp.Or(err, error(fault.New(fault.Conflict, "the move is left for a person to decide")))
			}
			return s.startConfirm(req, d)
		})
}
