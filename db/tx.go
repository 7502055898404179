package db

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/backoff"
)

const (
	maxDeadlockRetries = 10
	// statementTimeout limits a transaction or a read, so that a database that hangs causes an error.
	statementTimeout = 15 * time.Second
)

// ErrNoRow means that an update found no row that met its conditions.
var ErrNoRow = errors.New("the row is gone or has changed")

// Tx runs fn in a transaction. After a deadlock it runs fn again, so fn must start afresh each time.
func (d *DB) Tx(ctx context.Context, fn func(tx *gorm.DB) error) error {
	return d.Write(ctx, func(g *gorm.DB) error { return g.Transaction(fn) })
}

// Write is like Tx, but for a single statement, which needs no transaction around it.
func (d *DB) Write(ctx context.Context, fn func(*gorm.DB) error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	err := d.write(ctx, fn)
	if errors.Is(Classify(err), errFull) && d.reserve != "" {
		// Another write may have deleted the reserve a moment ago, so this tries again in either case.
		_ = os.Remove(string(d.reserve))
		err = d.write(ctx, fn)
	}
	if errors.Is(err, sql.ErrTxDone) { // the driver rolled it back when ctx ended
		err = cmp.Or(ctx.Err(), err)
	}
	return Classify(err)
}

func (d *DB) write(ctx context.Context, fn func(*gorm.DB) error) error {
	if d.Engine == SQLite {
		select {
		case d.writer <- struct{}{}:
			defer func() { <-d.writer }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	delay := backoff.Delay{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for attempt := 0; ; attempt++ {
		var rolledBack deadlock
		err := fn(d.Read(context.WithValue(ctx, deadlockKey{}, &rolledBack)))
		err = cmp.Or(rolledBack.err, err)
		if !isDeadlock(err) || attempt == maxDeadlockRetries || delay.Wait(ctx) != nil {
			return err
		}
	}
}

// Locked makes a query lock the rows that it reads until the transaction ends.
func Locked(tx *gorm.DB) *gorm.DB {
	return tx.Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate})
}

// One returns the query's first row. If there is none, it returns the zero row and the error missing.
func One[Row any](query *gorm.DB, missing error) (Row, error) {
	var row Row
	result := query.Limit(1).Find(&row)
	if result.Error == nil && result.RowsAffected == 0 {
		return row, missing
	}
	return row, result.Error
}

// All returns the query's rows.
func All[Row any](query *gorm.DB) ([]Row, error) {
	var rows []Row
	err := query.Find(&rows).Error
	return rows, err
}

// Exists reports whether the query has a row.
func Exists[Row any](query *gorm.DB) (bool, error) {
	var count int64
	err := query.Model(new(Row)).Count(&count).Error
	return count > 0, err
}

// Update writes the named columns of row, zero values too, and never creates it.
func Update[Row any](tx *gorm.DB, row *Row, columns ...string) error {
	result := tx.Model(row).Select(columns).Updates(row)
	if result.Error == nil && result.RowsAffected == 0 {
		return fmt.Errorf("update %s: %w", result.Statement.Table, ErrNoRow)
	}
	return result.Error
}

// Insert creates row. If that would violate a unique key, it returns the error taken.
func Insert[Row any](tx *gorm.DB, row *Row, taken error) error {
	return OnDuplicate(tx.Create(row).Error, taken)
}

// OnDuplicate returns taken if err is a duplicate key error, and err otherwise.
func OnDuplicate(err, taken error) error {
	if errors.Is(err, gorm.ErrDuplicatedKey) {
		return taken
	}
	return err
}
