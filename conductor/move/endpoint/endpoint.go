// Package endpoint holds what every kind of move shares: its two copies of the server, their claims, and what
// to do when one of their hosts is dead. Not for import by other programs.
package endpoint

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

// Endpoint is one of a move's two copies of the server, and what it claims.
type Endpoint struct {
	Host   string          `json:"host"`
	Copy   string          `json:"copy"`
	Flavor cloud.Flavor    `json:"flavor"`
	Holds  cloud.Resources `json:"holds"`
}

// Ref names the copy in a task.
func (e Endpoint) Ref() wire.CopyRef { return wire.CopyRef{Copy: e.Copy} }

// Pair is the stored state that a move, its confirm or revert, and an evacuation have in common.
type Pair struct {
	MoveID int64    `json:"move_id"`
	Old    Endpoint `json:"old"`
	// New has no Host while another destination is being looked for.
	New        Endpoint `json:"new"`
	WasRunning bool     `json:"was_running"`
	// Shared means that the hosts see one instance directory.
	Shared bool `json:"shared"`
	// Unqueued means that the move found its slots free when it was admitted.
	Unqueued bool `json:"unqueued,omitempty"`
	// WrittenOff lists the hosts that this operation no longer waits for.
	WrittenOff []string `json:"written_off,omitempty"`
}

// Stacked reports whether the new copy is layers over the old one, so that no disk travels.
func (p *Pair) Stacked() bool { return p.InPlace() || p.Shared }

// InPlace reports whether the server stays on its host.
func (p *Pair) InPlace() bool { return p.Old.Host == p.New.Host }

// SetStatus stores the status of the move's record.
func (p *Pair) SetStatus(tx *gorm.DB, status cloud.MoveStatus) error {
	return db.Update(tx, &serverdb.Move{ID: p.MoveID, Status: status}, "status")
}

// KeepClaim releases what the dropped endpoint claims, so that the server is charged only for the kept one.
func KeepClaim(tx *gorm.DB, serverID string, kept, dropped Endpoint) error {
	if kept.Host == dropped.Host {
		return ledger.Shrink(tx, ledger.Claim{ServerID: serverID, Host: kept.Host, Holds: kept.Holds})
	}
	return ledger.Release(tx, serverID, dropped.Host)
}

// AsServer returns a server record whose Columns say that this copy is the guest.
func (e Endpoint) AsServer(serverID string, running bool) serverdb.Server {
	return serverdb.Server{ID: serverID, Host: e.Host, Copy: e.Copy, Flavor: e.Flavor, Running: running}
}

// Columns lists the columns that AsServer fills in.
func Columns() []string { return []string{"host", "copy", "flavor", "running"} }

// SetGuestCopy records which copy is the guest.
func SetGuestCopy(tx *gorm.DB, serverID string, at Endpoint, running bool) error {
	return db.Update(tx, new(at.AsServer(serverID, running)), Columns()...)
}

// DiscardArgs asks for the copy to be deleted.
func (e Endpoint) DiscardArgs() wire.DiscardArgs { return wire.DiscardArgs{CopyRef: e.Ref()} }

// MergeLayers merges a copy's layers, and tolerates a failure. A disk that keeps its layers is still whole,
// and is merged when its guest next stops.
func MergeLayers(ctx context.Context, client *agents.Client, step agents.Step, at Endpoint) error {
	_, err := agents.RunTask(ctx, client, step, at.Host, wire.Merge, at.Ref(), agents.UntilStalled(0))
	return runner.Tolerate(err)
}

// Start starts an operation together with its migration record.
func Start[S any, P HasPair[S]](
	req *admission.Request, w *runner.Workflow[S], op *operation.Operation, state P, kind cloud.MoveKind,
) error {
	m := state.pair()
	record := serverdb.Move{
		UUID: uuid.NewString(), ServerID: req.Server.ID, UserID: req.Caller.UserID, ProjectID: req.Caller.ProjectID,
		Kind: kind, Status: cloud.PreMigrating, WasRunning: m.WasRunning, Shared: m.Shared, HasSlots: m.Unqueued,
		Source: m.Old.Host, OldCopy: m.Old.Copy, OldFlavor: m.Old.Flavor,
		Destination: m.New.Host, NewCopy: m.New.Copy, NewFlavor: m.New.Flavor,
	}
	if kind == cloud.LiveMigration {
		record.Status = cloud.LiveQueued
	}
	if err := req.Tx.Create(&record).Error; err != nil {
		return err
	}
	m.MoveID = record.ID
	if err := admission.Start(req, w, op, *state); err != nil {
		return err
	}
	record.OperationID = req.Operation.ID
	return db.Update(req.Tx, &record, "operation_id")
}

// RequireUnchanged refuses a plan that was made for an earlier generation of the server.
func RequireUnchanged(server *serverdb.Server, generation int64) error {
	if server.Generation != generation {
		return ErrChanged(server)
	}
	return nil
}

// ErrChanged refuses a plan whose server has changed since.
func ErrChanged(server *serverdb.Server) error {
	return fault.New(fault.Conflict, "Instance %s changed while it was being scheduled; try again.", server.ID)
}
