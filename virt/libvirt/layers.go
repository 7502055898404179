package libvirt

import (
	"context"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/domainxml"
)

func (h *hypervisor) readDisks(ctx context.Context, id string) (disks []libvirtxml.DomainDisk, err error) {
	err = h.onDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		parsed, err := readDomain(conn, domain)
		if err == nil {
			disks = parsed.Devices.Disks
		}
		return err
	})
	return disks, err
}

// SnapshotDisks takes an external snapshot, of which libvirt keeps no record but the domain's new files.
func (h *hypervisor) SnapshotDisks(ctx context.Context, id string, layers map[string]string) error {
	disks, err := h.readDisks(ctx, id)
	if err != nil {
		return err
	}
	snapshot := libvirtxml.DomainSnapshot{Disks: &libvirtxml.DomainSnapshotDisks{}}
	for _, disk := range disks {
		entry := libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"}
		if top, ok := layers[domainxml.PathOf(disk.Source)]; ok {
			entry.Snapshot, entry.Source = "external", domainxml.FileSource(top)
			entry.Driver = &libvirtxml.DomainDiskDriver{Type: string(cloud.Qcow2)}
		}
		snapshot.Disks.Disks = append(snapshot.Disks.Disks, entry)
	}
	text, err := snapshot.Marshal()
	if err != nil {
		return err
	}
	return h.change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		const flags = lv.DomainSnapshotCreateDiskOnly | lv.DomainSnapshotCreateNoMetadata | lv.DomainSnapshotCreateAtomic
		_, err := conn.DomainSnapshotCreateXML(domain, text, uint32(flags))
		return err
	})
}
