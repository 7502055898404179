// Package rescue boots a server from a rescue image with its own disks attached, and brings it back. The server keeps
// its copy throughout. Not for import by other programs.
package rescue

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs rescues.
type Service struct {
	*admission.Gate
	agents           *agents.Client
	shutdownTimeout  time.Duration
	rescue, unrescue *runner.Workflow[rescueState]
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, shutdownTimeout: cfg.Conductor.ShutdownTimeout.Duration}
	s.rescue = runner.Register(gate.Runner, s.rescueWorkflow())
	s.unrescue = runner.Register(gate.Runner, s.unrescueWorkflow())
	return s
}

// rescueState is the stored state of a rescue or an unrescue.
type rescueState struct {
	Host     string            `json:"host"`
	Shutdown wire.PowerOffArgs `json:"shutdown"`
	From     cloud.VMState     `json:"from"`
	// Running is whether the guest ran before, until a task has changed that.
	Running   bool      `json:"running"`
	ImageID   string    `json:"image_id,omitempty"`
	Disk      vm.Rescue `json:"disk,omitzero"`
	AdminPass string    `json:"admin_pass,omitempty"`
}

type rescueRun = runner.Run[rescueState]

func (r *rescueState) host() string { return r.Host }

func (s *Service) stateOf(server *serverdb.Server) rescueState {
	return rescueState{
		Host: server.Host, From: server.VMState, Running: server.Running,
		Shutdown: wire.PowerOffArgs{
			CopyRef: wire.CopyRef{Copy: server.Copy}, Timeout: server.Image.ShutdownTimeout(s.shutdownTimeout),
		},
	}
}

// Rescue admits a rescue.
func (s *Service) Rescue(ctx context.Context, request wire.RescueRequest) error {
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		if err := req.RequireState(operation.Rescue); err != nil {
			return err
		}
		host, err := req.RequireHost(operation.Rescue)
		if err := cmp.Or(err, req.RequireTasks(host, string(wire.Rescue))); err != nil {
			return err
		}
		if err := checkImage(&req.Server, request); err != nil {
			return err
		}
		state, image := s.stateOf(&req.Server), *cmp.Or(request.Image, &req.Server.Image)
		state.ImageID, state.AdminPass = image.ID, request.AdminPass
		state.Disk, err = rescueDisk(req, image, request.Image == nil)
		if err != nil {
			return err
		}
		return admission.Start(req, s.rescue, operation.Rescue, state)
	})
}

// checkImage refuses a rescue that has no image to boot. As in Nova, a server that boots from a volume needs a caller
// who knows of such rescues.
func checkImage(server *serverdb.Server, request wire.RescueRequest) error {
	switch {
	case server.Flavor.RootOnVolume && !request.VolumeBacked:
		return fault.New(fault.Invalid,
			"Instance %s boots from a volume, and its rescue needs microversion 2.87 or later.", server.ID)
	case request.Image != nil:
		return request.Image.RequireFile()
	case server.Flavor.RootOnVolume:
		return fault.New(fault.Invalid,
			"Instance %s boots from a volume that was not made from an image. Name a rescue image.", server.ID)
	}
	return nil
}

func rescueDisk(req *admission.Request, image cloud.Image, isOwn bool) (vm.Rescue, error) {
	server := &req.Server
	machine, machineErr := serverdb.MachineOf(req.Tx, server, server.Flavor)
	properties, err := serverdb.Properties(req.Tx, image.PropertySet, image.Properties)
	hardware := machine.Hardware
	switch {
	case err != nil || machineErr != nil:
		return vm.Rescue{}, cmp.Or(machineErr, err)
	case hardware.BootsKernel():
		return vm.Rescue{}, fault.New(fault.Invalid,
			"Instance %s boots a kernel that its host loads, so it cannot boot from a rescue image.", server.ID)
	case isOwn && hardware.Adopted != nil:
		return vm.Rescue{}, fault.New(fault.Invalid,
			"Instance %s was adopted, so it has no image of its own. Name a rescue image.", server.ID)
	case server.Flavor.RAMMiB < image.MinRAMMiB:
		return vm.Rescue{}, fault.New(fault.Invalid, "Flavor %s has %d MiB of RAM, and the image needs at least %d.",
			server.Flavor.Name, server.Flavor.RAMMiB, image.MinRAMMiB)
	}
	return demand.Rescue(image.Base, properties, hardware)
}

// Unrescue admits the end of a rescue.
func (s *Service) Unrescue(ctx context.Context, request wire.ServerRequest) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		if err := req.Require(operation.Unrescue); err != nil {
			return err
		}
		return admission.Start(req, s.unrescue, operation.Unrescue, s.stateOf(&req.Server))
	})
}

func (s *Service) rescueWorkflow() *runner.Workflow[rescueState] {
	undo := func(ctx context.Context, run *rescueRun) error { return s.leave(ctx, run, run.State.Running) }
	return &runner.Workflow[rescueState]{
		Kind: operation.Rescue.Kind,
		Steps: []runner.Step[rescueState]{
			{Name: operation.StepPrepRescue, Host: (*rescueState).host, Do: s.prepare, Undo: undo},
			{Name: operation.StepRescue, Host: (*rescueState).host, Do: s.enter},
		},
		Done: func(tx *gorm.DB, run *rescueRun) error {
			run.State.AdminPass = ""
			server := serverdb.Server{ID: run.Subject(), VMState: cloud.Rescued, Running: true}
			return admission.Release(tx, server, "vm_state", "running", "frozen", "fault")
		},
		Undone: func(tx *gorm.DB, run *rescueRun) (bool, error) {
			r := &run.State
			r.AdminPass = ""
			server, columns := serverdb.Server{ID: run.Subject(), Running: r.Running}, []string{"running"}
			if r.From != cloud.Errored {
				server.VMState, columns = cloud.PowerState(r.Running), append(columns, "vm_state")
			}
			if run.Operation.Failure.Step != operation.StepPrepRescue {
				columns = append(columns, "frozen")
			}
			return false, admission.Release(tx, server, columns...)
		},
	}
}

// unrescueWorkflow needs no undo, because its task fails only while the guest still boots from the rescue disk. If that
// guest has been stopped, the next heartbeat says so.
func (s *Service) unrescueWorkflow() *runner.Workflow[rescueState] {
	return &runner.Workflow[rescueState]{
		Kind: operation.Unrescue.Kind,
		Steps: []runner.Step[rescueState]{{
			Name: operation.StepUnrescue, Host: (*rescueState).host, UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
			Do: func(ctx context.Context, run *rescueRun) error { return s.leave(ctx, run, true) },
		}},
		Done: func(tx *gorm.DB, run *rescueRun) error {
			running := run.State.Running
			server := serverdb.Server{ID: run.Subject(), VMState: cloud.PowerState(running), Running: running}
			return admission.Release(tx, server, "vm_state", "running")
		},
		Undone: func(tx *gorm.DB, run *rescueRun) (bool, error) {
			return false, admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
	}
}

func (s *Service) prepare(ctx context.Context, run *rescueRun) (err error) {
	r := &run.State
	args := wire.PrepRescueArgs{CopyRef: r.Shutdown.CopyRef, Disk: r.Disk, AdminPass: r.AdminPass}
	args.Download, err = images.Grant(s.DB.Read(ctx), cloud.Image{ID: r.ImageID, Base: r.Disk.Base})
	if err == nil {
		_, err = agents.RunTask(ctx, s.agents, run, r.Host, wire.PrepRescue, args, agents.UntilStalled(0))
	}
	return err
}

func (s *Service) enter(ctx context.Context, run *rescueRun) error {
	r := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, r.Host, wire.Rescue, r.Shutdown, agents.UntilStalled(r.Shutdown.Timeout))
	return err
}

// leave takes the rescue disk away. A guest that was never started from it is not stopped.
func (s *Service) leave(ctx context.Context, run *rescueRun, start bool) error {
	r := &run.State
	result, err := agents.RunTask(ctx, s.agents, run, r.Host, wire.Unrescue,
		wire.UnrescueArgs{PowerOffArgs: r.Shutdown, Start: start}, agents.WaitForever())
	if err != nil {
		return err
	}
	r.Running = start && result.Problem == ""
	if result.Problem != "" {
		return endpoint.NotStarted(result.Problem)
	}
	return nil
}
