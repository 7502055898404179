package runner

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
)

// maxPanics is how often in a row a step that is being retried may panic before its operation is abandoned.
const maxPanics = 3

// broken marks an error that would keep every conductor from finishing or undoing an operation.
type broken struct{ error }

func (b broken) Unwrap() error { return b.error }

func isBroken(err error) bool {
	_, ok := errors.AsType[broken](err)
	return ok
}

// abandon ends a broken operation where it stands. Otherwise each conductor in turn would take it over and
// fail in the same way.
func (r *Runner) abandon(ctx context.Context, op operationdb.Operation, why error) error {
	cause := fault.Hide(fault.Internal, "the operation could be neither finished nor undone", why)
	r.log.ErrorContext(ctx, "abandoning an operation", "kind", op.Kind, "subject", op.Subject, "error", why)
	return r.db.Tx(ctx, func(tx *gorm.DB) error {
		// The hook runs first, because a subject's row is always locked before its operation's.
		if r.Abandoned != nil {
			if err := r.Abandoned(tx, op, cause); err != nil {
				return err
			}
		}
		held := db.Locked(tx).Select("id").Where("id = ? AND epoch = ? AND finished_at IS NULL", op.ID, op.Epoch)
		if _, err := db.One[operationdb.Operation](held, errLeaseLost); err != nil {
			return err
		}
		return Supersede(tx, op.ID, cause)
	})
}
