package nic

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// patience leaves a request that waits the time to be answered.
func (s *Service) patience() time.Duration { return s.cfg.Bus.ResponseTimeout.Duration / 2 }

func (s *Service) admit(
	ctx context.Context, r wire.ServerRequest, op *operation.Operation, fn func(*admission.Request) error,
) error {
	// A server that has no guest gets no operation, whose steps would wake the reconciler.
	defer s.ovn.Wake(ctx)
	return s.AdmitInTurn(ctx, r, s.patience(), func(req *admission.Request) error {
		if err := cmp.Or(servers.RequireUnlocked(&req.Server, r.Caller), req.RequireState(op)); err != nil {
			return err
		}
		return fn(req)
	})
}

// stateOf describes an operation on one of the server's ports.
func stateOf(req *admission.Request, portID string) (state, error) {
	server := &req.Server
	port, err := db.One[serverdb.Port](req.Tx.Where("id = ? AND server_id = ?", portID, server.ID),
		interfaces.NotAttached(server.ID, portID))
	return state{Host: server.Host, Copy: server.Copy, PortID: portID, NIC: port.NIC()}, err
}

func requireHost(req *admission.Request, op *operation.Operation) (hostdb.Host, error) {
	host, err := req.RequireHost(op)
	if err != nil {
		return host, err
	}
	return host, req.RequireTasks(host, string(wire.PlugInterface), string(wire.UnplugInterface))
}

func refuse(req *admission.Request, op *operation.Operation, reason string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "Cannot '%s' instance %s: %s.",
		op.Action, req.Server.ID, fmt.Sprintf(reason, args...))
}

const userModeRefusal = "its interfaces use user-mode networking, which cannot change while it runs. Stop it first"

// requireConnected refuses a NIC that the guest's host could not connect, or its standby's after a failover.
func requireConnected(req *admission.Request, op *operation.Operation, host hostdb.Host, nic vm.NIC) error {
	machine := vm.Machine{Extras: req.Server.Flavor.Extras}
	needs := hosttrait.Missing(machine.WithNIC(nic).Needs(), machine.Needs())
	if missing := hosttrait.Missing(needs, host.Facts.Offers); len(missing) > 0 {
		return refuse(req, op, "its host %s. Move the server to another host first", hosttrait.DescribeMissing(missing))
	}
	standbyHosts, err := db.All[hostdb.Host](
		req.Tx.Where("name IN (?)",
			req.Tx.Model(&standbydb.Standby{}).Select("host").Where("server_id = ?", req.Server.ID)))
	for _, other := range standbyHosts {
		if missing := hosttrait.Missing(needs, other.Facts.Offers); len(missing) > 0 {
			return refuse(req, op, "the host of its standby %s. Unprotect the server first, and protect it again afterwards",
				hosttrait.DescribeMissing(missing))
		}
	}
	return err
}

// failureOf says why an operation did not succeed.
func failureOf(op operationdb.Operation) error {
	title := operation.Of(op.Action).Title
	if op.Failure == nil {
		return fault.New(fault.Conflict, "%s has not finished; the server's history will say how it ended.", title)
	}
	const failed = "%s failed: %s."
	return fault.New(fault.Conflict, failed, title, op.Failure.Cause.For(false)).
		WithDetail(failed, title, op.Failure.Cause.For(true))
}
