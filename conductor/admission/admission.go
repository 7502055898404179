// Package admission decides whether an operation may begin, and gives it its server in the transaction that stores
// it. One operation holds a server at a time. Not for import by other programs.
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
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// Gate admits operations.
type Gate struct {
	DB     *db.DB
	Runner *runner.Runner

	creating projectQueues
}

// Request is one request about one server, while it is being admitted.
type Request struct {
	Tx     *gorm.DB
	Server serverdb.Server
	Caller cloud.Caller
	// Operation is set by Start.
	Operation operationdb.Operation

	runner *runner.Runner
}

// Admit takes the server's row and calls admit, which may Start an operation. A request that has been
// admitted before succeeds without it. A locked server admits administrators alone.
func (g *Gate) Admit(ctx context.Context, request wire.ServerRequest, admit func(*Request) error) error {
	return g.AdmitEvenLocked(ctx, request, unlessLocked(admit))
}

func unlessLocked(admit func(*Request) error) func(*Request) error {
	return func(e *Request) error {
		if err := RequireUnlocked(&e.Server, e.Caller); err != nil {
			return err
		}
		return admit(e)
	}
}

// AdmitEvenLocked is Admit for the changes that a lock does not guard.
func (g *Gate) AdmitEvenLocked(ctx context.Context, request wire.ServerRequest, admit func(*Request) error) error {
	return g.commit(ctx, request.Caller, func(e *Request) (err error) {
		e.Server, err = servers.Get(db.Locked(e.Tx), request.Caller, request.ServerID)
		if err != nil {
			return err
		}
		return e.unlessRepeated(admit)
	})
}

// AdmitAll is Admit for several servers, which are all admitted or none.
func (g *Gate) AdmitAll(
	ctx context.Context, caller cloud.Caller, serverIDs []string, admit func(*Request) error,
) error {
	entries := make([]*Request, len(serverIDs))
	err := g.DB.Tx(ctx, func(tx *gorm.DB) (err error) {
		for i, id := range slices.Sorted(slices.Values(serverIDs)) {
			entries[i] = &Request{Tx: tx, Caller: caller, runner: g.Runner}
			entries[i].Server, err = servers.Get(db.Locked(tx), caller, id)
			if err != nil {
				return err
			}
		}
		for i := 0; i < len(entries) && err == nil; i++ {
			err = entries[i].unlessRepeated(unlessLocked(admit))
		}
		return err
	})
	for _, e := range entries {
		if err == nil && e.Operation.ID != 0 {
			g.Runner.Launch(e.Operation)
		}
	}
	return err
}

// Preview is Admit with no lock and no transaction, for the checks that come before scheduling.
func (g *Gate) Preview(ctx context.Context, request wire.ServerRequest, check func(*Request) error) (err error) {
	e := &Request{Tx: g.DB.Read(ctx), Caller: request.Caller}
	e.Server, err = servers.Get(e.Tx, request.Caller, request.ServerID)
	if err != nil {
		return err
	}
	return e.unlessRepeated(unlessLocked(check))
}

// Create is Admit for the servers that draft describes, all of which are stored or none. It runs
// draft under the lock of the project's quota. firstID tells whether the request has been admitted before.
func (g *Gate) Create(
	ctx context.Context, caller cloud.Caller, firstID string,
	draft func(*gorm.DB) ([]serverdb.Server, error), admit func(*Request) error,
) error {
	defer g.creating.join(caller.ProjectID)()
	var started []operationdb.Operation
	err := g.DB.Tx(ctx, func(tx *gorm.DB) error {
		started = nil
		if err := quotas.Hold(tx, caller.ProjectID); err != nil {
			return err
		}
		if repeated, err := db.Exists[serverdb.Server](tx.Where("id = ?", firstID)); err != nil || repeated {
			return err
		}
		drafts, err := draft(tx)
		for i := 0; i < len(drafts) && err == nil; i++ {
			e := &Request{Tx: tx, Server: drafts[i], Caller: caller, runner: g.Runner}
			err = tx.Create(&e.Server).Error
			if err == nil {
				err = admit(e)
			}
			started = append(started, e.Operation)
		}
		return err
	})
	for i := 0; i < len(started) && err == nil; i++ {
		g.Runner.Launch(started[i])
	}
	return err
}

func (g *Gate) commit(ctx context.Context, caller cloud.Caller, admit func(*Request) error) error {
	var e *Request
	err := g.DB.Tx(ctx, func(tx *gorm.DB) error {
		e = &Request{Tx: tx, Caller: caller, runner: g.Runner}
		return admit(e)
	})
	if err == nil && e.Operation.ID != 0 {
		g.Runner.Launch(e.Operation)
	}
	return err
}

func (e *Request) requestID() string { return requestid.From(e.Tx.Statement.Context) }

// Origin names the server and the request, for work that is left for later.
func (e *Request) Origin() operationdb.Operation {
	return operationdb.Operation{
		Subject: e.Server.ID, RequestID: e.requestID(), UserID: e.Caller.UserID, ProjectID: e.Caller.ProjectID,
	}
}

func (e *Request) unlessRepeated(admit func(*Request) error) error {
	repeated, err := db.Exists[operationdb.Operation](e.Tx.Where("subject = ? AND request_id = ?",
		e.Server.ID, e.requestID()))
	if err != nil || repeated {
		return err
	}
	return admit(e)
}

// Start stores an operation, and gives it the server.
func Start[S any](e *Request, w *runner.Workflow[S], op *operation.Operation, state S) (err error) {
	e.Server.Generation++
	row := e.Origin()
	row.Action, row.Generation = op.Action, e.Server.Generation
	e.Operation, err = runner.Start(e.Tx, e.runner, w, row, state)
	if err != nil {
		return err
	}
	e.Server.OperationID, e.Server.TaskState = e.Operation.ID, op.Task
	return db.Update(e.Tx, &e.Server, "generation", "operation_id", "task_state")
}

// Record records an action that is over once the transaction commits. Users do not see one with no name.
func (e *Request) Record(action cloud.Action) error {
	return e.Tx.Create(&operationdb.Operation{
		Kind:       operation.EditKind,
		Action:     action,
		Subject:    e.Server.ID,
		Generation: e.Server.Generation,
		State:      operationdb.Done,
		FinishedAt: new(db.Now()),
		RequestID:  e.requestID(),
		UserID:     e.Caller.UserID,
		ProjectID:  e.Caller.ProjectID,
	}).Error
}

// Release frees the server for the next operation, and writes the other columns named with it.
func Release(tx *gorm.DB, server serverdb.Server, columns ...string) error {
	server.OperationID, server.TaskState = 0, cloud.NoTask
	return db.Update(tx, &server, append(columns, "operation_id", "task_state")...)
}

// SetTask shows what is being done to a server.
func SetTask(tx *gorm.DB, serverID string, task cloud.TaskState) error {
	return db.Update(tx, &serverdb.Server{ID: serverID, TaskState: task}, "task_state")
}
