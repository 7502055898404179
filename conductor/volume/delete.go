package volume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// Delete admits the deletion of a volume.
func (s *Service) Delete(ctx context.Context, r wire.RemoveVolumeRequest) error {
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.ID), never, func(req *request) error {
		return s.admitDeletion(req, r)
	})
}

// DeleteSnapshot admits the deletion of a snapshot.
func (s *Service) DeleteSnapshot(ctx context.Context, r wire.RemoveVolumeRequest) error {
	return s.admit(ctx, r.VolumeRequest, snapshotByID(r.Caller, r.ID), never, func(req *request) error {
		return s.admitDeletion(req, r)
	})
}

func (s *Service) admitDeletion(req *request, r wire.RemoveVolumeRequest) error {
	tx, v := req.tx, req.volume
	if v.ServerID != "" {
		return refuse(fault.Invalid, v, "delete", "it is attached to instance %s", v.ServerID)
	}
	holder, err := db.One[operationdb.Operation](tx.Select("id", "kind", "subject").Where("id = ?", v.OperationID), nil)
	if err != nil || holder.Kind == operation.DeleteVolume.Kind {
		return err
	} else if r.Force && holder.Subject == v.ID {
		cause := fault.New(fault.Cancelled, "the %s was deleted", v.Noun())
		err := cmp.Or(runner.Supersede(tx, holder.ID, cause), s.Release(tx, v, cause), images.DiscardAbandoned(tx))
		if err != nil {
			return err
		}
	}
	snapshots, err := db.All[volumedb.Snapshot](db.Locked(tx).Where("volume_id = ?", v.ID))
	if err := cmp.Or(err, requireDeletable(tx, v, r.Force)); err != nil {
		return err
	} else if len(snapshots) > 0 && !r.Cascade {
		return refuse(fault.Invalid, v, "delete", "it has snapshots (%d). Delete those first, or ask for a cascade",
			len(snapshots))
	}
	host := v.Host
	if v.Image != "" {
		if host, err = RBDHost(tx, ""); err != nil {
			return err
		}
	}
	err = cmp.Or(s.start(req, s.delete, operation.DeleteVolume, v, cloud.VolumeDeleting, state{Host: host}),
		sayIfWaiting(tx, v))
	for i := 0; i < len(snapshots) && err == nil; i++ {
		snapshot := snapshots[i].AsVolume()
		err = cmp.Or(requireDeletable(tx, &snapshot, r.Force), Hold(tx, &snapshot, req.started.ID, cloud.VolumeDeleting),
			sayIfWaiting(tx, &snapshot))
	}
	return err
}

func requireDeletable(tx *gorm.DB, v *volumedb.Volume, force bool) error {
	deletable := []cloud.VolumeStatus{
		cloud.VolumeAvailable, cloud.VolumeError, cloud.VolumeErrorDeleting, cloud.VolumeErrorExtending,
	}
	if err := RequireIdle(tx, v, "delete"); err != nil || force || slices.Contains(deletable, v.Status) {
		return err
	}
	return refuse(fault.Invalid, v, "delete", "its status is %s, and must be available or an error", v.Status)
}

// StartDeletion begins to delete a locked volume that is detached and released, from the transaction of another
// operation. A volume that has snapshots is kept, and says why.
func (s *Service) StartDeletion(tx *gorm.DB, v *volumedb.Volume) error {
	if kept, err := db.Exists[volumedb.Snapshot](tx.Where("volume_id = ?", v.ID)); err != nil {
		return err
	} else if kept {
		return letGo(tx, v, v.Status,
			fault.New(fault.Conflict, "it was not deleted with its server, since it has snapshots"))
	}
	op := operationdb.Operation{
		Subject: v.ID, Action: operation.DeleteVolume.Action, Generation: v.Generation + 1,
		RequestID: requestid.From(tx.Statement.Context), UserID: v.UserID, ProjectID: v.ProjectID,
	}
	if err := runner.Enqueue(tx, s.Runner, s.delete, op, state{ID: v.ID, Host: v.Host}); err != nil {
		return err
	}
	op, err := db.One[operationdb.Operation](tx.Select("id").Where("subject = ?", v.ID).Order("id DESC"), db.ErrNoRow)
	return cmp.Or(err, Hold(tx, v, op.ID, cloud.VolumeDeleting), sayIfWaiting(tx, v))
}

// sayIfWaiting tells the owner why a deletion will wait, if the host is down.
func sayIfWaiting(tx *gorm.DB, v *volumedb.Volume) error {
	known, err := hosts.Named(tx, []string{v.Host})
	if host, found := known[v.Host]; !found || host.Up() {
		return err
	}
	v.Fault = fault.New(fault.Silent, "the deletion waits for a host that is down").WithDetail(
		"the deletion waits for %s; start its agent, or, if it will never return, run `ferry host remove %[1]s`", v.Host)
	return volumedb.Update(tx, v, "fault")
}

func (s *Service) deleteWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind:  operation.DeleteVolume.Kind,
		Steps: []runner.Step[state]{{Name: operation.StepDeleteVolume, Host: (*state).host, Do: s.eraseAll}},
		Done:  done(func(tx *gorm.DB, _ *run, _ *serverdb.Server, v *volumedb.Volume) error { return forget(tx, v) }),
		Undone: func(tx *gorm.DB, run *run) (bool, error) {
			return false, s.Interrupt(tx, []int64{run.Operation.ID}, causeOf(run))
		},
	}
}

// eraseAll deletes the snapshots first, since Ceph keeps an image that has any.
func (s *Service) eraseAll(ctx context.Context, run *run) error {
	read := s.DB.Read(ctx)
	snapshots, err := db.All[volumedb.Snapshot](read.Where("volume_id = ?", run.State.ID).Order("ordinal"))
	for i := 0; i < len(snapshots) && err == nil; i++ {
		snapshot := snapshots[i].AsVolume()
		if err = s.erase(ctx, run, &snapshot); err == nil {
			err = change(ctx, run, &snapshot, forget)
		}
	}
	if err != nil {
		return err
	}
	v, err := volumedb.Find(read, run.State.ID)
	if err != nil {
		return err
	}
	return s.erase(ctx, run, &v)
}

func (s *Service) erase(ctx context.Context, run *run, v *volumedb.Volume) error {
	if !v.HasData() {
		return nil
	} else if err := s.waitForCopies(ctx, run, v); err != nil {
		return err
	}
	err := runOnData(ctx, s, run, v, wire.DeleteVolume, RefOf(v))
	if fault.Is(err, fault.NotFound) && !agents.Reported(err) {
		return nil // The host has been removed.
	}
	return err
}

// waitForCopies is for a deletion that follows a server's, and so could not be refused.
func (s *Service) waitForCopies(ctx context.Context, run *run, v *volumedb.Volume) error {
	copies, err := volumedb.CopiesOf(s.DB.Read(ctx), v.ID)
	for ; err == nil && len(copies) > 0; copies, err = volumedb.CopiesOf(s.DB.Read(ctx), v.ID) {
		run.Report(ctx, wire.Progress{}, fault.New(fault.Conflict, "waiting for %s to be made from it", copies[0]))
		if err := backoff.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return err
}

// forget deletes the row and the claims of a volume whose data is gone.
func forget(tx *gorm.DB, v *volumedb.Volume) error {
	v.Host = ""
	return cmp.Or(dropOtherClaims(tx, v), volumedb.Delete(tx, v))
}
