// Package admission decides whether an operation may begin, and assigns the server to it in the transaction
// that stores it. One operation holds a server at a time. Not for import by other programs.
package admission

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// Gate admits operations.
type Gate struct {
	DB     *db.DB
	Runner *runner.Runner
	// Superseded runs in the transaction in which SupersedeAll ends some operations.
	Superseded func(tx *gorm.DB, operationIDs []int64, cause *fault.Error) error

	creating projectQueues
}

// Request is one request about one server, while it is being admitted.
type Request struct {
	Tx     *gorm.DB
	Server serverdb.Server
	Caller cloud.Caller
	// Operation is set by Start.
	Operation operationdb.Operation

	gate *Gate
}

// Admit locks the server's row and calls admit, which may Start an operation. A request that has been
// admitted before succeeds without that call. If the server is locked through the API, only administrators
// are admitted.
func (g *Gate) Admit(ctx context.Context, request wire.ServerRequest, admit func(*Request) error) error {
	return g.AdmitEvenLocked(ctx, request, unlessLocked(admit))
}

func unlessLocked(admit func(*Request) error) func(*Request) error {
	return func(req *Request) error {
		if err := servers.RequireUnlocked(&req.Server, req.Caller); err != nil {
			return err
		}
		return admit(req)
	}
}

// AdmitEvenLocked is Admit for the changes that a server's lock does not prevent.
func (g *Gate) AdmitEvenLocked(ctx context.Context, request wire.ServerRequest, admit func(*Request) error) error {
	return g.commit(ctx, request.Caller, func(req *Request) (err error) {
		req.Server, err = servers.Get(db.Locked(req.Tx), request.Caller, request.ServerID)
		if err != nil {
			return err
		}
		return req.unlessRepeated(admit)
	})
}

// AdmitAll is Admit for several servers, which are all admitted or none.
func (g *Gate) AdmitAll(
	ctx context.Context, caller cloud.Caller, serverIDs []string, admit func(*Request) error,
) error {
	requests := make([]*Request, len(serverIDs))
	err := g.DB.Tx(ctx, func(tx *gorm.DB) (err error) {
		// The rows are locked in the order of their ids, so that two batches cannot deadlock.
		for i, id := range slices.Sorted(slices.Values(serverIDs)) {
			requests[i] = &Request{Tx: tx, Caller: caller, gate: g}
			requests[i].Server, err = servers.Get(db.Locked(tx), caller, id)
			if err != nil {
				return err
			}
		}
		for i := 0; i < len(requests) && err == nil; i++ {
			err = requests[i].unlessRepeated(unlessLocked(admit))
		}
		return err
	})
	for _, req := range requests {
		if err == nil && req.Operation.ID != 0 {
			g.Runner.Launch(req.Operation)
		}
	}
	return err
}

// Preview is Admit with no lock and no transaction, for the checks that come before scheduling.
func (g *Gate) Preview(ctx context.Context, request wire.ServerRequest, check func(*Request) error) (err error) {
	req := &Request{Tx: g.DB.Read(ctx), Caller: request.Caller}
	req.Server, err = servers.Get(req.Tx, request.Caller, request.ServerID)
	if err != nil {
		return err
	}
	return req.unlessRepeated(unlessLocked(check))
}

// Create is Admit for the new servers that draft describes, all of which are stored or none. It runs draft
// under the lock of the project's quota. If a server with firstID exists, the request has been admitted
// before.
func (g *Gate) Create(
	ctx context.Context, caller cloud.Caller, firstID string,
	draft func(*gorm.DB) ([]serverdb.Server, error), admit func(*Request) error,
) error {
	defer g.creating.join(caller.ProjectID)()
	var started []operationdb.Operation
	err := g.DB.Tx(ctx, func(tx *gorm.DB) error {
		started = nil
		if err := quotas.Lock(tx, caller.ProjectID); err != nil {
			return err
		}
		repeated, err := db.Exists[serverdb.Server](tx.Where("id = ?", firstID))
		if err != nil || repeated {
			return err
		}
		drafts, err := draft(tx)
		for i := 0; i < len(drafts) && err == nil; i++ {
			req := &Request{Tx: tx, Server: drafts[i], Caller: caller, gate: g}
			err = tx.Create(&req.Server).Error
			if err == nil {
				err = admit(req)
			}
			started = append(started, req.Operation)
		}
		return err
	})
	for i := 0; i < len(started) && err == nil; i++ {
		g.Runner.Launch(started[i])
	}
	return err
}

func (g *Gate) commit(ctx context.Context, caller cloud.Caller, admit func(*Request) error) error {
	var req *Request
	err := g.DB.Tx(ctx, func(tx *gorm.DB) error {
		req = &Request{Tx: tx, Caller: caller, gate: g}
		return admit(req)
	})
	if err == nil && req.Operation.ID != 0 {
		g.Runner.Launch(req.Operation)
	}
	return err
}

func (req *Request) requestID() string { return requestid.From(req.Tx.Statement.Context) }

// NewOperation names the server and the request, for work that is left for later.
func (req *Request) NewOperation() operationdb.Operation {
	return operationdb.Operation{
		Subject: req.Server.ID, RequestID: req.requestID(), UserID: req.Caller.UserID, ProjectID: req.Caller.ProjectID,
	}
}

func (req *Request) unlessRepeated(admit func(*Request) error) error {
	repeated, err := db.Exists[operationdb.Operation](req.Tx.Where("subject = ? AND request_id = ?",
		req.Server.ID, req.requestID()))
	if err != nil || repeated {
		return err
	}
	return admit(req)
}

// Start stores an operation, and makes it the one that holds the server.
func Start[S any](req *Request, w *runner.Workflow[S], op *operation.Operation, state S) (err error) {
	req.Server.Generation++
	row := req.NewOperation()
	row.Action, row.Generation = op.Action, req.Server.Generation
	req.Operation, err = runner.Start(req.Tx, req.gate.Runner, w, row, state)
	if err != nil {
		return err
	}
	req.Server.OperationID, req.Server.TaskState = req.Operation.ID, op.Task
	return db.Update(req.Tx, &req.Server, "generation", "operation_id", "task_state")
}

// Record records an action that is over once the transaction commits. An action with no name is hidden from
// users.
func (req *Request) Record(action cloud.Action) error {
	return req.Tx.Create(&operationdb.Operation{
		Kind:       operation.EditKind,
		Action:     action,
		Subject:    req.Server.ID,
		Generation: req.Server.Generation,
		State:      operationdb.Done,
		FinishedAt: new(db.Now()),
		RequestID:  req.requestID(),
		UserID:     req.Caller.UserID,
		ProjectID:  req.Caller.ProjectID,
	}).Error
}

// Release frees the server for the next operation. It writes the named columns in the same update.
func Release(tx *gorm.DB, server serverdb.Server, columns ...string) error {
	server.OperationID, server.TaskState = 0, cloud.NoTask
	return db.Update(tx, &server, append(columns, "operation_id", "task_state")...)
}

// SetTask sets the server's task_state.
func SetTask(tx *gorm.DB, serverID string, task cloud.TaskState) error {
	return db.Update(tx, &serverdb.Server{ID: serverID, TaskState: task}, "task_state")
}
