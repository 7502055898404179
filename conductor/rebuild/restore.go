package rebuild

import (
	"context"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Restoration is what a restore over a server takes from a backup.
type Restoration struct {
	wire.ServerRequest
	// Image is the image that the server had at the backup, with all its properties.
	Image cloud.Image
	// Copy has the backup's machine, and tells the host how to fill the disks. Of the machine, only the hardware counts:
	// the server keeps its flavor and its config drive.
	Copy wire.NewCopy
	// Admitted, if set, runs in the transaction that stores the operation, once req.Operation is set.
	Admitted func(req *admission.Request) error
}

// Restore admits a restore over a server. If the server's host is forced down, it goes to another host.
func (s *Service) Restore(ctx context.Context, r Restoration) error {
	var d *draft
	var elsewhere bool
	err := s.Preview(ctx, r.ServerRequest, func(req *admission.Request) error {
		host, err := db.One[hostdb.Host](req.Tx.Where("name = ?", req.Server.Host), nil)
		elsewhere = host.ForcedDown
		if err != nil || elsewhere {
			return err
		}
		if err := req.Require(operation.RestoreOver); err != nil {
			return err
		}
		after := req.Server
		fresh, err := r.over(&after)
		if err == nil {
			d, err = s.plan(req, operation.RestoreOver, &after, fresh)
		}
		return err
	})
	switch {
	case err == nil && elsewhere:
		return s.evacuations.Replace(ctx, r.ServerRequest, evacuation.Replacement{
			Operation: operation.RestoreOver, Plan: r.over, Admitted: r.admitElsewhere,
		})
	case err != nil || d == nil:
		return err
	}
	d.admitted = r.Admitted
	return s.admit(ctx, r.ServerRequest, d)
}

// over gives the server the backup's image, and describes its new copy.
func (r Restoration) over(server *serverdb.Server) (fresh wire.NewCopy, err error) {
	fresh = r.Copy
	fresh.Machine, err = withImage(server, r.Image, r.Copy.Machine.Hardware)
	sizes := fresh.Machine.Sizes()
	for disk, size := range r.Copy.Machine.Sizes() {
		if size > sizes[disk] {
			return fresh, fault.New(fault.Invalid,
				"The backup's %s disk holds %d GiB, and flavor %s gives it %d. Resize the server, or restore to a new one.",
				disk, cloud.WholeGiB(size), server.Flavor.Name, cloud.WholeGiB(sizes[disk]))
		}
	}
	return fresh, err
}

func (r Restoration) admitElsewhere(req *admission.Request) error {
	if err := admitDisks(req, req.Server.Flavor.Needs(r.Image.Base)); err != nil || r.Admitted == nil {
		return err
	}
	return r.Admitted(req)
}
