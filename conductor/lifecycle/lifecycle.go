// Package lifecycle builds, edits, powers, pauses and deletes servers. Not for import by other programs.
package lifecycle

import (
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/internal/config"
)

// Service admits and runs the operations of a server's life cycle.
type Service struct {
	*admission.Gate
	agents  *agents.Client
	placer  *placement.Placer
	cleanup *cleanup.Service
	volumes *volume.Service
	cfg     config.Config

	build         *runner.Workflow[buildState]
	power, reboot *runner.Workflow[powerState]
	simple        *runner.Workflow[simpleState]
	delete        *runner.Workflow[deleteState]
}

// New registers the workflows with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service, cfg config.Config,
) *Service {
	s := &Service{
		Gate: gate, agents: agents, placer: placer, cleanup: cleanups, cfg: cfg,
	}
	s.build = runner.Register(gate.Runner, s.buildWorkflow())
	s.power = runner.Register(gate.Runner, s.powerWorkflow())
	s.reboot = runner.Register(gate.Runner, s.rebootWorkflow())
	s.simple = runner.Register(gate.Runner, s.simpleWorkflow())
	s.delete = runner.Register(gate.Runner, s.deleteWorkflow())
	return s
}

// UseVolumes gives the service that of volumes, which is made later. Call it before any request is served.
func (s *Service) UseVolumes(volumes *volume.Service) { s.volumes = volumes }
