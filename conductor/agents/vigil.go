package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// briefStall is TryBriefly's patience with a task that gets no further.
const briefStall = 5 * time.Second

// SilencePolicy is how a step bears with a host that is silent, or that answers and gets no further.
type SilencePolicy struct {
	// Advice tells an administrator what can be done.
	Advice string
	// GiveUp is asked each time the task is to be sent again. An error ends the wait.
	GiveUp func(ctx context.Context, silence time.Duration) error

	// abandonsStall fails a task that has stalled. Otherwise the step only says so.
	abandonsStall bool
	// stallLimit replaces conductor.stall_timeout, and idle is added to it.
	stallLimit, idle time.Duration
}

// checkStall returns nil while a task is within its time.
func (c *Client) checkStall(host string, stalled time.Duration, policy SilencePolicy) *fault.Error {
	limit := cmp.Or(policy.stallLimit, c.stallTimeout) + policy.idle
	if stalled < limit {
		return nil
	}
	stall := fault.New(fault.Silent, "the host has made no progress for %s", limit)
	switch {
	case policy.stallLimit != 0:
		return stall
	case policy.abandonsStall:
		return stall.WithDetail("%s has made no progress for %s (conductor.stall_timeout); check its storage", host, limit)
	}
	return stall.WithDetail("%s has made no progress for %s; check its storage, then %s", host, limit, policy.Advice)
}

// ForceDownAdvice tells an administrator how to end the wait for a host, and what then follows.
func ForceDownAdvice(host, then string) string {
	return fmt.Sprintf("start its agent, or make sure that it is powered off and run `ferry host force-down %s`: then %s", host, then)
}

// WaitForever is the vigil for the host that has the guest. Only that host or an evacuation ends it.
func WaitForever(host string) SilencePolicy {
	return SilencePolicy{
		Advice: ForceDownAdvice(host, "`ferry server evacuate` restarts the server on another"),
		GiveUp: func(context.Context, time.Duration) error { return nil },
	}
}

// UntilStalled is AtHome for a task that may fail, with fault.Silent, if it gets no further. idle is how long it may rightly wait for its guest.
func UntilStalled(host string, idle time.Duration) SilencePolicy {
	policy := WaitForever(host)
	policy.abandonsStall, policy.idle = true, idle
	return policy
}

// UntilForcedDown is the vigil of a step that can do without a host which is powered off. It then fails
// with fault.WrittenOff, and note records that in the run's state.
//
// The write-off commits under the host's lock and raises the fence. So an agent that comes back is
// either seen to be alive, or learns when it rejoins that the task is void.
func UntilForcedDown[S any](run *runner.Run[S], host, then string, note func(*S)) SilencePolicy {
	writeOff := func(tx *gorm.DB, run *runner.Run[S]) error {
		if dead, err := Dead(db.Locked(tx), host); err != nil || !dead {
			return cmp.Or(err, errors.New("the host may still be running"))
		}
		note(&run.State)
		return nil
	}
	return SilencePolicy{
		Advice: ForceDownAdvice(host, then),
		GiveUp: func(ctx context.Context, _ time.Duration) error {
			if run.Update(ctx, writeOff) != nil {
				return nil
			}
			return ErrWrittenOff
		},
	}
}

// ErrWrittenOff ends the wait for a host that is Dead.
var ErrWrittenOff = fault.New(fault.WrittenOff, "the host was forced down")

// Dead reports whether a host is known to be powered off. An operator asserts that by forcing it down,
// or by removing it, and is believed once its heartbeats have stopped too.
func Dead(query *gorm.DB, name string) (bool, error) {
	host, err := hosts.Get(query, name)
	if fault.Is(err, fault.NotFound) {
		return true, nil
	}
	return err == nil && host.ForcedDown && !host.Alive, err
}

// Run has a host carry out a task, and waits for as long as that takes. A host that is silent may
// have done it, so nothing else is safe meanwhile.
func Run[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return RunTask(ctx, c, step, host, kind, args, WaitForever(host))
}

// Do is Run for a task that has no result.
func Do[Args any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, wire.None], args Args) error {
	_, err := Run(ctx, c, step, host, kind, args)
	return err
}

// Try is Run for a task that can be abandoned. It fails with fault.Silent if the host stays silent, is Dead, or gets no further.
func Try[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return RunTask(ctx, c, step, host, kind, args, c.giveUpPolicy(host))
}

// TryBriefly is Try for a task that can as well be done later, and that may be queued behind one that hangs.
func TryBriefly[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	policy := c.giveUpPolicy(host)
	policy.stallLimit = min(briefStall, c.stallTimeout)
	return RunTask(ctx, c, step, host, kind, args, policy)
}

func (c *Client) giveUpPolicy(host string) SilencePolicy {
	return SilencePolicy{
		Advice:        fmt.Sprintf("start its agent, or the step is given up after %s", c.downTime),
		abandonsStall: true,
		GiveUp: func(ctx context.Context, silence time.Duration) error {
			if silence >= c.downTime {
				return fault.New(fault.Silent, "the host did not answer for %s", c.downTime)
			}
			if dead, _ := Dead(c.db.Read(ctx), host); dead { // the patience still holds if the database cannot say
				return fault.New(fault.Silent, "the host was forced down")
			}
			return nil
		},
	}
}
