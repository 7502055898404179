package guest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

const (
	// imageChunk is how much of a disk is read at once. Each imageCluster of zeros in it is left out.
	imageChunk   = 2 << 20
	imageCluster = 64 << 10
)

// imageFile is where a copy's disk is kept on its way to the image API.
func (g *Guest) imageFile(c journal.Copy) virt.File {
	return virt.File{Path: g.Files.Dir(c).Join(layers.ScratchName("image", c.ID)), Format: cloud.Qcow2}
}

// UploadImage copies a disk, with its base, into a file with no backing, and uploads that. The export ends before
// the upload begins, so a slow network costs the guest nothing.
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
	file := g.imageFile(c)
	err = g.ExportDisks(ctx, c.ID, ExportOptions{}, func(ctx context.Context, export Export) error {
		disk, has := export.Disks[args.Disk]
		switch {
		case !has:
			return fmt.Errorf("the guest has no disk %q", args.Disk)
		case args.Quiesce && domain.Running && !export.Frozen:
			return fault.New(fault.Conflict, "the image has os_require_quiesce, and no guest agent froze the "+
				"filesystems; stop the server, or give the new image os_require_quiesce=no")
		}
		return g.writeImageFile(ctx, c, disk)
	})
	if err != nil {
		return result, err
	}
	if g.host.Simulated {
		file.Format = cloud.Raw // A simulated layer is no qcow2, and a raw image may hold any bytes.
	}
	result.SHA256, err = g.host.Store.UploadImage(ctx, args, file, g.Progress)
	return result, err
}

func (g *Guest) writeImageFile(ctx context.Context, c journal.Copy, disk virt.DiskReader) (err error) {
	var total int64
	for part, err := range disk.Data(ctx) {
		if err != nil {
			return err
		}
		total += part.Length
	}
	g.Progress.Total.Store(2 * total) // They are copied, and then sent.
	dir, file := g.Files.Dir(c), g.imageFile(c)
	if err := g.host.Store.Reserve(ctx, dir.Path, total); err != nil {
		return err
	}
	if err := dir.Tool.CreateLayer(ctx, file.Path, virt.File{}, disk.Size()); err != nil {
		return err
	}
	writer, err := dir.Tool.WriteDisk(ctx, file)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, writer.Close()) }()
	buffer := make([]byte, imageChunk)
	for part, err := range disk.Data(ctx) {
		for at, end := part.Offset, part.Offset+part.Length; at < end && err == nil; at += imageChunk {
			chunk := buffer[:min(imageChunk, end-at)]
			err = cmp.Or(ctx.Err(), copyNonZero(writer, disk, chunk, at))
			g.Progress.Done.Add(int64(len(chunk)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var zeroCluster [imageCluster]byte

// copyNonZero copies one chunk through the buffer, with one write for each run of clusters that are not zeros.
func copyNonZero(to io.WriterAt, from io.ReaderAt, buffer []byte, offset int64) error {
	if n, err := from.ReadAt(buffer, offset); n < len(buffer) {
		return err
	}
	for start, end := 0, 0; start < len(buffer); start = end + imageCluster {
		for end = start; end < len(buffer); end = min(end+imageCluster, len(buffer)) {
			cluster := buffer[end:min(end+imageCluster, len(buffer))]
			if bytes.Equal(cluster, zeroCluster[:len(cluster)]) {
				break
			}
		}
		if end > start {
			if _, err := to.WriteAt(buffer[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
	}
	return nil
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
