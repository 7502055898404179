package libvirt

import (
	"cmp"
	"context"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
	"github.com/ferry/ferry/virt/rbd"
)

// secretID is fixed, so that defining the secret again replaces it.
var secretID = uuid.NewSHA1(uuid.NameSpaceURL, []byte(definition.OwnershipURI+"#ceph"))

var errNoCeph = fault.New(fault.Refused, "the host is not set up for rbd volumes")

// buildDomain is BuildDomain with this host's way to Ceph.
func (h *hypervisor) buildDomain(
	ctx context.Context, host *hostinfo.Host, d virt.Definition,
) (*libvirtxml.Domain, map[string]string, error) {
	domain, roles, err := host.BuildDomain(ctx, d)
	if err == nil && definition.SetLogin(domain, h.ceph) && !h.ceph.Enabled() {
		err = errNoCeph
	}
	return domain, roles, err
}

// reachCeph comes before each call that has QEMU open or close images. QEMU would wait for a cluster that is down
// for minutes, with its guest frozen, and with one of libvirtd's few workers. The secret is set each time because
// libvirtd keeps it only in memory, and the key may have changed.
func (h *hypervisor) reachCeph(ctx context.Context, images ...string) error {
	if len(images) == 0 || images[0] == "" {
		return nil
	} else if !h.ceph.Enabled() {
		return errNoCeph
	}
	pool := rbd.New(h.ceph)
	var secret errgroup.Group
	secret.Go(func() error {
		key, err := pool.Key(ctx)
		if err != nil {
			return err
		}
		return h.setSecret(ctx, key)
	})
	_, err := pool.Size(ctx, images[0])
	if fault.Is(err, fault.NotFound) { // It may be yet to be made. If not, QEMU says so at once.
		err = nil
	}
	return cmp.Or(secret.Wait(), err)
}

func (h *hypervisor) setSecret(ctx context.Context, key []byte) error {
	text, err := (&libvirtxml.Secret{
		Ephemeral: "yes", Private: "yes", UUID: secretID.String(),
		Usage: &libvirtxml.SecretUsage{Type: "ceph", Name: definition.SecretUsage},
	}).Marshal()
	if err != nil {
		return err
	}
	return h.Call(ctx, func(conn *lv.Libvirt) error {
		secret, err := conn.SecretDefineXML(text, 0)
		if err != nil {
			return err
		}
		return conn.SecretSetValue(secret, key, 0)
	})
}

// reachCephToStart is reachCeph for a stopped guest's images. On a host without Ceph it costs no call.
func (h *hypervisor) reachCephToStart(ctx context.Context, id string) error {
	if !h.ceph.Enabled() {
		return nil
	}
	s, err := h.readSides(ctx, id)
	if err != nil || s.live != nil {
		return err
	}
	return h.reachCeph(ctx, definition.Images(s.saved)...)
}

// PrepareMigration has QEMU open the guest's images, which the source still has open. Ceph passes each one's lock
// on with the first write here.
func (h *hypervisor) PrepareMigration(
	ctx context.Context, d virt.Definition, offer virt.MigrationOffer,
) ([]byte, error) {
	if err := h.reachCeph(ctx, d.Machine.Images()...); err != nil {
		return nil, err
	}
	return h.Migrator.PrepareMigration(ctx, d, offer)
}

// GrowRemoteDisk leaves the resize to QEMU, which holds the image's lock and tells the guest.
func (h *hypervisor) GrowRemoteDisk(ctx context.Context, id string, disk vm.Disk) error {
	if err := h.reachCeph(ctx, disk.Volume.Image); err != nil {
		return err
	}
	return h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		// QEMU would shrink the image just as readily.
		_, capacity, _, err := conn.DomainGetBlockInfo(domain, disk.Device.Target, 0)
		if err != nil || int64(capacity) >= disk.Bytes {
			return err
		}
		return conn.DomainBlockResize(domain, disk.Device.Target, uint64(disk.Bytes), lv.DomainBlockResizeBytes)
	})
}
