// Package cleanup removes copies that will never be the guest again. A cleanup does not hold its server, so a
// host that is down, or cannot delete a file, keeps nobody waiting. Not for import by other programs.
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

// Task names a copy to delete or quarantine. It is also the stored state of the cleanup.
type Task struct {
	Host string `json:"host"`
	wire.RetireArgs
	// Disown gives an adopted domain back to its old owner untouched, instead of retiring it.
	Disown bool `json:"disown,omitempty"`
}

// Service runs cleanup tasks.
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
			{Name: operation.StepRetire, Host: func(c *Task) string { return c.Host }, Irreversible: true, Do: s.retire},
		},
	})
	return s
}

// Schedule stores a cleanup task in the caller's transaction. origin names the server and the request.
func (s *Service) Schedule(tx *gorm.DB, origin operationdb.Operation, task Task) error {
	return runner.Enqueue(tx, s.runner, s.workflow, operationdb.Operation{
		Subject: origin.Subject, RequestID: origin.RequestID, UserID: origin.UserID, ProjectID: origin.ProjectID,
	}, task)
}

// retire sends the task to the host. If the agent refuses it as stale, a newer operation has reached the host
// first, so the cleanup takes a new generation and tries again.
func (s *Service) retire(ctx context.Context, run *runner.Run[Task]) error {
	host := run.State.Host
	for needsGeneration := run.Operation.Generation == 0; ; needsGeneration = true {
		if needsGeneration {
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

// takeGeneration gives the cleanup the server's next generation, which orders it after every earlier task. It
// fails while the server has another operation, because the agents would refuse that operation's tasks from
// then on. The runner then retries the step.
func takeGeneration(tx *gorm.DB, run *runner.Run[Task]) error {
	server, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", run.Subject()), db.ErrNoRow)
	if err != nil {
		return err
	}
	busy, err := db.Exists[operationdb.Operation](tx.Where("subject = ? AND state IN ? AND kind <> ?",
		server.ID, operationdb.Unfinished, operation.Cleanup.Kind))
	if err != nil {
		return err
	} else if busy {
		return fault.New(fault.Conflict, "waiting for the server's operation to end")
	}
	run.Operation.Generation = server.Generation + 1
	return tx.Model(&server).UpdateColumn("generation", run.Operation.Generation).Error
}
