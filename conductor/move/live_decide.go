package move

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// ConfirmWithOptions is Confirm, which may also restart a guest that does not have its new size yet.
func (s *Service) ConfirmWithOptions(ctx context.Context, request wire.DecisionRequest) error {
	return s.decide(ctx, request.ServerRequest, operation.Confirm, s.mayRestart(request, s.startConfirm))
}

func (s *Service) mayRestart(request wire.DecisionRequest, start decisionStart) decisionStart {
	return func(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
		if request.Restart && d.Running {
			d.Restart, d.ShutdownTimeout = true, s.shutdownTimeout(&req.Server)
		}
		return start(req, d)
	}
}

// settleSize gives the guest exactly the size of one flavor, since its claim is about to shrink to that.
func (s *Service) settleSize(pick func(*decisionState) endpoint.Endpoint, command string) decisionStep {
	return func(ctx context.Context, run *decisionRun) error {
		d, at := &run.State, pick(&run.State)
		result, err := s.hotPlug(ctx, run, at.Host, wire.HotPlugArgs{
			CopyRef: at.Ref(), Size: vm.ComputeOf(at.Flavor), Restart: d.Restart, ShutdownTimeout: d.ShutdownTimeout,
		}, &d.Figures.Resize)
		if err != nil {
			return err
		}
		d.Running, d.Repin.Pinned = result.Running, result.Hardware
		if result.Defined {
			return nil
		} else if d.Restart {
			return fault.New(fault.Conflict, "%s", d.Figures.Resize.Problem)
		}
		return fault.New(fault.Conflict, "%s. It has not been restarted; `ferry server %s --restart` would do that",
			d.Figures.Resize.Problem, command)
	}
}

func (s *Service) liveConfirmWorkflow() *runner.Workflow[decisionState] {
	growDisks := func(ctx context.Context, run *decisionRun) (err error) {
		d := &run.State
		machine := vm.NewMachine("", d.New.Flavor, d.Base, vm.Hardware{})
		args := wire.GrowDisksArgs{
			CopyRef: d.New.Ref(), RootBytes: machine.RootBytes, EphemeralBytes: machine.EphemeralBytes,
		}
		d.Repin.Pinned, err = agents.RunTask(ctx, s.agents, run, d.New.Host, wire.GrowDisks, args, agents.WaitForever())
		return err
	}
	keepNew := func(tx *gorm.DB, run *decisionRun) error {
		return errors.Join(keepOnly(newEndpoint)(tx, run), run.State.protectIfAsked(tx, run.Subject()))
	}
	growFilesystem := func(ctx context.Context, run *decisionRun) error {
		d := &run.State
		_, err := agents.RunTask(ctx, s.agents, run, d.New.Host, wire.GrowFilesystem, d.New.Ref(), agents.WaitForever())
		if d.Figures.Resize.Problem = ""; err != nil {
			d.Figures.Resize.Problem = fault.From(err).For(false)
		}
		return runner.Tolerate(err)
	}
	return &runner.Workflow[decisionState]{
		Kind: operation.LiveConfirm.Kind,
		Steps: []runner.Step[decisionState]{
			{Name: operation.StepHotPlug, Host: newHost, Do: s.settleSize(newEndpoint, "confirm")},
			{Name: operation.StepGrowDisks, Host: newHost, Irreversible: true, Do: growDisks, End: keepNew},
			{
				Name: operation.StepGrowFilesystem, Host: newHost, Irreversible: true, Do: growFilesystem,
				Skip: func(d *decisionState) bool { return !d.Figures.Resize.GrowFilesystem },
			},
		},
		Done:   finishLiveDecision(cloud.Confirmed),
		Undone: undoLiveDecision,
	}
}

// liveRevertWorkflow leaves a guest that gives back only a part with all of its new size again.
func (s *Service) liveRevertWorkflow() *runner.Workflow[decisionState] {
	restoreSize := func(ctx context.Context, run *decisionRun) error {
		d := &run.State
		args := wire.HotPlugArgs{CopyRef: d.New.Ref(), Size: vm.ComputeOf(d.New.Flavor), AllowMore: true}
		result, err := s.hotPlug(ctx, run, d.New.Host, args, &d.Figures.Resize)
		if err == nil {
			d.Running = result.Running
		}
		return err
	}
	return &runner.Workflow[decisionState]{
		Kind: operation.LiveRevert.Kind,
		Steps: []runner.Step[decisionState]{{
			Name: operation.StepHotPlug, Host: newHost, Do: s.settleSize(oldEndpoint, "revert"), Undo: restoreSize,
			End: keepOnly(oldEndpoint),
		}},
		Done:   finishLiveDecision(cloud.Reverted),
		Undone: undoLiveDecision,
	}
}

// keepOnly records one flavor as the server's, and charges for no more.
func keepOnly(pick func(*decisionState) endpoint.Endpoint) func(*gorm.DB, *decisionRun) error {
	return func(tx *gorm.DB, run *decisionRun) error {
		d, at := &run.State, pick(&run.State)
		return errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), at, d.Running),
			endpoint.KeepClaim(tx, run.Subject(), at, at), d.Repin.Store(tx, run.Subject()))
	}
}

func (d *decisionState) storeFigures(tx *gorm.DB) error {
	return db.Update(tx, &serverdb.Move{ID: d.MoveID, Figures: d.Figures}, "figures")
}

func finishLiveDecision(status cloud.MoveStatus) func(*gorm.DB, *decisionRun) error {
	return func(tx *gorm.DB, run *decisionRun) error {
		return errors.Join(finishDecision(status)(tx, run), run.State.storeFigures(tx))
	}
}

func undoLiveDecision(tx *gorm.DB, run *decisionRun) (bool, error) {
	_, err := undoDecision(tx, run)
	return false, errors.Join(err, run.State.storeFigures(tx))
}
