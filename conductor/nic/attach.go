package nic

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Attach gives a server a port, and returns its id. As in Nova, it waits for the outcome, unless the host is slow.
func (s *Service) Attach(ctx context.Context, r wire.AddInterfaceRequest) (portID string, _ error) {
	deadline := time.Now().Add(s.patience())
	err := s.admit(ctx, r.ServerRequest, operation.AttachInterface, func(req *admission.Request) (err error) {
		portID, err = s.admitAttach(req, r.Port)
		return err
	})
	if err != nil {
		return "", err
	}
	op, err := s.AwaitOwn(ctx, r.ServerID, deadline)
	if err != nil {
		return "", err
	}
	// A repeated request has not learnt the port's id, but that port is the server's last.
	port, err := db.One[serverdb.Port](
		s.DB.Read(ctx).Where(&serverdb.Port{ID: portID, ServerID: r.ServerID}).Order("position DESC"), nil)
	if err == nil && (port.ID == "" || op.State == operationdb.Undone) {
		err = failureOf(op)
	}
	return port.ID, err
}

func (s *Service) admitAttach(req *admission.Request, wanted cloud.PortRequest) (portID string, _ error) {
	op, server := operation.AttachInterface, &req.Server
	port, err := interfaces.Give(req.Tx, req.Caller, server, wanted)
	if err != nil {
		return "", err
	} else if server.Host == "" { // The unshelve chooses a host that has the network.
		return port.ID, req.Record(op.Action)
	}
	host, hostErr := requireHost(req, op)
	at, err := stateOf(req, port.ID)
	if err := cmp.Or(hostErr, err); err != nil {
		return "", err
	} else if err := requireConnected(req, op, host, at.NIC); err != nil {
		return "", err
	}
	// A real host that connects guests to any bridge connects them to none.
	if server.Running && host.Facts.Has(hosttrait.AnyBridge) &&
		host.Facts.HypervisorType != hostfacts.SimulatedHypervisor {
		return "", refuse(req, op, userModeRefusal)
	}
	return port.ID, cmp.Or(req.Tx.Model(&port).UpdateColumn("host", server.Host).Error,
		admission.Start(req, s.attach, op, at))
}

func (s *Service) attachWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind:  operation.AttachInterface.Kind,
		Steps: []runner.Step[state]{{Name: operation.StepPlugInterface, Host: (*state).host, Do: s.plug, Undo: s.undoPlug}},
		Done: func(tx *gorm.DB, run *run) error {
			return cmp.Or(release(tx, run), serverdb.PlaceNIC(tx, run.Subject(), run.State.NIC))
		},
		Undone: undoneBy(releaseAndFree),
	}
}

// undoPlug lets the attach go on if the guest has got the NIC after all, and will not give it back.
func (s *Service) undoPlug(ctx context.Context, run *run) error {
	err := s.unplug(ctx, run)
	if agents.Reported(err) && fault.Is(err, fault.Conflict) {
		return runner.ErrTookEffect
	}
	return err
}
