package admission

import (
	"cmp"
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Require is RequireState and then RequireHost.
func (req *Request) Require(op *operation.Operation) error {
	if err := req.RequireState(op); err != nil {
		return err
	}
	_, err := req.RequireHost(op)
	return err
}

// RequireState refuses an operation unless the server is idle, and in a state that the descriptor allows.
func (req *Request) RequireState(op *operation.Operation) error {
	s := &req.Server
	switch {
	case s.TaskState != cloud.NoTask:
		return req.refuse(op, "it is in task_state %s (status %s)", s.TaskState, s.Status())
	case s.OperationID != 0: // A confirm and a repair show no task state.
		return req.refuseWhile(op, req.Tx.Where("id = ?", s.OperationID))
	case !op.Allows(s.VMState):
		return req.refuse(op, "it is in vm_state %s (status %s)", s.VMState, s.Status())
	case op.BesideBackground:
		return nil
	}
	return req.refuseWhile(op, Background(req.Tx).Where("subject = ?", s.ID))
}

// refuseWhile refuses op if the query finds another operation. It also refuses op if the server names an
// operation that no longer exists.
func (req *Request) refuseWhile(op *operation.Operation, others *gorm.DB) error {
	other, err := db.One[operationdb.Operation](others.Select("id", "action"), nil)
	switch {
	case err != nil || other.ID == 0 && req.Server.OperationID == 0:
		return err
	case other.Action == cloud.ActionConfirm:
		return req.refuse(op, "its resize is being confirmed")
	case other.Action == cloud.ActionRepair:
		return req.refuse(op, "it is being repaired")
	}
	return req.refuse(op, "its %s is under way", cmp.Or(other.Action, "last operation"))
}

func (req *Request) refuse(op *operation.Operation, reason string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "Cannot '%s' instance %s while %s.",
		op.Action, req.Server.ID, fmt.Sprintf(reason, args...))
}

// RequireHost applies the descriptor's policy for a host that is down, and returns the server's host.
func (req *Request) RequireHost(op *operation.Operation) (hostdb.Host, error) {
	if op.HostDown == operation.Allow {
		return hostdb.Host{}, nil
	}
	if err := req.RequireBuilt(op); err != nil {
		return hostdb.Host{}, err
	}
	host, err := req.RequireUp(op, "host", req.Server.Host)
	if op.HostDown == operation.AllowIfForcedDown && host.ForcedDown {
		return host, nil
	}
	return host, err
}

// RequireBuilt refuses an operation on a server that never got a guest.
func (req *Request) RequireBuilt(op *operation.Operation) error {
	if req.Server.Host == "" {
		return fault.New(fault.Conflict, "Cannot '%s' instance %s, whose build failed: it has no guest. Delete it.",
			op.Action, req.Server.ID)
	}
	return nil
}

// RequireUp refuses an operation that needs a host which is down. role says what the host is to the server.
func (req *Request) RequireUp(op *operation.Operation, role, name string) (hostdb.Host, error) {
	host, err := hosts.Get(req.Tx, name)
	if err != nil || host.Up() {
		return host, err
	}
	how := "down"
	next := "Bring it back, or make sure that it is powered off and run `ferry host force-down " + name + "`; then"
	if host.ForcedDown {
		how, next = "forced down", "If it is back, run `ferry host force-down "+name+" --undo`; otherwise"
	}
	forAdmin := req.refuse(op, "its %s, %s, is %s", role, name, how).Message
	return host, req.refuse(op, "its %s is down", role).WithDetail("%s %s %s.", forAdmin, next, req.deadHostAdvice(name))
}

// deadHostAdvice is what an administrator can do with the server once that host is forced down.
func (req *Request) deadHostAdvice(host string) string {
	const evacuate = "`ferry server evacuate` restarts the server on another host"
	switch {
	case host != req.Server.Host:
		return "confirm the move"
	case req.Server.VMState == cloud.Resized:
		return evacuate + " that sees its disks, and a revert goes back to a former host that is up"
	}
	return evacuate
}
