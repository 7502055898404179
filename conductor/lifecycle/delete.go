package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// deleteState is the stored state of a delete.
type deleteState struct {
	// Hosts lists the hosts that may still have a domain or files of the server.
	Hosts []string `json:"hosts"`
	volumeDeletion
}

func (d *deleteState) firstHost() string {
	if len(d.Hosts) == 0 {
		return ""
	}
	return d.Hosts[0]
}

type deleteRun = runner.Run[deleteState]

// moveStatusOnDelete gives the final status of a move that is still open when its server is deleted.
var moveStatusOnDelete = map[cloud.MoveStatus]cloud.MoveStatus{
	cloud.PreMigrating:  cloud.MoveCancelled,
	cloud.Migrating:     cloud.MoveCancelled,
	cloud.PostMigrating: cloud.MoveCancelled,
	cloud.LiveQueued:    cloud.MoveCancelled,
	cloud.LivePreparing: cloud.MoveCancelled,
	cloud.LiveRunning:   cloud.MoveCancelled,
	cloud.MoveFinished:  cloud.Confirmed,
	cloud.Confirming:    cloud.Confirmed,
	cloud.Reverting:     cloud.Reverted,
}

// Delete admits a delete in any state. It takes the place of the operation under way, whose tasks
// the agents then stop and refuse.
func (s *Service) Delete(ctx context.Context, request wire.ServerRequest) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		if req.Server.TaskState == cloud.Deleting {
			return nil
		}
		var state deleteState
		if err := state.plan(req); err != nil {
			return err
		}
		if err := req.SupersedeAll(fault.New(fault.Cancelled, "the server was deleted")); err != nil {
			return err
		}
		involved, err := closeMove(req.Tx, req.Server.ID)
		if err != nil {
			return err
		}
		claims, err := db.All[ledger.Claim](req.Tx.Where("server_id = ?", req.Server.ID))
		if err != nil {
			return err
		}
		for _, claim := range claims {
			involved = append(involved, claim.Host)
		}
		state.Hosts = slices.Compact(slices.Sorted(slices.Values(involved)))
		if !state.HasStandby {
			err = standbydb.Unprotect(req.Tx, req.Server.ID)
		}
		if err := cmp.Or(err, state.sortVolumes(req, claims)); err != nil {
			return err
		}
		if err := admission.Start(req, s.delete, operation.Delete, state); err != nil {
			return err
		}
		return state.holdVolumes(req)
	})
}

// closeMove ends the server's open move and returns its hosts, one of which may have files but no claim.
func closeMove(tx *gorm.DB, serverID string) ([]string, error) {
	move, err := db.One[serverdb.Move](tx.Where("server_id = ?", serverID).Order("id DESC"), nil)
	closed, open := moveStatusOnDelete[move.Status]
	if err != nil || !open {
		return nil, err
	}
	move.Status = closed
	return []string{move.Source, move.Destination}, db.Update(tx, &move, "status")
}

// deleteWorkflow shows the server as deleted after terminate. The last step waits for the hosts that
// were silent, and their claims stay until they answer.
func (s *Service) deleteWorkflow() *runner.Workflow[deleteState] {
	return &runner.Workflow[deleteState]{
		Kind:   operation.Delete.Kind,
		Undone: s.giveUpDelete,
		Steps: []runner.Step[deleteState]{
			{
				Name:       operation.StepKeepVolumes,
				Host:       func(d *deleteState) string { return d.Guest.Host },
				Skip:       func(d *deleteState) bool { return len(d.ToKeep) == 0 },
				Do:         s.keepVolumesFirst,
				UndoOnlyIf: func(err error) bool { return errors.Is(err, errOnlyStandbyLeft) },
				End:        func(tx *gorm.DB, run *deleteRun) error { return standbydb.Unprotect(tx, run.Subject()) },
			},
			{
				Name:         operation.StepTerminate,
				Host:         (*deleteState).firstHost,
				Irreversible: true,
				Do:           s.terminate,
				End:          s.markDeleted,
			},
			{
				Name:         operation.StepPurge,
				Host:         (*deleteState).firstHost,
				Irreversible: true,
				Do:           s.purge,
				Skip:         func(d *deleteState) bool { return len(d.Hosts) == 0 },
			},
		},
	}
}

// terminate leaves every host alone while a volume is still to be taken out, since hosts may share its files.
func (s *Service) terminate(ctx context.Context, run *deleteRun) error {
	if len(run.State.ToKeep) > 0 {
		return nil
	}
	known, err := hosts.Named(s.DB.Read(ctx), run.State.Hosts)
	if err != nil {
		return err
	}
	for _, name := range slices.Clone(run.State.Hosts) {
		if host := known[name]; !host.Up() {
			continue
		}
		err := s.destroyOn(ctx, run, name)
		if err != nil && !fault.Is(err, fault.Silent) {
			return err
		}
	}
	return nil
}

// purge tries every host on each attempt, so that one which never returns does not hold up the others.
func (s *Service) purge(ctx context.Context, run *deleteRun) error {
	if err := s.keepVolumes(ctx, run); err != nil {
		return err
	}
	known, waiting := hosts.Named(s.DB.Read(ctx), run.State.Hosts)
	for _, name := range slices.Clone(run.State.Hosts) {
		if _, exists := known[name]; !exists {
			// The host was removed for good, together with its claims.
			continue
		}
		if err := s.destroyOn(ctx, run, name); err != nil {
			waiting = err
		}
	}
	if !run.State.HoldsVolumes {
		return waiting
	}
	return cmp.Or(s.freeAfterPurge(ctx, run), waiting)
}

func (s *Service) destroyOn(ctx context.Context, run *deleteRun, host string) error {
	var err error
	if run.State.spares(host) {
		err = s.retireOn(ctx, run, host)
	} else {
		_, err = agents.RunTask(ctx, s.agents, run, host, wire.Destroy, wire.None{}, agents.UntilSilent())
	}
	if err != nil {
		return err
	}
	return run.Update(ctx, func(tx *gorm.DB, run *deleteRun) error {
		run.State.Hosts = slices.DeleteFunc(run.State.Hosts, func(name string) bool { return name == host })
		return ledger.ReleaseAll(tx, run.Subject(), host)
	})
}

func (s *Service) markDeleted(tx *gorm.DB, run *deleteRun) error {
	if err := s.freeVolumes(tx, run); err != nil {
		return err
	}
	server := serverdb.Server{ID: run.Subject(), VMState: cloud.Deleted, TerminatedAt: new(db.Now())}
	// The row stays for the history, but the owner's metadata and user data are cleared.
	return errors.Join(admission.Release(tx, server, "vm_state", "running", "terminated_at", "metadata", "user_data"),
		serverdb.DeleteDisks(tx, server.ID), images.DropShelf(tx, server.ID), snapshotdb.DeleteAll(tx, server.ID),
		networks.ReleasePorts(tx, server.ID))
}
