package volume

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// admitForcedDetach takes the place of the operations on volumes that wait for the dead host.
func (s *Service) admitForcedDetach(req *request, volumeID string) error {
	server := &req.onServer.Server
	lost, err := supersedeVolumeWork(req.onServer)
	if err := cmp.Or(err, lockDetachable(req, volumeID)); err != nil {
		return err
	}
	v := req.volume
	initial := state{ID: v.ID, Host: server.Host, Copy: server.Copy, Disk: DiskOf(v), Lost: lost}
	if v.IsLocal() { // Nothing has to be cut off, so the volume is free once the operation is stored.
		return admission.Start(req.onServer, s.forceDetach, operation.ForceDetachVolume, initial)
	} else if initial.CephHost, err = RBDHost(req.tx, ""); err != nil {
		return err
	}
	return s.start(req, s.forceDetach, operation.ForceDetachVolume, v, cloud.VolumeDetaching, initial)
}

// supersedeVolumeWork leaves a server alone that has any other work. It returns the disks that an earlier forced
// detach has yet to take out of the server's copy.
func supersedeVolumeWork(req *admission.Request) (lost []string, err error) {
	ops, err := db.All[operationdb.Operation](req.Tx.Select("kind", "data").
		Where("subject = ? AND state IN ? AND kind <> ?", req.Server.ID, operationdb.Unfinished, operation.Cleanup.Kind))
	for _, op := range ops {
		if op.Kind == operation.ForceDetachVolume.Kind {
			var earlier state
			err = cmp.Or(err, json.Unmarshal([]byte(op.Data), &earlier))
			lost = earlier.Lost
		} else if !slices.Contains(admission.ShortKinds, op.Kind) && op.Kind != operation.UploadVolume.Kind {
			return nil, err
		}
	}
	if err != nil || len(ops) == 0 {
		return nil, err
	}
	err = req.SupersedeAll(fault.New(fault.Cancelled, "a forced detach took its place"))
	req.Server.OperationID = 0
	return lost, err
}

// ResumeForgetting is for an operation that was to take a server off its dead host, and has been undone. The copy there
// is still the guest, and may have disks whose volumes have been freed. A forced detach holds the server until it has not.
func (s *Service) ResumeForgetting(tx *gorm.DB, undone operationdb.Operation) error {
	server, err := lockServer(tx, undone.Subject)
	if err != nil {
		return err
	}
	lost, err := freedDisks(tx, &server)
	if err != nil || len(lost) == 0 {
		return err
	}
	server.Generation++
	err = runner.Enqueue(tx, s.Runner, s.forceDetach, operationdb.Operation{
		Subject: server.ID, Action: operation.ForceDetachVolume.Action, Generation: server.Generation,
		RequestID: requestid.New(), UserID: undone.UserID, ProjectID: undone.ProjectID,
	}, state{Host: server.Host, Copy: server.Copy, Lost: lost})
	if err != nil {
		return err
	}
	op, err := db.One[operationdb.Operation](tx.Select("id").Where("subject = ?", server.ID).Order("id DESC"),
		db.ErrNoRow)
	server.OperationID = op.ID
	return cmp.Or(err, db.Update(tx, &server, "generation", "operation_id"))
}

// freedDisks names the disks that a server's copy may have although their volumes are not the server's.
func freedDisks(tx *gorm.DB, server *serverdb.Server) (disks []string, _ error) {
	kinds := []string{operation.AttachVolume.Kind, operation.DetachVolume.Kind, operation.ForceDetachVolume.Kind}
	ops, opsErr := db.All[operationdb.Operation](tx.Select("data").
		Where("subject = ? AND state = ? AND kind IN ?", server.ID, operationdb.Superseded, kinds))
	left, leftErr := volumedb.LeftBehind(tx, func(in volumedb.LeftIn) bool {
		return in.ServerID == server.ID && in.Copy == server.Copy
	})
	own, err := volumedb.OfServer(tx, server.ID)
	for _, op := range ops {
		var at state
		// A damaged record must not keep the undo from ending. The doctor reports such a disk.
		if json.Unmarshal([]byte(op.Data), &at) == nil && at.Copy == server.Copy {
			disks = append(append(disks, at.Lost...), at.Disk.Name)
		}
	}
	for _, v := range left {
		disks = append(disks, v.LeftIn.Disk)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(disks))), func(disk string) bool {
		return disk == "" || slices.ContainsFunc(own, func(v volumedb.Volume) bool { return v.Disk == disk })
	}), cmp.Or(opsErr, leftErr, err)
}

func (s *Service) forceDetachWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.ForceDetachVolume.Kind,
		Steps: []runner.Step[state]{
			{
				Name: operation.StepBlocklist, Host: func(at *state) string { return at.CephHost }, Do: s.blocklist,
				Skip: func(at *state) bool { return !at.Disk.IsRemote() },
			},
			{
				Name: operation.StepForgetVolume, Host: (*state).host, Irreversible: true, Do: s.forgetLost,
				Begin: func(tx *gorm.DB, run *run) error {
					if !run.State.Disk.IsVolume() {
						return nil
					}
					return withRows(s.cutLoose)(tx, run)
				},
			},
		},
		Done: func(tx *gorm.DB, run *run) error {
			server, err := lockServer(tx, run.Subject())
			return cmp.Or(err, recordSnapshots(tx, run, &server), admission.Release(tx, server))
		},
		// The volume stays attached, but the disks of earlier forced detaches must still be waited for.
		Undone: func(tx *gorm.DB, run *run) (again bool, err error) {
			if len(run.State.Lost) == 0 {
				return undone(s.release)(tx, run)
			}
			run.State.Disk = vm.Disk{}
			return true, withRows(s.release)(tx, run)
		},
	}
}

// blocklist never changes its host. A task that was left running on another could shut the next guest out.
func (s *Service) blocklist(ctx context.Context, run *run) error {
	args := wire.BlocklistArgs{Images: []string{run.State.Disk.Volume.Image}}
	_, err := agents.RunTask(ctx, s.agents, run, run.State.CephHost, wire.Blocklist, args, agents.UntilSilent())
	return err
}

// cutLoose frees the volume. The only data of a local one stays on the dead host.
func (s *Service) cutLoose(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	run.State.Lost = append(run.State.Lost, v.Disk)
	if !v.InServer() {
		return cmp.Or(Free(tx, v), s.Release(tx, v, nil))
	}
	const comesBack = "It comes back with that host, or `ferry doctor --repair` recovers it"
	cause := fault.New(fault.WrittenOff, "it was detached by force, and its data is on a host that is down").
		WithDetail("it was detached by force, and its data is on %s, which is down. %s", server.Host, comesBack)
	return cmp.Or(LeaveIn(tx, v, server.Host, server.Copy, cause), Charge(tx, server))
}

// forgetLost waits for the dead host. Its first task changes no data, so the volumes are free until it is back.
func (s *Service) forgetLost(ctx context.Context, r *run) error {
	for len(r.State.Lost) > 0 {
		disk := r.State.Lost[0]
		_, err := agents.RunTask(ctx, s.agents, r, r.State.Host, wire.ReleaseVolume,
			wire.ReleaseVolumeArgs{DiskRef: r.State.diskRef(disk)}, agents.WaitForever())
		if err == nil {
			err = RecoverLeft(ctx, s, r, r.State.Host, false)
		}
		if err == nil { // The next task needs a fence of its own.
			err = r.Update(ctx, func(*gorm.DB, *run) error { return nil })
		}
		if err == nil {
			err = s.forgetDisk(ctx, r, disk)
		}
		if err == nil {
			err = r.Update(ctx, func(_ *gorm.DB, r *run) error {
				r.State.Lost = r.State.Lost[1:]
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RecoverLeft makes the volumes available again whose data was left in the copies that the run's server has on a
// host. It must succeed before those disks are forgotten or destroyed. final is as in wire.ReleaseVolumeArgs. It
// fails if the host is silent.
func RecoverLeft[S any](ctx context.Context, s *Service, run *runner.Run[S], host string, final bool) error {
	left, err := volumedb.LeftBehind(s.DB.Read(ctx), func(in volumedb.LeftIn) bool {
		return in.ServerID == run.Subject() && in.Host == host
	})
	for i := 0; i < len(left) && err == nil; i++ {
		err = recoverOne(ctx, s, run, &left[i], final)
	}
	return err
}

func recoverOne[S any](ctx context.Context, s *Service, run *runner.Run[S], v *volumedb.Volume, final bool) error {
	in := *v.LeftIn
	err := change(ctx, run, v, func(tx *gorm.DB, v *volumedb.Volume) error {
		if v.LeftIn == nil || v.OperationID != 0 && v.OperationID != run.Operation.ID {
			return fault.New(fault.Conflict, "waiting for another operation on volume %s", v.ID)
		}
		return cmp.Or(Hold(tx, v, run.Operation.ID, cloud.VolumeMaintenance),
			s.PlanCopy(tx, v, cloud.LocalBackend, in.Host))
	})
	if err != nil {
		return err
	}
	_, outcome := agents.RunTask(ctx, s.agents, run, in.Host, wire.ReleaseVolume, wire.ReleaseVolumeArgs{
		DiskRef: wire.DiskRef{CopyRef: wire.CopyRef{Copy: in.Copy}, Disk: in.Disk}, To: NextRef(v), Final: final,
	}, agents.UntilSilent())
	return cmp.Or(change(ctx, run, v, func(tx *gorm.DB, v *volumedb.Volume) error {
		if outcome != nil {
			return s.Release(tx, v, fault.From(outcome))
		}
		v.LeftIn = nil
		return cmp.Or(s.UseNext(tx, v), volumedb.Update(tx, v, "left_in"), s.Release(tx, v, nil))
	}), outcome)
}
