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
	"github.com/ferry/ferry/internal/wire"
)

// pauseRule is one way to freeze or thaw a guest.
type pauseRule struct {
	from, to   cloud.VMState
	shown      cloud.TaskState
	task, undo wire.TaskKind[wire.CopyRef, wire.None]
}

var pauseRules = map[cloud.Action]pauseRule{
	cloud.ActionPause:   {cloud.Active, cloud.Paused, cloud.Pausing, wire.Pause, wire.Unpause},
	cloud.ActionUnpause: {cloud.Paused, cloud.Active, cloud.Unpausing, wire.Unpause, wire.Pause},
	cloud.ActionSuspend: {cloud.Active, cloud.Suspended, cloud.Suspending, wire.Suspend, wire.Resume},
	cloud.ActionResume:  {cloud.Suspended, cloud.Active, cloud.Resuming, wire.Resume, wire.Suspend},
}

// pauseState is the stored state of a pause, an unpause, a suspend or a resume.
type pauseState struct {
	Host   string       `json:"host"`
	Copy   string       `json:"copy"`
	Action cloud.Action `json:"action"`
}

type pauseRun = runner.Run[pauseState]

// Pause admits a pause, an unpause, a suspend or a resume.
func (s *Service) Pause(ctx context.Context, request wire.PauseRequest) error {
	rule, known := pauseRules[request.Action]
	if !known {
		return fault.New(fault.Invalid, "There is no such action: %s.", request.Action)
	}
	return s.Admit(ctx, request.ServerRequest, func(e *admission.Request) error {
		if err := requireGuest(e, request.Action, rule.from); err != nil {
			return err
		}
		return admission.Start(e, s.pause, request.Action, rule.shown, pauseState{e.Server.Host, e.Server.Copy, request.Action})
	})
}

func (s *Service) pauseWorkflow() *runner.Workflow[pauseState] {
	ask := func(ctx context.Context, run *pauseRun, task wire.TaskKind[wire.CopyRef, wire.None]) error {
		_, err := agents.RunTask(ctx, s.agents, run, run.State.Host, task, wire.CopyRef{Copy: run.State.Copy}, agents.UntilStalled(run.State.Host, 0))
		return err
	}
	step := func(action cloud.Action) runner.Step[pauseState] {
		return runner.Step[pauseState]{
			Name: string(action), Host: func(p *pauseState) string { return p.Host }, Skip: func(p *pauseState) bool { return p.Action != action },
			Do: func(ctx context.Context, run *pauseRun) error {
				return ask(ctx, run, pauseRules[action].task)
			},
			// Tolerated, or a host that can do neither would hold the server for ever, out of a hard reboot's reach.
			Undo: func(ctx context.Context, run *pauseRun) error {
				return runner.Tolerate(ask(ctx, run, pauseRules[action].undo))
			},
		}
	}
	return &runner.Workflow[pauseState]{
		Kind:  "pause",
		Steps: []runner.Step[pauseState]{step(cloud.ActionPause), step(cloud.ActionUnpause), step(cloud.ActionSuspend), step(cloud.ActionResume)},
		Done: func(tx *gorm.DB, run *pauseRun) error {
			to := pauseRules[run.State.Action].to
			server := serverdb.Server{ID: run.Subject(), VMState: to, Running: to != cloud.Suspended}
			if to != cloud.Active {
				server.PausedState = to
			}
			return admission.Release(tx, server, "vm_state", "running", "frozen")
		},
		Undone: func(tx *gorm.DB, run *pauseRun) (bool, error) {
			return false, admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
	}
}
