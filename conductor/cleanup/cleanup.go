// Package cleanup removes copies that will never be the guest again. A cleanup does not hold its server, so a host
// that is down, or cannot delete a file, keeps nobody waiting. Not for import by other programs.
package cleanup

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Task is a copy to retire, and the stored state of doing so.
type Task struct {
	Host string `json:"host"`
	wire.RetireArgs
	// Disown gives an adopted domain back to its old owner instead, untouched.
	Disown bool `json:"disown,omitempty"`
}

// Service runs chores.
type Service struct {
	db       *db.DB
	runner   *runner.Runner
	agents   *agents.Client
	workflow *runner.Workflow[Task]
}

// New registers the workflow.
func New(database *db.DB, r *runner.Runner, agents *agents.Client) *Service {
	s := &Service{db: database, runner: r, agents: agents}
	s.workflow = runner.Register(r, &runner.Workflow[Task]{
		Kind: operation.Cleanup.Kind,
		Steps: []runner.Step[Task]{
			{Name: operation.StepRetire, Host: func(c *Task) string { return c.Host }, Decided: true, Do: s.retire},
		},
	})
	return s
}

// Schedule records the decision in the caller's transaction. origin names the server and the request.
func (s *Service) Schedule(tx *gorm.DB, origin operationdb.Operation, task Task) error {
	return runner.Enqueue(tx, s.runner, s.workflow, operationdb.Operation{
		Subject: origin.Subject, RequestID: origin.RequestID, UserID: origin.UserID, ProjectID: origin.ProjectID,
	}, task)
}

func (s *Service) retire(ctx context.Context, run *runner.Run[Task]) error {
	host := run.State.Host
	for overtaken := run.Operation.Generation == 0; ; overtaken = true {
		if overtaken {
			if err := run.Update(ctx, takeGeneration); err != nil {
				return err
			}
		}
		var err error
		if task := run.State; task.Disown {
			_, err = agents.RunTask(ctx, s.agents, run, host, wire.Disown, task.CopyRef, agents.UntilRemoved())
		} else {
			_, err = agents.RunTask(ctx, s.agents, run, host, wire.Retire, task.RetireArgs, agents.UntilRemoved())
		}
		if fault.Is(err, fault.NotFound) {
			return runner.Tolerate(err)
		} else if !fault.Is(err, fault.Stale) {
			return err
		}
	}
}

// takeGeneration puts the chore after all that has been asked of the server. It waits for a moment
// with no other operation, whose tasks would be refused from then on.
func takeGeneration(tx *gorm.DB, run *runner.Run[Task]) error {
	server, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", run.Subject()), db.ErrNoRow)
	if err != nil {
		return err
	}
	if busy, err := db.Exists[operationdb.Operation](tx.Where("subject = ? AND state IN ? AND kind <> ?",
		server.ID, operationdb.Unfinished, operation.Cleanup.Kind)); err != nil {
		return err
	} else if busy {
		return fault.New(fault.Conflict, "waiting for the server's operation to end")
	}
	run.Operation.Generation = server.Generation + 1
	return tx.Model(&server).UpdateColumn("generation", run.Operation.Generation).Error
}
