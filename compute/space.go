package compute

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/virt/space"
)

// reserve holds room for a file or a directory to grow, until space.Release. It goes by what is
// really free, which bases and other files lower and the ledger cannot know.
func (a *agent) reserve(ctx context.Context, target string, bytes int64) error {
	return a.withRoom(ctx, func() error { return a.space.Reserve(target, bytes) })
}

// releaseSpace ends the reservations for a copy. That of a directory which it only borrows is another host's.
func (s *server) releaseSpace(c diskCopy) error {
	err := space.Release(s.incomingBase(c))
	if !c.Borrowed {
		err = errors.Join(err, space.Release(s.dir(c).Path))
	}
	return err
}

// withRoom runs a check of space. Unused bases make way before it is failed.
func (a *agent) withRoom(ctx context.Context, check func() error) error {
	err := check()
	if _, short := errors.AsType[*space.Shortage](err); short {
		a.evict(ctx, 0)
		err = check()
	}
	if shortage, short := errors.AsType[*space.Shortage](err); short {
		return fault.New(fault.Refused, "not enough free disk space").WithDetail("%s", shortage)
	}
	return err
}

// keepResuming lets guests that a full disk has paused run on, once there is room again. It looks at each heartbeat.
func (a *agent) keepResuming(ctx context.Context, beats wakeup.Signal) {
	for range beats {
		if space.IsFull(a.instances) {
			a.evict(ctx, 0)
		}
		if space.IsFull(a.instances) {
			a.log.Warn("the disk is full; guests that write are paused until there is room", "path", a.instances)
		} else if err := a.Hypervisor.ResumeStalled(ctx); err != nil && !fault.Is(err, fault.Unavailable) && ctx.Err() == nil {
			a.log.Warn("cannot resume a paused guest", "error", err)
		}
	}
}

func (a *agent) keepEvicting(ctx context.Context) {
	age := a.cfg.Compute.UnusedBaseAge.Duration
	for backoff.Sleep(ctx, min(max(age/10, time.Second), time.Minute)) == nil {
		a.evict(ctx, age)
	}
}

func (a *agent) evict(ctx context.Context, age time.Duration) {
	evicted, err := a.bases.Evict(age, a.usesBase)
	if len(evicted) > 0 {
		a.log.InfoContext(ctx, "deleted unused base images", "digests", evicted)
	}
	if err != nil {
		a.log.WarnContext(ctx, "cannot delete unused base images", "error", err)
	}
}

// usesBase counts a copy that is only arriving or is only kept for a revert: each is journalled before its base is fetched.
func (a *agent) usesBase(digest string) bool {
	return slices.ContainsFunc(a.knownServers(), func(s *server) bool {
		return slices.ContainsFunc(s.copies(), func(c diskCopy) bool { return c.Machine.Base.SHA256 == digest })
	})
}
