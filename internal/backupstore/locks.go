package backupstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
)

const (
	locksFolder = "locks"
	// A lock is renewed through a second object, so that a renewal cannot bring back a lock that was broken.
	renewedSuffix = ".renewed"
	renewEvery    = 5 * time.Minute
	// staleAfter is the age at which Collect takes a lock or a half-written file to be a leftover. A wrong clock can
	// therefore fail a running backup, which checks its lock at the end, but it cannot harm a finished one.
	staleAfter = time.Hour
	// unlockWithin keeps a store that hangs from delaying the end of a task for long.
	unlockWithin = 3 * time.Second
)

// The purposes of a lock.
const (
	forWriting  = "write"
	forReading  = "read"
	forSweeping = "sweep"
)

// lock is an empty object that keeps Collect away from a server's data and from a base. Its name says everything.
type lock struct{ purpose, backup, nonce, server, base string }

func (l lock) key() string {
	return locksFolder + "/" + strings.Join([]string{l.purpose, l.backup, l.nonce, l.server, l.base, "lock"}, "_")
}

func lockFor(purpose string, m *Manifest) lock {
	return lock{purpose, m.ID, nonce(), m.Description.ServerID, m.Machine.Base.SHA256}
}

// hold takes a lock, and renews it until release is called.
func (c *session) hold(ctx context.Context, l lock) (release func(), err error) {
	if err := c.putRaw(ctx, l.key(), nil); err != nil {
		return func() {}, err
	}
	renewing, stop := context.WithCancel(ctx)
	stopped, renewed := make(chan struct{}), false
	go func() {
		defer close(stopped)
		for backoff.Sleep(renewing, renewEvery) == nil {
			renewed = true
			_ = c.putRaw(renewing, l.key()+renewedSuffix, nil) // The next renewal may succeed.
		}
	}()
	return func() {
		stop()
		<-stopped
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockWithin)
		defer cancel()
		// A lock that stays behind only delays Collect.
		if c.remove(ctx, l.key()) == nil && renewed {
			_ = c.remove(ctx, l.key()+renewedSuffix)
		}
	}, nil
}

func parseLocks(entries []entry) (locks []lock) {
	for _, e := range entries {
		if parts := strings.Split(e.name, "_"); len(parts) == 6 && parts[5] == "lock" {
			locks = append(locks, lock{parts[0], parts[1], parts[2], parts[3], parts[4]})
		}
	}
	return locks
}

func (c *session) listLocks(ctx context.Context) ([]lock, error) {
	entries, err := c.list(ctx, locksFolder)
	return parseLocks(entries), err
}

// isLocked reports whether a backup, a restore or a verification holds a lock that matches.
func (c *session) isLocked(ctx context.Context, matches func(lock) bool) (bool, error) {
	locks, err := c.listLocks(ctx)
	return slices.ContainsFunc(locks, func(l lock) bool { return l.purpose != forSweeping && matches(l) }), err
}

// requireLock fails if a lock has been broken, since data that it protected may then be gone.
func (c *session) requireLock(ctx context.Context, l lock) error {
	locks, err := c.listLocks(ctx)
	if err == nil && !slices.Contains(locks, l) {
		return fault.New(fault.Conflict, "the backup lost its lock in the store: it was deleted, or stood still for %s",
			staleAfter)
	}
	return err
}

// breakLocks ends every attempt at writing a backup.
func (c *session) breakLocks(ctx context.Context, backupID string) error {
	locks, err := c.listLocks(ctx)
	for _, l := range locks {
		if err == nil && l.purpose == forWriting && l.backup == backupID {
			err = c.remove(ctx, l.key())
		}
	}
	return err
}

// breakStaleLocks removes the locks of processes that have died.
func (c *session) breakStaleLocks(ctx context.Context) error {
	entries, err := c.list(ctx, locksFolder)
	fresh := map[string]bool{}
	for _, e := range entries {
		if time.Since(e.modified) < staleAfter {
			fresh[e.name], fresh[strings.TrimSuffix(e.name, renewedSuffix)] = true, true
		}
	}
	for _, e := range entries {
		if err == nil && !fresh[e.name] {
			err = c.remove(ctx, locksFolder+"/"+e.name)
		}
	}
	return err
}

// awaitSweeps waits while a base is being deleted. The caller holds a lock on it, so no further sweep begins.
func (c *session) awaitSweeps(ctx context.Context, base string) error {
	delay := backoff.Delay{Min: 20 * time.Millisecond, Max: time.Second}
	for began := time.Now(); ; {
		locks, err := c.listLocks(ctx)
		at := slices.IndexFunc(locks, func(l lock) bool { return l.purpose == forSweeping && l.base == base })
		switch {
		case at < 0:
			return err
		case time.Since(began) > 3*c.sweepFor:
			err = c.remove(ctx, locks[at].key())
		default:
			err = delay.Wait(ctx)
		}
		if err != nil {
			return err
		}
	}
}
