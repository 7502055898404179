package lifecycle

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// switching is the stored state of a start or a stop.
type switching struct {
	Host    string        `json:"host"`
	Copy    string        `json:"copy"`
	On      bool          `json:"on"`
	Timeout time.Duration `json:"timeout"`
	// From is the server's state before; one that awaits a confirm keeps it.
	From cloud.VMState `json:"from"`
}

type powerRun = runner.Run[switching]

// Start admits a power-on.
func (s *Service) Start(ctx context.Context, request wire.ServerRequest) error {
	return s.admitSwitch(ctx, request, cloud.ActionStart, true)
}

// Stop admits a shutdown.
func (s *Service) Stop(ctx context.Context, request wire.ServerRequest) error {
	return s.admitSwitch(ctx, request, cloud.ActionStop, false)
}

func (s *Service) admitSwitch(ctx context.Context, request wire.ServerRequest, action cloud.Action, on bool) error {
	return s.Enter(ctx, request, func(e *admission.Entry) error {
		if err := e.Require(action, cloud.AtRest(!on)); err != nil {
			return err
		}
		if _, err := e.RequireUp(action, "host", e.Server.Host); err != nil {
			return err
		}
		return s.startSwitch(e, on)
	})
}

func (s *Service) startSwitch(e *admission.Entry, on bool) error {
	action, task := cloud.ActionStop, cloud.PoweringOff
	if on {
		action, task = cloud.ActionStart, cloud.PoweringOn
	}
	return admission.Start(e, s.power, action, task, switching{
		Host: e.Server.Host, Copy: e.Server.Copy, On: on, From: e.Server.VMState,
		Timeout: e.Server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration),
	})
}

func (s *Service) powerWorkflow() *runner.Workflow[switching] {
	host := func(p *switching) string { return p.Host }
	return &runner.Workflow[switching]{
		Kind: "power",
		Steps: []runner.Step[switching]{
			{Name: "power_on", Host: host, Skip: func(p *switching) bool { return !p.On }, Do: s.powerOn},
			{Name: "power_off", Host: host, Skip: func(p *switching) bool { return p.On }, Do: s.powerOff},
		},
		Done: func(tx *gorm.DB, run *powerRun) error {
			return leaveAtRest(tx, run.Subject(), run.State.From, run.State.On)
		},
		Undone: func(tx *gorm.DB, run *powerRun) (bool, error) {
			return false, leaveAtRest(tx, run.Subject(), run.State.From, !run.State.On)
		},
	}
}

func (s *Service) powerOn(ctx context.Context, run *powerRun) error {
	return agents.Do(ctx, s.agents, run, run.State.Host, wire.PowerOn, wire.CopyRef{Copy: run.State.Copy})
}

func (s *Service) powerOff(ctx context.Context, run *powerRun) error {
	p := &run.State
	return agents.Do(ctx, s.agents, run, p.Host, wire.PowerOff, wire.Shutdown{CopyRef: wire.CopyRef{Copy: p.Copy}, Timeout: p.Timeout})
}

func leaveAtRest(tx *gorm.DB, serverID string, from cloud.VMState, running bool) error {
	server := db.Server{ID: serverID, VMState: from, Running: running}
	if from != cloud.Resized {
		server.VMState = cloud.AtRest(running)
	}
	return admission.Leave(tx, server, "vm_state", "running")
}
