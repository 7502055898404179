package libvirt

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// mirror is a volume on its way between a file and Ceph.
type mirror struct {
	vm.Disk
	// place is the path or the image to which it goes.
	place string
}

func mirrorOf(to virt.Definition, name string) mirror {
	disk, _ := to.Machine.Disk(name)
	return mirror{disk, cmp.Or(disk.Volume.Image, to.FileOf(name).Path)}
}

// serial names the disk to driveJob, wherever it lies.
func (m mirror) serial() []string { return []string{m.Volume.ID} }

func placeOf(source *libvirtxml.DomainDiskSource) string {
	return cmp.Or(definition.ImageOf(source), domainxml.PathOf(source))
}

func (m mirror) switched(disk libvirtxml.DomainDisk) bool { return placeOf(disk.Source) == m.place }

func (m mirror) runsOn(disk diskJob) bool {
	return disk.kind == lv.DomainBlockJobTypeCopy && disk.Mirror != nil && placeOf(disk.Mirror.Source) == m.place
}

func noProgress(_, _ int64) {}

// MirrorDisk runs a block copy of the whole disk. With synchronous writes it catches up with any guest.
func (h *hypervisor) MirrorDisk(ctx context.Context, to virt.Definition, name string, progress virt.Progress) error {
	m := mirrorOf(to, name)
	target := libvirtxml.DomainDisk{
		Driver: &libvirtxml.DomainDiskDriver{Type: string(cloud.Qcow2)}, Source: domainxml.FileSource(m.place),
	}
	if m.IsRemote() {
		target.Driver.Type, target.Source = string(cloud.Raw), definition.RemoteSource(m.place)
		definition.SetLogin(&libvirtxml.Domain{
			Devices: &libvirtxml.DomainDeviceList{Disks: []libvirtxml.DomainDisk{target}},
		}, h.ceph)
	}
	text, err := target.Marshal()
	if err := cmp.Or(err, h.reachCeph(ctx, m.Volume.Image)); err != nil {
		return err
	}
	var started bool
	return h.driveJob(ctx, to.ID, m.serial(), progress, func(disk diskJob) (connection.DomainCall, bool, error) {
		switch {
		case m.runsOn(disk):
			started = true
			return nil, disk.Mirror.Ready == "yes", nil
		case started:
			return nil, false, errMirrorBroken
		case disk.kind != lv.DomainBlockJobTypeUnknown:
			return nil, false, foreignJob(disk.Target.Dev)
		}
		started = true
		return func(conn *lv.Libvirt, domain lv.Domain) error {
			return conn.DomainBlockCopy(domain, disk.Target.Dev, text, nil,
				lv.DomainBlockCopyReuseExt|lv.DomainBlockCopyTransientJob|lv.DomainBlockCopySynchronousWrites)
		}, false, nil
	})
}

var errMirrorBroken = errors.New("the copy of the disk has broken off; QEMU's log has the reason")

// SwitchDisk pivots. libvirt then names the new place in the saved definition too.
func (h *hypervisor) SwitchDisk(ctx context.Context, to virt.Definition, name string) error {
	m := mirrorOf(to, name)
	return h.driveJob(ctx, to.ID, m.serial(), noProgress, func(disk diskJob) (connection.DomainCall, bool, error) {
		switch {
		case m.switched(disk.DomainDisk):
			return nil, true, nil
		case !m.runsOn(disk):
			return nil, false, errMirrorBroken
		case disk.Mirror.Ready == "yes":
			return abortJob(disk, lv.DomainBlockJobAbortPivot), false, nil
		}
		return nil, false, nil
	})
}

// EndMirror lets a pivot that has been asked for come to its end. It then asks QEMU where the guest writes, because a
// libvirtd that dies in a pivot forgets the job, or takes it for one that was given up.
func (h *hypervisor) EndMirror(ctx context.Context, to virt.Definition, name string) (end virt.MirrorEnd, _ error) {
	m := mirrorOf(to, name)
	s, err := h.readSides(ctx, to.ID)
	if err != nil {
		return end, ignoreMissing(err)
	}
	if saved, live := s.find(m.Disk); live == nil {
		return virt.MirrorEnd{Switched: saved != nil && m.switched(*saved)}, nil
	}
	err = h.driveJob(ctx, to.ID, m.serial(), noProgress, func(disk diskJob) (connection.DomainCall, bool, error) {
		end.Switched = m.switched(disk.DomainDisk)
		// A libvirtd that died while it started the job knows of it, but not of its target.
		halfKnown := disk.kind == lv.DomainBlockJobTypeCopy && disk.Mirror == nil
		if halfKnown || m.runsOn(disk) && disk.Mirror.Ready != "pivot" && disk.Mirror.Ready != "abort" {
			return abortJob(disk, 0), false, nil
		}
		return nil, !m.runsOn(disk), nil
	})
	if err == nil && !end.Switched {
		end.Unnoticed, err = h.WritesTo(ctx, to.ID, filepath.Base(m.place))
		end.Switched = end.Unnoticed
	}
	return end, err
}
