package move

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// undoFinishResize waits until the destination has sealed its copy or is written off. Only then may the
// source's copy start. If the guest may have run in a shared directory, a duplicate of that is quarantined
// first.
func (s *Service) undoFinishResize(ctx context.Context, run *moveRun) error {
	m := &run.State
	err := endpoint.SealOrWriteOff(ctx, s.agents, run, m.New)
	if err == nil {
		err = s.blocklistDestination(ctx, run)
	}
	if err != nil || !m.Shared || !endpoint.MayHaveRunOnNew(run.Operation.Failure) {
		return err
	}
	_, err = agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.Preserve,
		wire.PreserveArgs{CopyRef: m.Old.Ref(), Other: m.New.Copy}, agents.WaitForever())
	return err
}

// blocklistDestination does nothing unless the destination is written off, and the server has volumes in Ceph.
func (s *Service) blocklistDestination(ctx context.Context, run *moveRun) error {
	m := &run.State
	if !m.WroteOff(m.New.Host) {
		return nil
	}
	return endpoint.Blocklist(ctx, s.agents, s.DB.Read(ctx), run, m.Old.Host)
}

func (s *Service) undoResizeInstance(ctx context.Context, run *moveRun) (err error) {
	m := &run.State
	m.Running, err = s.restore(ctx, run, m.Old, m.WasRunning)
	return err
}

func (s *Service) undoPrecopy(ctx context.Context, run *moveRun) error {
	return endpoint.MergeLayers(ctx, s.agents, run, run.State.Old)
}

// undoPrepResize does not hold the server up for a destination that is silent or cannot delete its copy. That
// copy will never be started, so a cleanup task can remove it later.
func (s *Service) undoPrepResize(ctx context.Context, run *moveRun) (err error) {
	m, failure := &run.State, run.Operation.Failure
	switch {
	case m.InPlace():
		_, err = agents.RunTask(ctx, s.agents, run, m.New.Host, wire.Discard, m.New.DiscardArgs(), agents.WaitForever())
		return err
	case m.WroteOff(m.New.Host), failure.Step == operation.StepPrepResize && failure.Cause.Kind == fault.Silent:
		err = fault.New(fault.Silent, "the host is away")
	default:
		_, err = agents.RunTask(ctx, s.agents, run, m.New.Host,
			wire.Discard, m.New.DiscardArgs(), agents.UntilSilentBriefly())
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	task := cleanup.Task{
		Host: m.New.Host, RetireArgs: wire.RetireArgs{DiscardArgs: m.New.DiscardArgs(), Keep: wire.KeepIfItRan},
	}
	return endpoint.LeaveToCleanup(ctx, s.cleanup, run, task, err)
}

// undoCheckSource has the source delete what the destination may have put in a shared directory. The
// destination itself deletes nothing there.
func (s *Service) undoCheckSource(ctx context.Context, run *moveRun) error {
	m := &run.State
	if m.InPlace() || m.Source.Nonce == "" {
		return nil
	}
	_, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.Merge, m.Old.Ref(), agents.UntilSilent())
	return runner.Tolerate(err)
}

// worthAnotherHost reports whether another destination might succeed, without stopping the guest.
func worthAnotherHost(failure *operationdb.Failure) bool {
	switch failure.Step {
	case operation.StepPrepResize:
		return failure.Cause.Kind != fault.Cancelled && failure.Cause.Kind != fault.Invalid
	case operation.StepSendBase, operation.StepPrecopy, operation.StepLivePrecopy, operation.StepLiveMigrate:
		return failure.Cause.Kind == fault.Refused
	}
	return false
}

func (s *Service) retryOrGiveUp(tx *gorm.DB, run *moveRun) (again bool, err error) {
	m, failure := &run.State, *run.Operation.Failure
	cancelled := failure.Cause.Kind == fault.Cancelled
	if m.New.Host != "" {
		err := errors.Join(endpoint.KeepClaim(tx, run.Subject(), m.Old, m.New), m.releaseStandby(tx, run.Subject()))
		if err != nil {
			return false, err
		}
		failure.Host = m.New.Host
		// A guest that a live migration has restarted or left paused is not put through another.
		unharmed := !m.Figures.Restarted && m.Figures.Problem == ""
		again = unharmed && worthAnotherHost(&failure) && s.placer.Retry(&m.Placement, &failure)
		if again && failure.Cancelled {
			cancelled = true
		} else if again {
			m.New.Host, m.Prepared, m.Shared, m.Unqueued = "", wire.PrepResizeResult{}, false, false
			restart := setProgress(cloud.ResizePrep, cloud.PreMigrating)
			if m.Live && !m.Figures.Resize.Live {
				restart = setProgress(cloud.LiveMigrating, cloud.LiveQueued)
			}
			return true, errors.Join(db.Update(tx, &serverdb.Move{ID: m.MoveID}, "has_slots"), restart(tx, run))
		}
	}
	m.Machine = vm.Machine{} // The history must not keep the user data.
	status := cloud.MoveFailed
	if cancelled {
		status = cloud.MoveCancelled
	}
	return false, errors.Join(release(tx, run), m.record(tx, status))
}

// release frees the server, in the power state in which the move has left it.
func release(tx *gorm.DB, run *moveRun) error {
	m := &run.State
	server := serverdb.Server{ID: run.Subject(), VMState: cloud.PowerState(m.Running), Running: m.Running}
	if m.Paused {
		server.VMState, server.PausedState = cloud.Paused, cloud.Paused
	}
	return admission.Release(tx, server, "vm_state", "running", "frozen")
}
