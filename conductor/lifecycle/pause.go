package lifecycle

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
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

// pausing is the stored state of a pause, an unpause, a suspend or a resume.
type pausing struct {
	Host   string       `json:"host"`
	Copy   string       `json:"copy"`
	Action cloud.Action `json:"action"`
}

type pauseRun = runner.Run[pausing]

// Pause admits a pause, an unpause, a suspend or a resume.
func (s *Service) Pause(ctx context.Context, request wire.PauseRequest) error {
	rule, known := pauseRules[request.Action]
	if !known {
		return fault.New(fault.Invalid, "There is no such action: %s.", request.Action)
	}
	return s.Enter(ctx, request.ServerRequest, func(e *admission.Entry) error {
		if err := requireGuest(e, request.Action, rule.from); err != nil {
			return err
		}
		return admission.Start(e, s.pause, request.Action, rule.shown, pausing{e.Server.Host, e.Server.Copy, request.Action})
	})
}

func (s *Service) pauseWorkflow() *runner.Workflow[pausing] {
	ask := func(ctx context.Context, run *pauseRun, task wire.TaskKind[wire.CopyRef, wire.None]) error {
		_, err := agents.Keep(ctx, s.agents, run, run.State.Host, task, wire.CopyRef{Copy: run.State.Copy}, agents.UntilStalled(run.State.Host, 0))
		return err
	}
	step := func(action cloud.Action) runner.Step[pausing] {
		return runner.Step[pausing]{
			Name: string(action), Host: func(p *pausing) string { return p.Host }, Skip: func(p *pausing) bool { return p.Action != action },
			Do: func(ctx context.Context, run *pauseRun) error {
				return ask(ctx, run, pauseRules[action].task)
			},
			// Tolerated, or a host that can do neither would hold the server for ever, out of a hard reboot's reach.
			Undo: func(ctx context.Context, run *pauseRun) error {
				return runner.Tolerate(ask(ctx, run, pauseRules[action].undo))
			},
		}
	}
	return &runner.Workflow[pausing]{
		Kind:  "pause",
		Steps: []runner.Step[pausing]{step(cloud.ActionPause), step(cloud.ActionUnpause), step(cloud.ActionSuspend), step(cloud.ActionResume)},
		Done: func(tx *gorm.DB, run *pauseRun) error {
			to := pauseRules[run.State.Action].to
			server := db.Server{ID: run.Subject(), VMState: to, Running: to != cloud.Suspended}
			if to != cloud.Active {
				server.Frozen = to
			}
			return admission.Leave(tx, server, "vm_state", "running", "frozen")
		},
		Undone: func(tx *gorm.DB, run *pauseRun) (bool, error) {
			return false, admission.Leave(tx, db.Server{ID: run.Subject()})
		},
	}
}
