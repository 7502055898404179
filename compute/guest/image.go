package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// imageFile is where a copy's disk is kept on its way to the image API.
func (g *Guest) imageFile(c journal.Copy) virt.File {
	return virt.File{Path: g.Files.Dir(c).Join(layers.ScratchName("image", c.ID)), Format: cloud.Qcow2}
}

// UploadImage copies a disk, with its base, into a file with no backing, and uploads that. The export ends before
// the upload begins, so a slow network costs the guest nothing. Only a raw image is sent as it is read.
func (g *Guest) UploadImage(ctx context.Context, args wire.UploadImageArgs) (result wire.UploadImageResult, err error) {
	c, err := g.Journal.RequireCopy(args.Copy)
	if err != nil {
		return result, err
	}
	if err := g.removeImageFile(c); err != nil {
		return result, err
	}
	defer func() { err = cmp.Or(err, g.removeImageFile(c)) }()
	domain, err := g.Inspect(ctx)
	if err != nil {
		return result, err
	}
	file, raw := g.imageFile(c), args.Raw && !g.host.Simulated
	err = g.ExportDisks(ctx, c.ID, ExportOptions{}, func(ctx context.Context, export Export) error {
		disk, has := export.Disks[args.Disk]
		switch {
		case !has:
			return fmt.Errorf("the guest has no disk %q", args.Disk)
		case args.Quiesce && domain.Running && !export.Frozen:
			return fault.New(fault.Conflict, "the image has os_require_quiesce, and no guest agent froze the "+
				"filesystems; stop the server, or give the new image os_require_quiesce=no")
		case raw:
			content := io.NewSectionReader(disk, 0, disk.Size())
			result.SHA256, err = g.host.Store.UploadContent(ctx, args, cloud.Raw, content, g.Progress)
			return err
		}
		return g.writeImageFile(ctx, c, disk)
	})
	if err != nil || raw {
		return result, err
	}
	if g.host.Simulated {
		file.Format = cloud.Raw // A simulated layer is no qcow2, and a raw image may hold any bytes.
	}
	result.SHA256, err = g.host.Store.UploadImage(ctx, args, file, g.Progress)
	return result, err
}

func (g *Guest) writeImageFile(ctx context.Context, c journal.Copy, disk virt.DiskReader) error {
	total, err := disks.DataBytes(ctx, disk)
	if err != nil {
		return err
	}
	g.Progress.Total.Store(2 * total) // They are copied, and then sent.
	if err := g.host.Store.Reserve(ctx, g.Files.Dir(c).Path, total); err != nil {
		return err
	}
	return g.host.Store.WriteLayer(ctx, g.imageFile(c), disk.Size(), disk, g.Progress)
}

// AbortUpload deletes what an agent that died in UploadImage has left.
func (g *Guest) AbortUpload(_ context.Context, ref wire.CopyRef) error {
	if c, known := g.Journal.FindCopy(ref.Copy); known {
		return g.removeImageFile(c)
	}
	return nil
}

func (g *Guest) removeImageFile(c journal.Copy) error {
	return errors.Join(durable.Remove(g.imageFile(c).Path), g.Files.ReleaseSpace(c))
}
