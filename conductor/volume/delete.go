package volume

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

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
	return cmp.Or(err, holdForDeletion(tx, v, op.ID))
}

// holdForDeletion also says why the deletion will wait, if the host is down.
func holdForDeletion(tx *gorm.DB, v *volumedb.Volume, operationID int64) error {
	known, err := hosts.Named(tx, []string{v.Host})
	if err := cmp.Or(err, Hold(tx, v, operationID, cloud.VolumeDeleting)); err != nil {
		return err
	} else if host, found := known[v.Host]; !found || host.Up() {
		return nil
	}
	v.Fault = fault.New(fault.Silent, "the deletion waits for a host that is down").WithDetail(
		"the deletion waits for %s; start its agent, or, if it will never return, run `ferry host remove %[1]s`", v.Host)
	return volumedb.Update(tx, v, "fault")
}

func (s *Service) deleteWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind:  operation.DeleteVolume.Kind,
		Steps: []runner.Step[state]{{Name: operation.StepDeleteVolume, Host: (*state).host, Do: s.eraseAll}},
		Done: func(tx *gorm.DB, run *run) error {
			v, err := Lock(tx, run.State.ID)
			if err != nil {
				return err
			}
			return forget(tx, &v)
		},
		Undone: func(tx *gorm.DB, run *run) (bool, error) {
			return false, s.Interrupt(tx, []int64{run.Operation.ID}, run.Operation.Failure.Cause)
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
	host, policy := v.Host, agents.UntilRemoved()
	if !v.IsLocal() {
		var err error
		if host, err = RBDHost(s.DB.Read(ctx), run.State.Host); err != nil {
			return err
		}
		policy = agents.UntilSilent()
	}
	_, err := agents.RunTask(ctx, s.agents, Step(run, v), host, wire.DeleteVolume, RefOf(v), policy)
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
