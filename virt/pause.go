package virt

import "context"

// Pauser pauses and suspends guests without their cooperation. Each call succeeds if the guest is in the
// wanted state already.
type Pauser interface {
	// Pause stops a running guest's processors. It keeps its memory and its disks, and counts as running.
	Pause(ctx context.Context, id string) error
	Unpause(ctx context.Context, id string) error
	// Suspend saves a running guest's memory on its host, and stops it.
	Suspend(ctx context.Context, id string) error
	// Resume starts a guest from its saved memory, and is the only call that does. Start discards that memory,
	// because it would corrupt a disk that has changed since.
	Resume(ctx context.Context, id string) error
}
