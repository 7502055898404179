package runner

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/panics"
)

// A conductor that dies is replaced within leaseDuration + sweepInterval.
const (
	leaseDuration = 6 * time.Second
	sweepInterval = 1500 * time.Millisecond
)

// lease is this runner's hold on an operation. It is safe to lose one at any time, because every write and
// every task carries the epoch, and a lower epoch is refused.
type lease struct {
	epoch   int64
	release context.CancelFunc
}

// Serve renews this runner's leases and takes over those that have lapsed, until ctx ends. It then
// stops its operations where they are and gives up their leases, so that another takes them at once.
func (r *Runner) Serve(ctx context.Context) {
	for ctx.Err() == nil {
		err := panics.Catch(ctx, r.log, func() error { return r.sweep(ctx) })
		if err != nil && ctx.Err() == nil {
			r.log.Warn("cannot renew the leases", "error", err)
		}
		select {
		case <-time.After(sweepInterval):
		case <-r.wake:
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.workers.Wait()
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	err := r.db.Tx(shutdownCtx, func(tx *gorm.DB) error {
		return tx.Model(&operationdb.Operation{}).
			Where("state IN ? AND owner = ?", operationdb.Unfinished, r.id).Update("lease_until", 0).Error
	})
	if err != nil {
		r.log.Warn("the leases will have to lapse", "error", err)
	}
}

// Wake has Serve look for lapsed leases now.
func (r *Runner) Wake() { r.wake.Send() }

func (r *Runner) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration)
	defer cancel()
	if err := r.renew(ctx); err != nil {
		return err
	}
	read := r.db.Read(ctx)
	lapsed := "state IN ? AND lease_until < " + db.Clock(read)
	candidates, err := db.All[operationdb.Operation](read.Select("id").Where(lapsed, operationdb.Unfinished).
		Where("kind IN ?", slices.Collect(maps.Keys(r.workflows))))
	if err != nil {
		return err
	}
	for _, candidate := range candidates {
		var op operationdb.Operation
		err := r.db.Tx(ctx, func(tx *gorm.DB) (err error) {
			op, err = db.One[operationdb.Operation](db.Locked(tx).Omit("failure").
				Where("id = ?", candidate.ID).Where(lapsed, operationdb.Unfinished), nil)
			if err != nil || op.ID == 0 {
				return err
			}
			op.Failure, err = readFailure(tx, op.ID)
			if err != nil {
				return err
			}
			return r.takeLease(tx, &op)
		})
		if err != nil {
			return err
		}
		if op.ID != 0 {
			r.log.Info("took over an operation",
				"kind", op.Kind, "subject", op.Subject, "step", op.Step, "request", op.RequestID)
			r.Launch(op)
		}
	}
	return nil
}

// readFailure returns nil for a failure that cannot be decoded. An error would stop every sweep at this
// operation.
func readFailure(tx *gorm.DB, id int64) (failure *operationdb.Failure, err error) {
	var encoded sql.NullString
	err = tx.Model(&operationdb.Operation{}).Select("failure").Where("id = ?", id).Scan(&encoded).Error
	if err != nil {
		return nil, err
	}
	if json.Unmarshal([]byte(encoded.String), &failure) != nil {
		return nil, nil
	}
	return failure, nil
}

// renew extends the leases of the operations being run, and stops those that are no longer this runner's.
func (r *Runner) renew(ctx context.Context) error {
	r.mu.Lock()
	held := maps.Clone(r.held)
	r.mu.Unlock()
	if len(held) == 0 {
		return nil
	}
	ids := slices.Sorted(maps.Keys(held))
	if err := r.db.Tx(ctx, func(tx *gorm.DB) error { return r.extend(tx, ids...) }); err != nil {
		return err
	}
	current, err := db.All[operationdb.Operation](r.db.Read(ctx).Select("id", "epoch").Where("id IN ?", ids))
	for _, op := range current {
		if op.Epoch != held[op.ID].epoch {
			held[op.ID].release()
		}
	}
	return err
}

func (r *Runner) extend(tx *gorm.DB, ids ...int64) error {
	return tx.Model(&operationdb.Operation{}).Where("id IN ? AND owner = ?", ids, r.id).
		Update("lease_until", db.After(tx, leaseDuration)).Error
}

// takeLease makes a locked operation this runner's.
func (r *Runner) takeLease(tx *gorm.DB, op *operationdb.Operation) error {
	op.Owner = r.id
	op.Epoch++
	if err := db.Update(tx, op, "owner", "epoch"); err != nil {
		return err
	}
	return r.extend(tx, op.ID)
}
