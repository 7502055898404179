package move

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/tidy"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// withdrawStart waits for the destination's word that its copy is sealed. Only then may the source's start.
func (s *Service) withdrawStart(ctx context.Context, run *moveRun) error {
	m := &run.State
	if err := sealOrWriteOff(ctx, s, run, m.New); err != nil || !m.Shared || !mayHaveRunOnNew(run.Operation.Failure) {
		return err
	}
	return agents.Do(ctx, s.agents, run, m.Old.Host, wire.Preserve, wire.Preservation{CopyRef: m.Old.ref(), Other: m.New.Copy})
}

// mayHaveRunOnNew reports whether a move was turned back without its destination's word that the guest
// never ran there. An earlier release let a cancel replace the cause.
func mayHaveRunOnNew(failure *db.Failure) bool {
	return failure.Step == stepFinishResize && (failure.Cause.Kind == fault.WrittenOff || failure.Cause.Kind == fault.Cancelled)
}

func (s *Service) restoreSource(ctx context.Context, run *moveRun) (err error) {
	m := &run.State
	m.Running, err = s.restore(ctx, run, m.Old, m.WasRunning)
	return err
}

func (s *Service) mergeSource(ctx context.Context, run *moveRun) error {
	return s.merge(ctx, run, run.State.Old)
}

// clearDestination does not hold the server up for a destination that is silent or cannot delete its
// copy: that will never be started, so it can go later.
func (s *Service) clearDestination(ctx context.Context, run *moveRun) (err error) {
	m, failure := &run.State, run.Operation.Failure
	switch {
	case m.inPlace():
		return agents.Do(ctx, s.agents, run, m.New.Host, wire.Discard, m.New.disposal())
	case m.wroteOff(m.New.Host), failure.Step == stepPrepResize && failure.Cause.Kind == fault.Silent:
		err = fault.New(fault.Silent, "the host is away")
	default:
		_, err = agents.TryBriefly(ctx, s.agents, run, m.New.Host, wire.Discard, m.New.disposal())
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	chore := tidy.Chore{Host: m.New.Host, Retirement: wire.Retirement{Disposal: m.New.disposal(), Keep: wire.KeepIfItRan}}
	return leaveToTidy(ctx, s, run, chore, err)
}

// sweepSource deletes what a destination may have put in a directory that it shares. The destination
// itself deletes nothing there.
func (s *Service) sweepSource(ctx context.Context, run *moveRun) error {
	if m := &run.State; m.inPlace() || m.Source.Nonce == "" {
		return nil
	}
	_, err := agents.Try(ctx, s.agents, run, run.State.Old.Host, wire.Merge, run.State.Old.ref())
	return runner.Tolerate(err)
}

// destinationsFault reports whether another host might do better, at no further cost to the guest.
func destinationsFault(failure *db.Failure) bool {
	switch failure.Step {
	case stepPrepResize:
		return failure.Cause.Kind != fault.Cancelled && failure.Cause.Kind != fault.Invalid
	case stepSendBase, stepPrecopy:
		return failure.Cause.Kind == fault.Refused
	}
	return false
}

func (s *Service) retryOrGiveUp(tx *gorm.DB, run *moveRun) (again bool, err error) {
	m, failure := &run.State, *run.Operation.Failure
	cancelled := failure.Cause.Kind == fault.Cancelled
	if m.New.Host != "" {
		if err := keepClaim(tx, run.Subject(), m.Old, m.New); err != nil {
			return false, err
		}
		failure.Host = m.New.Host
		if again = destinationsFault(&failure) && s.placer.Retry(&m.Placement, &failure); again && failure.Cancelled {
			cancelled = true
		} else if again {
			m.New.Host, m.Prepared, m.Shared, m.Unqueued = "", wire.Prepared{}, false, false
			return true, errors.Join(db.Update(tx, &db.Move{ID: m.MoveID}, "has_slots"), show(cloud.ResizePrep, cloud.PreMigrating)(tx, run))
		}
	}
	status := cloud.MoveFailed
	if cancelled {
		status = cloud.MoveCancelled
	}
	server := db.Server{ID: run.Subject(), VMState: cloud.AtRest(m.Running), Running: m.Running}
	return false, errors.Join(admission.Leave(tx, server, "vm_state", "running"), m.record(tx, status))
}
