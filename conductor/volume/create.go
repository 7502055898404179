package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Create admits a new volume. It chooses the host and claims the room before it answers, so a volume that fits
// nowhere is refused.
func (s *Service) Create(ctx context.Context, r wire.NewVolume) error {
	create := func(req *request) error {
		near, err := s.hostNear(req.tx, r)
		if err := cmp.Or(err, req.requireServer(operation.CreateVolume)); err != nil {
			return err
		}
		v, err := s.Insert(req.tx, r)
		if err != nil {
			return err
		}
		return s.startMaking(req, operation.CreateVolume, &v, near)
	}
	if r.SourceID == "" {
		return s.admitAlone(ctx, r.VolumeRequest, create)
	}
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.SourceID), (*volumedb.Volume).InServer, create)
}

// hostNear returns the host of the server that a request names, or "" if there is none.
func (s *Service) hostNear(tx *gorm.DB, r wire.NewVolume) (string, error) {
	if r.Near == "" {
		return "", nil
	}
	server, err := servers.Get(tx, r.Caller, r.Near)
	if err != nil {
		return "", fault.AsInvalid(err)
	} else if server.Host == "" {
		return "", fault.New(fault.Invalid, "No volume can be made beside instance %s, which is on no host.", server.ID)
	}
	host, err := hosts.Get(tx, server.Host)
	if zone := host.ZoneOr(s.cfg.Scheduler.DefaultZone); err == nil && r.Zone != "" && r.Zone != zone {
		err = fault.New(fault.Invalid, "Instance %s is in the availability zone %s, and not in %s.",
			server.ID, zone, r.Zone)
	}
	return host.Name, cmp.Or(err, requireAble(&host, &volumedb.Volume{Stored: volumedb.Stored{ID: r.ID}}, "make"))
}

// Snapshot admits a snapshot of a volume.
func (s *Service) Snapshot(ctx context.Context, r wire.NewVolumeSnapshot) error {
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.VolumeID),
		(*volumedb.Volume).InServer, func(req *request) error {
			snapshot, err := InsertSnapshot(req.tx, req.volume, r)
			if err := cmp.Or(err, req.requireServer(operation.SnapshotVolume)); err != nil {
				return err
			}
			return s.startMaking(req, operation.SnapshotVolume, &snapshot, "")
		})
}

func (s *Service) startMaking(req *request, op *operation.Operation, v *volumedb.Volume, near string) error {
	if err := s.place(req.tx, v, near); err != nil {
		return err
	}
	return s.start(req, s.create, op, v, "", state{Host: v.Next.Host, Near: near})
}

func (s *Service) createWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.CreateVolume.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepCreateVolume, Host: (*state).host,
			Do: func(ctx context.Context, run *run) error { return Make(ctx, s, run, run.State.ID, run.State.Near) },
		}},
		Done: done(s.release), Undone: undone(s.release),
	}
}
