// Package upkeep drains, restores and maintains hosts. Its one step is a loop over stored turns and
// trips, each of which records a phase before it acts, so any conductor can go on from anywhere.
// Not for import by other programs.
package upkeep

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Service admits and runs upkeeps.
type Service struct {
	db       *db.DB
	runner   *runner.Runner
	node     *rpc.Node
	agents   *agents.Client
	moves    *move.Service
	jobs     *hostjobs.Client
	cfg      config.Config
	workflow *runner.Workflow[stint]
}

// stint is the stored state of one start or resumption.
type stint struct {
	// Late means that it stopped at the terms' StopBy.
	Late bool `json:"late,omitempty"`
}

// New registers the workflow with the runner of moves.
func New(moves *move.Service, node *rpc.Node, agents *agents.Client, jobs *hostjobs.Client, cfg config.Config) *Service {
	s := &Service{db: moves.DB, runner: moves.Runner, node: node, agents: agents, moves: moves, jobs: jobs, cfg: cfg}
	s.workflow = runner.Register(s.runner, &runner.Workflow[stint]{
		Kind: "upkeep", Steps: []runner.Step[stint]{{Name: "work", Decided: true, Do: s.work}}, Done: conclude,
	})
	return s
}

func (s *Service) begin(tx *gorm.DB, u *db.Upkeep, by cloud.Caller) (db.Operation, error) {
	return runner.Start(tx, s.runner, s.workflow, db.Operation{
		Subject: u.UUID, RequestID: requestid.From(tx.Statement.Context), UserID: by.UserID, ProjectID: by.ProjectID,
	}, stint{})
}

func conclude(tx *gorm.DB, run *runner.Run[stint]) error {
	u, err := upkeeps.Get(db.Locked(tx), run.Subject())
	if err != nil {
		return err
	}
	left, err := db.All[db.Turn](tx.Where("upkeep_id = ? AND phase <> ?", u.ID, cloud.TurnDone).Order("problem = '', position"))
	switch {
	case err != nil:
		return err
	case len(left) == 0:
		u.State = cloud.UpkeepDone
	case u.State == cloud.UpkeepCancelling:
		u.State = cloud.UpkeepCancelled
	case left[0].Problem != "":
		u.State, u.Outcome = cloud.UpkeepFailed, left[0].Host+": "+left[0].Problem
	case run.State.Late:
		u.State, u.Outcome = cloud.UpkeepPaused, "no host is started after "+u.Terms.StopBy.UTC().Format(time.RFC3339)
	default:
		u.State = cloud.UpkeepPaused
	}
	u.FinishedAt = new(db.Now())
	return errors.Join(db.Update(tx, &u, "state", "outcome", "finished_at"), tx.Model(&db.Turn{}).Where("upkeep_id = ?", u.ID).Update("waiting", "").Error)
}

// Steer pauses, resumes or cancels. A running upkeep first sees its moves and its commands to their ends.
func (s *Service) Steer(ctx context.Context, request wire.Steering) error {
	var op db.Operation
	err := s.db.Tx(ctx, func(tx *gorm.DB) error {
		u, err := upkeeps.Get(db.Locked(tx), request.ID)
		if op = (db.Operation{}); err != nil {
			return err
		}
		const running, paused, cancelled = cloud.UpkeepRunning, cloud.UpkeepPaused, cloud.UpkeepCancelled
		switch is, wish := u.State, request.Wish; {
		case is == wish, is == cloud.UpkeepPausing && wish == paused, is == cloud.UpkeepCancelling && wish == cancelled:
			return nil
		case is == running && wish == paused:
			u.State = cloud.UpkeepPausing
		case wish == cancelled && (is == running || is == cloud.UpkeepPausing):
			u.State = cloud.UpkeepCancelling
		case wish == cancelled && (is == paused || is == cloud.UpkeepFailed):
			u.State = cancelled
		case wish == running && (is == paused || is == cloud.UpkeepFailed):
			op, err = s.resume(tx, &u, request)
		default:
			return fault.New(fault.Conflict, "Operation %s is %s, so it cannot be made %s now.", u.UUID, is, wish)
		}
		return errors.Join(err, db.Update(tx, &u, "state", "terms", "outcome", "finished_at"))
	})
	if err == nil && op.ID != 0 {
		s.runner.Launch(op)
	}
	return err
}

// resume takes each host back to the proof that it is empty, since anything may have happened meanwhile.
func (s *Service) resume(tx *gorm.DB, u *db.Upkeep, request wire.Steering) (op db.Operation, err error) {
	left := func() *gorm.DB {
		return tx.Model(&db.Turn{}).Where("upkeep_id = ? AND phase <> ?", u.ID, cloud.TurnDone)
	}
	var names []string
	if err := left().Pluck("host", &names).Error; err != nil {
		return op, err
	}
	if err := s.requireFree(tx, u.ID, names); err != nil {
		return op, err
	}
	err = errors.Join(left().Update("problem", "").Error,
		left().Where("phase = ?", cloud.TurnScript).Update("phase", cloud.TurnDraining).Error,
		left().Where("phase = ?", cloud.TurnRebooting).Update("phase", cloud.TurnVerifying).Error)
	if err != nil {
		return op, err
	}
	if by := u.Terms.StopBy; request.StopBy != nil || by != nil && by.Before(time.Now()) {
		u.Terms.StopBy = request.StopBy
	}
	u.State, u.Outcome, u.FinishedAt = cloud.UpkeepRunning, "", nil
	return s.begin(tx, u, request.Caller)
}
