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

// HasPair is the stored state of a move, a confirm, a revert or an evacuation.
type HasPair[S any] interface {
	*S
	pair() *Pair
	OneHost() bool
}

func (p *Pair) pair() *Pair { return p }

// WroteOff reports whether the operation has stopped waiting for a host.
func (p *Pair) WroteOff(host string) bool { return slices.Contains(p.WrittenOff, host) }

// OneHost reports whether the operation has only one host, which it then cannot write off.
func (p *Pair) OneHost() bool { return p.InPlace() }

// RunOrWriteOff is agents.RunTask for a step that can do without a host which is powered off, provided that
// the operation has another host. consequence tells the operator what forcing the host down would lead to.
func RunOrWriteOff[S any, P HasPair[S], Args, Result any](
	ctx context.Context, client *agents.Client, run *runner.Run[S], host, consequence string,
	kind wire.TaskKind[Args, Result], args Args,
) (result Result, err error) {
	state := P(&run.State)
	if state.OneHost() {
		return agents.RunTask(ctx, client, run, host, kind, args, agents.WaitForever())
	} else if state.pair().WroteOff(host) {
		return result, agents.ErrWrittenOff
	}
	return agents.RunTask(ctx, client, run, host, kind, args, agents.UntilForcedDown(run, consequence, func(state *S) {
		p := P(state).pair()
		p.WrittenOff = append(p.WrittenOff, host)
	}))
}

// SealOrWriteOff returns once a copy cannot be running, because it is sealed or its host is written off.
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

// LeaveToCleanup hands a copy that a step could not delete to a cleanup task, and lets the operation go on.
// If the step runs twice, two cleanup tasks are scheduled, which is harmless.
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
