package move

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// A script is given one of these phases as its first argument.
const (
	phaseBefore = "before"
	phaseAfter  = "after"
	phaseUndone = "undone"
)

// RunScriptsWith lets moves run the scripts that fleet.before_move and fleet.after_move name.
func (s *Service) RunScriptsWith(jobs *hostjobs.Client) { s.jobs = jobs }

// pinScripts skips a script that the catalogue lacks. The step that needs the script reports that.
func (s *Service) pinScripts(read *gorm.DB) (map[string]execution.PinnedScript, error) {
	pins := map[string]execution.PinnedScript{}
	for _, name := range []string{s.cfg.Fleet.BeforeMove, s.cfg.Fleet.AfterMove} {
		if name == "" {
			continue
		}
		if pin, err := store.PinScript(read, name, ""); err == nil {
			pins[name] = pin
		} else if !fault.Is(err, fault.Invalid) {
			return nil, err
		}
	}
	return pins, nil
}

// beforeScript runs while the guest is still up on the source. If the script fails, the move is undone.
func (s *Service) beforeScript() runner.Step[moveState] {
	return runner.Step[moveState]{
		Name: operation.StepBeforeScript, Host: func(m *moveState) string { return m.Old.Host },
		Skip: func(m *moveState) bool { return s.cfg.Fleet.BeforeMove == "" || !m.WasRunning },
		Do: func(ctx context.Context, run *moveRun) error {
			return s.runScript(ctx, run, s.cfg.Fleet.BeforeMove, phaseBefore, run.State.Old.Host)
		},
		// The guest stays where it was, so the after script runs there to reverse what the before script did.
		Undo: func(ctx context.Context, run *moveRun) error {
			started, err := s.jobs.Stop(ctx, run.Operation, run.State.scriptKey(phaseBefore))
			if err != nil || !started || s.cfg.Fleet.AfterMove == "" {
				return err
			}
			return runner.Tolerate(s.runScript(ctx, run, s.cfg.Fleet.AfterMove, phaseUndone, run.State.Old.Host))
		},
	}
}

// afterScript cannot stop the move, since the guest has run on the destination. A failure is shown with the
// step.
func (s *Service) afterScript() runner.Step[moveState] {
	return runner.Step[moveState]{
		Name: operation.StepAfterScript, Host: func(m *moveState) string { return m.New.Host }, Irreversible: true,
		Skip: func(m *moveState) bool { return s.cfg.Fleet.AfterMove == "" || !m.WasRunning },
		Do: func(ctx context.Context, run *moveRun) error {
			return runner.Tolerate(s.runScript(ctx, run, s.cfg.Fleet.AfterMove, phaseAfter, run.State.New.Host))
		},
	}
}

// scriptKey differs for each destination that is tried.
func (m *moveState) scriptKey(phase string) string { return phase + "/" + m.New.Copy }

func (s *Service) runScript(ctx context.Context, run *moveRun, script, phase, host string) error {
	m := &run.State
	_, err := s.jobs.Run(ctx, run.Operation, hostjobs.Job{
		Key:      m.scriptKey(phase),
		Host:     host,
		Function: "script.run",
		Args:     []string{script, phase, run.Subject(), m.Old.Host, m.New.Host},
		Script:   m.Scripts[script],
		Timeout:  s.cfg.Fleet.MoveScriptTimeout.Duration,
		Deadline: s.cfg.Fleet.Deadline.Duration,
	})
	return err
}
