// Package snapshot takes and deletes a server's snapshots, and rolls it back to one. Not for import by other programs.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// MaxPerServer keeps a disk's chain short enough to read quickly, and far below libvirt's limit of 200 layers.
const MaxPerServer = 32

// Service admits and runs the operations on snapshots.
type Service struct {
	*admission.Gate
	agents *agents.Client
	cfg    config.Config

	take, delete, rollback *runner.Workflow[state]
}

// state is the stored state of each of those operations.
type state struct {
	Host string `json:"host"`
	Copy string `json:"copy"`
	// Snapshot is the one to take or to delete. A rollback takes one of what it replaces, and goes back To another.
	Snapshot string `json:"snapshot"`
	To       string `json:"to,omitempty"`
	Discard  bool   `json:"discard,omitempty"`
	// WasRunning is whether the guest ran before a rollback, and Running whether it does now.
	WasRunning bool          `json:"was_running,omitempty"`
	Running    bool          `json:"running,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	Repin      repin.Record  `json:"repin,omitzero"`
	// Result is that of the latest task.
	Result wire.SnapshotResult `json:"result,omitzero"`
}

type run = runner.Run[state]

func (s *state) host() string { return s.Host }

func (s *state) args() wire.SnapshotArgs {
	return wire.SnapshotArgs{CopyRef: wire.CopyRef{Copy: s.Copy}, Snapshot: s.Snapshot}
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, cfg: cfg}
	release := func(tx *gorm.DB, r *run) error { return admission.Release(tx, serverdb.Server{ID: r.Subject()}) }
	s.take = runner.Register(gate.Runner, &runner.Workflow[state]{
		Kind: operation.TakeSnapshot.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepTakeSnapshot, Host: (*state).host, End: recordTaken,
			Do: s.task(wire.TakeSnapshot), Undo: s.task(wire.DeleteSnapshot),
		}},
		Done: release,
		Undone: func(tx *gorm.DB, r *run) (bool, error) {
			return false, errors.Join(recordDeleted(tx, r), release(tx, r))
		},
	})
	s.delete = runner.Register(gate.Runner, &runner.Workflow[state]{
		Kind: operation.DeleteSnapshot.Kind, Steps: []runner.Step[state]{s.deleteStep(nil)},
	})
	s.rollback = runner.Register(gate.Runner, s.rollbackWorkflow())
	return s
}

func (s *Service) task(kind wire.TaskKind[wire.SnapshotArgs, wire.SnapshotResult]) func(context.Context, *run) error {
	return func(ctx context.Context, r *run) (err error) {
		r.State.Result, err = agents.RunTask(ctx, s.agents, r, r.State.Host, kind, r.State.args(), agents.WaitForever())
		return err
	}
}

func (s *Service) deleteStep(skip func(*state) bool) runner.Step[state] {
	return runner.Step[state]{
		Name: operation.StepDeleteSnapshot, Host: (*state).host, Irreversible: true, Skip: skip, End: recordDeleted,
		Do: func(ctx context.Context, r *run) error {
			err := s.task(wire.DeleteSnapshot)(ctx, r)
			if cause := r.State.Result.Unmerged; err == nil && cause != nil {
				return runner.Tolerate(fault.Hide(cause.Kind, "the snapshot is gone, but its space is not free yet", cause))
			}
			return err
		},
	}
}

// Create admits a snapshot.
func (s *Service) Create(ctx context.Context, request wire.SnapshotRequest) error {
	bytes, err := s.measure(ctx, request.ServerRequest, operation.TakeSnapshot)
	if err != nil {
		return err
	}
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		if err := req.Require(operation.TakeSnapshot); err != nil {
			return err
		}
		err := add(req, request.ID, request.Name, request.Description)
		if err == nil {
			err = s.charge(req, bytes)
		}
		if err != nil {
			return err
		}
		return admission.Start(req, s.take, operation.TakeSnapshot, stateOf(&req.Server, request.ID))
	})
}

func stateOf(server *serverdb.Server, snapshotID string) state {
	return state{Host: server.Host, Copy: server.Copy, Snapshot: snapshotID}
}

// measure asks the server's host what its snapshots would take with one more.
func (s *Service) measure(ctx context.Context, request wire.ServerRequest, op *operation.Operation) (int64, error) {
	var server serverdb.Server
	err := s.Preview(ctx, request, func(req *admission.Request) error {
		if err := req.RequireState(op); err != nil {
			return err
		}
		server = req.Server
		host, err := req.RequireHost(op)
		return cmp.Or(err, wire.RequireCapabilities(host.Name, host.Facts.AgentVersion,
			wire.TaskCapabilities(string(wire.TakeSnapshot)), host.Facts.Offers))
	})
	if err != nil || server.ID == "" {
		return 0, err
	}
	return agents.Ask(ctx, s.agents, server.Host, wire.MeasureSnapshot,
		wire.CopyQuery{GuestQuery: wire.GuestQuery{ServerID: server.ID}, CopyRef: wire.CopyRef{Copy: server.Copy}})
}

// add stores a snapshot that is not ready yet. One with no name is named after the time.
func add(req *admission.Request, id, name, description string) error {
	row := snapshotdb.Snapshot{
		ID: id, ServerID: req.Server.ID, Name: name, Description: description, UserID: req.Caller.UserID,
		CreatedAt: db.Now(),
	}
	others, err := snapshotdb.Of(req.Tx, row.ServerID)
	if err != nil {
		return err
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(
			others,
			func(other snapshotdb.Snapshot) bool { return other.Name == name || other.ID == name },
		)
	}
	if name == "" {
		stamp := row.CreatedAt.UTC().Format("20060102-150405")
		row.Name = stamp
		for n := 2; taken(row.Name); n++ {
			row.Name = fmt.Sprintf("%s-%d", stamp, n)
		}
	}
	if taken(row.Name) {
		return fault.New(fault.Conflict, "Instance %s has a snapshot named %q already.", row.ServerID, row.Name)
	} else if len(others) >= MaxPerServer {
		return fault.New(fault.Conflict, "Instance %s has %d snapshots, which is the limit. Delete one first.",
			row.ServerID, len(others))
	}
	if err := quotas.AdmitSnapshot(req.Tx, req.Server.ProjectID); err != nil {
		return err
	}
	return req.Tx.Create(&row).Error
}

// Delete admits the deletion of a snapshot.
func (s *Service) Delete(ctx context.Context, request wire.SnapshotRequest) error {
	return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
		row, err := snapshotdb.Get(req.Tx, req.Server.ID, request.Name)
		if err := cmp.Or(err, req.Require(operation.DeleteSnapshot)); err != nil {
			return err
		}
		if err := db.Update(req.Tx, &snapshotdb.Snapshot{ID: row.ID}, "ready"); err != nil {
			return err
		}
		return admission.StartInBackground(req, s.delete, operation.DeleteSnapshot, stateOf(&req.Server, row.ID))
	})
}
