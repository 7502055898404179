package lifecycle

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Reboot admits a reboot. A hard one cuts the power at once, and brings a guest back from any idle state.
func (s *Service) Reboot(ctx context.Context, request wire.RebootRequest) error {
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		op, state := operation.Reboot, s.powerStateOf(&req.Server)
		if request.Hard {
			op, state.Timeout = operation.HardReboot, 0
		}
		if err := req.Require(op); err != nil {
			return err
		}
		return admission.Start(req, s.reboot, op, state)
	})
}

// rebootWorkflow is a stop and then a start, since a single step that ran twice would reboot twice.
func (s *Service) rebootWorkflow() *runner.Workflow[powerState] {
	return &runner.Workflow[powerState]{
		Kind: operation.Reboot.Kind,
		Steps: []runner.Step[powerState]{
			{Name: operation.StepPowerOff, Host: (*powerState).host, Do: s.powerOff},
			{Name: operation.StepPowerOn, Host: (*powerState).host, Do: s.powerOn, End: storePin},
			repin.Step((*powerState).host, (*powerState).repinned),
		},
		Done: func(tx *gorm.DB, run *powerRun) error { return finishPower(tx, run.Subject(), run.State.From, true) },
		Undone: func(tx *gorm.DB, run *powerRun) (bool, error) {
			if run.Operation.Failure.Step == operation.StepPowerOn {
				return false, finishPower(tx, run.Subject(), run.State.From, false)
			}
			return false, admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
	}
}
