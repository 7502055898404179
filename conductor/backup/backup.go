// Package backup makes, verifies, restores and deletes backups, runs their schedules, and keeps their records
// in step with the store. Not for import by other programs.
package backup

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/lifecycle"
	"github.com/ferry/ferry/conductor/rebuild"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
)

// Service admits and runs the work on backups.
type Service struct {
	*admission.Gate
	agents     *agents.Client
	lifecycles *lifecycle.Service
	rebuilds   *rebuild.Service
	store      *backupstore.Store
	log        *slog.Logger
	// replyTimeout is how long a request may wait for the store, so that its reply is still in time.
	replyTimeout time.Duration

	create *runner.Workflow[createState]
	verify *runner.Workflow[verifyState]
	delete *runner.Workflow[deleteState]

	verifying, importing *semaphore.Weighted
	// wake starts the next pass over the schedules at once.
	wake wakeup.Signal
}

// New registers the workflows with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, lifecycles *lifecycle.Service, rebuilds *rebuild.Service,
	cfg config.Config, log *slog.Logger,
) *Service {
	s := &Service{
		Gate: gate, agents: agents, lifecycles: lifecycles, rebuilds: rebuilds, store: backupstore.Open(cfg.Backup),
		log: log, replyTimeout: cfg.Bus.ResponseTimeout.Duration / 3, wake: wakeup.New(),
		verifying: semaphore.NewWeighted(verificationsAtOnce), importing: semaphore.NewWeighted(1),
	}
	s.create = runner.Register(gate.Runner, s.createWorkflow())
	s.verify = runner.Register(gate.Runner, s.verifyWorkflow())
	s.delete = runner.Register(gate.Runner, s.deleteWorkflow())
	return s
}

func (s *Service) requireStore() error {
	if s.store.Configured() {
		return nil
	}
	return fault.New(fault.Conflict, "This cloud has no backup store. An administrator must set backup.store.")
}

// inTime calls use for a request that is waiting for its reply.
func (s *Service) inTime(ctx context.Context, use func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.replyTimeout)
	defer cancel()
	err := use(ctx)
	switch cause := fault.From(err); {
	case err != nil && ctx.Err() != nil:
		return fault.Hide(fault.Unavailable, "the backup store did not answer in time", err)
	case fault.Is(err, fault.Refused): // That kind has no HTTP status of its own.
		return &fault.Error{Kind: fault.Unavailable, Message: cause.Message, Detail: cause.Detail}
	}
	return err
}
