package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/tidy"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// twoEnded is the state of a move, a confirm or a revert.
type twoEnded[S any] interface {
	*S
	bothEnds() *ends
}

func (e *ends) bothEnds() *ends { return e }

func (e *ends) wroteOff(host string) bool { return slices.Contains(e.WrittenOff, host) }

var errNotWrittenOff = errors.New("the host may still be running")

// runOrWriteOff is agents.Run for a step that can do without a host which is powered off. An operator
// asserts that by forcing the host down, and is believed once its heartbeats have stopped too.
// then tells the operator what would follow.
//
// The write-off commits under the host's lock and raises the fence. So an agent that comes back is
// either seen to be alive, or learns when it rejoins that the task is void.
func runOrWriteOff[S any, P twoEnded[S], Args, Result any](ctx context.Context, s *Service, run *runner.Run[S], host, then string,
	kind wire.TaskKind[Args, Result], args Args) (result Result, err error) {
	writtenOff := fault.New(fault.WrittenOff, "the host was forced down")
	if e := P(&run.State).bothEnds(); e.inPlace() {
		return agents.Run(ctx, s.agents, run, host, kind, args)
	} else if e.wroteOff(host) {
		return result, writtenOff
	}
	writeOff := func(tx *gorm.DB, run *runner.Run[S]) error {
		if known, err := hosts.Get(db.Locked(tx), host); err != nil || known.Alive || !known.ForcedDown {
			return cmp.Or(err, errNotWrittenOff)
		}
		e := P(&run.State).bothEnds()
		e.WrittenOff = append(e.WrittenOff, host)
		return nil
	}
	return agents.Keep(ctx, s.agents, run, host, kind, args, agents.Vigil{
		Advice: fmt.Sprintf("start its agent, or make sure that it is powered off and run `ferry host force-down %s`: then %s", host, then),
		GiveUp: func(ctx context.Context, _ time.Duration) error {
			if run.Update(ctx, writeOff) != nil {
				return nil
			}
			return writtenOff
		},
	})
}

// sealOrWriteOff returns once a copy cannot be running.
func sealOrWriteOff[S any, P twoEnded[S]](ctx context.Context, s *Service, run *runner.Run[S], at site) error {
	_, err := runOrWriteOff[S, P](ctx, s, run, at.Host, "the guest is started on the other host", wire.Halt, at.ref())
	if fault.Is(err, fault.WrittenOff) {
		return nil
	}
	return err
}

// neverRanOrWrittenOff picks the only failures after which a guest may go back to its other copy.
func neverRanOrWrittenOff(err error) bool {
	return agents.Reported(err) || fault.Is(err, fault.WrittenOff)
}

// leaveToTidy passes over a step that could not delete a copy. Should it run twice, so does the chore, harmlessly.
func leaveToTidy[S any](ctx context.Context, s *Service, run *runner.Run[S], chore tidy.Chore, cause error) error {
	if err := run.Update(ctx, func(tx *gorm.DB, run *runner.Run[S]) error { return s.tidy.Later(tx, run.Operation, chore) }); err != nil {
		return err
	}
	return runner.Tolerate(fault.Hide(fault.Silent, "the copy will be cleared away later", cause))
}
