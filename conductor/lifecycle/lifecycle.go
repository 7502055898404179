// Package lifecycle builds, starts, stops and deletes servers. Not for import by other programs.
package lifecycle

import (
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/config"
)

// Service admits and runs these operations.
type Service struct {
	*admission.Gate
	agents *agents.Client
	placer *placement.Placer
	cfg    config.Config

	build  *runner.Workflow[building]
	power  *runner.Workflow[switching]
	delete *runner.Workflow[deleting]
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, placer: placer, cfg: cfg}
	s.build = runner.Register(gate.Runner, s.buildWorkflow())
	s.power = runner.Register(gate.Runner, s.powerWorkflow())
	s.delete = runner.Register(gate.Runner, s.deleteWorkflow())
	return s
}
