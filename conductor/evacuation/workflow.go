package evacuation

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// consequence is what forcing an evacuation's destination down leads to.
const consequence = "the evacuation is undone, and can be tried again"

func (s *Service) evacuationWorkflow() *runner.Workflow[evacuationState] {
	destination := func(state *evacuationState) string { return state.New.Host }
	merge := func(ctx context.Context, run *evacuationRun) error {
		return endpoint.MergeLayers(ctx, s.agents, run, run.State.New)
	}
	undoRebuild := func(ctx context.Context, run *evacuationRun) error {
		if err := endpoint.SealOrWriteOff(ctx, s.agents, run, run.State.New); err != nil {
			return err
		}
		task := cleanup.Task{
			Host:       run.State.New.Host,
			RetireArgs: wire.RetireArgs{DiscardArgs: run.State.New.DiscardArgs(), Keep: wire.KeepIfItRan},
		}
		return run.Update(ctx, func(tx *gorm.DB, run *evacuationRun) error {
			return s.cleanup.Schedule(tx, run.Operation, task)
		})
	}
	return &runner.Workflow[evacuationState]{
		Kind: operation.Evacuate.Kind,
		Steps: append(s.baseSteps(), []runner.Step[evacuationState]{
			s.blocklistStep(),
			{
				Name:       operation.StepRebuild,
				Host:       destination,
				Do:         s.rebuild,
				Undo:       undoRebuild,
				UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
				End:        s.leaveDeadHost,
			},
			repin.Step(destination, func(state *evacuationState) repin.Record { return state.Repin }),
			{
				Name:         operation.StepMerge,
				Host:         destination,
				Irreversible: true,
				Do:           merge,
				Skip:         func(state *evacuationState) bool { return !state.Shared && !state.Unmerged },
			},
		}...),
		Done: func(tx *gorm.DB, run *evacuationRun) error {
			server := serverdb.Server{
				ID: run.Subject(), VMState: cloud.PowerState(run.State.Running), LaunchedAt: new(db.Now()),
			}
			run.State.Machine = vm.Machine{}
			return errors.Join(admission.Release(tx, server, "vm_state", "launched_at", "frozen", "fault"),
				run.State.SetStatus(tx, cloud.MoveDone))
		},
		Undone: func(tx *gorm.DB, run *evacuationRun) (bool, error) {
			state := &run.State
			state.Machine = vm.Machine{}
			return false, errors.Join(endpoint.KeepClaim(tx, run.Subject(), state.Old, state.New),
				admission.Release(tx, serverdb.Server{ID: run.Subject()}), state.SetStatus(tx, cloud.MoveFailed),
				s.Undone(tx, run.Operation))
		},
	}
}

func (s *Service) rebuild(ctx context.Context, run *evacuationRun) error {
	state := &run.State
	download, err := images.Grant(s.DB.Read(ctx), state.Image)
	if err != nil {
		return err
	}
	var result wire.ActivateResult
	fresh := *cmp.Or(state.Replacement, &wire.NewCopy{})
	fresh.CopyRef, fresh.Machine, fresh.Download, fresh.StayOff = state.New.Ref(), state.Machine, download, !state.WasRunning
	switch {
	case state.Shared:
		args := wire.InheritArgs{NewCopy: fresh, Replaces: state.Old.Copy}
		if args.LeftBehind, err = leftBehind(s.DB.Read(ctx), run.Subject(), state.Old.Copy); err != nil {
			return err
		}
		result, err = endpoint.RunOrWriteOff(ctx, s.agents, run, state.New.Host, consequence, wire.Inherit, args)
		state.Found = result.Snapshots
	case state.Standby != "":
		result, err = s.promote(ctx, run, fresh)
	default:
		result.Hardware, err = endpoint.RunOrWriteOff(ctx, s.agents, run, state.New.Host, consequence, wire.Spawn, fresh)
	}
	state.Running, state.Repin.Pinned = state.WasRunning && result.Problem == "", result.Hardware
	return err
}

// leaveDeadHost makes the new copy the guest, and schedules the cleanup of the old one in case its host ever
// returns. The old disks are quarantined then, unless the new copy shares them.
func (s *Service) leaveDeadHost(tx *gorm.DB, run *evacuationRun) error {
	state := &run.State
	retire := wire.RetireArgs{
		DiscardArgs: wire.DiscardArgs{CopyRef: state.Old.Ref(), Shared: state.Shared}, Keep: wire.KeepAlways,
	}
	if state.Shared {
		retire.Keep = wire.KeepNever
	}
	if state.Replacement != nil {
		if err := serverdb.SetImage(tx, run.Subject(), state.Image); err != nil {
			return err
		}
	}
	err := errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), state.New, state.Running),
		endpoint.KeepClaim(tx, run.Subject(), state.New, state.Old), state.Repin.Store(tx, run.Subject()),
		s.cleanup.Schedule(tx, run.Operation, cleanup.Task{Host: state.Old.Host, RetireArgs: retire}))
	if err == nil && state.Shared {
		err = recordLeftOn(tx, run.Subject(), state.Old.Copy, state.New.Host)
	}
	switch {
	case err == nil && state.Found != nil:
		return snapshot.RecordFound(tx, run.Subject(), *state.Found)
	case err != nil || state.Shared:
		return err
	case state.Standby != "":
		return state.useUpStandby(tx, run.Subject())
	}
	return snapshot.ForgetAll(tx, run.Subject())
}
