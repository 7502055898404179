package move

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// withdrawStart waits for the destination's word that its copy is sealed. Only then may the source's start.
func (s *Service) withdrawStart(ctx context.Context, run *moveRun) error {
	return agents.Do(ctx, s.agents, run, run.State.New.Host, wire.Halt, run.State.New.ref())
}

func (s *Service) restoreSource(ctx context.Context, run *moveRun) (err error) {
	m := &run.State
	m.Running, err = s.restore(ctx, run, m.Old, m.WasRunning)
	return err
}

func (s *Service) mergeSource(ctx context.Context, run *moveRun) error {
	return s.merge(ctx, run, run.State.Old)
}

// clearDestination does not hold the server up for a destination that is silent: its copy was never
// started and never will be, so it can go later.
func (s *Service) clearDestination(ctx context.Context, run *moveRun) error {
	m, failure := &run.State, run.Operation.Failure
	if m.inPlace() {
		return agents.Do(ctx, s.agents, run, m.New.Host, wire.Discard, m.New.disposal())
	}
	var err error = failure.Cause
	if failure.Step != stepPrepResize || failure.Cause.Kind != fault.Silent {
		_, err = agents.Try(ctx, s.agents, run, m.New.Host, wire.Discard, m.New.disposal())
	}
	if m.Abandoned = fault.Is(err, fault.Silent); m.Abandoned {
		return runner.Tolerate(err)
	}
	if err == nil && m.Shared { // the destination deletes nothing there, so its empty layers are the source's to sweep
		return s.merge(ctx, run, m.Old)
	}
	return err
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
	if m.New.Host != "" {
		if err := errors.Join(keepClaim(tx, run.Subject(), m.Old, m.New), s.tidyLater(tx, run)); err != nil {
			return false, err
		}
		failure.Host = m.New.Host
		if destinationsFault(&failure) && s.placer.Retry(&m.Placement, &failure) {
			m.New.Host, m.Prepared, m.Shared, m.Abandoned = "", wire.Prepared{}, false, false
			return true, errors.Join(db.Update(tx, &db.Move{ID: m.MoveID}, "has_slots"), show(cloud.ResizePrep, cloud.PreMigrating)(tx, run))
		}
	}
	status := cloud.MoveFailed
	if failure.Cause.Kind == fault.Cancelled {
		status = cloud.MoveCancelled
	}
	server := db.Server{ID: run.Subject(), VMState: cloud.AtRest(m.Running), Running: m.Running}
	return false, errors.Join(admission.Leave(tx, server, "vm_state", "running"), m.record(tx, status))
}

// tidyLater leaves an abandoned copy to an operation of its own, which continues the move's fence.
func (s *Service) tidyLater(tx *gorm.DB, run *moveRun) error {
	if !run.State.Abandoned {
		return nil
	}
	parent := run.Operation
	_, err := runner.Start(tx, s.Runner, s.tidy, db.Operation{
		Subject: parent.Subject, RequestID: parent.RequestID, Generation: parent.Generation, Epoch: parent.Epoch, Sequence: parent.Sequence,
	}, run.State.New)
	return err
}

func (s *Service) tidyWorkflow() *runner.Workflow[site] {
	discard := func(ctx context.Context, run *runner.Run[site]) error {
		err := agents.Do(ctx, s.agents, run, run.State.Host, wire.Discard, run.State.disposal())
		if fault.Is(err, fault.Stale) { // a later move to that host has deleted the copy itself
			return nil
		}
		return err
	}
	return &runner.Workflow[site]{
		Kind:  "tidy",
		Steps: []runner.Step[site]{{Name: "discard", Host: func(at *site) string { return at.Host }, Decided: true, Do: discard}},
	}
}
