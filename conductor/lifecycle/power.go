package lifecycle

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// powerState is the stored state of a start, a stop or a reboot.
type powerState struct {
	Host    string        `json:"host"`
	Copy    string        `json:"copy"`
	On      bool          `json:"on"`
	Timeout time.Duration `json:"timeout"`
	// From is the server's state before; one that awaits a confirm keeps it.
	From  cloud.VMState `json:"from"`
	Repin repin.Record  `json:"repin,omitzero"`
}

func (p *powerState) host() string { return p.Host }

func (p *powerState) repinned() repin.Record { return p.Repin }

func storePin(tx *gorm.DB, run *powerRun) error { return run.State.Repin.Store(tx, run.Subject()) }

const stepPowerOn = "power_on"

type powerRun = runner.Run[powerState]

// Start admits a power-on.
func (s *Service) Start(ctx context.Context, request wire.ServerRequest) error {
	return s.admitPower(ctx, request, cloud.ActionStart, true)
}

// Stop admits a shutdown.
func (s *Service) Stop(ctx context.Context, request wire.ServerRequest) error {
	return s.admitPower(ctx, request, cloud.ActionStop, false)
}

func (s *Service) admitPower(ctx context.Context, request wire.ServerRequest, action cloud.Action, on bool) error {
	return s.Admit(ctx, request, func(e *admission.Request) error {
		states := []cloud.VMState{cloud.Active, cloud.Errored}
		if on {
			states = []cloud.VMState{cloud.Stopped}
		}
		if err := requireGuest(e, action, states...); err != nil {
			return err
		}
		return s.startPower(e, on)
	})
}

// requireGuest refuses an action unless the server is idle, in one of the states, and on a host that is up.
func requireGuest(e *admission.Request, action cloud.Action, states ...cloud.VMState) error {
	if err := cmp.Or(e.Require(action, states...), requireBuilt(e, action)); err != nil {
		return err
	}
	_, err := e.RequireUp(action, "host", e.Server.Host)
	return err
}

func requireBuilt(e *admission.Request, action cloud.Action) error {
	if e.Server.Host == "" {
		return fault.New(fault.Conflict, "Cannot '%s' instance %s, whose build failed: it has no guest. Delete it.", action, e.Server.ID)
	}
	return nil
}

func (s *Service) powerStateOf(server *serverdb.Server) powerState {
	return powerState{
		Host: server.Host, Copy: server.Copy, From: server.VMState,
		Timeout: server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration),
	}
}

func (s *Service) startPower(e *admission.Request, on bool) error {
	action, task := cloud.ActionStop, cloud.PoweringOff
	if on {
		action, task = cloud.ActionStart, cloud.PoweringOn
	}
	state := s.powerStateOf(&e.Server)
	state.On = on
	return admission.Start(e, s.power, action, task, state)
}

func (s *Service) powerWorkflow() *runner.Workflow[powerState] {
	return &runner.Workflow[powerState]{
		Kind: "power",
		Steps: []runner.Step[powerState]{
			{Name: stepPowerOn, Host: (*powerState).host, Skip: func(p *powerState) bool { return !p.On }, Do: s.powerOn, End: storePin},
			repin.Step((*powerState).host, (*powerState).repinned),
			{Name: "power_off", Host: (*powerState).host, Skip: func(p *powerState) bool { return p.On }, Do: s.powerOff},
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

func (s *Service) powerOn(ctx context.Context, run *powerRun) (err error) {
	p := &run.State
	p.Repin.Pinned, err = agents.RunTask(ctx, s.agents, run, p.Host, wire.PowerOn, wire.CopyRef{Copy: p.Copy}, agents.UntilStalled(p.Host, 0))
	return err
}

func (s *Service) powerOff(ctx context.Context, run *powerRun) error {
	p := &run.State
	shutdown := wire.PowerOffArgs{CopyRef: wire.CopyRef{Copy: p.Copy}, Timeout: p.Timeout}
	_, err := agents.RunTask(ctx, s.agents, run, p.Host, wire.PowerOff, shutdown, agents.UntilStalled(p.Host, p.Timeout))
	return err
}

func finishPower(tx *gorm.DB, serverID string, from cloud.VMState, running bool) error {
	server := serverdb.Server{ID: serverID, VMState: from, Running: running}
	if from != cloud.Resized {
		server.VMState = cloud.PowerState(running)
	}
	if from == cloud.Errored {
		return admission.Release(tx, server, "vm_state", "running", "frozen", "fault")
	}
	return admission.Release(tx, server, "vm_state", "running", "frozen")
}
