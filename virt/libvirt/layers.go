package libvirt

import (
	"context"
	"fmt"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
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

// Freeze takes an external snapshot, of which libvirt keeps no record but the domain's new files.
func (h *hypervisor) Freeze(ctx context.Context, id string, layers map[string]string) error {
	disks, err := h.readDisks(ctx, id)
	if err != nil {
		return err
	}
	snapshot := libvirtxml.DomainSnapshot{Disks: &libvirtxml.DomainSnapshotDisks{}}
	for _, disk := range disks {
		entry := libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"}
		if top, ok := layers[pathOf(disk.Source)]; ok {
			entry.Snapshot, entry.Source = "external", fileSource(top)
			entry.Driver = &libvirtxml.DomainDiskDriver{Type: string(cloud.Qcow2)}
		}
		snapshot.Disks.Disks = append(snapshot.Disks.Disks, entry)
	}
	text, err := snapshot.Marshal()
	if err != nil {
		return err
	}
	return h.onDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		const flags = lv.DomainSnapshotCreateDiskOnly | lv.DomainSnapshotCreateNoMetadata | lv.DomainSnapshotCreateAtomic
		_, err := conn.DomainSnapshotCreateXML(domain, text, uint32(flags))
		return err
	})
}

// Fold is an active block commit and a pivot. Each move is chosen from the domain's present state,
// and the target is always named: repeated blindly, a commit would go on into the shared base.
func (h *hypervisor) Fold(ctx context.Context, id, top, into string) error {
	for started := false; ; started = true {
		disks, err := h.readDisks(ctx, id)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(disks, func(d libvirtxml.DomainDisk) bool { return pathOf(d.Source) == top || pathOf(d.Source) == into })
		if at < 0 {
			return fmt.Errorf("the guest is not using %s", top)
		}
		var move func(*lv.Libvirt, lv.Domain) error
		switch disk := disks[at]; {
		case pathOf(disk.Source) == into:
			return nil
		case disk.Mirror == nil && started:
			return fmt.Errorf("the merge of %s ended early; QEMU's log has the reason", top)
		case disk.Mirror == nil:
			move = func(conn *lv.Libvirt, domain lv.Domain) error {
				return conn.DomainBlockCommit(domain, disk.Target.Dev, lv.OptString{into}, nil, 0, lv.DomainBlockCommitActive)
			}
		case pathOf(disk.Mirror.Source) != into:
			return fmt.Errorf("a block job that is not Ferry's is running on %s", top)
		case disk.Mirror.Ready == "yes":
			move = func(conn *lv.Libvirt, domain lv.Domain) error {
				return conn.DomainBlockJobAbort(domain, disk.Target.Dev, lv.DomainBlockJobAbortPivot)
			}
		}
		if move != nil {
			err = h.onDomain(ctx, id, move)
		} else {
			err = backoff.Sleep(ctx, jobPoll)
		}
		if err != nil {
			return err
		}
	}
}
