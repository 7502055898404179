// Package libvirt runs guests under QEMU through libvirtd. It speaks libvirt's RPC protocol in pure Go, which
// keeps Ferry one static binary. Not for import by other programs.
package libvirt

import (
	"sync"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sync/singleflight"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/export"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
	"github.com/ferry/ferry/virt/libvirt/hotplug"
	"github.com/ferry/ferry/virt/libvirt/migration"
	"github.com/ferry/ferry/virt/ovs"
	"github.com/ferry/ferry/virt/qemuimg"
	"github.com/ferry/ferry/virt/rbd"
)

type hypervisor struct {
	*connection.Client
	*migration.Migrator
	hotplug.Resizer
	*export.Exporter
	cfg        config.Libvirt
	ceph       config.Ceph
	chassis    *ovs.Watcher
	refreshing singleflight.Group
	// tpmMu keeps each TPM's state consistent with the owner file beside it.
	tpmMu sync.Mutex

	mu sync.Mutex
	// host is nil until the host has been probed.
	host *hostinfo.Host
	// listed holds each guest as it was last read. It is used for a domain that cannot be read at the moment.
	listed map[lv.UUID]listedGuest
}

// New returns the driver of a host without Ceph.
func New(cfg config.Libvirt) (virt.Driver, error) { return NewWithCeph(cfg, config.Ceph{}) }

// NewWithCeph returns the driver, which has a pool if the settings name one.
func NewWithCeph(cfg config.Libvirt, ceph config.Ceph) (_ virt.Driver, err error) {
	h := &hypervisor{cfg: cfg, ceph: ceph, chassis: &ovs.Watcher{Switch: ovs.Switch{RunDir: cfg.OVSRunDir}}}
	h.Client, err = connection.New(cfg, h.forgetHost)
	h.Migrator, h.Resizer, h.Exporter = migration.New(h.Client), hotplug.New(h.Client), export.New(h.Client)
	driver := virt.Driver{Hypervisor: h, Disks: qemuimg.Tool{}}
	if ceph.Enabled() {
		driver.Pool = rbd.New(ceph)
	}
	return driver, err
}

// forgetHost makes the next call probe the host again.
func (h *hypervisor) forgetHost() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.host = nil
}
