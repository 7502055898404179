package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Attach admits the attachment of a volume to a server, and stores its device.
func (s *Service) Attach(ctx context.Context, r wire.AttachRequest) error {
	return s.admitOnServer(ctx, r.ServerRequest, func(req *request) error {
		tx, server := req.tx, &req.onServer.Server
		err := cmp.Or(servers.RequireUnlocked(server, r.Caller), req.lock(byID(r.Caller, r.VolumeID)),
			req.requireServer(operation.AttachVolume))
		if err != nil {
			return err
		}
		v := req.volume
		machine, err := serverdb.MachineOf(tx, server, server.Flavor)
		if err := cmp.Or(err, RequireAttachable(tx, v)); err != nil {
			return err
		}
		disk, err := Reserve(tx, v, server.ID, machine,
			volumedb.Attachment{Device: r.Device, Tag: r.Tag, DeleteOnTermination: r.DeleteOnTermination})
		if err != nil {
			return err
		} else if server.VMState == cloud.ShelvedOffloaded {
			// The unshelve brings it to the server's next host.
			return cmp.Or(RequireZone(v, cmp.Or(server.RequestedZone, v.Zone)), serverdb.PutVolumeDisk(tx, server, disk),
				Attached(tx, v), letGo(tx, v, cloud.VolumeInUse, nil), req.onServer.Record(operation.AttachVolume.Action))
		}
		host, err := req.onServer.RequireHost(operation.AttachVolume)
		err = cmp.Or(err, requireAble(&host, v, "attach", v.Backend),
			RequireZone(v, host.ZoneOr(s.cfg.Scheduler.DefaultZone)))
		far := v.IsLocal() && v.Host != server.Host
		if err == nil && far {
			err = s.PlanMove(tx, v, server.Host)
		}
		if err != nil {
			return err
		}
		return s.start(req, s.attach, operation.AttachVolume, v, cloud.VolumeAttaching,
			state{Host: server.Host, Copy: server.Copy, Disk: disk, Far: far})
	})
}

func (s *Service) attachWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.AttachVolume.Kind,
		Steps: []runner.Step[state]{
			s.bringStep(func(at *state) bool { return !at.Far }),
			{Name: operation.StepAttachVolume, Host: (*state).host, Do: s.plug, Undo: s.undoPlug},
		},
		Done: done(s.recordAttached),
		Undone: undone(func(tx *gorm.DB, run *run, _ *serverdb.Server, v *volumedb.Volume) error {
			run.State.Pinned = vm.Hardware{}
			return cmp.Or(Free(tx, v), s.Release(tx, v, causeOf(run)))
		}),
	}
}

func (s *Service) plug(ctx context.Context, run *run) (err error) {
	at := &run.State
	args := wire.AttachVolumeArgs{CopyRef: at.copyRef(), Disk: at.Disk}
	if at.Disk.IsLocalVolume() {
		v, err := volumedb.Find(s.DB.Read(ctx), at.ID)
		if err != nil {
			return err
		}
		args.From = RefOf(&v)
	}
	at.Pinned, err = agents.RunTask(ctx, s.agents, run, at.Host, wire.AttachVolume, args, agents.WaitForever())
	return err
}

// undoPlug lets the attach go on if the guest has got the disk after all, and will not give it back.
func (s *Service) undoPlug(ctx context.Context, run *run) error {
	err := s.forgetDisk(ctx, run, run.State.Disk.Name)
	if agents.Reported(err) && fault.Is(err, fault.Conflict) {
		return runner.ErrTookEffect
	}
	return err
}

func (s *Service) recordAttached(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	pinned := run.State.Pinned
	run.State.Pinned = vm.Hardware{}
	err := cmp.Or(serverdb.PutVolumeDisk(tx, server, run.State.Disk), s.Linked(tx, server, v),
		letGo(tx, v, cloud.VolumeInUse, nil))
	if err != nil || pinned.Pin() == "" {
		return err
	}
	return serverdb.SetHardware(tx, server.ID, pinned)
}
