// Package adoption makes servers of libvirt domains that Ferry did not create. Not for import by other programs.
package adoption

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/tidy"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs adoptions.
type Service struct {
	*admission.Gate
	agents   *agents.Client
	tidy     *tidy.Service
	workflow *runner.Workflow[adopting]
}

// adopting is the stored state of an adoption.
type adopting struct {
	Host    string        `json:"host"`
	Copy    string        `json:"copy"`
	ImageID string        `json:"image_id,omitempty"`
	Running bool          `json:"running"`
	Machine cloud.Machine `json:"machine"`
}

type adoptionRun = runner.Run[adopting]

// New registers the workflow with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, tidy *tidy.Service) *Service {
	s := &Service{Gate: gate, agents: agents, tidy: tidy}
	s.workflow = runner.Register(gate.Runner, &runner.Workflow[adopting]{
		Kind:  "adopt",
		Steps: []runner.Step[adopting]{{Name: "adopt", Host: func(a *adopting) string { return a.Host }, Do: s.adopt, Undo: s.disown}},
		Done: func(tx *gorm.DB, run *adoptionRun) error {
			a := &run.State
			server := db.Server{
				ID: run.Subject(), VMState: cloud.AtRest(a.Running), Running: a.Running, LaunchedAt: new(db.Now()),
				Image: cloud.Image{ID: a.ImageID, Base: a.Machine.Base},
			}
			return errors.Join(db.SetHardware(tx, server.ID, a.Machine.Hardware), admission.Leave(tx, server, "vm_state", "running", "launched_at", "image"))
		},
		// The domain is its old owner's again, so there is no server.
		Undone: func(tx *gorm.DB, run *adoptionRun) (bool, error) {
			server := db.Server{ID: run.Subject(), VMState: cloud.Deleted, TerminatedAt: new(db.Now())}
			return false, errors.Join(db.Release(tx, server.ID, run.State.Host), admission.Leave(tx, server, "vm_state", "terminated_at"))
		},
	})
	return s
}

func (s *Service) adopt(ctx context.Context, run *adoptionRun) error {
	a := &run.State
	machine, err := agents.Keep(ctx, s.agents, run, a.Host, wire.Adopt, wire.NewCopy{CopyRef: wire.CopyRef{Copy: a.Copy}, Machine: a.Machine}, untilWrittenOff(run))
	if err == nil {
		a.Machine = machine
	}
	return err
}

func untilWrittenOff(run *adoptionRun) agents.Vigil {
	return agents.UntilWrittenOff(run, run.State.Host, "the adoption is undone", func(*adopting) {})
}

// disown leaves a dead host to give the domain back when it returns.
func (s *Service) disown(ctx context.Context, run *adoptionRun) error {
	host, ref := run.State.Host, wire.CopyRef{Copy: run.State.Copy}
	if run.Operation.Failure.Cause.Kind != fault.WrittenOff {
		if _, err := agents.Keep(ctx, s.agents, run, host, wire.Disown, ref, untilWrittenOff(run)); !fault.Is(err, fault.WrittenOff) {
			return err
		}
	}
	chore := tidy.Chore{Host: host, Retirement: wire.Retirement{Disposal: wire.Disposal{CopyRef: ref}, Keep: wire.KeepAlways}, Disown: true}
	return run.Update(ctx, func(tx *gorm.DB, run *adoptionRun) error { return s.tidy.Later(tx, run.Operation, chore) })
}
