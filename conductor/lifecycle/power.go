package lifecycle

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// powerState is the stored state of a start, a stop or a reboot.
type powerState struct {
	Host    string        `json:"host"`
	Copy    string        `json:"copy"`
	On      bool          `json:"on"`
	Timeout time.Duration `json:"timeout"`
	// From is the server's state before the operation. A server that awaits a confirm or is rescued keeps that state.
	From  cloud.VMState `json:"from"`
	Repin repin.Record  `json:"repin,omitzero"`
}

func (p *powerState) host() string { return p.Host }

func (p *powerState) repinned() repin.Record { return p.Repin }

func storePin(tx *gorm.DB, run *powerRun) error { return run.State.Repin.Store(tx, run.Subject()) }

type powerRun = runner.Run[powerState]

// Start admits a power-on.
func (s *Service) Start(ctx context.Context, request wire.ServerRequest) error {
	return s.admitPower(ctx, request, operation.Start)
}

// Stop admits a shutdown.
func (s *Service) Stop(ctx context.Context, request wire.ServerRequest) error {
	return s.admitPower(ctx, request, operation.Stop)
}

func (s *Service) admitPower(ctx context.Context, request wire.ServerRequest, op *operation.Operation) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		if err := req.Require(op); err != nil {
			return err
		}
		return s.startPower(req, op)
	})
}

func (s *Service) powerStateOf(server *serverdb.Server) powerState {
	return powerState{
		Host: server.Host, Copy: server.Copy, From: server.VMState,
		Timeout: server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration),
	}
}

func (s *Service) startPower(req *admission.Request, op *operation.Operation) error {
	state := s.powerStateOf(&req.Server)
	state.On = op == operation.Start
	return admission.Start(req, s.power, op, state)
}

func (s *Service) powerWorkflow() *runner.Workflow[powerState] {
	return &runner.Workflow[powerState]{
		Kind: operation.Start.Kind,
		Steps: []runner.Step[powerState]{
			{
				Name: operation.StepPowerOn,
				Host: (*powerState).host,
				Skip: func(p *powerState) bool { return !p.On },
				Do:   s.powerOn,
				End:  storePin,
			},
			repin.Step((*powerState).host, (*powerState).repinned),
			{
				Name: operation.StepPowerOff,
				Host: (*powerState).host,
				Skip: func(p *powerState) bool { return p.On },
				Do:   s.powerOff,
			},
		},
		Done: func(tx *gorm.DB, run *powerRun) error {
			return finishPower(tx, run.Subject(), run.State.From, run.State.On)
		},
		Undone: func(tx *gorm.DB, run *powerRun) (bool, error) {
			if run.State.From == cloud.Errored {
				return false, admission.Release(tx, serverdb.Server{ID: run.Subject()})
			}
			return false, finishPower(tx, run.Subject(), run.State.From, !run.State.On)
		},
	}
}

func (s *Service) powerOn(ctx context.Context, run *powerRun) error {
	p := &run.State
	nics, err := serverdb.NICsOf(s.DB.Read(ctx), run.Subject())
	if err != nil {
		return err
	}
	args := wire.PowerOnArgs{CopyRef: wire.CopyRef{Copy: p.Copy}, NICs: &nics}
	p.Repin.Pinned, err = agents.RunTask(ctx, s.agents, run, p.Host, wire.PowerOn, args, agents.UntilStalled(0))
	return err
}

func (s *Service) powerOff(ctx context.Context, run *powerRun) error {
	p := &run.State
	shutdown := wire.PowerOffArgs{CopyRef: wire.CopyRef{Copy: p.Copy}, Timeout: p.Timeout}
	_, err := agents.RunTask(ctx, s.agents, run, p.Host, wire.PowerOff, shutdown, agents.UntilStalled(p.Timeout))
	return err
}

func finishPower(tx *gorm.DB, serverID string, from cloud.VMState, running bool) error {
	server := serverdb.Server{ID: serverID, VMState: from, Running: running}
	if from != cloud.Resized && from != cloud.Rescued {
		server.VMState = cloud.PowerState(running)
	}
	if from == cloud.Errored {
		return admission.Release(tx, server, "vm_state", "running", "frozen", "fault")
	}
	return admission.Release(tx, server, "vm_state", "running", "frozen")
}
