// Package tidy clears away copies that will never be the guest again. It does not hold their servers,
// so a host that is away, or cannot delete a file, keeps nobody waiting. Not for import by other programs.
package tidy

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const kind = "tidy"

// Chore is a copy to retire, and the stored state of doing so.
type Chore struct {
	Host string `json:"host"`
	wire.Retirement
	// Disown gives an adopted domain back to its old owner instead, untouched.
	Disown bool `json:"disown,omitempty"`
}

// Service runs chores.
type Service struct {
	db       *db.DB
	runner   *runner.Runner
	agents   *agents.Client
	workflow *runner.Workflow[Chore]
}

// New registers the workflow.
func New(database *db.DB, r *runner.Runner, agents *agents.Client) *Service {
	s := &Service{db: database, runner: r, agents: agents}
	s.workflow = runner.Register(r, &runner.Workflow[Chore]{
		Kind:  kind,
		Steps: []runner.Step[Chore]{{Name: "retire", Host: func(c *Chore) string { return c.Host }, Decided: true, Do: s.retire}},
	})
	return s
}

// Later records the decision in the caller's transaction. origin names the server and the request.
func (s *Service) Later(tx *gorm.DB, origin db.Operation, chore Chore) error {
	return runner.Leave(tx, s.runner, s.workflow, db.Operation{
		Subject: origin.Subject, RequestID: origin.RequestID, UserID: origin.UserID, ProjectID: origin.ProjectID,
	}, chore)
}

func (s *Service) retire(ctx context.Context, run *runner.Run[Chore]) error {
	host := run.State.Host
	untilRemoved := agents.Vigil{
		Advice: "start its agent, or, if it will never return, run `ferry host remove " + host + "`",
		GiveUp: func(ctx context.Context, _ time.Duration) error {
			if _, err := hosts.Get(s.db.Read(ctx), host); fault.Is(err, fault.NotFound) {
				return err
			}
			return nil
		},
	}
	for overtaken := run.Operation.Generation == 0; ; overtaken = true {
		if overtaken {
			if err := run.Update(ctx, takeGeneration); err != nil {
				return err
			}
		}
		var err error
		if chore := run.State; chore.Disown {
			_, err = agents.Keep(ctx, s.agents, run, host, wire.Disown, chore.CopyRef, untilRemoved)
		} else {
			_, err = agents.Keep(ctx, s.agents, run, host, wire.Retire, chore.Retirement, untilRemoved)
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
func takeGeneration(tx *gorm.DB, run *runner.Run[Chore]) error {
	server, err := db.One[db.Server](db.Locked(tx).Where("id = ?", run.Subject()), db.ErrNoRow)
	if err != nil {
		return err
	}
	if busy, err := db.Exists[db.Operation](tx.Where("subject = ? AND state IN ? AND kind <> ?", server.ID, db.Unfinished, kind)); err != nil {
		return err
	} else if busy {
		return fault.New(fault.Conflict, "waiting for the server's operation to end")
	}
	run.Operation.Generation = server.Generation + 1
	return tx.Model(&server).UpdateColumn("generation", run.Operation.Generation).Error
}
