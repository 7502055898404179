package endpoint

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// HasPair is the state of a move, a confirm or a revert.
type HasPair[S any] interface {
	*S
	pair() *Pair
	OneHost() bool
}

func (e *Pair) pair() *Pair { return e }

// WroteOff reports whether the operation has stopped waiting for a host.
func (e *Pair) WroteOff(host string) bool { return slices.Contains(e.WrittenOff, host) }

func (e *Pair) OneHost() bool { return e.InPlace() }

// RunOrWriteOff is agents.Run for a step that can do without a host which is powered off, if the
// operation has another. then tells the operator what would follow.
func RunOrWriteOff[S any, P HasPair[S], Args, Result any](ctx context.Context,
	client *agents.Client, run *runner.Run[S], host, then string,
	kind wire.TaskKind[Args, Result], args Args) (result Result, err error) {
	if state := P(&run.State); state.OneHost() {
		return agents.RunTask(ctx, client, run, host, kind, args, agents.WaitForever())
	} else if state.pair().WroteOff(host) {
		return result, agents.ErrWrittenOff
	}
	return agents.RunTask(ctx, client, run, host, kind, args, agents.UntilForcedDown(run, then, func(state *S) {
		e := P(state).pair()
		e.WrittenOff = append(e.WrittenOff, host)
	}))
}

// SealOrWriteOff returns once a copy cannot be running.
func SealOrWriteOff[S any, P HasPair[S]](
	ctx context.Context, client *agents.Client, run *runner.Run[S], at Endpoint,
) error {
	_, err := RunOrWriteOff[S, P](ctx, client, run, at.Host,
		"the guest is started on the other host", wire.Halt, at.Ref())
	if fault.Is(err, fault.WrittenOff) {
		return nil
	}
	return err
}

// NeverRanOrWrittenOff picks the only failures after which a guest may go back to its other copy.
func NeverRanOrWrittenOff(err error) bool {
	return agents.Reported(err) && !fault.Is(err, fault.Stale) || fault.Is(err, fault.WrittenOff)
}

// LeaveToCleanup passes over a step that could not delete a copy. Should it run twice, so does the chore, harmlessly.
func LeaveToCleanup[S any](
	ctx context.Context, cleanups *cleanup.Service, run *runner.Run[S], task cleanup.Task, cause error,
) error {
	err := run.Update(ctx, func(tx *gorm.DB, run *runner.Run[S]) error {
		return cleanups.Schedule(tx, run.Operation, task)
	})
	if err != nil {
		return err
	}
	return runner.Tolerate(fault.Hide(fault.Silent, "the copy will be cleared away later", cause))
}
