// Package failover decides that a silent host is dead, has it fenced, and evacuates its servers. Not for import by
// other programs.
package failover

import (
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/conductor/fencing"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/rpc"
)

// Service admits and runs failovers, and watches for hosts that need one.
type Service struct {
	db          *db.DB
	runner      *runner.Runner
	node        *rpc.Node
	fences      *fencing.Service
	evacuations *evacuation.Service
	cfg         config.Config
	log         *slog.Logger
	// downTime is conductor.service_down_time, from which every period in this package follows.
	downTime time.Duration
	workflow *runner.Workflow[failoverState]
	watch    watch
}

// New registers the workflow with the runner of evacuations.
func New(
	evacuations *evacuation.Service, fences *fencing.Service, node *rpc.Node, cfg config.Config, log *slog.Logger,
) *Service {
	s := &Service{
		db: evacuations.DB, runner: evacuations.Runner, node: node, fences: fences, evacuations: evacuations,
		cfg: cfg, log: log, downTime: cfg.Conductor.ServiceDownTime.Duration,
		watch: watch{judging: map[string]bool{}, held: map[string]hold{}},
	}
	for cause := range remedies {
		metrics.FailoverHeld.WithLabelValues(string(cause)) // This makes the series, so that it shows as 0.
	}
	s.workflow = runner.Register(s.runner, s.failoverWorkflow())
	return s
}

// begin stores a failover together with its fence, so that no host is powered off and then forgotten. The caller
// must have taken failoverdb.Lock, and then the lock of the host's row.
func (s *Service) begin(
	tx *gorm.DB, host hostdb.Host, f *failoverdb.Failover, state failoverState,
) (op operationdb.Operation, err error) {
	f.UUID, f.Host, f.RequestID = uuid.NewString(), host.Name, requestid.From(tx.Statement.Context)
	f.State, f.AliveUntil, f.LastHeard = failoverdb.Fencing, host.AliveUntil, host.ReportedAt
	if s.needsFence(host) {
		fence, err := s.fences.Start(tx, fencing.Request{
			Host: host.Name, Caller: f.Caller, Reason: "failover " + f.UUID, OnlyIfSilent: f.Automatic,
		})
		if err != nil {
			return op, err
		}
		state.FenceID = fence.ID
	}
	op, err = runner.Start(tx, s.runner, s.workflow, operationdb.Operation{
		Subject: f.UUID, RequestID: f.RequestID, UserID: f.Caller.UserID, ProjectID: f.Caller.ProjectID,
	}, state)
	if err != nil {
		return op, err
	}
	f.OperationID = op.ID
	return op, errors.Join(tx.Create(f).Error,
		audit.Record(tx, f.Caller, "failover.start", host.Name, strings.TrimSpace(f.UUID+" "+f.Evidence)))
}

// needsFence reports whether a host has a device, and no proof yet.
func (s *Service) needsFence(host hostdb.Host) bool {
	return host.FenceID == 0 && s.fences.RequireDevice(host.Name) == nil
}

// underWay asks the operation and not the record, which is left as it was if the operation is abandoned.
func underWay(query *gorm.DB, f failoverdb.Failover) (bool, error) {
	return db.Exists[operationdb.Operation](query.Where("id = ? AND state IN ?", f.OperationID, operationdb.Unfinished))
}

func finish(tx *gorm.DB, f failoverdb.Failover, state failoverdb.State, outcome string) error {
	f.State, f.Outcome, f.FinishedAt = state, outcome, new(db.Now())
	return errors.Join(db.Update(tx, &f, "state", "outcome", "finished_at"),
		audit.Record(tx, f.Caller, "failover."+string(state), f.Host, strings.TrimSpace(f.UUID+" "+outcome)))
}
