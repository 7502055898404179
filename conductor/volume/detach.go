package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Detach admits the detachment of a volume from a server.
func (s *Service) Detach(ctx context.Context, r wire.DetachRequest) error {
	return s.admitOnServer(ctx, r.ServerRequest, func(req *request) error {
		tx, server := req.tx, &req.onServer.Server
		if err := servers.RequireUnlocked(server, r.Caller); err != nil {
			return err
		} else if r.Force && server.Host != "" {
			if dead, err := agents.Dead(db.Locked(tx), server.Host); err != nil {
				return err
			} else if dead {
				return s.admitForcedDetach(req, r.VolumeID)
			}
		}
		if err := lockDetachable(req, r.VolumeID); err != nil {
			return err
		}
		v := req.volume
		if server.Host == "" {
			return cmp.Or(Free(tx, v), s.Release(tx, v, nil), req.onServer.Record(operation.DetachVolume.Action))
		} else if _, err := req.onServer.RequireHost(operation.DetachVolume); err != nil {
			return err
		} else if server.PausedState != "" {
			return fault.New(fault.Conflict, "Cannot '%s' instance %s while it is %s, since only a guest that runs can "+
				"release a disk. Let it run, or stop it.", operation.DetachVolume.Action, server.ID, server.PausedState)
		}
		if v.InServer() {
			if err := s.PlanCopy(tx, v, cloud.LocalBackend, server.Host); err != nil {
				return err
			}
		}
		return s.start(req, s.detach, operation.DetachVolume, v, cloud.VolumeDetaching,
			state{Host: server.Host, Copy: server.Copy, Disk: DiskOf(v)})
	})
}

// lockDetachable does not look at the status, since the attachment is the truth.
func lockDetachable(req *request, id string) error {
	server := &req.onServer.Server
	v, err := db.One[volumedb.Volume](db.Locked(req.tx).Where("id = ? AND server_id = ?", id, server.ID),
		fault.New(fault.NotFound, "Instance %s is not attached to volume %s.", server.ID, id))
	if err != nil {
		return err
	} else if v.Disk == vm.RootDisk {
		return refuse(fault.Invalid, &v, "detach", "it is the root device, from which instance %s boots", server.ID)
	}
	req.volume = &v
	return cmp.Or(req.requireServer(operation.DetachVolume), RequireIdle(req.tx, &v, "detach"))
}

func (s *Service) detachWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.DetachVolume.Kind,
		Steps: []runner.Step[state]{
			{
				Name: operation.StepReleaseVolume, Host: (*state).host, Do: s.unplug, Undo: s.undoUnplug,
				End: withRows(s.recordReleased),
			},
			{
				Name: operation.StepForgetVolume, Host: (*state).host, Irreversible: true,
				Do: func(ctx context.Context, run *run) error { return s.forgetDisk(ctx, run, run.State.Disk.Name) },
			},
		},
		Done: done(func(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
			return cmp.Or(Free(tx, v), letGo(tx, v, cloud.VolumeAvailable, nil), recordSnapshots(tx, run, server))
		}),
		Undone: undone(s.release),
	}
}

func (s *Service) unplug(ctx context.Context, run *run) error {
	at := &run.State
	args := wire.ReleaseVolumeArgs{DiskRef: at.diskRef(at.Disk.Name), Image: at.Disk.Volume.Image}
	if at.Disk.IsLocalVolume() {
		v, err := volumedb.Find(s.DB.Read(ctx), at.ID)
		if err != nil {
			return err
		} else if v.InServer() {
			args.To = NextRef(&v)
		}
	}
	_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.ReleaseVolume, args, agents.WaitForever())
	return err
}

// undoUnplug gives the guest its disk back. If the host cannot do that now, as when Ceph is down, the server's copy
// still has the disk for its next start.
func (s *Service) undoUnplug(ctx context.Context, run *run) error {
	at := &run.State
	v, err := volumedb.Find(s.DB.Read(ctx), at.ID)
	if err != nil || v.AttachedAt == nil {
		return err
	}
	_, err = agents.RunTask(ctx, s.agents, run, at.Host, wire.AttachVolume,
		wire.AttachVolumeArgs{CopyRef: at.copyRef(), Disk: at.Disk}, agents.WaitForever())
	if agents.Reported(err) {
		return runner.Tolerate(err)
	}
	return err
}

// recordReleased takes the disk from the server. The volume stays reserved until the server's copy has forgotten it,
// since the two may share a file.
func (s *Service) recordReleased(tx *gorm.DB, _ *run, server *serverdb.Server, v *volumedb.Volume) error {
	v.AttachedAt, v.DeleteOnTermination = nil, false
	return cmp.Or(s.Released(tx, server, v), volumedb.Update(tx, v, "attached_at", "delete_on_termination"),
		serverdb.DeleteVolumeDisk(tx, v.AttachmentID))
}

func (s *Service) forgetDisk(ctx context.Context, run *run, disk string) error {
	at := &run.State
	result, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.ForgetVolume, at.diskRef(disk), agents.WaitForever())
	at.Snapshots = result.Snapshots
	return err
}

func recordSnapshots(tx *gorm.DB, run *run, server *serverdb.Server) error {
	if server.Flavor.SnapshotGiB == 0 {
		return nil
	}
	return snapshot.RecordUsage(tx, server.ID, run.State.Snapshots)
}
