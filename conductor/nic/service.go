// Package nic attaches and detaches a server's ports, and switches them from a bridge to OVN. Not for import by other
// programs.
package nic

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/binding"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs the operations on a server's ports.
type Service struct {
	*admission.Gate
	agents *agents.Client
	ovn    binding.Reconciler
	cfg    config.Config

	attach, detach, switchOver *runner.Workflow[state]
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, ovn binding.Reconciler, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, ovn: ovn, cfg: cfg}
	s.attach = runner.Register(gate.Runner, s.attachWorkflow())
	s.detach = runner.Register(gate.Runner, s.detachWorkflow())
	s.switchOver = runner.Register(gate.Runner, s.switchWorkflow())
	return s
}

// state is the stored state of an operation on one port. The port is its server's for as long as the guest may have
// it, so a delete or an evacuation that takes the operation's place has nothing to clear away.
type state struct {
	Host   string `json:"host"`
	Copy   string `json:"copy"`
	PortID string `json:"port_id"`
	NIC    vm.NIC `json:"nic"`
	// Bridged is the NIC before a switch.
	Bridged vm.NIC `json:"bridged,omitzero"`
}

type run = runner.Run[state]

func (s *state) host() string { return s.Host }

func (s *state) args(nic vm.NIC) wire.NICArgs {
	return wire.NICArgs{CopyRef: wire.CopyRef{Copy: s.Copy}, NIC: nic}
}

func (s *Service) plug(ctx context.Context, run *run) error {
	at := &run.State
	address, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.PlugInterface, at.args(at.NIC), agents.WaitForever())
	if err == nil {
		at.NIC.Device = address
	}
	return err
}

func (s *Service) unplug(ctx context.Context, run *run) error {
	at := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.UnplugInterface, at.args(at.NIC), agents.WaitForever())
	return err
}

// putBack gives the guest a NIC as it had it. If the host cannot do that now, the guest gets it at its next start.
func (s *Service) putBack(ctx context.Context, run *run, nic vm.NIC) error {
	at := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.PlugInterface, at.args(nic), agents.WaitForever())
	if agents.Reported(err) && !fault.Is(err, fault.Unavailable) {
		return runner.Tolerate(err)
	}
	return err
}

// release locks the server's row, so it comes before any change to a port.
func release(tx *gorm.DB, run *run) error {
	return admission.Release(tx, serverdb.Server{ID: run.Subject()})
}

func releaseAndFree(tx *gorm.DB, run *run) error {
	if err := release(tx, run); err != nil {
		return err
	}
	return interfaces.Free(tx, run.Subject(), run.State.PortID)
}

func undoneBy(end func(*gorm.DB, *run) error) func(*gorm.DB, *run) (bool, error) {
	return func(tx *gorm.DB, run *run) (bool, error) { return false, end(tx, run) }
}
