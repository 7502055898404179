// Package adoption turns libvirt domains that Ferry did not create into servers. Not for import by other
// programs.
package adoption

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs adoptions.
type Service struct {
	*admission.Gate
	agents   *agents.Client
	cleanup  *cleanup.Service
	workflow *runner.Workflow[adoptionState]
}

// adoptionState is the stored state of an adoption.
type adoptionState struct {
	Host    string     `json:"host"`
	Copy    string     `json:"copy"`
	ImageID string     `json:"image_id,omitempty"`
	Running bool       `json:"running"`
	Machine vm.Machine `json:"machine"`
}

type adoptionRun = runner.Run[adoptionState]

// New registers the workflow with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, cleanups *cleanup.Service) *Service {
	s := &Service{Gate: gate, agents: agents, cleanup: cleanups}
	s.workflow = runner.Register(gate.Runner, &runner.Workflow[adoptionState]{
		Kind: operation.Adopt.Kind,
		Steps: []runner.Step[adoptionState]{
			{Name: operation.StepAdopt, Host: func(a *adoptionState) string { return a.Host }, Do: s.adopt, Undo: s.disown},
		},
		Done: func(tx *gorm.DB, run *adoptionRun) error {
			a := &run.State
			server := serverdb.Server{
				ID: run.Subject(), VMState: cloud.PowerState(a.Running), Running: a.Running, LaunchedAt: new(db.Now()),
				Image: cloud.Image{ID: a.ImageID, Base: a.Machine.Base},
			}
			return errors.Join(serverdb.SetHardware(tx, server.ID, a.Machine.Hardware),
				admission.Release(tx, server, "vm_state", "running", "launched_at", "image"))
		},
		// The domain belongs to its old owner again, so the server is marked as deleted.
		Undone: func(tx *gorm.DB, run *adoptionRun) (bool, error) {
			server := serverdb.Server{ID: run.Subject(), VMState: cloud.Deleted, TerminatedAt: new(db.Now())}
			return false, errors.Join(ledger.Release(tx, server.ID, run.State.Host),
				admission.Release(tx, server, "vm_state", "terminated_at"))
		},
	})
	return s
}

func (s *Service) adopt(ctx context.Context, run *adoptionRun) error {
	a := &run.State
	machine, err := agents.RunTask(ctx, s.agents, run, a.Host, wire.Adopt,
		wire.NewCopy{CopyRef: wire.CopyRef{Copy: a.Copy}, Machine: a.Machine}, untilForcedDown(run))
	if err == nil {
		a.Machine = machine
	}
	return err
}

func untilForcedDown(run *adoptionRun) agents.SilencePolicy {
	return agents.UntilForcedDown(run, "the adoption is undone", func(*adoptionState) {})
}

// disown gives the domain back to its old owner. If the host is dead, a cleanup task does that when it
// returns.
func (s *Service) disown(ctx context.Context, run *adoptionRun) error {
	host, ref := run.State.Host, wire.CopyRef{Copy: run.State.Copy}
	if run.Operation.Failure.Cause.Kind != fault.WrittenOff {
		_, err := agents.RunTask(ctx, s.agents, run, host, wire.Disown, ref, untilForcedDown(run))
		if !fault.Is(err, fault.WrittenOff) {
			return err
		}
	}
	task := cleanup.Task{
		Host:       host,
		RetireArgs: wire.RetireArgs{DiscardArgs: wire.DiscardArgs{CopyRef: ref}, Keep: wire.KeepAlways},
		Disown:     true,
	}
	return run.Update(ctx, func(tx *gorm.DB, run *adoptionRun) error {
		return s.cleanup.Schedule(tx, run.Operation, task)
	})
}
