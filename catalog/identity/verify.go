package identity

import (
	"context"
	"errors"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/share"
)

// An address may fail failureBurst logins at once, and then one per second. Beyond that, all its failed
// logins get the same error, and those for unknown names are refused without hashing. A right password still
// works.
const (
	failureBurst      = 20
	loginQueueTimeout = 30 * time.Second
)

// account is what a secret is checked against. Its hash is "" if there is no such account.
type account struct{ name, hash string }

// runQueued runs work once the named queue has room for its weight, or gives up after loginQueueTimeout.
func (d *Directory) runQueued(ctx context.Context, queue string, weight int64, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, loginQueueTimeout)
	defer cancel()
	leave, err := d.loginQueues.Enter(waiting, queue, weight)
	if err != nil {
		metrics.Overloads.WithLabelValues("logins").Inc()
		return fault.New(fault.TooMany, "Earlier logins have kept this one waiting for %s; try again.", loginQueueTimeout)
	}
	defer leave()
	return work()
}

func (d *Directory) failuresFrom(source string) *rate.Limiter {
	fresh := rate.NewLimiter(1, failureBurst)
	if known, found, _ := d.failures.PeekOrAdd(source, fresh); found {
		return known
	}
	return fresh
}

// verify checks a secret. A login first queues behind others from the same address and for the same account,
// and only then joins the shared queue for hashing, so that one client cannot starve the rest.
func (d *Directory) verify(ctx context.Context, source, secret string, find func(*gorm.DB) (account, error)) error {
	var a account
	err := d.runQueued(ctx, "address "+source, share.FullWeight/4, func() (err error) {
		a, err = find(d.db.Read(ctx))
		return err
	})
	if err != nil {
		return err
	}
	failures, tooMany := d.failuresFrom(source), ThrottledError{Seconds: 1, AnyUser: true}
	if a.hash == "" && !failures.Allow() {
		metrics.Overloads.WithLabelValues("logins").Inc()
		return tooMany
	}
	err = d.runQueued(ctx, "account "+source+" "+a.name, share.FullWeight, func() error {
		return d.throttled(ctx, a.name, source, func() (right bool, err error) {
			err = d.runQueued(ctx, "hashing", share.FullWeight, func() error {
				right = d.matches(a.hash, secret)
				return nil
			})
			return right, err
		})
	})
	_, tooSoon := errors.AsType[ThrottledError](err)
	if (tooSoon || errors.Is(err, errBadLogin)) && a.hash != "" && !failures.Allow() {
		return tooMany
	}
	return err
}

func (d *Directory) matches(hash, secret string) bool {
	if hash == "" {
		hash = d.dummyHash()
	}
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(secret)) == nil && len(secret) <= maxPasswordBytes
}
