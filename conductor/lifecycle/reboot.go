package lifecycle

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// Reboot admits a reboot. A hard one cuts the power at once, and brings a guest back from any idle state.
func (s *Service) Reboot(ctx context.Context, request wire.RebootRequest) error {
	return s.Enter(ctx, request.ServerRequest, func(e *admission.Entry) error {
		states, task, state := []cloud.VMState{cloud.Active}, cloud.Rebooting, s.switchOf(&e.Server)
		if request.Hard {
			states, task, state.Timeout = append(states, cloud.Stopped, cloud.Paused, cloud.Suspended, cloud.Errored), cloud.RebootingHard, 0
		}
		if err := requireGuest(e, cloud.ActionReboot, states...); err != nil {
			return err
		}
		return admission.Start(e, s.reboot, cloud.ActionReboot, task, state)
	})
}

// A reboot is a stop and a start, since a single step that ran twice would reboot twice.
func (s *Service) rebootWorkflow() *runner.Workflow[switching] {
	return &runner.Workflow[switching]{
		Kind: "reboot",
		Steps: []runner.Step[switching]{
			{Name: "power_off", Host: (*switching).host, Do: s.powerOff},
			{Name: stepPowerOn, Host: (*switching).host, Do: s.powerOn, End: storePin},
			repin.Step((*switching).host, (*switching).repinned),
		},
		Done: func(tx *gorm.DB, run *powerRun) error { return leaveAtRest(tx, run.Subject(), run.State.From, true) },
		Undone: func(tx *gorm.DB, run *powerRun) (bool, error) {
			if run.Operation.Failure.Step == stepPowerOn {
				return false, leaveAtRest(tx, run.Subject(), run.State.From, false)
			}
			return false, admission.Leave(tx, db.Server{ID: run.Subject()})
		},
	}
}
