package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// NewWithCeph is New for a host that has a simulated pool, if the settings name one.
func NewWithCeph(cfg config.Config) (virt.Driver, error) {
	driver, err := New(cfg.Compute.StatePath)
	if cfg.Ceph.Enabled() {
		pool := Pool{Dir: cfg.Sim.CephPath, PoolName: cfg.Ceph.Pool}
		driver.Pool, driver.Hypervisor.(*hypervisor).pool = pool, pool
	}
	return driver, err
}

// withImages gives a definition's remote disks the pool's layers as their files.
func (h *hypervisor) withImages(definition virt.Definition) virt.Definition {
	definition.Disks = slices.Clone(definition.Disks)
	for _, disk := range definition.Machine.Volumes() {
		image := virt.Disk{Role: disk.Name, File: virt.File{Path: h.pool.Path(disk.Volume.Image), Format: cloud.Raw}}
		if disk.IsRemote() && disk.Name == vm.RootDisk {
			definition.Disks = slices.Insert(definition.Disks, 0, image)
		} else if disk.IsRemote() {
			definition.Disks = append(definition.Disks, image)
		}
	}
	return definition
}

func (d *domain) isRemote(role string) bool {
	disk, _ := d.Definition.Machine.Disk(role)
	return disk.IsRemote()
}

// openImages makes a guest a new client of some images.
func (h *hypervisor) openImages(d *domain, images ...string) error {
	for _, image := range images {
		if image == "" {
			continue
		} else if h.pool.Dir == "" {
			return fault.New(fault.Refused, "the host is not set up for rbd volumes")
		} else if _, err := h.pool.read(image); err != nil {
			return err
		}
		if d.Opened == nil {
			d.Opened = map[string]int{}
		}
		d.Opened[h.pool.Path(image)] = h.pool.Blocklistings(image)
	}
	return nil
}

// writeTo adds a block to a disk and to its mirror, unless the guest has been shut out of it. It returns the disk as
// it was before.
func (d *domain) writeTo(disk virt.Disk, text string) (layer, error) {
	if d.isRemote(disk.Role) && blocklistings(disk.Path) > d.Opened[disk.Path] {
		return view(disk.Path)
	}
	if mirror := d.Mirrors[disk.Role]; mirror != "" && d.Running {
		if _, err := addBlock(mirror, text); err != nil {
			return layer{}, err
		}
	}
	return addBlock(disk.Path, text)
}

func (h *hypervisor) GrowRemoteDisk(ctx context.Context, _ string, disk vm.Disk) error {
	return h.pool.Grow(ctx, disk.Volume.Image, disk.Bytes)
}

// MirrorDisk has the guest write a block once the copy is made, so a mirror that stopped there would lose it.
func (h *hypervisor) MirrorDisk(_ context.Context, to virt.Definition, name string, _ virt.Progress) error {
	moved, _ := to.Machine.Disk(name)
	target := h.withImages(to).FileOf(name).Path
	return h.change(to.ID, func(d *domain) error {
		source := virt.Disk{Role: name, File: d.Definition.FileOf(name)}
		disk, err := view(source.Path)
		if err := cmp.Or(err, h.pool.reach(), h.openImages(d, moved.Volume.Image)); err != nil {
			return err
		} else if !d.Running {
			return errors.New("the guest is not running")
		}
		d.Mirrors = map[string]string{name: target}
		err = changeLayer(target, func(l *layer) { l.Blocks = disk.Blocks })
		if err == nil && !d.Paused {
			_, err = d.writeTo(source, "mirror")
		}
		return err
	})
}

func (h *hypervisor) SwitchDisk(_ context.Context, to virt.Definition, name string) error {
	moved, _ := to.Machine.Disk(name)
	target := h.withImages(to).FileOf(name)
	return h.change(to.ID, func(d *domain) error {
		if d.Definition.FileOf(name) == target {
			return nil
		} else if !d.Running || d.Mirrors[name] != target.Path {
			return errors.New("the copy of the disk has broken off")
		}
		at := slices.IndexFunc(d.Definition.Disks, func(disk virt.Disk) bool { return disk.Role == name })
		d.Definition.Disks[at].File, d.Definition.Machine, d.Mirrors = target, d.Definition.Machine.WithDisk(moved), nil
		return nil
	})
}

func (h *hypervisor) EndMirror(_ context.Context, to virt.Definition, name string) (end virt.MirrorEnd, err error) {
	err = h.change(to.ID, func(d *domain) error {
		d.Mirrors, end.Switched = nil, d.Definition.FileOf(name) == h.withImages(to).FileOf(name)
		return nil
	})
	return end, ignoreMissing(err)
}
