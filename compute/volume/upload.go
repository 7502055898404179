package volume

import (
	"cmp"
	"context"
	"io"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// uploadCopy names the copy that holds a volume from Ceph on its way to the image API.
const uploadCopy = "upload"

// upload sends a raw image as it reads it. Any other is the file of a local volume, which is made if need be.
func (t task) upload(ctx context.Context, args wire.UploadVolumeArgs) (result wire.UploadImageResult, err error) {
	store, image := t.guests.Store, wire.UploadImageArgs{ImageID: args.ImageID, Grant: args.Grant}
	if args.Format == cloud.Raw && !t.guests.Simulated {
		err = t.read(ctx, args.Volume, func(disk virt.DiskReader) (err error) {
			content := io.NewSectionReader(disk, 0, disk.Size())
			result.SHA256, err = store.UploadContent(ctx, image, cloud.Raw, content, t.Progress)
			return err
		})
		return result, err
	}
	ref := args.Volume
	if ref.Backend != cloud.LocalBackend {
		ref = wire.VolumeRef{ID: ref.ID, Backend: cloud.LocalBackend, Copy: uploadCopy}
		if err := t.local.Delete(ctx, ref); err != nil {
			return result, err
		}
		defer func() { err = cmp.Or(err, t.local.Delete(ctx, ref)) }()
		err = t.read(ctx, args.Volume, func(disk virt.DiskReader) error {
			return t.local.Create(ctx, wire.SizedVolume{Volume: ref, Bytes: disk.Size()}, disk, t.Progress)
		})
	}
	_, file, findErr := store.FindVolume(ref)
	if err := cmp.Or(err, findErr); err != nil {
		return result, err
	}
	// An image has no use for the checkpoints of a server's backups.
	if err := store.Tool.Track(ctx, file, virt.Tracking{}); err != nil {
		return result, err
	}
	if t.guests.Simulated {
		file.Format = cloud.Raw // A simulated layer is no qcow2, and a raw image may hold any bytes.
	}
	result.SHA256, err = store.UploadImage(ctx, image, file, t.Progress)
	return result, err
}
