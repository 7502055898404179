package admission

import (
	"cmp"
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Require is RequireState and then RequireHost.
func (e *Request) Require(op *operation.Operation) error {
	if err := e.RequireState(op); err != nil {
		return err
	}
	_, err := e.RequireHost(op)
	return err
}

// RequireState refuses an operation unless the server is idle, and in a state that the descriptor allows.
func (e *Request) RequireState(op *operation.Operation) error {
	s := &e.Server
	switch {
	case s.TaskState != cloud.NoTask:
		return e.refuse(op, "it is in task_state %s (status %s)", s.TaskState, s.Status())
	case s.OperationID != 0: // A confirm and a repair show no task state.
		return e.refuseWhile(op, e.Tx.Where("id = ?", s.OperationID))
	case !op.Allows(s.VMState):
		return e.refuse(op, "it is in vm_state %s (status %s)", s.VMState, s.Status())
	case op.BesideBackground:
		return nil
	}
	return e.refuseWhile(op, Background(e.Tx).Where("subject = ?", s.ID))
}

// refuseWhile refuses op if the query finds another operation. So does a server that names an operation which is gone.
func (e *Request) refuseWhile(op *operation.Operation, others *gorm.DB) error {
	other, err := db.One[operationdb.Operation](others.Select("id", "action"), nil)
	switch {
	case err != nil || other.ID == 0 && e.Server.OperationID == 0:
		return err
	case other.Action == cloud.ActionConfirm:
		return e.refuse(op, "its resize is being confirmed")
	case other.Action == cloud.ActionRepair:
		return e.refuse(op, "it is being repaired")
	}
	return e.refuse(op, "its %s is under way", cmp.Or(other.Action, "last operation"))
}

func (e *Request) refuse(op *operation.Operation, reason string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "Cannot '%s' instance %s while %s.",
		op.Action, e.Server.ID, fmt.Sprintf(reason, args...))
}

// RequireHost applies the descriptor's policy for a host that is down, and returns the server's host.
func (e *Request) RequireHost(op *operation.Operation) (hostdb.Host, error) {
	if op.HostDown == operation.Allow {
		return hostdb.Host{}, nil
	}
	if err := e.RequireBuilt(op); err != nil {
		return hostdb.Host{}, err
	}
	host, err := e.RequireUp(op, "host", e.Server.Host)
	if op.HostDown == operation.AllowIfForcedDown && host.ForcedDown {
		return host, nil
	}
	return host, err
}

// RequireBuilt refuses an operation on a server that never got a guest.
func (e *Request) RequireBuilt(op *operation.Operation) error {
	if e.Server.Host == "" {
		return fault.New(fault.Conflict, "Cannot '%s' instance %s, whose build failed: it has no guest. Delete it.",
			op.Action, e.Server.ID)
	}
	return nil
}

// RequireUp refuses an operation that needs a host which is down. role says what the host is to the server.
func (e *Request) RequireUp(op *operation.Operation, role, name string) (hostdb.Host, error) {
	host, err := hosts.Get(e.Tx, name)
	if err != nil || host.Up() {
		return host, err
	}
	how, next := "down", "Bring it back, or make sure that it is powered off and run `ferry host force-down "+
		name+"`; then"
	if host.ForcedDown {
		how, next = "forced down", "If it is back, run `ferry host force-down "+name+" --undo`; otherwise"
	}
	forAdmin := e.refuse(op, "its %s, %s, is %s", role, name, how).Message
	return host, e.refuse(op, "its %s is down", role).WithDetail("%s %s %s.", forAdmin, next, e.deadHostAdvice(name))
}

// deadHostAdvice is what an administrator can do with the server once that host is forced down.
func (e *Request) deadHostAdvice(host string) string {
	const evacuate = "`ferry server evacuate` restarts the server on another host"
	switch {
	case host != e.Server.Host:
		return "confirm the move"
	case e.Server.VMState == cloud.Resized:
		return evacuate + " that sees its disks, and a revert goes back to a former host that is up"
	}
	return evacuate
}

// RequireUnlocked refuses all but administrators while a server is locked.
func RequireUnlocked(s *serverdb.Server, caller cloud.Caller) error {
	if s.LockedBy != "" && !caller.Admin() {
		return fault.New(fault.Conflict, "Instance %s is locked by its %s: %s.",
			s.ID, s.LockedBy, *cmp.Or(s.LockedReason, new("no reason was given")))
	}
	return nil
}
