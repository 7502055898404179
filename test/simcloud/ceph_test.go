package simcloud_test

import (
	"context"

	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// withCeph is the setting that gives hosts the simulated pool.
const withCeph = "ceph.rbd_pool=ferry"

func (c *cloud) pool() sim.Pool { return sim.Pool{Dir: c.cfg.Sim.CephPath, PoolName: "ferry"} }

type hookedPool struct {
	virt.Pool
	*host
}

func (p hookedPool) Create(ctx context.Context, image string, size int64) error {
	return p.before("CreateImage", func() error { return p.Pool.Create(ctx, image, size) })
}

func (p hookedPool) Clone(ctx context.Context, snapshot, image string) error {
	return p.before("CloneImage", func() error { return p.Pool.Clone(ctx, snapshot, image) })
}

func (p hookedPool) Snapshot(ctx context.Context, snapshot string) error {
	return p.before("SnapshotImage", func() error { return p.Pool.Snapshot(ctx, snapshot) })
}

func (p hookedPool) Delete(ctx context.Context, name string) error {
	return p.before("DeleteImage", func() error { return p.Pool.Delete(ctx, name) })
}

func (p hookedPool) Blocklist(ctx context.Context, image string) error {
	return p.before("Blocklist", func() error { return p.Pool.Blocklist(ctx, image) })
}

func (h hookedHypervisor) MirrorDisk(ctx context.Context, to virt.Definition, name string, p virt.Progress) error {
	return h.before("MirrorDisk", func() error { return h.Hypervisor.MirrorDisk(ctx, to, name, p) })
}

func (h hookedHypervisor) SwitchDisk(ctx context.Context, to virt.Definition, name string) error {
	return h.before("SwitchDisk", func() error { return h.Hypervisor.SwitchDisk(ctx, to, name) })
}
