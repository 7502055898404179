package move

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// PlanRevert says what a plain revert would drop. A host that does not answer is no reason to hold a revert up.
func (s *Service) PlanRevert(ctx context.Context, request wire.ServerRequest) (plan wire.RevertPlan, err error) {
	var server serverdb.Server
	err = s.Preview(ctx, request, func(req *admission.Request) error {
		if err := req.RequireState(operation.Revert); err != nil {
			return err
		}
		m, err := undecidedMove(req)
		server, plan.KeepsWrites = req.Server, m.IsLiveResize()
		if !m.WasRunning {
			plan.Written = new(int64(0))
		} else if err == nil {
			plan.KeepsVolumes, err = hasVolumes(req)
		}
		return err
	})
	if err != nil || plan.KeepsWrites || !server.Running {
		return plan, err
	}
	ctx, cancel := context.WithTimeout(ctx, blockersTimeout)
	defer cancel()
	if written, err := agents.Ask(ctx, s.agents, server.Host,
		wire.CountWrites, wire.GuestQuery{ServerID: server.ID}); err == nil {
		plan.Written = &written
	}
	return plan, nil
}

// RevertWithOptions is Revert. With KeepWrites it is a cold move back, to a copy that is built on the old one.
func (s *Service) RevertWithOptions(ctx context.Context, request wire.DecisionRequest) error {
	var room *wire.Placement
	var live bool
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) error {
		if !request.KeepWrites {
			return nil
		} else if err := req.RequireState(operation.Revert); err != nil {
			return err
		}
		m, err := undecidedMove(req)
		if live = m.IsLiveResize(); err == nil && !live {
			room, err = roomToReturn(req, m)
		}
		return err
	})
	revert := func(start decisionStart) error { return s.decide(ctx, request.ServerRequest, operation.Revert, start) }
	switch {
	case err != nil:
		return err
	case request.KeepWrites && request.RollBackVolumes:
		return fault.New(fault.Invalid, "A revert cannot both keep the writes and roll the volumes back.")
	case request.RollBackVolumes:
		return revert(s.mayRestart(request, s.startRollingBackVolumes))
	case !request.KeepWrites:
		return revert(s.mayRestart(request, s.startRevert))
	case room == nil:
		return revert(s.mayRestart(request, s.startKeepingWrites(nil)))
	}
	return s.placer.Place(ctx, *room, func(offer placement.Offer) error { return revert(s.startKeepingWrites(&offer)) })
}

// roomToReturn describes the room that the old host must have for disks that have grown. It returns nil if the
// server holds enough there.
func roomToReturn(req *admission.Request, m serverdb.Move) (*wire.Placement, error) {
	older, newer := endpoint.OfMove(m, req.Server.Image.Base)
	returning := endpoint.Returning(older, newer, req.Server.Image.Base, 0)
	held := heldOnOld(older, newer)
	if held.Max(returning.Holds) == held {
		return nil, nil
	}
	room, err := placement.ForMove(req.Tx, &req.Server, returning.Flavor)
	room.Host, room.Source = older.Host, &wire.Source{Host: older.Host, Held: held, Stay: wire.StayAllow}
	room.Needs = held.Max(returning.Holds)
	return &room, err
}

// heldOnOld is the server's claim on its old host while a move awaits its decision.
func heldOnOld(older, newer endpoint.Endpoint) cloud.Resources {
	if older.Host == newer.Host {
		return older.Holds.Max(newer.Holds)
	}
	return older.Holds
}

func dropRoomToReturn(tx *gorm.DB, serverID string, older, newer endpoint.Endpoint) error {
	return ledger.Shrink(tx, ledger.Claim{ServerID: serverID, Host: older.Host, Holds: heldOnOld(older, newer)})
}

// startKeepingWrites takes the offer, which is nil if the server needs no more room.
func (s *Service) startKeepingWrites(offer *placement.Offer) decisionStart {
	return func(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
		if d.Figures.Resize.Live {
			return s.startRevert(req, d)
		}
		server, op := &req.Server, operation.RevertKeepingWrites
		m, err := s.planReturn(req, op, d, endpoint.Returning(d.Old, d.New, server.Image.Base, server.Generation+1))
		if held := heldOnOld(d.Old, d.New); err == nil && held.Max(m.New.Holds) != held {
			if offer == nil || offer.Host != d.Old.Host {
				return "", endpoint.ErrChanged(server)
			}
			err = offer.Claim(req.Tx, server.ID)
		}
		if err != nil {
			return "", err
		}
		return cloud.Reverting, admission.Start(req, s.keepWrites, op, m)
	}
}

// planReturn describes the move from the guest's copy to a third one on the old host.
func (s *Service) planReturn(
	req *admission.Request, op *operation.Operation, d decisionState, third endpoint.Endpoint,
) (m moveState, _ error) {
	server := &req.Server
	_, guestErr := req.RequireUp(op, "host", d.New.Host)
	old, err := req.RequireUp(op, "former host", d.Old.Host)
	if err := cmp.Or(guestErr, err); err != nil {
		return m, err
	}
	m = moveState{
		Pair: endpoint.Pair{MoveID: d.MoveID, Old: d.New, New: third, WasRunning: d.Running, Shared: d.Shared},
		Kept: d.Old, Image: server.Image, Running: d.Running, ShutdownTimeout: s.shutdownTimeout(server),
	}
	m.Machine, err = serverdb.MachineOf(req.Tx, server, third.Flavor)
	m.Machine = m.Machine.InZone(old.ZoneOr(s.cfg.Scheduler.DefaultZone))
	return m, cmp.Or(err, wire.RequireCapabilities(old.Name, old.Facts.AgentVersion,
		wire.TaskCapabilities(string(wire.PrepReturn)), old.Facts.Offers))
}

func (s *Service) shutdownTimeout(server *serverdb.Server) time.Duration {
	return server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration)
}

// keepWritesWorkflow changes neither of the move's two copies until the guest has started on a third. So a failure
// leaves the server in VERIFY_RESIZE, with every choice open.
func (s *Service) keepWritesWorkflow(op *operation.Operation) *runner.Workflow[moveState] {
	arrive := func(tx *gorm.DB, run *moveRun) error {
		m := &run.State
		err := errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), m.New, m.Running),
			endpoint.KeepClaim(tx, run.Subject(), m.New, m.Old))
		if err == nil && m.Repinned {
			err = serverdb.SetHardware(tx, run.Subject(), m.Machine.Hardware)
		}
		if err == nil {
			m.Swapped, err = swap(tx, run.Subject(), &m.Pair, m.Old, m.Figures.Standby.LeftAt)
		}
		return err
	}
	return &runner.Workflow[moveState]{
		Kind: op.Kind,
		Steps: []runner.Step[moveState]{
			{Name: operation.StepCheckSource, Host: source, Do: s.checkSource},
			{Name: operation.StepPrepReturn, Host: destination, Do: s.prepReturn, Undo: s.undoPrepResize},
			{
				Name: operation.StepPrecopy, Host: source, Do: s.precopy, Undo: s.undoPrecopy,
				Skip: func(m *moveState) bool { return m.Stacked() },
			},
			{
				Name: operation.StepResizeInstance, Host: source, Do: s.resizeInstance,
				Undo: func(ctx context.Context, run *moveRun) (err error) {
					run.State.Running, err = s.restore(ctx, run, run.State.Old, run.State.Running)
					return err
				},
				Begin: func(tx *gorm.DB, run *moveRun) error {
					if run.State.OnlyVolumes { // The copy that is left has writes which the guest will lack.
						return nil
					}
					return noteLeaving(tx, run)
				},
			},
			{
				Name: operation.StepFinishResize, Host: destination, Do: s.finishResize, End: arrive,
				Undo: func(ctx context.Context, run *moveRun) error {
					if err := endpoint.SealOrWriteOff(ctx, s.agents, run, run.State.New); err != nil {
						return err
					}
					return s.blocklistDestination(ctx, run)
				},
				UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
			},
			repin.Step(destination, func(m *moveState) repin.Record { return m.Repin }),
			{Name: operation.StepDiscard, Host: source, Irreversible: true, Do: s.discardLeft},
			{Name: operation.StepDiscardKept, Host: destination, Irreversible: true, Do: s.discardKept},
			{
				Name: operation.StepMerge, Host: destination, Irreversible: true,
				Do: func(ctx context.Context, run *moveRun) error {
					return endpoint.MergeLayers(ctx, s.agents, run, run.State.New)
				},
			},
		},
		Done:   finishKeepingWrites,
		Undone: undoKeepingWrites,
	}
}

func (s *Service) prepReturn(ctx context.Context, run *moveRun) error {
	m := &run.State
	result, err := agents.RunTask(ctx, s.agents, run, m.New.Host, wire.PrepReturn, wire.PrepReturnArgs{
		NewCopy: wire.NewCopy{CopyRef: m.New.Ref(), Machine: m.Machine},
		Kept:    m.Kept.Copy, Replaces: m.Old.Copy, Source: m.Source, Stacked: m.Stacked(), OnlyVolumes: m.OnlyVolumes,
	}, agents.UntilSilent())
	m.Prepared.Peer = result.Peer
	return err
}

// discardLeft deletes the copy that the guest has left. In place, the merge cannot begin before that.
func (s *Service) discardLeft(ctx context.Context, run *moveRun) error {
	m := &run.State
	if !m.InPlace() {
		return s.discardSource(ctx, run)
	}
	_, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.Discard, m.Old.DiscardArgs(), agents.WaitForever())
	return err
}

func (s *Service) discardKept(ctx context.Context, run *moveRun) error {
	kept := run.State.Kept
	_, err := agents.RunTask(ctx, s.agents, run, kept.Host, wire.Discard, kept.DiscardArgs(), agents.WaitForever())
	return err
}

func finishKeepingWrites(tx *gorm.DB, run *moveRun) error {
	m := &run.State
	m.Machine = vm.Machine{} // The history must not keep the user data.
	record, err := db.One[serverdb.Move](tx.Where("id = ?", m.MoveID), db.ErrNoRow)
	if err != nil {
		return err
	}
	record.Status, record.Figures.Problem = cloud.Reverted, m.Figures.Problem
	record.Figures.KeptWrites, record.Figures.BytesReturned = !m.OnlyVolumes, m.Figures.BytesSent
	return errors.Join(release(tx, run), db.Update(tx, &record, "status", "figures"))
}

func undoKeepingWrites(tx *gorm.DB, run *moveRun) (bool, error) {
	m := &run.State
	m.Machine = vm.Machine{}
	return false, errors.Join(
		dropRoomToReturn(tx, run.Subject(), m.Kept, m.Old),
		admission.Release(tx, serverdb.Server{ID: run.Subject(), Running: m.Running}, "running"),
		m.SetStatus(tx, cloud.MoveFinished))
}
