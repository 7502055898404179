package wire

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// The tasks on a server's snapshots. Each returns what the snapshots take afterwards.
const (
	// TakeSnapshot holds a copy's top layers, and puts new ones over them.
	TakeSnapshot TaskKind[SnapshotArgs, SnapshotResult] = operation.StepTakeSnapshot
	// DeleteSnapshot lets go of a snapshot's layers, and merges those that nothing else holds.
	DeleteSnapshot TaskKind[SnapshotArgs, SnapshotResult] = operation.StepDeleteSnapshot
	// Rollback takes a snapshot of a stopped guest, but puts the new layers over those of another.
	Rollback TaskKind[RollbackArgs, SnapshotResult] = operation.StepRollback
	// UndoRollback gives a stopped guest the layers of the snapshot that Rollback took, and forgets that snapshot.
	UndoRollback TaskKind[SnapshotArgs, SnapshotResult] = "undo_rollback"
)

// MeasureSnapshot asks an agent how many bytes a copy's snapshots would take if it had one more.
const MeasureSnapshot Method[CopyQuery, int64] = "measure_snapshot"

// The requests to a conductor.
const (
	CreateSnapshot   Method[SnapshotRequest, None] = "create_snapshot"
	RemoveSnapshot   Method[SnapshotRequest, None] = "delete_snapshot"
	RollbackSnapshot Method[SnapshotRequest, None] = "rollback_snapshot"
)

// SnapshotRequest names a snapshot to make, or by its name or id one to act on.
type SnapshotRequest struct {
	ServerRequest
	// ID is that of the snapshot which the request makes.
	ID          string `json:"id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// KeepAs names the snapshot in which a rollback keeps what it replaces. With Discard it keeps none.
	KeepAs  string `json:"keep_as,omitempty"`
	Discard bool   `json:"discard,omitempty"`
}

// SnapshotArgs names a snapshot of a copy.
type SnapshotArgs struct {
	CopyRef
	Snapshot string `json:"snapshot"`
}

// RollbackArgs names the snapshot to take, and the one to go back To.
type RollbackArgs struct {
	SnapshotArgs
	To string `json:"to"`
}

// SnapshotResult is the result of every task on snapshots.
type SnapshotResult struct {
	Usage SnapshotUsage `json:"usage"`
	// Consistency and WhyNotFrozen describe a snapshot that has been taken.
	Consistency  cloud.Consistency `json:"consistency,omitempty"`
	WhyNotFrozen string            `json:"why_not_frozen,omitempty"`
	// Unmerged says why layers that nothing holds are still there.
	Unmerged *fault.Error `json:"unmerged,omitempty"`
}

// SnapshotUsage is the space that a copy's snapshots take.
type SnapshotUsage struct {
	// Each maps a snapshot's id to the bytes of the layers that it adds to older snapshots.
	Each  map[string]int64 `json:"each,omitempty"`
	Total int64            `json:"total,omitempty"`
}
