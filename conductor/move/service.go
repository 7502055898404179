// Package move resizes and cold-migrates servers, and confirms or reverts those moves. A migration
// is a resize to the same flavor: there is one path. Not for import by other programs.
package move

import (
	"context"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs these operations.
type Service struct {
	*admission.Gate
	agents  *agents.Client
	placer  *placement.Placer
	cleanup *cleanup.Service
	cfg     config.Config
	jobs    *hostjobs.Client
	// admitting counts the requests for moves that have not been answered.
	admitting atomic.Int64

	move            *runner.Workflow[moveState]
	evacuate        *runner.Workflow[evacuationState]
	confirm, revert *runner.Workflow[decisionState]
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, placer: placer, cleanup: cleanups, cfg: cfg}
	startCounting()
	s.move = runner.Register(gate.Runner, s.moveWorkflow())
	s.evacuate = runner.Register(gate.Runner, s.evacuationWorkflow())
	s.confirm = runner.Register(gate.Runner, s.confirmWorkflow())
	s.revert = runner.Register(gate.Runner, s.revertWorkflow())
	return s
}

// endpoint is one of a move's two copies of the server, and what it claims.
type endpoint struct {
	Host   string          `json:"host"`
	Copy   string          `json:"copy"`
	Flavor cloud.Flavor    `json:"flavor"`
	Holds  cloud.Resources `json:"holds"`
}

func (s endpoint) ref() wire.CopyRef { return wire.CopyRef{Copy: s.Copy} }

// endpoints is what every operation of a move knows of it.
type endpoints struct {
	MoveID int64    `json:"move_id"`
	Old    endpoint `json:"old"`
	// New has no Host while another destination is being looked for.
	New        endpoint `json:"new"`
	WasRunning bool     `json:"was_running"`
	// Shared means that the hosts see one instance directory.
	Shared bool `json:"shared"`
	// Unqueued means that the move found its slots free when it was admitted.
	Unqueued bool `json:"unqueued,omitempty"`
	// WrittenOff lists the hosts that this operation no longer waits for.
	WrittenOff []string `json:"written_off,omitempty"`
}

// stacked reports whether the new copy is layers over the old one, so that no disk travels.
func (e *endpoints) stacked() bool { return e.inPlace() || e.Shared }

func (e *endpoints) inPlace() bool { return e.Old.Host == e.New.Host }

func (e *endpoints) setStatus(tx *gorm.DB, status cloud.MoveStatus) error {
	return db.Update(tx, &serverdb.Move{ID: e.MoveID, Status: status}, "status")
}

// keepClaim leaves the server charged for kept alone.
func keepClaim(tx *gorm.DB, serverID string, kept, dropped endpoint) error {
	if kept.Host == dropped.Host {
		return ledger.Shrink(tx, ledger.Claim{ServerID: serverID, Host: kept.Host, Holds: kept.Holds})
	}
	return ledger.Release(tx, serverID, dropped.Host)
}

// asServer is a server whose siteColumns say that this copy is the guest.
func (s endpoint) asServer(serverID string, running bool) serverdb.Server {
	return serverdb.Server{ID: serverID, Host: s.Host, Copy: s.Copy, Flavor: s.Flavor, Running: running}
}

func endpointColumns() []string { return []string{"host", "copy", "flavor", "running"} }

// setGuestCopy records which copy is the guest.
func setGuestCopy(tx *gorm.DB, serverID string, at endpoint, running bool) error {
	return db.Update(tx, new(at.asServer(serverID, running)), endpointColumns()...)
}

func (s endpoint) discardArgs() wire.DiscardArgs { return wire.DiscardArgs{CopyRef: s.ref()} }

// restore makes a sealed copy the guest again, and reports whether it is running.
func (s *Service) restore(ctx context.Context, step agents.Step, at endpoint, start bool) (running bool, err error) {
	result, err := agents.Run(ctx, s.agents, step, at.Host, wire.Restore, wire.RestoreArgs{CopyRef: at.ref(), Start: start})
	return start && err == nil && result.Problem == "", err
}

// merge is tolerated: a disk that keeps its layers is whole, and is merged when its guest next stops.
func (s *Service) merge(ctx context.Context, step agents.Step, at endpoint) error {
	_, err := agents.RunTask(ctx, s.agents, step, at.Host, wire.Merge, at.ref(), agents.UntilStalled(at.Host, 0))
	return runner.Tolerate(err)
}
