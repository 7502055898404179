package identity

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/share"
)

// An address may fail this many logins at once, and then one a second. Past that its wrong logins are all refused alike, and
// those under names that do not exist cost no hashing. A right password still works.
const (
	failureBurst  = 20
	loginPatience = 30 * time.Second
)

// decoyHash makes a login as an unknown user take as long as any other.
var decoyHash = sync.OnceValue(func() string {
	hash, _ := hashPassword(rand.Text())
	return hash
})

// account is what a secret is checked against. Its hash is "" if there is no such account.
type account struct{ name, hash string }

// inTurn runs work once the holder has room for it.
func (d *Directory) inTurn(ctx context.Context, holder string, weight int64, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, loginPatience)
	defer cancel()
	leave, err := d.turns.Enter(waiting, holder, weight)
	if err != nil {
		metrics.Overloads.WithLabelValues("logins").Inc()
		return fault.New(fault.TooMany, "Earlier logins have kept this one waiting for %s; try again.", loginPatience)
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

// verify checks a secret. Logins wait behind those of their own account and address, and then take turns at hashing.
func (d *Directory) verify(ctx context.Context, source, secret string, find func(*gorm.DB) (account, error)) error {
	var a account
	err := d.inTurn(ctx, "address "+source, share.Whole/4, func() (err error) {
		a, err = find(d.db.Read(ctx))
		return err
	})
	if err != nil {
		return err
	}
	failures, tooMany := d.failuresFrom(source), TooSoon{Seconds: 1, AnyUser: true}
	if a.hash == "" && !failures.Allow() {
		metrics.Overloads.WithLabelValues("logins").Inc()
		return tooMany
	}
	err = d.inTurn(ctx, "account "+source+" "+a.name, share.Whole, func() error {
		return d.throttled(ctx, a.name, source, func() (right bool, err error) {
			err = d.inTurn(ctx, "hashing", share.Whole, func() error {
				right = matches(a.hash, secret)
				return nil
			})
			return right, err
		})
	})
	_, tooSoon := errors.AsType[TooSoon](err)
	if (tooSoon || errors.Is(err, errBadLogin)) && a.hash != "" && !failures.Allow() {
		return tooMany
	}
	return err
}

func matches(hash, secret string) bool {
	if hash == "" {
		hash = decoyHash()
	}
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(secret)) == nil && len(secret) <= maxPasswordBytes
}
