package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// repairState is the stored state of a repair. Copy is empty if the repair only changed the database or
// scheduled cleanup tasks.
type repairState struct {
	Host string `json:"host,omitempty"`
	Copy string `json:"copy,omitempty"`
	// Define gives the copy a domain again. Otherwise its layers are merged and its unused files are deleted.
	Define bool `json:"define,omitempty"`
	// Action, if set, is done to Disk instead. Quarantined describes the copy.
	Action      diskAction `json:"action,omitempty"`
	Disk        vm.Disk    `json:"disk,omitzero"`
	Quarantined bool       `json:"quarantined,omitempty"`
	// Discard, if set, deletes the copy afterwards.
	Discard wire.DiscardArgs `json:"discard,omitzero"`
}

type repairRun = runner.Run[repairState]

func (r *repairState) merges() bool { return r.Copy != "" && !r.Define && r.Action == "" }

func (s *Service) repairWorkflow() *runner.Workflow[repairState] {
	host := func(state *repairState) string { return state.Host }
	define := func(ctx context.Context, run *repairRun) error {
		result, err := agents.RunTask(ctx, s.agents, run, run.State.Host, wire.Restore,
			wire.RestoreArgs{CopyRef: wire.CopyRef{Copy: run.State.Copy}}, agents.UntilSilent())
		if err == nil && result.Problem != "" {
			err = fault.Hide(fault.Internal, "the host could not define the domain",
				errors.New(wire.Truncate(result.Problem)))
		}
		return err
	}
	merge := func(ctx context.Context, run *repairRun) error {
		_, err := agents.RunTask(ctx, s.agents, run, run.State.Host,
			wire.Merge, wire.CopyRef{Copy: run.State.Copy}, agents.UntilSilent())
		return err
	}
	release := func(tx *gorm.DB, run *repairRun) error {
		if run.Lane() != operation.MainLane {
			// A background repair never held the server.
			return nil
		}
		return cmp.Or(admission.Release(tx, serverdb.Server{ID: run.Subject()}), s.releaseVolume(tx, run))
	}
	return &runner.Workflow[repairState]{
		Kind: operation.Repair.Kind,
		Steps: append([]runner.Step[repairState]{
			{
				Name: operation.StepDefine,
				Host: host,
				Do:   define,
				Skip: func(state *repairState) bool { return !state.Define },
			},
			{
				Name: operation.StepMerge,
				Host: host,
				Do:   merge,
				Skip: func(state *repairState) bool { return !state.merges() },
			},
		}, s.volumeSteps()...),
		Done:   release,
		Undone: func(tx *gorm.DB, run *repairRun) (bool, error) { return false, release(tx, run) },
	}
}

// addRepairFailures adds the cause to each finding that needs a repair on the host, if the server's latest
// operation is a repair that failed.
func addRepairFailures(read *gorm.DB, findings []*finding) error {
	for _, f := range findings {
		if f.hostRepair == nil {
			continue
		}
		last, err := db.One[operationdb.Operation](read.Select("action", "failure").
			Where("subject = ?", f.ServerID).Order("id DESC"), nil)
		if err != nil {
			return err
		}
		if last.Action == cloud.ActionRepair && last.Failure != nil {
			f.Problem, f.RepairFailure = true, last.Failure.Cause.For(true)
		}
	}
	return nil
}

// offerDiscard offers to delete the server's quarantined copies, and its standbys that the database does not know of.
// Given a volume's id, it offers the data that no row names.
func (s *Service) offerDiscard(chk *checker, findings []*finding, serverID string) error {
	v := chk.view
	at := slices.IndexFunc(v.hosts, func(h hostView) bool {
		return h.unreachable != nil && h.Name == v.servers[serverID].Host
	})
	if at >= 0 {
		return fault.New(fault.Conflict,
			"The server's own host, %s, does not answer, so the quarantined disk may be the only one.", v.hosts[at].Name)
	}
	var found bool
	for _, f := range findings {
		if f.Kind == kindQuarantine && f.ServerID == serverID {
			found = true
			if err := v.requireNoneLeftIn(f.copy); err != nil {
				return err
			}
			f.repairBy("delete it").cleanup = &cleanup.Task{
				Host: f.Host, RetireArgs: wire.RetireArgs{DiscardArgs: v.discardArgs(f.Host, f.copy), Keep: wire.KeepNever},
			}
		} else if f.copy.Standby && f.ServerID == serverID {
			found = true
			if err := chk.offerToDrop(f); err != nil {
				return err
			}
		} else if f.stray != nil && f.VolumeID == serverID {
			found = true
			if err := s.offerToDropStray(f); err != nil {
				return err
			}
		}
	}
	if !found {
		return fault.New(fault.Invalid,
			"No host that answers has a quarantined disk of an idle server with the id %q, or an unknown standby of it, "+
				"or unknown data of such a volume.",
			serverID)
	}
	return nil
}

func (s *Service) repair(ctx context.Context, request wire.DoctorRequest, v *view, findings []*finding) error {
	byServer := map[string][]*finding{}
	// One server's failure must not keep the others from being repaired.
	var failures error
	for _, f := range findings {
		switch {
		case !f.Repairable, !request.Repair && f.Kind != kindQuarantine && f.Kind != kindStandby && !f.discard:
		case f.Kind == kindPower:
			if err := s.reconcile(ctx, v.reportOf(f.Host)); err != nil {
				return err
			}
			f.Repairing = true
		case f.change != nil:
			failures = errors.Join(failures, s.repairVolume(ctx, v, f))
		default:
			byServer[f.ServerID] = append(byServer[f.ServerID], f)
		}
	}
	for _, own := range byServer {
		failures = errors.Join(failures, s.repairServer(ctx, request.Caller, v, own))
	}
	return failures
}

func (v *view) reportOf(name string) wire.HostReport {
	report := wire.HostReport{Name: name}
	for _, domain := range v.hosts[slices.IndexFunc(v.hosts, func(h hostView) bool { return h.Name == name })].Domains {
		if domain.Running {
			report.Running = append(report.Running, domain.ID)
		}
	}
	return report
}

// repairServer makes one server's repairs as one operation, which the server's history shows. It does nothing
// if the server has changed since it was checked.
func (s *Service) repairServer(ctx context.Context, caller cloud.Caller, v *view, findings []*finding) (err error) {
	seen := v.servers[findings[0].ServerID]
	if f := findings[0]; f.unrecorded != nil {
		f.write, err = s.recovery(ctx, caller, seen, *f.unrecorded)
		if err != nil {
			return err
		}
	}
	for _, f := range findings {
		if f.relocated != nil {
			f.write, err = s.withMachine(ctx, seen, *f.relocated, f.write)
		}
		if err != nil {
			return err
		}
	}
	lockServer := func(tx *gorm.DB) (serverdb.Server, error) {
		return db.One[serverdb.Server](db.Locked(tx).Where("id = ?", findings[0].ServerID), nil)
	}
	var op operationdb.Operation
	var made []*finding
	err = s.DB.Tx(ctx, func(tx *gorm.DB) error {
		op, made = operationdb.Operation{}, nil
		server, err := lockServer(tx)
		if err != nil || server.Generation != seen.Generation {
			return err
		}
		origin := operationdb.Operation{
			Action:    cloud.ActionRepair,
			Subject:   findings[0].ServerID,
			RequestID: requestid.From(ctx),
			UserID:    caller.UserID,
			ProjectID: caller.ProjectID,
		}
		var work repairState
		for _, f := range findings {
			switch {
			case f.write != nil:
				err = f.write(tx)
			case f.changeGuest != nil:
				err = v.changeGuest(tx, f)
			case f.cleanup != nil:
				err = s.cleanup.Schedule(tx, origin, *f.cleanup)
			case work.Copy != "" && work != *f.hostRepair:
				// An operation makes one repair on a host, so this one waits for the doctor's next run.
				continue
			default:
				work = *f.hostRepair
			}
			made = append(made, f)
			if err != nil {
				return err
			}
		}
		server, err = lockServer(tx)
		if err != nil || server.ID == "" {
			// The server has no record, so only a stray claim had to be corrected.
			return err
		}
		origin.Generation, origin.Lane = server.Generation+1, v.repairOperation(work).Lane
		op, err = runner.Start(tx, s.Runner, s.repairs, origin, work)
		if err == nil {
			err = s.holdVolume(tx, v, work, op.ID)
		}
		if err != nil {
			return err
		}
		server.Generation, server.OperationID = op.Generation, 0
		if op.FinishedAt == nil && op.Lane == operation.MainLane {
			server.OperationID = op.ID
		}
		return db.Update(tx, &server, "generation", "operation_id")
	})
	if errors.Is(err, errVolumeChanged) {
		return nil
	} else if err != nil {
		return err
	}
	for _, f := range made {
		f.Repairing = true
	}
	if op.ID != 0 && op.FinishedAt == nil {
		s.Runner.Launch(op)
	} else if op.ID != 0 {
		s.Runner.NoteEnd(ctx, op.Subject)
	}
	return nil
}

// repairOperation picks the background lane for a merge, if the host's agent supports lanes.
func (v *view) repairOperation(work repairState) *operation.Operation {
	hasLanes := func(h hostView) bool { return h.Name == work.Host && h.Facts.Has(hosttrait.Lanes) }
	if work.merges() && slices.ContainsFunc(v.hosts, hasLanes) {
		return operation.BackgroundRepair
	}
	return operation.Repair
}
