package endpoint

import (
	"context"
	"errors"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// BringBack undoes wire.SetAside. It tolerates a copy that its host cannot define or start, which may have been damaged
// before the operation began. Otherwise the undo would hold the server for ever.
func BringBack(
	ctx context.Context, client *agents.Client, step agents.Step, at Endpoint, start bool,
) (running bool, err error) {
	result, err := agents.RunTask(ctx, client, step, at.Host, wire.Restore,
		wire.RestoreArgs{CopyRef: at.Ref(), Start: start}, agents.WaitForever())
	switch {
	case err == nil && result.Problem != "":
		return false, NotStarted(result.Problem)
	case agents.Reported(err) && !fault.Is(err, fault.Stale) && !fault.Is(err, fault.Unavailable):
		return false, runner.Tolerate(err)
	}
	return start && err == nil, err
}

// NotStarted records a host's problem with the step, and lets the operation go on with a stopped guest.
func NotStarted(problem string) error {
	return runner.Tolerate(fault.Hide(fault.Internal, "the guest did not start", errors.New(wire.Truncate(problem))))
}
