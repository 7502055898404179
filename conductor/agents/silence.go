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
)

// briefStall is how long UntilSilentBriefly waits for a task that makes no progress.
const briefStall = 5 * time.Second

// SilencePolicy says how long a step waits for a host that is silent, or that answers but makes no progress.
type SilencePolicy struct {
	// advice tells an administrator how to end the wait.
	advice func(c *Client, host string) string
	// giveUp is called each time the task is to be sent again. An error ends the wait.
	giveUp func(ctx context.Context, c *Client, host string, silence time.Duration) error
	// failsOnStall fails a task that has stalled. Without it the step only reports the stall.
	failsOnStall bool
	// stallLimit, if set, shortens conductor.stall_timeout. idle is added to the limit.
	stallLimit, idle time.Duration
}

// WaitForever is for a task on the host that has the guest. A silent host may have done the task, so nothing
// else is safe until it answers or the server is evacuated.
func WaitForever() SilencePolicy {
	return SilencePolicy{
		advice: forceDownAdvice("`ferry server evacuate` restarts the server on another"),
		giveUp: func(context.Context, *Client, string, time.Duration) error { return nil },
	}
}

// UntilStalled is WaitForever, but fails with fault.Silent if the host answers and makes no progress. idle is
// how long the task may rightly wait for its guest.
func UntilStalled(idle time.Duration) SilencePolicy {
	policy := WaitForever()
	policy.failsOnStall, policy.idle = true, idle
	return policy
}

// UntilSilent is for a task that can be abandoned. It fails with fault.Silent if the host stays silent, is
// Dead, or makes no progress.
func UntilSilent() SilencePolicy {
	return SilencePolicy{
		failsOnStall: true,
		advice: func(c *Client, _ string) string {
			return fmt.Sprintf("start its agent, or the step is given up after %s", c.downTime)
		},
		giveUp: func(ctx context.Context, c *Client, host string, silence time.Duration) error {
			if silence >= c.downTime {
				return fault.New(fault.Silent, "the host did not answer for %s", c.downTime)
			}
			// If the database cannot answer, the limit above still ends the wait.
			if dead, _ := Dead(c.db.Read(ctx), host); dead {
				return fault.New(fault.Silent, "the host was forced down")
			}
			return nil
		},
	}
}

// UntilSilentBriefly is UntilSilent with a short stall limit. It is for a task that can as well be done
// later, and that may be queued behind one that hangs.
func UntilSilentBriefly() SilencePolicy {
	policy := UntilSilent()
	policy.stallLimit = briefStall
	return policy
}

// UntilRemoved waits until the host answers, or fails with fault.NotFound once an operator has removed it.
func UntilRemoved() SilencePolicy {
	return SilencePolicy{
		advice: func(_ *Client, host string) string {
			return "start its agent, or, if it will never return, run `ferry host remove " + host + "`"
		},
		giveUp: func(ctx context.Context, c *Client, host string, _ time.Duration) error {
			if _, err := hosts.Get(c.db.Read(ctx), host); fault.Is(err, fault.NotFound) {
				return err
			}
			return nil
		},
	}
}

// UntilForcedDown is for a step that can do without a host which is powered off. Once the host is Dead, the
// step writes it off: record notes that in the run's state, and the task fails with fault.WrittenOff.
// consequence tells the operator what forcing the host down would lead to.
//
// The write-off commits under the host's row lock, and raises the fence. So an agent that comes back is
// either seen to be alive first, or learns when it rejoins that the task is no longer valid.
func UntilForcedDown[S any](run *runner.Run[S], consequence string, record func(*S)) SilencePolicy {
	return SilencePolicy{
		advice: forceDownAdvice(consequence),
		giveUp: func(ctx context.Context, _ *Client, host string, _ time.Duration) error {
			err := run.Update(ctx, func(tx *gorm.DB, run *runner.Run[S]) error {
				dead, err := Dead(db.Locked(tx), host)
				if err != nil || !dead {
					return cmp.Or(err, errors.New("the host may still be running"))
				}
				record(&run.State)
				return nil
			})
			if err != nil {
				return nil // Keep waiting.
			}
			return ErrWrittenOff
		},
	}
}

// ErrWrittenOff ends the wait for a host that is Dead.
var ErrWrittenOff = fault.New(fault.WrittenOff, "the host was forced down")

// Dead reports whether a host is known to be powered off. An operator asserts that by forcing it down or by
// removing it, and is believed once its heartbeats have stopped too.
func Dead(query *gorm.DB, name string) (bool, error) {
	host, err := hosts.Get(query, name)
	if fault.Is(err, fault.NotFound) {
		return true, nil
	}
	return err == nil && host.ForcedDown && !host.Alive, err
}

func forceDownAdvice(consequence string) func(*Client, string) string {
	return func(_ *Client, host string) string {
		return fmt.Sprintf(
			"start its agent, or make sure that it is powered off and run `ferry host force-down %s`: then %s",
			host, consequence)
	}
}

// checkStall returns nil while a task is within its time.
func (c *Client) checkStall(host string, stalled time.Duration, policy SilencePolicy) *fault.Error {
	limit := min(cmp.Or(policy.stallLimit, c.stallTimeout), c.stallTimeout) + policy.idle
	if stalled < limit {
		return nil
	}
	stall := fault.New(fault.Silent, "the host has made no progress for %s", limit)
	switch {
	case policy.stallLimit != 0:
		return stall
	case policy.failsOnStall:
		return stall.WithDetail("%s has made no progress for %s (conductor.stall_timeout); check its storage", host, limit)
	}
	return stall.WithDetail("%s has made no progress for %s; check its storage, then %s",
		host, limit, policy.advice(c, host))
}
