// Package move resizes and migrates servers, and confirms or reverts those moves. A cold migration is a resize
// to the same flavor, so both run the same workflow. Not for import by other programs.
package move

import (
	"context"
	"sync/atomic"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs moves, confirms and reverts.
type Service struct {
	*admission.Gate
	agents  *agents.Client
	placer  *placement.Placer
	cleanup *cleanup.Service
	cfg     config.Config
	jobs    *hostjobs.Client
	// RequireNetwork, if set, fails if a server's ports could not follow it to another host.
	RequireNetwork func(ctx context.Context, serverID string) error
	// admitting counts the requests for moves that have not been answered.
	admitting atomic.Int64

	keepVolumes                              *runner.Workflow[moveState]
	move, live, liveResize, keepWrites       *runner.Workflow[moveState]
	confirm, revert, liveConfirm, liveRevert *runner.Workflow[decisionState]
}

// New registers the workflows with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service, cfg config.Config,
) *Service {
	s := &Service{Gate: gate, agents: agents, placer: placer, cleanup: cleanups, cfg: cfg}
	initMetrics()
	s.move = runner.Register(gate.Runner, s.moveWorkflow())
	s.live = runner.Register(gate.Runner, s.liveWorkflow())
	s.confirm = runner.Register(gate.Runner, s.confirmWorkflow())
	s.revert = runner.Register(gate.Runner, s.revertWorkflow())
	s.liveResize = runner.Register(gate.Runner, s.liveResizeWorkflow())
	s.liveConfirm = runner.Register(gate.Runner, s.liveConfirmWorkflow())
	s.liveRevert = runner.Register(gate.Runner, s.liveRevertWorkflow())
	s.keepWrites = runner.Register(gate.Runner, s.keepWritesWorkflow(operation.RevertKeepingWrites))
	s.keepVolumes = runner.Register(gate.Runner, s.keepWritesWorkflow(operation.RevertKeepingVolumes))
	return s
}

// restore makes a sealed copy the guest again, and reports whether it is running.
func (s *Service) restore(
	ctx context.Context, step agents.Step, at endpoint.Endpoint, start bool,
) (running bool, err error) {
	result, err := agents.RunTask(ctx, s.agents, step, at.Host, wire.Restore,
		wire.RestoreArgs{CopyRef: at.Ref(), Start: start}, agents.WaitForever())
	return start && err == nil && result.Problem == "", err
}
