package libvirt

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
)

// CopyTop runs a shallow block copy, and then pivots. Writes go to both layers meanwhile, so the copy catches up
// with any guest. A copy that an earlier call left is given up, and so is this one if it fails.
func (h *hypervisor) CopyTop(
	ctx context.Context, id, top, to string, beforeSwitch func() error, progress virt.Progress,
) error {
	destination, err := (&libvirtxml.DomainDisk{
		Driver: &libvirtxml.DomainDiskDriver{Type: string(cloud.Qcow2)}, Source: domainxml.FileSource(to),
	}).Marshal()
	if err := cmp.Or(err, h.abortCopy(ctx, id, top, to), h.carryCheckpointsUp(ctx, id, top)); err != nil {
		return err
	}
	var started bool
	err = h.driveJob(ctx, id, []string{top, to}, progress,
		func(disk diskJob) (request connection.DomainCall, ended bool, err error) {
			switch {
			case domainxml.PathOf(disk.Source) == to:
				return nil, true, nil
			case disk.Mirror == nil && started:
				return nil, false, endedEarly(top)
			case disk.Mirror == nil:
				started = true
				return func(conn *lv.Libvirt, domain lv.Domain) error {
					return conn.DomainBlockCopy(domain, disk.Target.Dev, destination, nil, lv.DomainBlockCopyShallow|
						lv.DomainBlockCopyReuseExt|lv.DomainBlockCopyTransientJob|lv.DomainBlockCopySynchronousWrites)
				}, false, nil
			case domainxml.PathOf(disk.Mirror.Source) != to:
				return nil, false, foreignJob(top)
			case disk.Mirror.Ready != "yes":
				return nil, false, nil
			}
			if err := beforeSwitch(); err != nil {
				return nil, false, err
			}
			return abortJob(disk, lv.DomainBlockJobAbortPivot), false, nil
		})
	if err != nil {
		return errors.Join(err, h.abortCopy(context.WithoutCancel(ctx), id, top, to))
	}
	return nil
}

// abortCopy ends a block copy into the disk's own directory. Any other is not Ferry's.
func (h *hypervisor) abortCopy(ctx context.Context, id, top, to string) error {
	disk, err := h.readJob(ctx, id, []string{top, to})
	if err != nil || disk.kind != lv.DomainBlockJobTypeCopy || disk.Mirror == nil ||
		filepath.Dir(domainxml.PathOf(disk.Mirror.Source)) != filepath.Dir(to) {
		return err
	}
	return h.Change(ctx, id, abortJob(disk, 0))
}
