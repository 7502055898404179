package move

import (
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/repin"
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

// decisionState is the stored state of a confirm or a revert.
type decisionState struct {
	endpoint.Pair
	// Running is whether the guest runs now.
	Running bool `json:"running"`
	// RanOnNew is whether it ran when the decision was admitted.
	RanOnNew bool `json:"ran_on_new"`
	// KeepNew makes a revert quarantine the new copy, since the guest's owner did not ask to lose it.
	KeepNew bool `json:"keep_new,omitempty"`
	// KeepOld makes a confirm quarantine the old copy. It may have run again, in an earlier revert that wrote
	// off its host.
	KeepOld bool `json:"keep_old,omitempty"`
	// LeftAt is as in serverdb.StandbyFigures. Swapped means that the copy which is given up is the standby now.
	LeftAt  time.Time `json:"left_at,omitzero"`
	Swapped bool      `json:"swapped,omitempty"`
	// HasVolumes gives the guest ShutdownTimeout to stop in a revert.
	HasVolumes bool `json:"has_volumes,omitempty"`
	// Repin lets a revert record the old copy's hardware again.
	Repin repin.Record `json:"repin,omitzero"`

	// Figures are those of a live resize, which its decision updates. Restart allows that to restart the guest,
	// with ShutdownTimeout for it to stop. Base gives the root disk's size if the flavor does not.
	Figures         serverdb.MoveFigures `json:"figures,omitzero"`
	Restart         bool                 `json:"restart,omitempty"`
	ShutdownTimeout time.Duration        `json:"shutdown_timeout,omitempty"`
	Base            cloud.Base           `json:"base,omitzero"`

	// decidedBefore means that an earlier confirm or revert of this move has failed. It is not stored.
	decidedBefore bool
}

type (
	decisionRun   = runner.Run[decisionState]
	decisionStart = func(*admission.Request, decisionState) (cloud.MoveStatus, error)
	decisionStep  = func(context.Context, *decisionRun) error
)

func oldEndpoint(d *decisionState) endpoint.Endpoint { return d.Old }
func newEndpoint(d *decisionState) endpoint.Endpoint { return d.New }
func oldHost(d *decisionState) string                { return d.Old.Host }
func newHost(d *decisionState) string                { return d.New.Host }

// Confirm admits the deletion of the old copy. The source may be down: the confirm then ends when it returns.
func (s *Service) Confirm(ctx context.Context, request wire.ServerRequest) error {
	return s.decide(ctx, request, operation.Confirm, s.startConfirm)
}

func (s *Service) startConfirm(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
	if d.Figures.Resize.Live {
		return cloud.Confirming, admission.Start(req, s.liveConfirm, operation.LiveConfirm, d)
	} else if !d.decidedBefore {
		return cloud.Confirming, admission.Start(req, s.confirm, operation.Confirm, d)
	}
	reverts, err := db.All[operationdb.Operation](req.Tx.Select("failure").
		Where("subject = ? AND action = ? AND id > (SELECT operation_id FROM moves WHERE id = ?)",
			req.Server.ID, cloud.ActionRevert, d.MoveID))
	if err != nil {
		return "", err
	}
	d.KeepOld = slices.ContainsFunc(reverts, func(op operationdb.Operation) bool {
		return op.Failure != nil && op.Failure.Step == operation.StepFinishRevert &&
			op.Failure.Cause.Kind == fault.WrittenOff
	})
	return cloud.Confirming, admission.Start(req, s.confirm, operation.Confirm, d)
}

// Revert admits the return to the old copy. What the guest has written since the move is dropped. If its host
// is forced down, the writes are quarantined instead, because the revert is then a way to recover and not the
// owner's choice.
func (s *Service) Revert(ctx context.Context, request wire.ServerRequest) error {
	return s.decide(ctx, request, operation.Revert, s.startRevert)
}

func (s *Service) startRevert(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
	if _, err := req.RequireUp(operation.Revert, "former host", d.Old.Host); err != nil {
		return "", err
	} else if d.Figures.Resize.Live {
		return cloud.Reverting, admission.Start(req, s.liveRevert, operation.LiveRevert, d)
	} else if d.WasRunning && req.Server.Flavor.VolumeGiB > 0 {
		return s.startKeepingVolumes(req, d)
	}
	return s.startPlainRevert(req, d)
}

func (s *Service) startPlainRevert(req *admission.Request, d decisionState) (_ cloud.MoveStatus, err error) {
	if d.HasVolumes, err = hasVolumes(req); err != nil {
		return "", err
	} else if d.HasVolumes {
		d.ShutdownTimeout = s.shutdownTimeout(&req.Server)
	}
	return cloud.Reverting, admission.Start(req, s.revert, operation.Revert, d)
}

func (s *Service) decide(
	ctx context.Context, request wire.ServerRequest, op *operation.Operation, start decisionStart,
) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		if op == operation.Revert {
			if err := s.supersedeForRevert(req); err != nil {
				return err
			}
		}
		if err := req.RequireState(op); err != nil {
			return err
		}
		host, err := req.RequireHost(op)
		if err != nil {
			return err
		}
		m, err := undecidedMove(req)
		if err != nil {
			return err
		}
		older, newer := endpoint.OfMove(m, req.Server.Image.Base)
		d := decisionState{
			Pair:    endpoint.Pair{MoveID: m.ID, WasRunning: m.WasRunning, Shared: m.Shared, Old: older, New: newer},
			Running: req.Server.Running, RanOnNew: req.Server.Running, KeepNew: host.ForcedDown && m.WasRunning,
			LeftAt: m.Figures.Standby.LeftAt, decidedBefore: m.DecisionID != 0,
		}
		if m.IsLiveResize() {
			d.Figures, d.Base = m.Figures, req.Server.Image.Base
		}
		m.Status, err = start(req, d)
		if err != nil {
			return err
		}
		m.DecisionID = req.Operation.ID
		return db.Update(req.Tx, &m, "status", "decision_id")
	})
}

func undecidedMove(req *admission.Request) (serverdb.Move, error) {
	return db.One[serverdb.Move](req.Tx.Where("server_id = ? AND status = ?", req.Server.ID, cloud.MoveFinished).
		Order("server_id DESC, id DESC"), db.ErrNoRow)
}

// supersedeForRevert ends an operation that waits to start the new copy on a host that is dead.
func (s *Service) supersedeForRevert(req *admission.Request) error {
	if req.Server.OperationID == 0 || req.Server.VMState != cloud.Resized {
		return nil
	}
	pos, err := endpoint.PositionOf(req.Tx, db.Locked, &req.Server)
	// A revert that keeps the writes needs the guest's host until it has started the guest on the other.
	returning := pos.Third.Copy != "" && pos.FinalStatus == cloud.Confirmed
	undoingRevert := pos.Move.Status == cloud.Reverting && pos.Op.State == operationdb.Undoing
	if fault.Is(err, fault.Conflict) || pos.Move.Status != cloud.MoveFinished && !undoingRevert && !returning {
		return nil
	} else if err != nil {
		return err
	}
	dead, err := agents.Dead(db.Locked(req.Tx), req.Server.Host)
	if err != nil || !dead || req.Server.TaskState == cloud.Deleting {
		return err
	}
	req.Server.OperationID, req.Server.TaskState = 0, cloud.NoTask
	if returning {
		err = dropRoomToReturn(req.Tx, req.Server.ID, pos.Other, pos.Guest)
	}
	return errors.Join(
		err,
		runner.Supersede(req.Tx, pos.Op.ID, fault.New(fault.Cancelled, "the move was reverted")),
		db.Update(req.Tx, &serverdb.Move{ID: pos.Move.ID, Status: cloud.MoveFinished}, "status"),
		pos.DropThird(req, s.cleanup),
	)
}

// confirmWorkflow deletes the old copy only after the destination has checked again that the new one is
// whole.
func (s *Service) confirmWorkflow() *runner.Workflow[decisionState] {
	return &runner.Workflow[decisionState]{
		Kind: operation.Confirm.Kind,
		Steps: []runner.Step[decisionState]{
			{Name: operation.StepCheckDestination, Host: newHost, Do: s.check(newEndpoint), End: leaveOld},
			{Name: operation.StepConfirmResize, Host: oldHost, Irreversible: true, Do: s.discard(oldEndpoint)},
			{
				Name:         operation.StepMerge,
				Host:         newHost,
				Irreversible: true,
				Do:           s.mergeAt(newEndpoint),
				Skip:         func(d *decisionState) bool { return !d.Stacked() },
			},
		},
		Done:   finishDecision(cloud.Confirmed),
		Undone: undoDecision,
	}
}

func leaveOld(tx *gorm.DB, run *decisionRun) (err error) {
	d := &run.State
	if err = d.protectIfAsked(tx, run.Subject()); err == nil && !d.KeepOld {
		d.Swapped, err = swap(tx, run.Subject(), &d.Pair, d.Old, d.LeftAt)
	}
	return errors.Join(err, endpoint.KeepClaim(tx, run.Subject(), d.New, d.Old))
}

// revertWorkflow deletes the new copy only once the old one is the guest again. If the old one cannot start,
// the server goes back to VERIFY_RESIZE on the new one.
func (s *Service) revertWorkflow() *runner.Workflow[decisionState] {
	resumeNew := func(ctx context.Context, run *decisionRun) (err error) {
		run.State.Running, err = s.restore(ctx, run, run.State.New, run.State.RanOnNew)
		return err
	}
	resumeOld := func(ctx context.Context, run *decisionRun) (err error) {
		d := &run.State
		args := wire.RestoreArgs{CopyRef: d.Old.Ref(), Start: d.WasRunning}
		var result wire.ActivateResult
		// A write to the old copy invalidates the layers over it. So the revert cannot be undone until the old
		// host says that there was no write, and that host is never written off.
		if d.Stacked() {
			result, err = agents.RunTask(ctx, s.agents, run, d.Old.Host, wire.Restore, args, agents.WaitForever())
		} else {
			result, err = endpoint.RunOrWriteOff(ctx, s.agents, run, d.Old.Host, "the revert is undone", wire.Restore, args)
		}
		d.Running, d.Repin.Pinned = d.WasRunning && err == nil && result.Problem == "", result.Hardware
		return err
	}
	haltNew := func(ctx context.Context, run *decisionRun) error {
		d := &run.State
		err := s.stopNew(ctx, run)
		if err != nil || !d.KeepNew || !d.Shared {
			return err
		}
		args := wire.PreserveArgs{CopyRef: d.Old.Ref(), Other: d.New.Copy, As: vm.CopyID(run.Operation.Generation, 0)}
		_, err = endpoint.RunOrWriteOff(ctx, s.agents, run, d.Old.Host, "the revert is undone", wire.Preserve, args)
		return err
	}
	backOnOld := func(tx *gorm.DB, run *decisionRun) (err error) {
		d := &run.State
		if !d.KeepNew {
			d.Swapped, err = swap(tx, run.Subject(), &d.Pair, d.New, time.Time{})
		}
		return errors.Join(err, endpoint.SetGuestCopy(tx, run.Subject(), d.Old, d.Running),
			endpoint.KeepClaim(tx, run.Subject(), d.Old, d.New), d.Repin.Store(tx, run.Subject()))
	}
	return &runner.Workflow[decisionState]{
		Kind: operation.Revert.Kind,
		Steps: []runner.Step[decisionState]{
			{Name: operation.StepCheckSource, Host: oldHost, Do: s.check(oldEndpoint)},
			{Name: operation.StepRevertResize, Host: newHost, Do: haltNew, Undo: resumeNew},
			{
				Name:       operation.StepFinishRevert,
				Host:       oldHost,
				Do:         resumeOld,
				Undo:       s.haltOld,
				End:        backOnOld,
				UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
			},
			repin.Step(oldHost, func(d *decisionState) repin.Record { return d.Repin }),
			{Name: operation.StepDiscard, Host: newHost, Irreversible: true, Do: s.discard(newEndpoint)},
			{Name: operation.StepMerge, Host: oldHost, Irreversible: true, Do: s.mergeAt(oldEndpoint)},
		},
		Done:   finishDecision(cloud.Reverted),
		Undone: undoDecision,
	}
}

func (s *Service) check(pick func(*decisionState) endpoint.Endpoint) decisionStep {
	return func(ctx context.Context, run *decisionRun) error {
		at := pick(&run.State)
		_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.CheckCopy,
			wire.CheckCopyArgs{CopyRef: at.Ref()}, agents.UntilSilent())
		return err
	}
}

func (s *Service) haltOld(ctx context.Context, run *decisionRun) error {
	d := &run.State
	if err := endpoint.SealOrWriteOff(ctx, s.agents, run, d.Old); err != nil || !d.WroteOff(d.Old.Host) {
		return err
	}
	return endpoint.Blocklist(ctx, s.agents, s.DB.Read(ctx), run, d.New.Host)
}

func (s *Service) discard(pick func(*decisionState) endpoint.Endpoint) decisionStep {
	return func(ctx context.Context, run *decisionRun) error {
		at := pick(&run.State)
		if run.State.Swapped {
			if kept, err := awaitSwap(ctx, s, run, at); kept || err != nil {
				return err
			}
		}
		retire := wire.RetireArgs{
			DiscardArgs: wire.DiscardArgs{CopyRef: at.Ref(), Shared: run.State.Shared}, Keep: wire.KeepNever,
		}
		var err error
		if (run.State.KeepNew || run.State.KeepOld) && !run.State.Shared {
			retire.Keep = wire.KeepAlways
			_, err = endpoint.RunOrWriteOff(ctx, s.agents, run, at.Host,
				"its copy is quarantined if it ever returns", wire.Retire, retire)
		} else {
			_, err = endpoint.RunOrWriteOff(ctx, s.agents, run, at.Host,
				"its copy is deleted if it ever returns", wire.Discard, retire.DiscardArgs)
		}
		if !fault.Is(err, fault.WrittenOff) {
			return err
		}
		return endpoint.LeaveToCleanup(ctx, s.cleanup, run, cleanup.Task{Host: at.Host, RetireArgs: retire}, err)
	}
}

func (s *Service) mergeAt(pick func(*decisionState) endpoint.Endpoint) decisionStep {
	return func(ctx context.Context, run *decisionRun) error {
		return endpoint.MergeLayers(ctx, s.agents, run, pick(&run.State))
	}
}

func finishDecision(status cloud.MoveStatus) func(*gorm.DB, *decisionRun) error {
	return func(tx *gorm.DB, run *decisionRun) error {
		server := serverdb.Server{ID: run.Subject(), VMState: cloud.PowerState(run.State.Running)}
		return errors.Join(admission.Release(tx, server, "vm_state"), run.State.SetStatus(tx, status))
	}
}

func undoDecision(tx *gorm.DB, run *decisionRun) (again bool, err error) {
	server := serverdb.Server{ID: run.Subject(), Running: run.State.Running}
	return false, errors.Join(admission.Release(tx, server, "running"), run.State.SetStatus(tx, cloud.MoveFinished))
}
