package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Move admits the move of a local volume or snapshot that lies outside any server.
func (s *Service) Move(ctx context.Context, r wire.MoveVolumeRequest) error {
	find := func(query *gorm.DB) (volumedb.Volume, error) {
		v, err := volumedb.Find(query, r.ID)
		if err == nil && !r.Caller.CanSee(v.ProjectID) {
			err = fault.New(fault.NotFound, "Volume %s could not be found.", r.ID)
		}
		return v, err
	}
	return s.admit(ctx, r.VolumeRequest, find, isAttached, func(req *request) error {
		tx, v := req.tx, req.volume
		err := cmp.Or(requireMovable(v), RequireIdle(tx, v, "move"), req.requireServer(operation.MoveVolume))
		if err != nil {
			return err
		}
		host := r.Host
		if host == "" {
			host, err = s.claimBest(tx, v, s.zoneOf(tx, v), needs())
		} else {
			err = s.requireDestination(tx, v, host)
		}
		if err != nil {
			return err
		}
		status := cloud.VolumeMaintenance
		if v.IsSnapshot {
			status = "" // Cinder has no such status for a snapshot.
		}
		return cmp.Or(s.PlanMove(tx, v, host),
			s.start(req, s.move, operation.MoveVolume, v, status, state{Host: host, OldStatus: v.Status}))
	})
}

// zoneOf prefers the zone of the volume's host, which may have changed since the volume came there.
func (s *Service) zoneOf(query *gorm.DB, v *volumedb.Volume) string {
	current := *v
	_ = s.followZone(query, &current, v.Host) // After an error the stored zone is the best that is known.
	return current.Zone
}

func requireMovable(v *volumedb.Volume) error {
	switch {
	case !v.IsLocal():
		return refuse(fault.Invalid, v, "move", "it is in Ceph, and so on no host")
	case v.InServer(), v.ServerID != "" && v.AttachedAt == nil:
		return refuse(fault.Invalid, v, "move", "it moves with instance %s", v.ServerID)
	}
	return requireData(v, "move")
}

func (s *Service) requireDestination(tx *gorm.DB, v *volumedb.Volume, name string) error {
	host, err := hosts.Get(db.Locked(tx), name)
	switch zone := host.ZoneOr(s.cfg.Scheduler.DefaultZone); {
	case err != nil:
		return fault.AsInvalid(err)
	case name == v.Host:
		return refuse(fault.Invalid, v, "move", "it is on %s already", name)
	case host.Disabled:
		return refuse(fault.Conflict, v, "move", "host %s is disabled", name)
	case v.ZoneRequested && zone != v.Zone:
		return refuse(fault.Invalid, v, "move", "it was made for the availability zone %s, and %s is in %s",
			v.Zone, name, zone)
	}
	return requireAble(&host, v, "move")
}

func (s *Service) bringStep(skip func(*state) bool) runner.Step[state] {
	return runner.Step[state]{
		Name: operation.StepBringVolume, Host: (*state).host, Skip: skip,
		Do: func(ctx context.Context, run *run) error { return Bring(ctx, s, run, run.State.ID, run.State.Host) },
	}
}

func (s *Service) moveWorkflow() *runner.Workflow[state] {
	end := func(tx *gorm.DB, run *run, _ *serverdb.Server, v *volumedb.Volume) error {
		return cmp.Or(s.DropNext(tx, v), letGo(tx, v, run.State.OldStatus, causeOf(run)))
	}
	return &runner.Workflow[state]{
		Kind:   operation.MoveVolume.Kind,
		Steps:  []runner.Step[state]{s.bringStep(nil)},
		Done:   done(end),
		Undone: undone(end),
	}
}
