// Package shelve keeps a server's disks as images, frees its host, and brings it back. Not for import by other
// programs.
package shelve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/conductor/imaging"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs shelves, offloads and unshelves.
type Service struct {
	*admission.Gate
	agents   *agents.Client
	placer   *placement.Placer
	cleanup  *cleanup.Service
	volumes  *volume.Service
	saver    imaging.Saver
	cfg      config.Config
	shelve   *runner.Workflow[shelveState]
	takeOut  *runner.Workflow[offloadState]
	unshelve *runner.Workflow[unshelveState]
}

// New registers the workflows with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service,
	evacuations *evacuation.Service, volumes *volume.Service, cfg config.Config,
) *Service {
	s := &Service{
		Gate: gate, agents: agents, placer: placer, cleanup: cleanups, volumes: volumes, cfg: cfg,
		saver: imaging.Saver{DB: gate.DB, Agents: agents},
	}
	s.shelve = runner.Register(gate.Runner, s.shelveWorkflow())
	s.takeOut = runner.Register(gate.Runner, s.offloadWorkflow())
	s.unshelve = runner.Register(gate.Runner, s.unshelveWorkflow())
	evacuations.OnSupersede(operation.Shelve.Kind, func(req *admission.Request, _ operationdb.Operation) error {
		return images.DropShelf(req.Tx, req.Server.ID)
	})
	return s
}

// shelveState is the stored state of a shelve.
type shelveState struct {
	At              endpoint.Endpoint `json:"at"`
	ShutdownTimeout time.Duration     `json:"shutdown_timeout"`
	// Images maps each disk to its image.
	Images map[string]string `json:"images"`
	// WasRunning is also true for a suspended guest.
	WasRunning bool `json:"was_running"`
	Running    bool `json:"running"`
	// Paused is the state to which an undo returns a guest that was paused or suspended.
	Paused cloud.VMState `json:"paused,omitempty"`
	// Volumes lists the local volumes. Offload means that the server leaves its host at once, and they its copy.
	Volumes []string `json:"volumes,omitempty"`
	Offload bool     `json:"offload,omitempty"`
}

type shelveRun = runner.Run[shelveState]

// Shelve admits a shelve.
func (s *Service) Shelve(ctx context.Context, request wire.ServerRequest) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		server, op := &req.Server, operation.Shelve
		if err := req.RequireState(op); err != nil {
			return err
		}
		host, hostErr := req.RequireHost(op)
		machine, err := serverdb.MachineOf(req.Tx, server, server.Flavor)
		err = cmp.Or(hostErr, err, req.RequireTasks(host, string(wire.Shelve)),
			snapshotdb.RequireNone(req.Tx, server.ID, string(op.Action)))
		if err != nil {
			return err
		} else if machine.Hardware.Adopted != nil || withoutVolumes(machine).HasAttachedDisks() {
			return fault.New(fault.Invalid,
				"Instance %s was adopted or has disks beyond its flavor's, and a shelf cannot keep those. Stop it instead.",
				server.ID)
		}
		shelf, err := beginShelf(req, host.ZoneOr(s.cfg.Scheduler.DefaultZone))
		if err != nil {
			return err
		}
		state := shelveState{
			At: endpoint.Endpoint{Host: server.Host, Copy: server.Copy}, Images: shelf.Images(),
			ShutdownTimeout: server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration),
			WasRunning:      server.Running || server.PausedState != "", Paused: server.PausedState,
			// As in Nova, a server that boots from a volume does not wait for its offload.
			Offload: server.Flavor.RootOnVolume || s.cfg.Conductor.ShelvedOffloadTime.Duration == 0,
		}
		local, err := localVolumes(req)
		if err != nil {
			return err
		}
		state.Volumes = idsOf(local)
		if err := admission.Start(req, s.shelve, op, state); err != nil || !state.Offload {
			return err
		}
		return volume.HoldAll(req.Tx, local, req.Operation.ID)
	})
}

func withoutVolumes(machine vm.Machine) vm.Machine {
	for _, disk := range machine.Volumes() {
		machine = machine.WithoutDisk(disk.Name)
	}
	return machine
}

func (state *shelveState) takesVolumesOut() bool { return state.Offload && len(state.Volumes) > 0 }

// beginShelf stores the server's shelf and the records of its images, in place of any that a broken operation has left.
func beginShelf(req *admission.Request, zone string) (serverdb.Shelf, error) {
	server := &req.Server
	shelf := serverdb.Shelf{ServerID: server.ID, Zone: zone}
	if !server.Flavor.RootOnVolume {
		shelf.RootImageID = uuid.NewString()
	}
	if server.Flavor.EphemeralGiB > 0 {
		shelf.EphemeralImageID = uuid.NewString()
	}
	if err := images.DropShelf(req.Tx, server.ID); err != nil {
		return shelf, err
	}
	for disk, id := range shelf.Images() {
		suffix := "-shelved"
		if disk != vm.RootDisk {
			suffix += "-" + disk
		}
		name := fmt.Sprintf("%.*s%s", cloud.MaxNameLength-len(suffix), server.Name, suffix)
		if err := imaging.Begin(req, imaging.Spec{ID: id, Name: name, Protected: true}); err != nil {
			return shelf, err
		}
	}
	return shelf, req.Tx.Create(&shelf).Error
}

func (s *Service) shelveWorkflow() *runner.Workflow[shelveState] {
	host := func(state *shelveState) string { return state.At.Host }
	return &runner.Workflow[shelveState]{
		Kind: operation.Shelve.Kind,
		Steps: []runner.Step[shelveState]{
			{Name: operation.StepShelve, Host: host, Do: s.stop, Undo: s.bringBack},
			{
				Name: operation.StepSaveDisks, Host: host, Do: s.saveDisks,
				Skip: func(state *shelveState) bool { return len(state.Images) == 0 },
				Begin: func(tx *gorm.DB, run *shelveRun) error {
					return admission.SetTask(tx, run.Subject(), cloud.ShelvingUpload)
				},
				Undo: func(ctx context.Context, run *shelveRun) error {
					return s.saver.Abort(ctx, run, imaging.Source{Host: run.State.At.Host, Copy: run.State.At.Copy})
				},
			},
			{
				Name: operation.StepKeepVolumes, Host: host,
				Skip: func(state *shelveState) bool { return !state.takesVolumesOut() },
				Do: func(ctx context.Context, run *shelveRun) error {
					return volume.TakeOut(ctx, s.volumes, run, run.State.Volumes, run.State.At)
				},
			},
		},
		Done: s.recordShelved,
		Undone: func(tx *gorm.DB, run *shelveRun) (bool, error) {
			state := &run.State
			server := serverdb.Server{ID: run.Subject(), VMState: cloud.PowerState(state.Running), Running: state.Running}
			if state.Running && state.Paused != "" {
				server.VMState, server.PausedState, server.Running = state.Paused, state.Paused, state.Paused == cloud.Paused
			}
			if state.takesVolumesOut() {
				if err := s.volumes.ReleaseAll(tx, run.Operation); err != nil {
					return false, err
				}
			}
			return false, errors.Join(admission.Release(tx, server, "vm_state", "running", "frozen"),
				images.DropShelf(tx, server.ID))
		},
	}
}

func (s *Service) stop(ctx context.Context, run *shelveRun) error {
	state := &run.State
	args := wire.PowerOffArgs{CopyRef: state.At.Ref(), Timeout: state.ShutdownTimeout}
	files, err := agents.RunTask(ctx, s.agents, run, state.At.Host, wire.Shelve, args, agents.UntilStalled(args.Timeout))
	if err := cmp.Or(err, files.Check()); err != nil || len(files) == 0 {
		return err
	}
	return run.Update(ctx, func(tx *gorm.DB, run *shelveRun) error {
		return db.Update(tx, &serverdb.Shelf{ServerID: run.Subject(), Files: files}, "files")
	})
}

// bringBack starts the guest again, and then pauses or suspends one that was so before.
func (s *Service) bringBack(ctx context.Context, run *shelveRun) (err error) {
	state := &run.State
	state.Running, err = endpoint.BringBack(ctx, s.agents, run, state.At, state.WasRunning)
	if err != nil || state.Paused == "" {
		return err
	}
	// A host takes only one task for each attempt at a step, and an update begins another.
	if err := run.Update(ctx, func(*gorm.DB, *shelveRun) error { return nil }); err != nil {
		return err
	}
	action := map[cloud.VMState]cloud.Action{cloud.Paused: cloud.ActionPause, cloud.Suspended: cloud.ActionSuspend}
	_, err = agents.RunTask(ctx, s.agents, run, state.At.Host, wire.SimpleTask(action[state.Paused]), state.At.Ref(),
		agents.UntilStalled(0))
	if err != nil && ctx.Err() == nil {
		state.Paused = ""
	}
	return runner.Tolerate(err)
}

func (s *Service) saveDisks(ctx context.Context, run *shelveRun) error {
	at, ids := run.State.At, run.State.Images
	for _, disk := range slices.Sorted(maps.Keys(ids)) {
		if err := s.saver.Save(ctx, run, imaging.Source{Host: at.Host, Copy: at.Copy, Disk: disk}, ids[disk]); err != nil {
			return err
		}
		err := run.Update(ctx, func(tx *gorm.DB, _ *shelveRun) error {
			_, err := images.Activate(tx, ids[disk])
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) recordShelved(tx *gorm.DB, run *shelveRun) error {
	server := serverdb.Server{ID: run.Subject(), Host: run.State.At.Host, Copy: run.State.At.Copy, VMState: cloud.Shelved}
	err := errors.Join(admission.Release(tx, server, "vm_state", "running", "frozen"),
		db.Update(tx, &serverdb.Shelf{ServerID: server.ID, ShelvedAt: new(db.Now())}, "shelved_at"))
	if err == nil && run.State.takesVolumesOut() {
		err = s.recordTakenOut(tx, run.Operation, run.State.Volumes)
	}
	// An earlier release stored no decision.
	due := run.State.Offload || len(run.State.Volumes) == 0 && s.cfg.Conductor.ShelvedOffloadTime.Duration == 0
	if err != nil || !due {
		return err
	}
	return s.offload(tx, &server, run.Operation)
}
