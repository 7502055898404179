package move

import (
	"context"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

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

// mergeLayers tolerates a failure: a disk that keeps its layers is whole, and is merged when its guest next stops.
func mergeLayers(ctx context.Context, client *agents.Client, step agents.Step, at endpoint) error {
	_, err := agents.RunTask(ctx, client, step, at.Host, wire.Merge, at.ref(), agents.UntilStalled(0))
	return runner.Tolerate(err)
}

// startRecorded starts an operation together with its migration record.
func startRecorded[S any, P hasEndpoints[S]](e *admission.Request, w *runner.Workflow[S], op *operation.Operation, state P, kind cloud.MoveKind) error {
	m := state.pair()
	record := serverdb.Move{
		UUID: uuid.NewString(), ServerID: e.Server.ID, UserID: e.Caller.UserID, ProjectID: e.Caller.ProjectID,
		Kind: kind, Status: cloud.PreMigrating, WasRunning: m.WasRunning, Shared: m.Shared, HasSlots: m.Unqueued,
		Source: m.Old.Host, OldCopy: m.Old.Copy, OldFlavor: m.Old.Flavor,
		Destination: m.New.Host, NewCopy: m.New.Copy, NewFlavor: m.New.Flavor,
	}
	if err := e.Tx.Create(&record).Error; err != nil {
		return err
	}
	m.MoveID = record.ID
	if err := admission.Start(e, w, op, *state); err != nil {
		return err
	}
	record.OperationID = e.Operation.ID
	return db.Update(e.Tx, &record, "operation_id")
}

// requireUnchanged refuses a plan that was made for an earlier generation of the server.
func requireUnchanged(server *serverdb.Server, generation int64) error {
	if server.Generation != generation {
		return errChanged(server)
	}
	return nil
}

func errChanged(server *serverdb.Server) error {
	return fault.New(fault.Conflict, "Instance %s changed while it was being scheduled; try again.", server.ID)
}
