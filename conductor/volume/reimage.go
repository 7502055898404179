package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// A rebuild reimages a boot volume by making new data under a new name. The old data stays the volume's until the
// guest has started on the new.

// CheckReimage refuses an image that a locked volume cannot take.
func CheckReimage(tx *gorm.DB, v volumedb.Volume, image cloud.Image) error {
	const verb = "reimage"
	if err := cmp.Or(RequireIdle(tx, &v, verb), describeImage(tx, &v, image)); err != nil || v.IsLocal() {
		return err
	} else if v.ReadOnly {
		return refuse(fault.Invalid, &v, verb, "it is read-only")
	}
	kept, err := db.Exists[volumedb.Snapshot](tx.Where("volume_id = ?", v.ID))
	if err != nil || !kept {
		return err
	}
	return refuse(fault.Conflict, &v, verb, "it has snapshots, which Ceph keeps with the old data; delete them first")
}

// PlanReimage holds a server's boot volume for the operation that the request has started, and names its new data.
func (s *Service) PlanReimage(req *admission.Request, image cloud.Image) error {
	v, err := volumes.BootVolume(db.Locked(req.Tx), req.Server.ID)
	if err != nil {
		return err
	} else if err := CheckReimage(req.Tx, v, image); err != nil {
		return err
	}
	return cmp.Or(Hold(req.Tx, &v, req.Operation.ID, ""), s.PlanCopy(req.Tx, &v, v.Backend, req.Server.Host))
}

// Reimage makes the new data of the boot volume of the step's server, and describes it in the server's new copy.
func (s *Service) Reimage(ctx context.Context, step agents.Step, image cloud.Image, fresh *wire.NewCopy) error {
	read := s.DB.Read(ctx)
	v, err := volumes.BootVolume(read, step.Subject())
	if err := cmp.Or(err, describeImage(read, &v, image)); err != nil {
		return err
	}
	root, _ := fresh.Machine.Disk(vm.RootDisk)
	root.Volume.Image = v.Next.Image
	fresh.Machine = fresh.Machine.WithDisk(root)
	if v.IsLocal() {
		fresh.Volumes = map[string]wire.VolumeRef{vm.RootDisk: NextRef(&v)}
	}
	return s.fill(ctx, step, &v)
}

// Reimaged makes the new data the boot volume's, and releases the volume. A local volume's old data goes with the
// server's old copy.
func (s *Service) Reimaged(tx *gorm.DB, serverID string, image cloud.Image) error {
	return eachWithServer(tx, serverID, func(server *serverdb.Server, v *volumedb.Volume) error {
		if v.Disk != vm.RootDisk {
			return nil
		}
		old := v.Location
		err := cmp.Or(describeImage(tx, v, image), volumedb.Update(tx, v, "image_metadata", "bootable", "base"),
			s.UseNext(tx, v), s.Linked(tx, server, v), serverdb.PutVolumeDisk(tx, server, DiskOf(v)))
		if err == nil && !old.IsLocal() {
			err = s.Drop(tx, v, old)
		}
		return cmp.Or(err, s.Release(tx, v, nil))
	})
}
