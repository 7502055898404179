package lifecycle

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// simpleState is the stored state of one of operation.SimpleOperations.
type simpleState struct {
	Host   string       `json:"host"`
	Copy   string       `json:"copy"`
	Action cloud.Action `json:"action"`
}

type simpleRun = runner.Run[simpleState]

// RunSimple admits an operation that is one task on the server's host, such as a pause.
func (s *Service) RunSimple(ctx context.Context, request wire.SimpleRequest) error {
	op := operation.Of(request.Action)
	if op.Simple == nil {
		return fault.New(fault.Invalid, "There is no such action: %s.", request.Action)
	}
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		if err := req.Require(op); err != nil {
			return err
		}
		state := simpleState{Host: req.Server.Host, Copy: req.Server.Copy, Action: op.Action}
		return admission.Start(req, s.simple, op, state)
	})
}

// simpleWorkflow has a step for each simple operation, and a run skips all but its own.
func (s *Service) simpleWorkflow() *runner.Workflow[simpleState] {
	w := &runner.Workflow[simpleState]{
		Kind: operation.SimpleKind,
		Done: finishSimple,
		Undone: func(tx *gorm.DB, run *simpleRun) (bool, error) {
			return false, admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
	}
	for _, op := range operation.SimpleOperations {
		step := runner.Step[simpleState]{
			Name: string(op.Action),
			Host: func(state *simpleState) string { return state.Host },
			Skip: func(state *simpleState) bool { return state.Action != op.Action },
			Do:   func(ctx context.Context, run *simpleRun) error { return s.runSimpleTask(ctx, run, op.Action) },
		}
		if op.Simple.Undo != "" {
			// A failed undo is tolerated. Otherwise a host that can do neither task would hold the server for
			// ever, and not even a hard reboot could be admitted.
			step.Undo = func(ctx context.Context, run *simpleRun) error {
				return runner.Tolerate(s.runSimpleTask(ctx, run, op.Simple.Undo))
			}
		}
		w.Steps = append(w.Steps, step)
	}
	return w
}

func (s *Service) runSimpleTask(ctx context.Context, run *simpleRun, action cloud.Action) error {
	ref := wire.CopyRef{Copy: run.State.Copy}
	_, err := agents.RunTask(ctx, s.agents, run, run.State.Host, wire.SimpleTask(action), ref, agents.UntilStalled(0))
	return err
}

func finishSimple(tx *gorm.DB, run *simpleRun) error {
	to := operation.Of(run.State.Action).Simple.To
	server := serverdb.Server{ID: run.Subject(), VMState: to, Running: to == cloud.Active || to == cloud.Paused}
	switch to {
	case "":
		return admission.Release(tx, server)
	case cloud.Paused, cloud.Suspended:
		server.PausedState = to
	}
	return admission.Release(tx, server, "vm_state", "running", "frozen")
}
