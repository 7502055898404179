package virt

import (
	"context"
	"net"
	"time"
)

// Migrator moves a running guest to another host. The source calls BeginMigration and PerformMigration, and
// the destination PrepareMigration and FinishMigration, each with the cookie of the call before. The guest is
// then paused on both hosts. The caller unpauses one and gives the other to StopMigrated.
type Migrator interface {
	// CheckMigration fails with fault.Conflict if something keeps a running guest from migrating to any host.
	CheckMigration(ctx context.Context, id string) error
	// MeasureGuest watches a running guest for about a second.
	MeasureGuest(ctx context.Context, id string) (GuestLoad, error)

	BeginMigration(ctx context.Context, id string, options MigrationOptions) (MigrationOffer, error)
	// PrepareMigration starts an empty, paused guest that waits for the streams. Its domain must be defined.
	PrepareMigration(ctx context.Context, definition Definition, offer MigrationOffer) (cookie []byte, err error)
	// DialMigration connects to one of the streams that PrepareMigration waits for.
	DialMigration(ctx context.Context, id, stream string) (net.Conn, error)
	// PerformMigration sends the guest. It calls relay for each connection that must reach the destination's
	// DialMigration, and relay must not block. If it fails, the destination cannot finish.
	PerformMigration(
		ctx context.Context, id string, cookie []byte, relay func(stream string, conn net.Conn),
	) (Migrated, error)
	MigrationProgress(ctx context.Context, id string) (MigrationProgress, error)
	// SetPauseBudget changes the longest pause with which the migration under way may end.
	SetPauseBudget(ctx context.Context, id string, budget time.Duration) error
	// Throttle slows the guest's processors further and further, until the migration under way ends.
	Throttle(ctx context.Context, id string) error
	// FinishMigration returns once the destination has all of the guest, which stays paused. With a nil
	// cookie it drops the guest instead, and fails only to say why this host could not take it.
	FinishMigration(ctx context.Context, id string, cookie []byte) error

	// EndMigration gives up any migration of the guest on this host, and waits until it is over. It never lets
	// a guest run whose PerformMigration has succeeded.
	EndMigration(ctx context.Context, id string) error
	// StopMigrated is Kill for the end of a migration that does not keep the guest. It leaves the guest's files
	// open to the other end, which may share them.
	StopMigrated(ctx context.Context, id string) error
	// ReclaimFiles lets the guest use shared files again after the other end has crashed.
	ReclaimFiles(ctx context.Context, paths []string) error
	// Announce tells the guest's networks which host it is on.
	Announce(ctx context.Context, id string) error
}

// The streams of a migration. Each mirrored disk has a DiskStream of its own.
const (
	MemoryStream = "memory"
	DiskStream   = "disk"
)

// MigrationOptions say how a guest is to be migrated.
type MigrationOptions struct {
	// Mirror lists the files whose content is to be copied into the destination's file for the same disk. The
	// destination must have the layers below them already.
	Mirror []string
	// Shared means that the destination opens the same files for every other disk.
	Shared      bool
	PauseBudget time.Duration
}

// MigrationOffer describes a running guest to the destination.
type MigrationOffer struct {
	Cookie []byte `json:"cookie"`
	Domain string `json:"domain"`
	// Disks names the guest's devices that are mirrored.
	Disks  []string `json:"disks"`
	Shared bool     `json:"shared"`
	// MustPause is as in GuestLoad.
	MustPause bool `json:"-"`
}

// Migrated is the result of a PerformMigration.
type Migrated struct {
	Cookie []byte
	// PausedAt is when the guest stopped running. It is zero if the guest was paused from the start.
	PausedAt time.Time
}

// MigrationProgress counts a migration's bytes.
type MigrationProgress struct {
	Memory, Disk MigrationBytes
	// Pass is the number of the present pass over the guest's memory. It is 0 while the disks are being copied.
	Pass int64
	// ThrottlePercent is the share of their time that the guest's processors are being denied.
	ThrottlePercent int
}

// MigrationBytes counts the bytes of a guest's memory, or of its disks.
type MigrationBytes struct{ Total, Processed, Remaining int64 }

// GuestLoad is what a migration of a guest would have to keep up with.
type GuestLoad struct {
	// UsedMemory is an upper bound on the bytes of memory that are not zero.
	UsedMemory int64
	// DirtyRate and WriteRate are the bytes a second by which the guest changes its memory and its disks.
	DirtyRate, WriteRate float64
	// MustPause means that the hypervisor cannot track the guest's writes to memory, so that the guest is paused
	// while all of that is sent.
	MustPause bool
}
