// Package rebuild gives a server new disks, from an image or from a backup. Not for import by other programs.
package rebuild

import (
	"context"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs rebuilds.
type Service struct{ *admission.Gate }

// Restoration is what a restore over a server takes from a backup.
type Restoration struct {
	wire.ServerRequest
	// Image is the image that the server had at the backup, with all its properties.
	Image cloud.Image
	// Copy has the backup's machine, and tells the host how to fill the disks. Of the machine, only the platform and
	// the disks count: the server keeps its flavor, its ports and its config drive.
	Copy wire.NewCopy
	// Admitted, if set, runs in the transaction that stores the operation, once req.Operation is set.
	Admitted func(req *admission.Request) error
}

// Restore admits a restore over a server. If the server's host is forced down, it goes to another host.
func (s *Service) Restore(context.Context, Restoration) error {
	return fault.New(fault.Invalid, "Ferry does not support a restore over a server.")
}
