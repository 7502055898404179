package runner

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
)

// maxPanics is how often in a row a step that cannot be turned back may panic.
const maxPanics = 3

// broken is why no conductor could take an operation any further, forwards or back.
type broken struct{ error }

func (b broken) Unwrap() error { return b.error }

func isBroken(err error) bool {
	_, ok := errors.AsType[broken](err)
	return ok
}

// abandon ends a broken operation where it stands, or each conductor in turn would break on it.
func (r *Runner) abandon(ctx context.Context, op operationdb.Operation, why error) error {
	cause := fault.Hide(fault.Internal, "the operation could be neither finished nor undone", why)
	r.log.ErrorContext(ctx, "abandoning an operation", "kind", op.Kind, "subject", op.Subject, "error", why)
	return r.db.Tx(ctx, func(tx *gorm.DB) error {
		// A subject's row is locked before its operation's.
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
