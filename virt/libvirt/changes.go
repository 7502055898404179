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
	var kept []string
	err = h.OnDomain(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		live, err = readXML(conn, domain, lv.DomainXMLSecure)
		if err != nil || definition.CopyOf(live) != d.Copy {
			return err
		}
		saved, err = readSaved(conn, domain)
		if err == nil {
			kept, err = stateOutsideDefinition(conn, domain)
		}
		return err
	})
	if err != nil || saved == nil {
		return nil, ignoreMissing(err)
	}
	given := &libvirtxml.Domain{}
	if err := given.Unmarshal(d.Machine.Hardware.Pin()); err != nil {
		return nil, err
	}
	given.Memory = cmp.Or(given.Memory, &libvirtxml.DomainMemory{Value: uint(d.Machine.RAMMiB << 10)})
	if _, err := definition.ApplyDevices(given, d); err != nil {
		return nil, err
	}
	definition.AddExtras(given, d.Machine)
	// The pin holds what these two stood for when it was made.
	definition.CopyFirmware(saved, given)
	if saved.CPU != nil && saved.CPU.Mode == "host-model" {
		saved.CPU = given.CPU
	}
	inSaved, err := definition.Compare(given, saved, false)
	if err != nil || !definition.IsRunning(live) {
		return append(inSaved, kept...), err
	}
	inLive, err := definition.Compare(given, live, true)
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
	return append(changes, kept...), err
}

// stateOutsideDefinition finds what libvirt keeps beside a definition. A move would leave it behind, and autostart could start the copy that is left.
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
