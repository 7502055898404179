package volume

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// cleanupState names a copy to delete. A cleanup does not hold its volume, so a host that is down keeps nobody
// waiting.
type cleanupState struct {
	Host   string         `json:"host,omitempty"`
	Volume wire.VolumeRef `json:"volume"`
	// Whole means that no task can still be making the copy. Otherwise After is the subject of the operation that was.
	Whole bool   `json:"whole,omitempty"`
	After string `json:"after,omitempty"`
}

type cleanupRun = runner.Run[cleanupState]

func (s *Service) scheduleCleanup(tx *gorm.DB, v *volumedb.Volume, state cleanupState) error {
	return runner.Enqueue(tx, s.Runner, s.cleanup, operationdb.Operation{
		Subject: v.ID, RequestID: requestid.From(tx.Statement.Context), UserID: v.UserID, ProjectID: v.ProjectID,
	}, state)
}

func (s *Service) cleanupWorkflow() *runner.Workflow[cleanupState] {
	return &runner.Workflow[cleanupState]{
		Kind: operation.CleanupVolume.Kind,
		Steps: []runner.Step[cleanupState]{{
			Name: operation.StepDropVolume, Host: func(c *cleanupState) string { return c.Host }, Irreversible: true,
			Do: s.dropCopy,
		}},
	}
}

func (s *Service) dropCopy(ctx context.Context, run *cleanupRun) error {
	read, host, ref := s.DB.Read(ctx), run.State.Host, run.State.Volume
	policy := agents.UntilRemoved()
	if ref.Backend == cloud.RBDBackend {
		var err error
		if host, err = RBDHost(read, host); err != nil {
			return err
		}
		policy = agents.UntilSilent()
	} else if _, err := hosts.Get(read, host); fault.Is(err, fault.NotFound) {
		return runner.Tolerate(err)
	} else if run.State.Whole {
		_, err := agents.Ask(ctx, s.agents, host, wire.DropVolume, ref)
		return err
	}
	if err := run.Update(ctx, takeGeneration); err != nil {
		return err
	}
	_, err := agents.RunTask(ctx, s.agents, run, host, wire.DeleteVolume, ref, policy)
	return err
}

// takeGeneration orders the cleanup after every task that may be making the copy. It fails while the volume is held,
// because the agents would refuse that operation's tasks from then on.
func takeGeneration(tx *gorm.DB, run *cleanupRun) error {
	busy, err := db.Exists[serverdb.Server](tx.Where("id = ? AND operation_id <> 0", run.State.After))
	if err != nil {
		return err
	}
	v, err := Lock(tx, run.Subject())
	switch {
	case busy || v.OperationID != 0:
		return fault.New(fault.Conflict, "waiting for the operation on the volume or on its server to end")
	case fault.Is(err, fault.NotFound):
		// Only cleanups follow a deletion, and the clock orders those.
		run.Operation.Generation = db.Now().UnixMilli()
		return nil
	case err != nil:
		return err
	}
	v.Generation++
	run.Operation.Generation = v.Generation
	return volumedb.Update(tx, &v, "generation")
}
