package identity

import (
	"context"
	"errors"
	"math"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/fault"
)

const (
	// After freeFailures wrong passwords, each further try must wait twice as long as the last.
	freeFailures = 5
	maxWait      = 5 * time.Minute
	// failureMemory is how long a count of failures is kept after the latest one.
	failureMemory = time.Hour
)

// ThrottledError is the error for a login that comes too soon after failed ones. It does not reveal whether the
// password was right.
type ThrottledError struct {
	Seconds int
	// AnyUser means that the limit for the whole address was reached, rather than the limit for one user.
	AnyUser bool
}

func (t ThrottledError) Error() string { return t.Unwrap().Error() }

func (t ThrottledError) Unwrap() error {
	whose := map[bool]string{false: "for this user "}[t.AnyUser]
	return fault.New(fault.TooMany, "There have been too many wrong passwords %sfrom this address; try again in %d s.",
		whose, t.Seconds)
}

func failuresOf(query *gorm.DB, key string) (accountdb.LoginFailure, error) {
	f, err := db.One[accountdb.LoginFailure](query.Where("digest = ? AND failed_at > ?",
		key, db.Now().Add(-failureMemory)), nil)
	if err != nil || f.Failures < freeFailures {
		return f, err
	}
	wait := min(time.Second<<min(f.Failures-freeFailures, 16), maxWait)
	if left := time.Until(f.FailedAt.Add(wait)); left > 0 {
		return f, ThrottledError{Seconds: int(math.Ceil(left.Seconds()))}
	}
	return f, nil
}

// throttled checks a password with isRight, and counts the failures. They are counted per user and address,
// so that nobody can lock a user out from another address. The count is checked again under a lock
// afterwards, so that sending many guesses at once gains nothing.
func (d *Directory) throttled(ctx context.Context, user, source string, isRight func() (bool, error)) error {
	key := digest(source + " " + user)
	if _, err := failuresOf(d.db.Read(ctx), key); err != nil {
		return err
	}
	right, err := isRight()
	if err != nil {
		return err
	}
	// A failure must be counted even if the client disconnects.
	err = d.db.Tx(context.WithoutCancel(ctx), func(tx *gorm.DB) error {
		if err := db.Lock(tx, "login"); err != nil {
			return err
		}
		f, err := failuresOf(tx, key)
		if err != nil {
			return err
		}
		if right {
			return tx.Delete(&accountdb.LoginFailure{Digest: key}).Error
		}
		return errors.Join(tx.Where("failed_at < ?", db.Now().Add(-failureMemory)).Delete(&accountdb.LoginFailure{}).Error,
			tx.Clauses(clause.OnConflict{UpdateAll: true}).
				Create(&accountdb.LoginFailure{Digest: key, Failures: f.Failures + 1, FailedAt: db.Now()}).Error)
	})
	if err == nil && !right {
		return errBadLogin
	}
	return err
}
