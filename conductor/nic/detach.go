package nic

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Detach admits the detachment of a port from a server.
func (s *Service) Detach(ctx context.Context, r wire.InterfaceRequest) error {
	op := operation.DetachInterface
	return s.admit(ctx, r.ServerRequest, op, func(req *admission.Request) error {
		server := &req.Server
		at, err := stateOf(req, r.PortID)
		switch {
		case err != nil:
			return err
		case server.Host == "":
			return cmp.Or(interfaces.Free(req.Tx, server.ID, r.PortID), req.Record(op.Action))
		case server.PausedState != "":
			return refuse(req, op, "it is %s, and only a guest that runs can release an interface. Let it run, or stop it",
				server.PausedState)
		case server.Running && at.NIC.Device.Bus == vm.UserNetworking:
			return refuse(req, op, userModeRefusal)
		}
		if _, err := requireHost(req, op); err != nil {
			return err
		}
		return admission.Start(req, s.detach, op, at)
	})
}

func (s *Service) detachWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.DetachInterface.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepUnplugInterface, Host: (*state).host, Do: s.unplug,
			Undo: func(ctx context.Context, run *run) error { return s.putBack(ctx, run, run.State.NIC) },
		}},
		Done:   releaseAndFree,
		Undone: undoneBy(release),
	}
}
