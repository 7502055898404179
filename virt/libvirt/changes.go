package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

func (h *hypervisor) Changes(ctx context.Context, d virt.Definition) (changes []string, err error) {
	if d.Machine.Hardware.Pin() == "" {
		return nil, nil
	}
	var saved, live *libvirtxml.Domain
	var outside []string
	err = h.OnDomain(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		live, err = readXML(conn, domain, lv.DomainXMLSecure)
		if err != nil || definition.CopyOf(live) != d.Copy {
			return err
		}
		saved, err = readSaved(conn, domain)
		if err == nil {
			outside, err = stateOutsideDefinition(conn, domain)
		}
		return err
	})
	if err != nil || saved == nil {
		return nil, ignoreMissing(err)
	}
	expected := &libvirtxml.Domain{}
	if err := expected.Unmarshal(d.Machine.Hardware.Pin()); err != nil {
		return nil, err
	}
	expected.Memory = cmp.Or(expected.Memory, &libvirtxml.DomainMemory{Value: uint(d.Machine.RAMMiB << 10)})
	if _, err := definition.ApplyDevices(expected, d); err != nil {
		return nil, err
	}
	definition.AddExtras(expected, d.Machine)
	if d.Machine.Hardware.Adopted == nil {
		definition.RemoveHeadroom(saved)
		definition.RemoveHeadroom(live)
	}
	if d.Resizing {
		live.VCPU, live.Memory, saved.VCPU, saved.Memory = expected.VCPU, expected.Memory, expected.VCPU, expected.Memory
	}
	// Automatic firmware and a host-model CPU are no changes: the pinned XML holds what they resolved to.
	definition.CopyFirmware(saved, expected)
	if saved.CPU != nil && saved.CPU.Mode == "host-model" {
		saved.CPU = expected.CPU
	}
	inSaved, err := definition.Compare(expected, saved, false)
	if err != nil || !definition.IsRunning(live) {
		return append(inSaved, outside...), err
	}
	inLive, err := definition.Compare(expected, live, true)
	for _, change := range inLive {
		if !slices.Contains(inSaved, change) {
			change += " in the running guest"
		}
		changes = append(changes, change)
	}
	for _, change := range inSaved {
		if !slices.Contains(inLive, change) {
			changes = append(changes, change+" in the saved definition")
		}
	}
	return append(changes, outside...), err
}

// stateOutsideDefinition lists the snapshots, checkpoints and autostart that libvirt keeps outside a domain's
// XML. A move would leave them behind, and autostart could start the old copy.
func stateOutsideDefinition(conn *lv.Libvirt, domain lv.Domain) (changes []string, err error) {
	snapshots, _, snapshotsErr := conn.DomainListAllSnapshots(domain, 1, 0)
	for _, snapshot := range snapshots {
		changes = append(changes, fmt.Sprintf("the snapshot %s was taken", snapshot.Name))
	}
	checkpoints, _, checkpointsErr := conn.DomainListAllCheckpoints(domain, 1, 0)
	for _, checkpoint := range checkpoints {
		changes = append(changes, fmt.Sprintf("the checkpoint %s was made", checkpoint.Name))
	}
	autostart, err := conn.DomainGetAutostart(domain)
	if autostart == 1 {
		changes = append(changes, "autostart was turned on")
	}
	return changes, cmp.Or(snapshotsErr, checkpointsErr, err)
}
