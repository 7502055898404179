package failover

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// failoverState is the stored state of a failover's operation. The rest is in failoverdb.
type failoverState struct {
	// FenceID is the fence to wait for, or 0 if the host was known to be off already.
	FenceID int64 `json:"fence_id,omitempty"`
	// OnWord means that an operator had forced the host down, so that the failover can do without a fence's proof.
	OnWord    bool `json:"on_word,omitempty"`
	AcceptLag bool `json:"accept_lag,omitempty"`
	// Outcome says why servers are left on the host.
	Outcome string `json:"outcome,omitempty"`
}

type failoverRun = runner.Run[failoverState]

// failoverWorkflow has no undo. Each evacuation is an operation of its own, and only a person turns a host on.
func (s *Service) failoverWorkflow() *runner.Workflow[failoverState] {
	return &runner.Workflow[failoverState]{
		Kind: operation.Failover.Kind,
		Steps: []runner.Step[failoverState]{
			{Name: operation.StepFence, Do: s.awaitProof, End: recordFenced},
			{Name: operation.StepEvacuate, Irreversible: true, Do: s.evacuateAll},
		},
		Done: func(tx *gorm.DB, run *failoverRun) error {
			f, err := failoverdb.Get(tx, run.Subject())
			if err != nil {
				return err
			}
			return finish(tx, f, run.State.ending(), run.State.Outcome)
		},
		Undone: func(tx *gorm.DB, run *failoverRun) (bool, error) {
			f, err := failoverdb.Get(tx, run.Subject())
			if err != nil {
				return false, err
			}
			return false, finish(tx, f, failoverdb.Failed, wire.Truncate(run.Operation.Failure.Cause.Error()))
		},
		Ended: func(run *failoverRun) {
			ending := run.State.ending()
			if run.Operation.State == operationdb.Undone {
				ending = failoverdb.Failed
			}
			metrics.Failovers.WithLabelValues(string(ending)).Inc()
		},
	}
}

func (state *failoverState) ending() failoverdb.State {
	if state.Outcome != "" {
		return failoverdb.Incomplete
	}
	return failoverdb.Done
}

// isOff reports whether what this failover rests on still holds. An operator's word was about one silence of the
// host, so it ends with the host's next heartbeat.
func (state *failoverState) isOff(f failoverdb.Failover, host hostdb.Host) bool {
	return host.ForcedDown && !host.Alive && (host.FenceID != 0 || state.OnWord && host.AliveUntil <= f.AliveUntil)
}

func (s *Service) awaitProof(ctx context.Context, run *failoverRun) (err error) {
	var fence fencedb.Fence
	if run.State.FenceID != 0 {
		fence, err = s.fences.Wait(ctx, run.State.FenceID)
	}
	f, findErr := failoverdb.Get(s.db.Read(ctx), run.Subject())
	host, hostErr := hosts.Get(s.db.Read(ctx), f.Host)
	switch err := cmp.Or(err, findErr, hostErr); {
	case err != nil || run.State.isOff(f, host):
		return err
	case fence.ID != 0 && fence.Failure() != nil:
		return fault.New(fault.Conflict, "%s could not be fenced, so nothing was started: %s", f.Host, fence.Failure())
	}
	return fault.New(fault.Conflict, "%s is no longer known to be off, so nothing was started", f.Host)
}

func recordFenced(tx *gorm.DB, run *failoverRun) error {
	return tx.Model(&failoverdb.Failover{}).Where("uuid = ?", run.Subject()).
		Updates(&failoverdb.Failover{State: failoverdb.Evacuating, FencedAt: new(db.Now())}).Error
}
