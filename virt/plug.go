package virt

import (
	"context"
	"errors"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// Plugger adds and removes the disks and the NICs of a defined guest, both as it runs and for its next start. It changes
// nothing else in the definition. Each call is safe to repeat.
type Plugger interface {
	// PlugDisk gives the guest the named disk of the definition, and returns its address.
	PlugDisk(ctx context.Context, definition Definition, name string) (vm.DeviceAddress, error)
	// UnplugDisk fails with ErrNotReleased if the running guest does not let go. It may still do so later.
	UnplugDisk(ctx context.Context, id string, disk vm.Disk) error
	// PlugNIC makes the guest's NIC with that MAC address what the definition says, and returns its address. Of one
	// that a running guest has already, only the bridge changes before the next start.
	PlugNIC(ctx context.Context, definition Definition, mac string) (vm.DeviceAddress, error)
	// UnplugNIC fails as UnplugDisk does. The definition no longer has the NIC.
	UnplugNIC(ctx context.Context, definition Definition, mac string) error
}

// ErrNotReleased is the cause when a guest keeps a device that it was asked to release.
var ErrNotReleased = errors.New("the guest did not release the device")
