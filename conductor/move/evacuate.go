package move

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/tidy"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// evacuating is the stored state of an evacuation. Shared means that the disks are kept.
type evacuating struct {
	ends
	Image   cloud.Image   `json:"image"`
	Machine cloud.Machine `json:"machine"`
	Running bool          `json:"running"`
}

type evacuationRun = runner.Run[evacuating]

// Evacuate admits the restart of a server whose host is dead.
func (s *Service) Evacuate(ctx context.Context, request wire.EvacuationRequest) error {
	var v *evacuating
	var place wire.Placement
	var generation int64
	err := s.Preview(ctx, request.ServerRequest, func(e *admission.Entry) (err error) {
		v, generation = &evacuating{}, e.Server.Generation
		place, err = s.planEvacuation(e, request, v)
		return err
	})
	if err != nil || v == nil {
		return err
	}
	return s.placer.Place(ctx, place, func(offer placement.Offer) error {
		if err := s.requireDisksAt(ctx, offer.Host, request, v.Old); err != nil {
			return err
		}
		return s.Enter(ctx, request.ServerRequest, func(e *admission.Entry) error {
			if err := requireUnchanged(&e.Server, generation); err != nil {
				return err
			}
			if _, err := requireDead(e); err != nil {
				return err
			}
			if err := s.abandonOperation(e); err != nil {
				return err
			}
			return s.beginEvacuation(e, *v, offer)
		})
	})
}

// requireDead locks the host, so an agent that comes back is either seen to be alive or finds the server taken.
func requireDead(e *admission.Entry) (db.Host, error) {
	host, err := hosts.Get(db.Locked(e.Tx), e.Server.Host)
	switch {
	case err != nil:
	case !host.ForcedDown:
		err = fault.New(fault.Invalid, "Host %s has not been forced down. Make sure that it is powered off, then run `ferry host force-down %[1]s`.", host.Name)
	case host.Alive:
		err = fault.New(fault.Invalid, "Host %s is forced down, but its agent has reported within conductor.service_down_time.", host.Name)
	}
	return host, err
}

func (s *Service) planEvacuation(e *admission.Entry, request wire.EvacuationRequest, v *evacuating) (place wire.Placement, err error) {
	server := &e.Server
	if server.Host == "" || server.VMState == cloud.Building || server.VMState == cloud.Resized || server.TaskState == cloud.Deleting {
		return place, fault.New(fault.Conflict, "Cannot 'evacuate' instance %s while its status is %s. An unconfirmed move can be reverted.", server.ID, server.Status())
	}
	source, err := requireDead(e)
	if err != nil {
		return place, err
	}
	at := site{Host: server.Host, Copy: server.Copy, Flavor: server.Flavor, Holds: server.Flavor.Needs(server.Image.Base)}
	v.ends, v.Image = ends{Old: at, New: at, Shared: !request.LoseDisks, WasRunning: server.Running || server.Frozen != ""}, server.Image
	if v.Machine, err = db.MachineOf(e.Tx, server, server.Flavor); err != nil {
		return place, err
	} else if request.LoseDisks && v.Machine.Hardware.Adopted != nil {
		return place, fault.New(fault.Invalid, "Instance %s was adopted, so there is no image to build it from.", server.ID)
	}
	place, err = placement.ForMove(e.Tx, server, server.Flavor)
	place.Source, place.Traits = &wire.Source{Host: at.Host, Held: at.Holds, Stay: wire.StayNever}, v.Machine.Hardware.Needs
	if place.Zone = source.ZoneOr(s.cfg.Scheduler.DefaultZone); request.Host != "" && err == nil {
		place.Host, place.Zone = request.Host, server.RequestedZone
		_, err = hosts.Get(e.Tx, request.Host)
	}
	return place, fault.AsInvalid(err)
}

func (s *Service) requireDisksAt(ctx context.Context, host string, request wire.EvacuationRequest, old site) error {
	if request.LoseDisks {
		return nil
	}
	sees, err := agents.Ask(ctx, s.agents, host, wire.FindDisks, wire.CopyQuery{GuestQuery: wire.GuestQuery{ServerID: request.ServerID}, CopyRef: old.ref()})
	if err != nil || sees {
		return err
	}
	const reason = "does not see the server's disks (`ferry server evacuate --lose-disks` builds it afresh from its image)"
	return &db.Denial{Summary: reason, Reason: reason}
}

// abandonOperation ends one that waits for the dead host, provided that the guest cannot be running anywhere else.
func (s *Service) abandonOperation(e *admission.Entry) error {
	id := e.Server.OperationID
	if id == 0 {
		return nil
	}
	op, opErr := db.One[db.Operation](db.Locked(e.Tx).Where("id = ?", id), db.ErrNoRow)
	m, err := db.One[db.Move](e.Tx.Where("operation_id = ?", id), nil)
	switch err := cmp.Or(opErr, err); {
	case err != nil:
		return err
	case m.Status == cloud.PostMigrating, m.Kind == cloud.Evacuation, op.Action == cloud.ActionRevert, op.Action == cloud.ActionRepair:
		return fault.New(fault.Conflict, "Cannot 'evacuate' instance %s during its %s, at %s.", e.Server.ID, op.Action, op.Step)
	}
	if err := runner.Supersede(e.Tx, id, fault.New(fault.Cancelled, "the server was evacuated")); err != nil || m.ID == 0 {
		return err
	}
	m.Status = cloud.MoveCancelled
	if err := db.Update(e.Tx, &m, "status"); err != nil || m.Destination == m.Source {
		return err
	}
	retirement := wire.Retirement{Disposal: wire.Disposal{CopyRef: wire.CopyRef{Copy: m.NewCopy}}, Keep: wire.KeepIfItRan}
	return errors.Join(db.Release(e.Tx, m.ServerID, m.Destination), s.tidy.Later(e.Tx, op, tidy.Chore{Host: m.Destination, Retirement: retirement}))
}

func (s *Service) beginEvacuation(e *admission.Entry, v evacuating, offer placement.Offer) error {
	if err := errors.Join(db.Restate(e.Tx, db.Claim{ServerID: e.Server.ID, Host: v.Old.Host, Holds: v.Old.Holds}), offer.Claim(e.Tx, e.Server.ID)); err != nil {
		return err
	}
	v.New.Host, v.New.Copy = offer.Host, cloud.CopyID(e.Server.Generation+1, 1)
	return startRecorded(e, s.evacuate, cloud.ActionEvacuate, cloud.Rebuilding, &v, cloud.Evacuation)
}

func (s *Service) evacuationWorkflow() *runner.Workflow[evacuating] {
	destination := func(v *evacuating) string { return v.New.Host }
	merge := func(ctx context.Context, run *evacuationRun) error { return s.merge(ctx, run, run.State.New) }
	clear := func(ctx context.Context, run *evacuationRun) error {
		if err := sealOrWriteOff(ctx, s, run, run.State.New); err != nil {
			return err
		}
		chore := tidy.Chore{Host: run.State.New.Host, Retirement: wire.Retirement{Disposal: run.State.New.disposal(), Keep: wire.KeepNever}}
		return run.Update(ctx, func(tx *gorm.DB, run *evacuationRun) error { return s.tidy.Later(tx, run.Operation, chore) })
	}
	return &runner.Workflow[evacuating]{
		Kind: "evacuate",
		Steps: []runner.Step[evacuating]{
			{Name: "rebuild", Host: destination, Do: s.rebuild, Undo: clear, UndoOnlyIf: neverRanOrWrittenOff, End: s.leaveDeadHost},
			{Name: "merge", Host: destination, Decided: true, Do: merge, Skip: func(v *evacuating) bool { return !v.Shared }},
		},
		Done: func(tx *gorm.DB, run *evacuationRun) error {
			server := db.Server{ID: run.Subject(), VMState: cloud.AtRest(run.State.Running), LaunchedAt: new(db.Now())}
			run.State.Machine = cloud.Machine{}
			return errors.Join(admission.Leave(tx, server, "vm_state", "launched_at", "frozen", "fault"), run.State.setStatus(tx, cloud.MoveDone))
		},
		Undone: func(tx *gorm.DB, run *evacuationRun) (bool, error) {
			v := &run.State
			return false, errors.Join(keepClaim(tx, run.Subject(), v.Old, v.New), admission.Leave(tx, db.Server{ID: run.Subject()}), v.setStatus(tx, cloud.MoveFailed))
		},
	}
}

func (s *Service) rebuild(ctx context.Context, run *evacuationRun) error {
	v := &run.State
	download, err := images.Grant(s.DB.Read(ctx), v.Image)
	if err != nil {
		return err
	}
	const then = "the evacuation is undone, and can be tried again"
	var arrived wire.Arrived
	if fresh := (wire.NewCopy{CopyRef: v.New.ref(), Machine: v.Machine, Download: download, StayOff: !v.WasRunning}); v.Shared {
		arrived, err = runOrWriteOff(ctx, s, run, v.New.Host, then, wire.Inherit, wire.Inheritance{NewCopy: fresh, Replaces: v.Old.Copy})
	} else {
		_, err = runOrWriteOff(ctx, s, run, v.New.Host, then, wire.Spawn, fresh)
	}
	v.Running = v.WasRunning && arrived.Problem == ""
	return err
}

// leaveDeadHost has the old disks quarantined, should their host ever return.
func (s *Service) leaveDeadHost(tx *gorm.DB, run *evacuationRun) error {
	v := &run.State
	retirement := wire.Retirement{Disposal: wire.Disposal{CopyRef: v.Old.ref(), Shared: v.Shared}, Keep: wire.KeepAlways}
	if v.Shared {
		retirement.Keep = wire.KeepNever
	}
	return errors.Join(settleOn(tx, run.Subject(), v.New, v.Running), keepClaim(tx, run.Subject(), v.New, v.Old),
		s.tidy.Later(tx, run.Operation, tidy.Chore{Host: v.Old.Host, Retirement: retirement}))
}
