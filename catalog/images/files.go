package images

import (
	"cmp"
	"context"
	"crypto/md5" // Glance's checksum field, which clients compare; nothing here trusts it
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/qcow2"
)

const sector = 512

func queued(query *gorm.DB, caller cloud.Caller, id string) (catalogdb.Image, error) {
	image, err := owned(query, caller, id)
	if err == nil && image.Status == Saving {
		err = fault.New(fault.Conflict, "Image %s is being saved from a server.", id)
	} else if err == nil && image.Status != Queued {
		err = fault.New(fault.Conflict, "Image %s already has its file, which never changes.", id)
	}
	return image, err
}

// Upload stores a queued image's file and makes the image active. If it fails, the image stays queued.
// declared is the size that the client announced, or -1 if it announced none.
func (c *Catalog) Upload(ctx context.Context, caller cloud.Caller, id string, content io.Reader, declared int64) error {
	image, err := queued(c.db.Read(ctx), caller, id)
	if err != nil {
		return err
	}
	image.Status = Active
	return c.upload(ctx, image, content, declared, func(tx *gorm.DB) (catalogdb.Image, error) {
		current, err := queued(tx, caller, id)
		if err == nil && current.DiskFormat != image.DiskFormat {
			err = fault.New(fault.Conflict, "The disk_format of image %s changed during its upload.", id)
		}
		return current, err
	})
}

// upload stores an image's file within its project's quota. reread finds the image once the file has arrived,
// and fails if it may no longer take it.
func (c *Catalog) upload(
	ctx context.Context, image catalogdb.Image, content io.Reader, declared int64,
	reread func(*gorm.DB) (catalogdb.Image, error),
) error {
	quota, err := quotas.CountImages(c.db.Read(ctx), image.ProjectID)
	quota.Bytes -= image.Size // The new file replaces any earlier one.
	if err := cmp.Or(err, c.checkCap(declared), quota.Admit(0, declared), c.requireSpace(declared)); err != nil {
		return err
	}
	upload := &quotaReader{Reader: content, uploads: &c.uploads, project: image.ProjectID, quota: quota}
	defer func() { c.uploads.add(upload.project, -upload.read) }()
	image.Properties, image.Tags = nil, nil
	return c.store(ctx, &image, upload, func(tx *gorm.DB) error {
		if err := quotas.Lock(tx, image.ProjectID); err != nil {
			return err
		}
		current, err := reread(db.Locked(tx))
		if err != nil {
			return err
		}
		if err := quotas.AdmitImages(tx, image.ProjectID, 0, image.Size-current.Size); err != nil {
			return err
		}
		return db.Update(tx, &image, "status", "disk_format", "size", "virtual_size", "sha256", "md5")
	})
}

// store writes content to a temporary file and checks it. It then calls record in a transaction, and moves
// the file into place in that same transaction if record succeeds.
func (c *Catalog) store(
	ctx context.Context, image *catalogdb.Image, content io.Reader, record func(*gorm.DB) error,
) error {
	file, err := os.CreateTemp(c.dir, partPattern)
	if err != nil {
		return translateDiskFull(err)
	}
	defer func() { _, _ = os.Remove(file.Name()), file.Close() }()
	// The lock keeps removeAbandoned away. If the file system has no locks, that cannot lock the file either.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	if err := c.receive(image, file, content); err != nil {
		return translateDiskFull(err)
	}
	image.VirtualSize, err = inspect(file, *image)
	if err != nil {
		return err
	}
	placed := false // The transaction may run again after a deadlock, but the file can be renamed only once.
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := record(tx); err != nil || placed {
			return err
		}
		placed = true
		return durable.Rename(file.Name(), c.path(*image))
	})
}

func (c *Catalog) hasFile(image catalogdb.Image) bool {
	_, err := os.Stat(c.path(image))
	return err == nil
}

func (c *Catalog) receive(image *catalogdb.Image, file *os.File, content io.Reader) (err error) {
	sha256Hash, md5Hash := sha256.New(), md5.New()
	image.Size, err = io.CopyBuffer(io.MultiWriter(spaceGuard{c}, file, sha256Hash, md5Hash),
		io.LimitReader(content, c.sizeCap+1), make([]byte, 256<<10))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fault.New(fault.Invalid, "The upload ended after %d bytes, before the whole image had arrived.", image.Size)
	case err != nil:
		return err
	case image.Size == 0:
		return fault.New(fault.Invalid, "The image is empty.")
	case image.Size > c.sizeCap:
		return c.checkCap(image.Size)
	}
	image.SHA256, image.MD5 = hex.EncodeToString(sha256Hash.Sum(nil)), hex.EncodeToString(md5Hash.Sum(nil))
	return file.Sync()
}

// inspect returns the image's virtual size. It refuses a file that is not in the declared format, or that
// would let a guest read other files on its host.
func inspect(file *os.File, image catalogdb.Image) (int64, error) {
	if image.DiskFormat != cloud.Qcow2 {
		if qcow2.HasMagic(file) {
			return 0, fault.New(fault.Invalid,
				"The image is declared raw, but starts with a qcow2 header; create it with disk_format qcow2.")
		}
		return (image.Size + sector - 1) / sector * sector, nil
	}
	header, err := qcow2.ReadStandalone(file)
	if err != nil {
		return 0, fault.New(fault.Invalid, "The image cannot be used: %v.", err)
	}
	return header.Size, nil
}

// OpenFile opens an active image's file.
func (c *Catalog) OpenFile(image catalogdb.Image) (*os.File, error) {
	file, err := os.Open(c.path(image))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fault.Hide(fault.NotFound, "The image's file is missing", err)
	} else if err != nil {
		return nil, fault.Hide(fault.Internal, "The API cannot read the image's file; its log says why", err)
	}
	return file, nil
}
