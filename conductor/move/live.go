package move

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// liveWorkflow moves a running guest. The two agents hand it over between themselves, since a detour through
// the conductor would add to its pause. The conductor learns of that from the source, or else asks the
// destination.
func (s *Service) liveWorkflow() *runner.Workflow[moveState] {
	setStatus := func(status cloud.MoveStatus) func(*gorm.DB, *moveRun) error {
		return func(tx *gorm.DB, run *moveRun) error { return run.State.record(tx, status) }
	}
	return &runner.Workflow[moveState]{
		Kind: operation.LiveMigrate.Kind,
		Steps: append(s.preparationSteps(setStatus(cloud.LivePreparing)), []runner.Step[moveState]{
			{
				Name: operation.StepLivePrecopy, Host: source, Do: s.livePrecopy, Undo: s.stayOnSource,
				Begin: setStatus(cloud.LiveRunning),
			},
			{
				Name: operation.StepLiveMigrate, Host: source, Do: s.liveMigrate, Undo: s.findGuest,
				Begin: noteLeaving, End: recordHandover,
			},
			{
				Name: operation.StepFinishMigration, Host: destination, Do: s.finishOnDestination, Undo: takeHandoverBack,
				UndoOnlyIf: func(err error) bool { return fault.Is(err, fault.WrittenOff) }, End: releaseSource,
			},
			{Name: operation.StepDiscard, Host: source, Irreversible: true, Do: s.discardSource},
			{
				Name: operation.StepMerge, Host: destination, Irreversible: true,
				Do: func(ctx context.Context, run *moveRun) error {
					return endpoint.MergeLayers(ctx, s.agents, run, run.State.New)
				},
				Skip: func(m *moveState) bool { return !m.Shared && !m.Prepared.FromStandby },
			},
		}...),
		CancelBefore: operation.StepFinishMigration,
		Done: func(tx *gorm.DB, run *moveRun) error {
			run.State.Machine = vm.Machine{} // The history must not keep the user data.
			return errors.Join(release(tx, run), run.State.record(tx, cloud.LiveCompleted))
		},
		Undone: s.retryOrGiveUp,
		Ended:  recordMetrics,
	}
}

func (m *moveState) liveArgs() wire.LiveArgs {
	return wire.LiveArgs{
		SendArgs: wire.SendArgs{CopyRef: m.Old.Ref(), Peer: *m.Prepared.Peer},
		MoveID:   m.MoveID, Shared: m.Shared, Paused: m.WasPaused,
	}
}

func (s *Service) livePrecopy(ctx context.Context, run *moveRun) error {
	m := &run.State
	sent, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.LivePrecopy, m.liveArgs(), agents.UntilStalled(0))
	m.Figures.BytesSent += sent.Bytes
	return m.nameDestination(err)
}

// liveMigrate gives up on a silent source, because the guest may be running on the destination by then.
func (s *Service) liveMigrate(ctx context.Context, run *moveRun) error {
	m := &run.State
	result, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.LiveMigrate, m.liveArgs(), agents.UntilSilent())
	if err == nil {
		m.Figures.BytesSent += result.Bytes
		m.Figures.Pause, m.Figures.ThrottlePercent, m.Figures.Forced = result.Pause, result.ThrottlePercent, result.Forced
		m.Figures.WholeMemory = result.WholeMemory
	}
	return m.nameDestination(err)
}

// findGuest returns nil only on proof that the destination will never run the guest: the source's word that it
// did not offer it, the destination's that it did not take it, or an operator's that the destination is off.
func (s *Service) findGuest(ctx context.Context, run *moveRun) error {
	if run.State.WroteOff(run.State.New.Host) {
		run.State.Figures.InDoubt = false
		return s.blocklistDestination(ctx, run)
	} else if run.Operation.Failure.Cause.Kind != fault.Silent && !run.State.Figures.InDoubt {
		old := run.State.Old
		aborted, err := agents.RunTask(ctx, s.agents, run, old.Host, wire.AbortMigration, old.Ref(), agents.UntilSilent())
		if err == nil && aborted.Kept {
			return nil
		}
	}
	err := run.Update(ctx, func(tx *gorm.DB, run *moveRun) error {
		run.State.Figures.InDoubt = true
		return run.State.record(tx, cloud.LiveRunning)
	})
	if err != nil {
		return err
	}
	m := &run.State
	consequence := "the guest goes on on " + m.Old.Host + ". It may be paused until then, since only " + m.New.Host +
		" knows whether it has taken the guest over"
	closed, err := endpoint.RunOrWriteOff(ctx, s.agents, run, m.New.Host, consequence, wire.CloseMigration, m.New.Ref())
	if err != nil && !fault.Is(err, fault.WrittenOff) {
		return err
	}
	m.Figures.InDoubt = false
	if err == nil && *closed.Taken {
		return runner.ErrTookEffect
	}
	return s.blocklistDestination(ctx, run)
}

// recordHandover names the destination as the server's host, whatever becomes of the source afterwards.
func recordHandover(tx *gorm.DB, run *moveRun) error {
	arrived := run.State.New
	arrived.Flavor = run.State.Old.Flavor // A live resize has yet to change the guest.
	return errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), arrived, true), run.State.record(tx, cloud.PostMigrating))
}

// finishOnDestination can do without a destination that dies, since the source still has the disks.
func (s *Service) finishOnDestination(ctx context.Context, run *moveRun) error {
	m := &run.State
	consequence := "the guest is restarted on " + m.Old.Host +
		", and what it has written to a disk of its own since is quarantined"
	result, err := endpoint.RunOrWriteOff(ctx, s.agents, run, m.New.Host, consequence,
		wire.FinishMigration, wire.FinishMigrationArgs{CopyRef: m.New.Ref(), Paused: m.WasPaused})
	if err == nil {
		m.noteGuest(result)
		m.Repin.Pinned = result.Hardware
	}
	return err
}

func takeHandoverBack(ctx context.Context, run *moveRun) error {
	return run.Update(ctx, func(tx *gorm.DB, run *moveRun) error {
		return errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), run.State.Old, true),
			run.State.record(tx, cloud.LiveRunning))
	})
}

func releaseSource(tx *gorm.DB, run *moveRun) (err error) {
	m := &run.State
	if err := useUpStandby(tx, run); err != nil {
		return err
	}
	m.Swapped, err = swap(tx, run.Subject(), &m.Pair, m.Old, m.Figures.Standby.LeftAt)
	return errors.Join(err, endpoint.KeepClaim(tx, run.Subject(), m.New, m.Old), m.Repin.Store(tx, run.Subject()))
}

func (m *moveState) noteGuest(result wire.FinishMigrationResult) {
	m.Running, m.Paused = result.Running, result.Paused
	m.Figures.Restarted, m.Figures.Problem = m.Figures.Restarted || result.Restarted, wire.Truncate(result.Problem)
}

// stayOnSource has the source keep the guest, and merges the snapshot away.
func (s *Service) stayOnSource(ctx context.Context, run *moveRun) error {
	m := &run.State
	// The guest's memory is worthless if another may have written to its disks.
	sharesDisks := m.Shared || len(endpoint.ImagesOf(m.Machine)) > 0
	args := wire.FinishMigrationArgs{
		CopyRef: m.Old.Ref(), Paused: m.WasPaused, Restart: sharesDisks && m.WroteOff(m.New.Host),
	}
	result, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.FinishMigration, args, agents.WaitForever())
	if err != nil {
		return err
	}
	m.noteGuest(result)
	if m.Shared {
		return nil
	}
	// The update also raises the fence, which the second task needs.
	err = run.Update(ctx, func(tx *gorm.DB, run *moveRun) error { return run.State.record(tx, cloud.LiveRunning) })
	if err != nil {
		return err
	}
	return s.undoPrecopy(ctx, run)
}

// discardSource does not hold the server up for a source that is silent or cannot delete its copy. That copy
// is sealed, so a cleanup task can remove it later.
func (s *Service) discardSource(ctx context.Context, run *moveRun) error {
	if run.State.Swapped {
		if kept, err := awaitSwap(ctx, s, run, run.State.Old); kept || err != nil {
			return err
		}
	}
	m := &run.State
	args := wire.DiscardArgs{CopyRef: m.Old.Ref(), Shared: m.Shared}
	_, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.Discard, args, agents.UntilSilentBriefly())
	if err == nil || ctx.Err() != nil {
		return err
	}
	task := cleanup.Task{Host: m.Old.Host, RetireArgs: wire.RetireArgs{DiscardArgs: args, Keep: wire.KeepNever}}
	return endpoint.LeaveToCleanup(ctx, s.cleanup, run, task, err)
}
