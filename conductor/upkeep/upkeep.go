// Package upkeep drains, restores and maintains hosts. Its one step is a loop over stored turns and
// trips, each of which records a phase before it acts, so any conductor can go on from anywhere.
// Not for import by other programs.
package upkeep

import (
	"errors"
	"log/slog"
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
	"github.com/ferry/ferry/internal/requestid"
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
	log      *slog.Logger
	workflow *runner.Workflow[stint]
}

// stint is the stored state of one start or resumption.
type stint struct {
	// Late means that it stopped at the terms' StopBy.
	Late bool `json:"late,omitempty"`
	// Failed holds the hosts that have failed and not yet passed, each with whether it had come past its drain.
	Failed map[string]bool `json:"failed,omitempty"`
}

// New registers the workflow with the runner of moves.
func New(moves *move.Service, node *rpc.Node, agents *agents.Client, jobs *hostjobs.Client, cfg config.Config, log *slog.Logger) *Service {
	s := &Service{db: moves.DB, runner: moves.Runner, node: node, agents: agents, moves: moves, jobs: jobs, cfg: cfg, log: log}
	s.workflow = runner.Register(s.runner, &runner.Workflow[stint]{
		Kind: "upkeep", Steps: []runner.Step[stint]{{Name: "work", Decided: true, Do: s.work}}, Done: conclude,
	})
	return s
}

func (s *Service) begin(tx *gorm.DB, u *db.Upkeep, by cloud.Caller, state stint) (db.Operation, error) {
	return runner.Start(tx, s.runner, s.workflow, db.Operation{
		Subject: u.UUID, RequestID: requestid.From(tx.Statement.Context), UserID: by.UserID, ProjectID: by.ProjectID,
	}, state)
}

func unfinishedTurns(tx *gorm.DB, upkeepID int64) *gorm.DB {
	return tx.Model(&db.Turn{}).Where("upkeep_id = ? AND phase NOT IN ?", upkeepID, cloud.TurnsOver)
}

func conclude(tx *gorm.DB, run *runner.Run[stint]) error {
	u, err := upkeeps.Get(db.Locked(tx), run.Subject())
	if err != nil {
		return err
	}
	left, err := db.All[db.Turn](unfinishedTurns(tx, u.ID).Order("position"))
	var problems []string
	for _, turn := range left {
		if turn.Problem != "" {
			problems = append(problems, turn.Host+": "+turn.Problem)
		}
	}
	switch u.Outcome = some(problems, "\n"); {
	case err != nil:
		return err
	case len(left) == 0:
		u.State = cloud.UpkeepDone
	case u.State == cloud.UpkeepCancelling:
		u.State, err = cloud.UpkeepCancelled, dropTrips(tx.Where("upkeep_id = ?", u.ID))
	case len(problems) > 0:
		u.State = cloud.UpkeepFailed
	case run.State.Late:
		u.State, u.Outcome = cloud.UpkeepPaused, "no host is started after "+u.Terms.StopBy.UTC().Format(time.RFC3339)
	default:
		u.State = cloud.UpkeepPaused
	}
	u.FinishedAt = new(db.Now())
	return errors.Join(err, db.Update(tx, &u, "state", "outcome", "finished_at"), tx.Model(&db.Turn{}).Where("upkeep_id = ?", u.ID).Update("waiting", "").Error)
}

// dropTrips ends the trips that were left under way for a host that was down, and that nobody will take up again.
func dropTrips(trips *gorm.DB) error {
	const problem = "The operation stopped following its move. See `ferry move list`, and confirm or revert the move if it awaits that."
	return trips.Where("phase IN ?", cloud.TripsUnderWay).Updates(&db.Trip{Phase: cloud.TripFailed, Problem: problem}).Error
}
