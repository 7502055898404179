// Package maintenance runs host operations: drains, restores and maintenances. An operation has a stored task
// for each host and a stored record for each server's move. Both save their phase before they act, so any
// conductor can continue the work. Not for import by other programs.
package maintenance

import (
	"errors"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/rpc"
)

// Service admits and runs host operations.
type Service struct {
	db       *db.DB
	runner   *runner.Runner
	node     *rpc.Node
	agents   *agents.Client
	mover    *move.Service
	volumes  *volume.Service
	jobs     *hostjobs.Client
	cfg      config.Config
	log      *slog.Logger
	workflow *runner.Workflow[runState]
}

// runState is the stored state of one run of a host operation. Each start and each resume begins a new run.
type runState struct {
	// Late means that the run stopped because the options' StopBy had passed.
	Late bool `json:"late,omitempty"`
	// Failed holds the hosts that failed in an earlier run and have not finished since. The value is true if
	// the host failed after its drain.
	Failed map[string]bool `json:"failed,omitempty"`
}

// New registers the workflow with the runner of moves.
func New(
	moves *move.Service, node *rpc.Node, agents *agents.Client,
	jobs *hostjobs.Client, cfg config.Config, log *slog.Logger,
) *Service {
	s := &Service{
		db: moves.DB, runner: moves.Runner, node: node, agents: agents, mover: moves, jobs: jobs, cfg: cfg, log: log,
	}
	s.workflow = runner.Register(s.runner, &runner.Workflow[runState]{
		Kind: "upkeep", Steps: []runner.Step[runState]{{Name: "work", Irreversible: true, Do: s.work}}, Done: finish,
	})
	return s
}

func (s *Service) begin(
	tx *gorm.DB, hostOp *hostdb.Operation, by cloud.Caller, state runState,
) (operationdb.Operation, error) {
	return runner.Start(tx, s.runner, s.workflow, operationdb.Operation{
		Subject: hostOp.UUID, RequestID: requestid.From(tx.Statement.Context), UserID: by.UserID, ProjectID: by.ProjectID,
	}, state)
}

func unfinishedHostTasks(tx *gorm.DB, hostOpID int64) *gorm.DB {
	return tx.Model(&hostdb.HostTask{}).Where("upkeep_id = ? AND phase NOT IN ?", hostOpID, hostop.HostsFinished)
}

func finish(tx *gorm.DB, run *runner.Run[runState]) error {
	hostOp, err := hostops.Get(db.Locked(tx), run.Subject())
	if err != nil {
		return err
	}
	left, err := db.All[hostdb.HostTask](unfinishedHostTasks(tx, hostOp.ID).Order("position"))
	var problems []string
	for _, task := range left {
		if task.Problem != "" {
			problems = append(problems, task.Host+": "+task.Problem)
		}
	}
	hostOp.Outcome = joinFirst(problems, "\n")
	switch {
	case err != nil:
		return err
	case len(left) == 0:
		hostOp.State = hostop.Done
	case hostOp.State == hostop.Cancelling:
		hostOp.State, err = hostop.Cancelled, dropMoves(tx.Where("upkeep_id = ?", hostOp.ID))
	case len(problems) > 0:
		hostOp.State = hostop.Failed
	case run.State.Late:
		hostOp.State = hostop.Paused
		hostOp.Outcome = "no host is started after " + hostOp.Options.StopBy.UTC().Format(time.RFC3339)
	default:
		hostOp.State = hostop.Paused
	}
	hostOp.FinishedAt = new(db.Now())
	return errors.Join(err, db.Update(tx, &hostOp, "state", "outcome", "finished_at"), tx.Model(&hostdb.HostTask{}).
		Where("upkeep_id = ?", hostOp.ID).Update("waiting", "").Error)
}

// dropMoves fails the server moves that were left under way because a host was down, and that no resume will
// continue.
func dropMoves(serverMoves *gorm.DB) error {
	const problem = "The operation stopped following its move. See `ferry move list`, and confirm or revert the move if it awaits that."
	return serverMoves.Where("phase IN ?", hostop.MovesUnderWay).
		Updates(&hostdb.ServerMove{Phase: hostop.MoveFailed, Problem: problem}).Error
}
