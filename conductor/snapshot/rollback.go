package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Rollback admits a return to a snapshot. What it replaces always becomes a snapshot first. If that is to be
// discarded, it is deleted last, and the guest's power is cut at once, since nothing needs a clean shutdown.
func (s *Service) Rollback(ctx context.Context, request wire.SnapshotRequest) error {
	op := operation.Rollback
	bytes, err := s.measure(ctx, request.ServerRequest, op)
	if err != nil {
		return err
	}
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		target, err := snapshotdb.Get(req.Tx, req.Server.ID, request.Name)
		if err := cmp.Or(err, req.Require(op)); err != nil {
			return err
		} else if !target.Ready {
			return fault.New(fault.Conflict, "The snapshot %q was never finished; see `ferry doctor`.", target.Name)
		}
		st := stateOf(&req.Server, request.ID)
		st.To, st.Discard, st.WasRunning, st.Running = target.ID, request.Discard, req.Server.Running, req.Server.Running
		if request.Discard {
			// It has a row all the same, since it stays if the guest does not start. No limit refuses it.
			err = req.Tx.Create(&snapshotdb.Snapshot{
				ID: st.Snapshot, ServerID: req.Server.ID, Name: "replaced-" + st.Snapshot, Description: describeKept(target),
				UserID: req.Caller.UserID, CreatedAt: db.Now(),
			}).Error
		} else {
			st.Timeout = req.Server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration)
			if err = add(req, request.ID, request.KeepAs, describeKept(target)); err == nil {
				err = s.charge(req, bytes)
			}
		}
		if err != nil {
			return err
		}
		return admission.Start(req, s.rollback, op, st)
	})
}

func describeKept(target snapshotdb.Snapshot) string {
	return fmt.Sprintf("What the rollback to %.200s replaced", target.Name)
}

func (s *Service) rollbackWorkflow() *runner.Workflow[state] {
	wasOff := func(st *state) bool { return !st.WasRunning }
	finish := func(tx *gorm.DB, r *run) error {
		server := serverdb.Server{ID: r.Subject(), VMState: cloud.PowerState(r.State.Running), Running: r.State.Running}
		return errors.Join(r.State.Repin.Store(tx, server.ID), admission.Release(tx, server, "vm_state", "running"))
	}
	return &runner.Workflow[state]{
		Kind: operation.Rollback.Kind,
		Steps: []runner.Step[state]{
			{Name: operation.StepPowerOff, Host: (*state).host, Skip: wasOff, Do: s.powerOff, Undo: s.powerOn},
			{
				Name: operation.StepRollback, Host: (*state).host, End: recordTaken,
				Do: s.goBack, Undo: s.task(wire.UndoRollback),
			},
			// The guest may have run on the new layers after any failure, so there is no way back from here.
			{Name: operation.StepPowerOn, Host: (*state).host, Skip: wasOff, Irreversible: true, Do: s.powerOn},
			s.deleteStep(func(st *state) bool { return !st.Discard || st.Running != st.WasRunning }),
		},
		Done: finish,
		Undone: func(tx *gorm.DB, r *run) (bool, error) {
			return false, errors.Join(recordDeleted(tx, r), finish(tx, r))
		},
	}
}

func (s *Service) powerOff(ctx context.Context, r *run) error {
	st := &r.State
	_, err := agents.RunTask(ctx, s.agents, r, st.Host, wire.PowerOff,
		wire.PowerOffArgs{CopyRef: st.args().CopyRef, Timeout: st.Timeout}, agents.UntilStalled(st.Timeout))
	return err
}

// powerOn tolerates a guest that does not start. The server is then shown as stopped, and its history says why.
func (s *Service) powerOn(ctx context.Context, r *run) error {
	st := &r.State
	nics, err := serverdb.NICsOf(s.DB.Read(ctx), r.Subject())
	if err != nil {
		return err
	}
	args := wire.PowerOnArgs{CopyRef: st.args().CopyRef, NICs: &nics}
	st.Repin.Pinned, err = agents.RunTask(ctx, s.agents, r, st.Host, wire.PowerOn, args, agents.WaitForever())
	st.Running = err == nil
	if agents.Reported(err) && !fault.Is(err, fault.Unavailable) {
		return runner.Tolerate(err)
	}
	return err
}

func (s *Service) goBack(ctx context.Context, r *run) (err error) {
	st := &r.State
	st.Result, err = agents.RunTask(ctx, s.agents, r, st.Host, wire.Rollback,
		wire.RollbackArgs{SnapshotArgs: st.args(), To: st.To}, agents.WaitForever())
	if st.Discard && st.WasRunning {
		st.Result.Consistency, st.Result.WhyNotFrozen = cloud.AsAfterCrash, "the guest's power was cut"
	}
	return err
}
