package disks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// Describe reports on a copy for the doctor. guest is the server's domain, if it has one.
func (f Files) Describe(c journal.Copy, guest virt.Guest) wire.InventoryCopy {
	entry := wire.InventoryCopy{
		ServerID: f.journal.ServerID, Copy: c.ID, Dir: c.Dir, Size: c.Machine.Size(),
		Sealed: !c.Role.MayStart(), Quarantined: c.Role == journal.Quarantined, Arriving: !c.Complete(),
		Live: c.Live, Rescued: c.Rescued, Standby: c.Role == journal.Standby, Volume: c.Volume,
	}
	if entry.Standby {
		return entry
	}
	entry.Volumes, entry.Unplugged = c.Machine.Volumes(), Unplugged(c, guest)
	entry.NICs = map[string]string{}
	for _, nic := range c.Machine.Hardware.NICs {
		entry.NICs[nic.MAC] = nic.Bridge
	}
	err := f.listFiles(c, guest, &entry)
	if err == nil && c.Volume && c.Complete() {
		entry.Bytes, err = f.Dir(c).Size(c.Tops[vm.RootDisk])
	}
	if err != nil {
		entry.Damage = err.Error()
	}
	return entry
}

// Unplugged names the volumes of a copy that the domain on it lacks. A list of guests gives no disks for a busy one.
func Unplugged(c journal.Copy, guest virt.Guest) (disks []string) {
	if guest.Copy != c.ID || c.Rescued || len(guest.Files)+len(guest.Volumes) == 0 {
		return nil
	}
	for _, disk := range c.Machine.Volumes() {
		if !slices.Contains(guest.Volumes, disk.Volume.ID) {
			disks = append(disks, disk.Name)
		}
	}
	return disks
}

// listFiles fails if a file that the copy needs is missing, or does not fit the layers around it.
func (f Files) listFiles(c journal.Copy, guest virt.Guest, entry *wire.InventoryCopy) (err error) {
	if len(c.LostTops) > 0 {
		return errors.New("libvirt has lost track of the top layers; a stop and a start of the server mend that")
	}
	if guest.Copy == c.ID && len(guest.Files) > 0 {
		c.Tops, err = f.TopsOf(c, guest)
		if err != nil {
			return err
		}
	}
	chains, err := f.Chains(c)
	if err != nil {
		return err
	}
	// The error is ignored, because damage to another holder's layers is reported with the copy that owns them.
	needed, _ := f.NeededByOthers(c)
	for _, chain := range chains {
		entry.Layered = entry.Layered || len(chain.Above(needed).Names) > 1
	}
	if lower, _, _, _ := f.Unheld(c); lower != "" {
		entry.Layered = true
	}
	entry.Snapshots, err = f.SnapshotUsage(c)
	if err != nil {
		entry.SnapshotDamage = err.Error()
	}
	entry.Uses = slices.Concat(chains.Names(), needed, auxNames(c))
	required := []string{f.Dir(c).Base.Path}
	if c.Rescued {
		required = append(required, f.AuxFile(c, vm.RescueDisk), f.store.Bases.File(c.Rescue.Base).Path)
	}
	for _, role := range AuxRoles(c) {
		if !layers.GuestWrites(role) && c.Role != journal.Quarantined {
			required = append(required, f.AuxFile(c, role))
		}
	}
	for _, path := range required {
		if path != "" && !Exists(path) {
			return fmt.Errorf("%s is missing", path)
		}
	}
	return nil
}

// ListEntries lists everything in the instances directory.
func (s *Store) ListEntries() ([]wire.InventoryEntry, error) {
	found, err := os.ReadDir(s.Instances)
	// A host that shares the directory may have a probe file there, in the middle of its own check.
	found = slices.DeleteFunc(found, func(entry os.DirEntry) bool {
		return strings.HasSuffix(entry.Name(), space.Suffix) || strings.HasPrefix(entry.Name(), virt.ProbePrefix)
	})
	entries := make([]wire.InventoryEntry, len(found))
	for i, dir := range found {
		entry := &entries[i]
		entry.Name = dir.Name()
		files, _ := os.ReadDir(filepath.Join(s.Instances, dir.Name())) // It may be a file, or have just gone.
		for _, file := range files {
			name := file.Name()
			switch {
			case layers.IsDisk(name):
				entry.Disks = append(entry.Disks, name)
			case !layers.IsRecord(name) && !layers.IsConsole(name) && name != layers.NonceName && name != layers.GuestName:
				entry.Foreign = append(entry.Foreign, name)
			}
		}
	}
	return entries, err
}
