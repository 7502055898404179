package rebuild

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// rebuildState is the stored state of a rebuild. Both of its copies are on one host.
type rebuildState struct {
	Old   endpoint.Endpoint `json:"old"`
	New   endpoint.Endpoint `json:"new"`
	Image cloud.Image       `json:"image"`
	Fresh wire.NewCopy      `json:"fresh,omitzero"`
	// Reimage, if set, is the image for the boot volume's new data.
	Reimage *cloud.Image `json:"reimage,omitempty"`
	// Changes, PublicKey and Pinned go into the server's record once the new copy is the guest.
	Changes   wire.RebuildChanges `json:"changes,omitzero"`
	PublicKey string              `json:"public_key,omitempty"`
	Pinned    vm.Hardware         `json:"pinned,omitzero"`

	KeepEphemeral   bool          `json:"keep_ephemeral,omitempty"`
	ShutdownTimeout time.Duration `json:"shutdown_timeout"`
	From            cloud.VMState `json:"from"`
	WasRunning      bool          `json:"was_running"`
	Running         bool          `json:"running"`
}

type rebuildRun = runner.Run[rebuildState]

// forgetSecrets keeps the user data and the password out of the history.
func (r *rebuildState) forgetSecrets() {
	r.Fresh, r.Changes, r.Pinned, r.Image.Properties = wire.NewCopy{}, wire.RebuildChanges{}, vm.Hardware{}, nil
}

func (s *Service) rebuildWorkflow() *runner.Workflow[rebuildState] {
	host := func(r *rebuildState) string { return r.Old.Host }
	return &runner.Workflow[rebuildState]{
		Kind: operation.Rebuild.Kind,
		Steps: []runner.Step[rebuildState]{
			{
				Name: operation.StepReimageVolume, Host: host, Skip: func(r *rebuildState) bool { return r.Reimage == nil },
				Do: func(ctx context.Context, run *rebuildRun) error {
					return s.volumes.Reimage(ctx, run, *run.State.Reimage, &run.State.Fresh)
				},
			},
			{
				Name: operation.StepPrepRebuild, Host: host, Do: s.prepare,
				Undo: func(ctx context.Context, run *rebuildRun) error { return s.discard(ctx, run, run.State.New) },
			},
			{Name: operation.StepSetAside, Host: host, Do: s.setAside, Undo: s.bringBack},
			{Name: operation.StepRebuild, Host: host, Do: s.activate, Undo: s.halt, End: s.recordRebuild},
			{
				Name: operation.StepDiscard, Host: host, Irreversible: true,
				Do: func(ctx context.Context, run *rebuildRun) error { return s.discard(ctx, run, run.State.Old) },
			},
		},
		Done: func(tx *gorm.DB, run *rebuildRun) error {
			return admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
		Undone: func(tx *gorm.DB, run *rebuildRun) (bool, error) {
			r := &run.State
			r.forgetSecrets()
			server, columns := serverdb.Server{ID: run.Subject(), VMState: r.From, Running: r.Running}, []string{"running"}
			if r.From != cloud.Errored {
				server.VMState, columns = cloud.PowerState(r.Running), append(columns, "vm_state")
			}
			if step := run.Operation.Failure.Step; step != operation.StepPrepRebuild && step != operation.StepReimageVolume {
				columns = append(columns, "frozen")
			}
			if r.Reimage != nil {
				if err := s.volumes.ReleaseAll(tx, run.Operation); err != nil {
					return false, err
				}
			}
			return false, errors.Join(endpoint.KeepClaim(tx, server.ID, r.Old, r.New),
				admission.Release(tx, server, columns...))
		},
	}
}

func (s *Service) prepare(ctx context.Context, run *rebuildRun) (err error) {
	r := &run.State
	args := wire.PrepRebuildArgs{NewCopy: r.Fresh, Replaces: r.Old.Copy, KeepEphemeral: r.KeepEphemeral}
	args.CopyRef = r.New.Ref()
	args.Download, err = images.Grant(s.DB.Read(ctx), r.Image)
	if err == nil {
		_, err = agents.RunTask(ctx, s.agents, run, r.New.Host, wire.PrepRebuild, args, agents.UntilSilent())
	}
	return err
}

func (s *Service) setAside(ctx context.Context, run *rebuildRun) error {
	r := &run.State
	args := wire.SetAsideArgs{PowerOffArgs: wire.PowerOffArgs{CopyRef: r.Old.Ref(), Timeout: r.ShutdownTimeout}}
	if r.KeepEphemeral {
		args.EphemeralTo = r.New.Copy
	}
	_, err := agents.RunTask(ctx, s.agents, run, r.Old.Host, wire.SetAside, args, agents.UntilStalled(r.ShutdownTimeout))
	return err
}

func (s *Service) bringBack(ctx context.Context, run *rebuildRun) (err error) {
	r := &run.State
	r.Running, err = endpoint.BringBack(ctx, s.agents, run, r.Old, r.WasRunning)
	return err
}

// activate fails even if the guest may have run for a moment. The new copy has nothing of the owner's that the old one
// lacks, since they share an ephemeral disk that is kept.
func (s *Service) activate(ctx context.Context, run *rebuildRun) error {
	r := &run.State
	start := r.From != cloud.Stopped
	result, err := agents.RunTask(ctx, s.agents, run, r.New.Host, wire.Restore,
		wire.RestoreArgs{CopyRef: r.New.Ref(), Start: start}, agents.WaitForever())
	if err != nil {
		return err
	} else if result.Problem != "" || result.Hardware.Pin() == "" {
		return fault.Hide(fault.Internal, "the guest did not start on its new disks",
			errors.New(wire.Truncate(result.Problem)))
	}
	r.Running, r.Pinned = start, result.Hardware
	return nil
}

func (s *Service) halt(ctx context.Context, run *rebuildRun) error {
	_, err := agents.RunTask(ctx, s.agents, run, run.State.New.Host, wire.Halt, run.State.New.Ref(), agents.WaitForever())
	return err
}

// recordRebuild makes the new copy the guest. It applies the changes to the record as that is now, since a server can
// be renamed while it is rebuilt.
func (s *Service) recordRebuild(tx *gorm.DB, run *rebuildRun) error {
	r := &run.State
	before, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", run.Subject()), db.ErrNoRow)
	if err != nil {
		return err
	}
	server := before.Rebuilt(r.Changes)
	if r.Changes.KeyName != nil {
		server.PublicKey = r.PublicKey
	}
	server.VMState, server.PausedState, server.Fault = cloud.PowerState(r.Running), "", nil
	server.LaunchedAt = new(db.Now())
	columns := slices.Concat(serverdb.RebuiltColumns,
		[]string{"public_key", "vm_state", "frozen", "fault", "launched_at"})
	defer r.forgetSecrets()
	return errors.Join(db.Update(tx, &server, columns...), endpoint.SetGuestCopy(tx, server.ID, r.New, r.Running),
		serverdb.SetImage(tx, server.ID, r.Image), serverdb.SetHardware(tx, server.ID, r.Pinned),
		endpoint.KeepClaim(tx, server.ID, r.New, r.Old), s.recordVolumes(tx, run))
}

// discard deletes a copy, or leaves it to a cleanup if the host cannot do that now.
func (s *Service) discard(ctx context.Context, run *rebuildRun, at endpoint.Endpoint) error {
	_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.Discard, at.DiscardArgs(), agents.UntilSilent())
	if err == nil || ctx.Err() != nil {
		return err
	}
	return endpoint.LeaveToCleanup(ctx, s.cleanup, run, retireTask(at, wire.KeepNever), err)
}

func retireTask(at endpoint.Endpoint, keep wire.QuarantinePolicy) cleanup.Task {
	return cleanup.Task{Host: at.Host, RetireArgs: wire.RetireArgs{DiscardArgs: at.DiscardArgs(), Keep: keep}}
}

// dropOtherCopy schedules the cleanup of the copy that an evacuation does not start from.
func (s *Service) dropOtherCopy(req *admission.Request, op operationdb.Operation) error {
	var r rebuildState
	if err := json.Unmarshal([]byte(op.Data), &r); err != nil {
		return err
	}
	task := retireTask(r.New, wire.KeepIfItRan)
	if req.Server.Copy == r.New.Copy {
		task = retireTask(r.Old, wire.KeepNever)
	}
	return s.cleanup.Schedule(req.Tx, op, task)
}
