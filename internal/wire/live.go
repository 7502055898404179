package wire

import (
	"cmp"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// The tasks of a live migration, which begins with the same CheckCopy, PrepResize and SendBase as a cold one.
const (
	// LivePrecopy snapshots the disks, and sends all but the new top layers.
	LivePrecopy TaskKind[LiveArgs, SendResult] = operation.StepLivePrecopy
	// LiveMigrate sends the top layers and the memory, and hands the guest over. It succeeds only if the
	// destination has recorded that it has the guest.
	LiveMigrate TaskKind[LiveArgs, LiveMigrateResult] = operation.StepLiveMigrate
	// AbortMigration ends the source's part of a migration.
	AbortMigration TaskKind[CopyRef, AbortMigrationResult] = "abort_migration"
	// CloseMigration asks the destination whether it has taken the guest. If it has not, it never will.
	CloseMigration TaskKind[CopyRef, CloseMigrationResult] = "close_migration"
	// FinishMigration makes a copy the guest after a migration, on whichever host keeps it.
	FinishMigration TaskKind[FinishMigrationArgs, FinishMigrationResult] = operation.StepFinishMigration
)

// LiveArgs names the copy to send, and where.
type LiveArgs struct {
	SendArgs
	MoveID int64 `json:"move_id"`
	// Shared means that the destination opens the same layers.
	Shared bool `json:"shared,omitempty"`
	// Paused means that the guest is paused, and is to stay so.
	Paused bool `json:"paused,omitempty"`
}

// LiveMigrateResult is the source's report.
type LiveMigrateResult struct {
	SendResult
	// Pause is from the guest's stop until the source heard that it runs on the destination.
	Pause time.Duration `json:"pause"`
	// ThrottlePercent is the most that the guest's processors were slowed by.
	ThrottlePercent int `json:"throttle_percent,omitempty"`
	// Forced means that the guest was paused early, because somebody asked for that.
	Forced bool `json:"forced,omitempty"`
	// WholeMemory is as in MigrationEstimate.
	WholeMemory bool `json:"whole_memory,omitempty"`
}

// AbortMigrationResult says whether the destination must be asked before the guest may run on the source.
type AbortMigrationResult struct {
	// Kept means that the source has not offered the guest to the destination. Otherwise that is in doubt.
	Kept bool `json:"kept"`
}

// CloseMigrationResult is the destination's record. Taken is never missing from a valid answer, so that an
// empty one cannot pass for a no.
type CloseMigrationResult struct {
	Taken *bool `json:"taken"`
}

// FinishMigrationArgs names the copy that keeps the guest.
type FinishMigrationArgs struct {
	CopyRef
	Paused bool `json:"paused,omitempty"`
	// Restart boots the guest afresh, because the other host may have written to the disks that they share.
	Restart bool `json:"restart,omitempty"`
}

// FinishMigrationResult is the guest's state afterwards. Problem says why that is not the state asked for.
type FinishMigrationResult struct {
	Running bool `json:"running"`
	Paused  bool `json:"paused,omitempty"`
	// Restarted means that the guest's memory was lost, and that it was booted from its disks.
	Restarted bool        `json:"restarted,omitempty"`
	Problem   string      `json:"problem,omitempty"`
	Hardware  vm.Hardware `json:"hardware,omitzero"`
}

// These requests go to the agent of a running guest.
const (
	// FindMigrationBlockers says, for each server that could not migrate live to any host, why not.
	FindMigrationBlockers Method[[]string, map[string]string] = "find_migration_blockers"
	// MeasureMigration watches the guest for a second, and estimates its live migration.
	MeasureMigration Method[MigrationQuery, MigrationEstimate] = "measure_migration"
	// WatchMigration returns the progress of a migration, which is zero until its memory or top layers travel.
	WatchMigration Method[GuestQuery, MigrationProgress] = "watch_migration"
	// PauseForMigration has the guest paused as soon as its migration has copied the disks.
	PauseForMigration Method[PauseForMigrationRequest, None] = "pause_for_migration"
)

// ForceMigration asks a conductor to let a live migration finish at the cost of a longer pause.
const ForceMigration Method[CancelRequest, None] = "force_migration"

// MigrationQuery names a copy, and says what the destination lacks of it.
type MigrationQuery struct {
	CopyQuery
	// DiskBytes is what has to be sent before the memory. Shared means that no disk is mirrored.
	DiskBytes int64 `json:"disk_bytes"`
	Shared    bool  `json:"shared,omitempty"`
}

// MigrationEstimate is what a live migration is expected to cost.
type MigrationEstimate struct {
	Bytes    int64         `json:"bytes"`
	Duration time.Duration `json:"duration"`
	Pause    time.Duration `json:"pause"`
	// DirtyRate is how fast the guest changes its memory, and LinkRate the link's speed, in bytes a second.
	DirtyRate float64 `json:"dirty_rate"`
	LinkRate  float64 `json:"link_rate"`
	// Throttled means that the guest is too busy for the link, and would be slowed down.
	Throttled bool `json:"throttled,omitempty"`
	// WholeMemory means that the guest would be paused while all its memory is sent, for a fault of its QEMU.
	WholeMemory bool `json:"whole_memory,omitempty"`
}

// MigrationProgress is the state of a live migration.
type MigrationProgress struct {
	Memory          MigrationBytes `json:"memory"`
	Disk            MigrationBytes `json:"disk"`
	Pass            int64          `json:"pass"`
	PauseBudget     time.Duration  `json:"pause_budget"`
	ThrottlePercent int            `json:"throttle_percent"`
}

// MigrationBytes counts the bytes of a guest's memory, or of its disks.
type MigrationBytes struct {
	Total     int64 `json:"total"`
	Processed int64 `json:"processed"`
	Remaining int64 `json:"remaining"`
}

// PauseForMigrationRequest names the move, so that the request cannot affect a later one.
type PauseForMigrationRequest struct {
	CopyQuery
	MoveID int64 `json:"move_id"`
}

func checkLiveReply(reply any) error {
	switch r := reply.(type) {
	case LiveMigrateResult:
		return cmp.Or(nonNegative(int64(r.Pause), int64(r.ThrottlePercent)), must(r.Bytes > 0, "it sent nothing"))
	case CloseMigrationResult:
		return must(r.Taken != nil, "it does not say who has the guest")
	case FinishMigrationResult:
		return cmp.Or(checkPinned(r.Hardware), must(r.Running || r.Problem != "", "the guest is off for no reason"))
	case MigrationEstimate:
		return nonNegative(r.Bytes, int64(r.Duration), int64(r.Pause), int64(r.DirtyRate), int64(r.LinkRate))
	}
	return nil
}
