package nic

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Switch takes a server's port from its bridge to OVN. It succeeds only once that is done.
func (s *Service) Switch(ctx context.Context, r wire.InterfaceRequest) error {
	deadline := time.Now().Add(s.patience())
	err := s.admit(ctx, r.ServerRequest, operation.SwitchInterface, func(req *admission.Request) error {
		return s.admitSwitch(req, r.PortID)
	})
	if err != nil {
		return err
	}
	op, err := s.AwaitOwn(ctx, r.ServerID, deadline)
	if err == nil && op.ID != 0 && op.State != operationdb.Done {
		return failureOf(op)
	}
	return err
}

func (s *Service) admitSwitch(req *admission.Request, portID string) error {
	op := operation.SwitchInterface
	at, err := stateOf(req, portID)
	if err != nil || at.NIC.UnderOVN() {
		return err
	} else if at.Host == "" {
		return cmp.Or(leaveBridge(req.Tx, &at), req.Record(op.Action))
	}
	port, err := networks.GetPort(req.Tx, networks.Ferry, portID)
	if err != nil {
		return err
	}
	if port.Settings, err = networks.SettingsUnderOVN(req.Tx, port); err != nil {
		return err
	}
	at.Bridged, at.NIC = at.NIC, port.Device().NIC()
	at.NIC.Tag = at.Bridged.Tag
	host, err := requireHost(req, op)
	if err != nil {
		return err
	} else if err := requireConnected(req, op, host, at.NIC); err != nil {
		return err
	}
	return cmp.Or(networkdb.Touch(req.Tx, networkdb.KindPort, portID), admission.Start(req, s.switchOver, op, at))
}

// switchWorkflow tells OVN of the port last. Before that, OVN would draw the port's traffic away from a guest that may
// have to stay on the bridge.
func (s *Service) switchWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.SwitchInterface.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepPlugInterface, Host: (*state).host, Do: s.plugIntoOVN,
			Undo: func(ctx context.Context, run *run) error { return s.putBack(ctx, run, run.State.Bridged) },
		}},
		Done: func(tx *gorm.DB, run *run) error {
			if err := release(tx, run); err != nil {
				return err
			}
			return leaveBridge(tx, &run.State)
		},
		Undone: undoneBy(release),
	}
}

func (s *Service) plugIntoOVN(ctx context.Context, run *run) error {
	if err := s.ovn.Await(ctx, run.State.PortID); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fault.Hide(fault.Conflict, "OVN does not answer, so the guest would have no connection", err)
	}
	return s.plug(ctx, run)
}

func leaveBridge(tx *gorm.DB, at *state) error {
	if err := networkdb.Lock(tx); err != nil {
		return err
	}
	port, err := networks.GetPort(tx, networks.Ferry, at.PortID)
	if err != nil {
		return err
	}
	return networks.LeaveBridge(tx, &port, at.Host)
}
