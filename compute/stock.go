package compute

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// takeStock changes nothing, and judges nothing that needs the database.
func (a *agent) takeStock(ctx context.Context, _ wire.None) (wire.Inventory, error) {
	stock := wire.Inventory{Path: a.instances}
	guests, err := a.Hypervisor.List(ctx)
	if err != nil {
		return stock, err
	}
	defined := map[string]virt.Guest{}
	for _, guest := range guests {
		defined[guest.ID] = guest
		stock.Domains = append(stock.Domains, wire.InventoryDomain{ID: guest.ID, Copy: guest.Copy, Running: guest.Running})
	}
	for _, s := range a.knownServers() {
		for _, c := range s.copies() {
			entry := wire.InventoryCopy{ServerID: s.id, Copy: c.ID, Dir: c.Dir, Sealed: c.Sealed, Quarantined: c.Quarantined, Arriving: c.arriving(), Size: c.Machine.Size()}
			if err := s.listFiles(c, defined[s.id], &entry); err != nil {
				entry.Damage = err.Error()
			}
			stock.Copies = append(stock.Copies, entry)
		}
	}
	stock.Entries, err = listEntries(a.instances)
	return stock, err
}

func (a *agent) describeCopy(_ context.Context, query wire.CopyQuery) (vm.Machine, error) {
	c, err := a.server(query.ServerID).requireCopy(query.Copy)
	return c.Machine, err
}

// listFiles fails if a file that the copy needs is missing, or is not what its neighbours say.
func (s *server) listFiles(c diskCopy, guest virt.Guest, entry *wire.InventoryCopy) (err error) {
	if guest.Copy == c.ID && len(guest.Files) > 0 {
		if c.Tops, err = s.topsOf(c, guest); err != nil {
			return err
		}
	}
	chains, err := s.chains(c)
	if err != nil {
		return err
	}
	entry.Uses = allLayers(chains)
	entry.Layered = len(entry.Uses) > len(chains)
	entry.Uses = append(entry.Uses, c.sideNames()...)
	needed := []string{s.dir(c).Base.Path}
	for _, role := range c.sideRoles() {
		if !layers.GuestWrites(role) && !c.Quarantined {
			needed = append(needed, s.side(c, role))
		}
	}
	for _, path := range needed {
		if path != "" && !exists(path) {
			return fmt.Errorf("%s is missing", path)
		}
	}
	return nil
}

func listEntries(instances string) ([]wire.InventoryEntry, error) {
	found, err := os.ReadDir(instances)
	found = slices.DeleteFunc(found, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), space.Suffix) })
	entries := make([]wire.InventoryEntry, len(found))
	for i, dir := range found {
		entry := &entries[i]
		entry.Name = dir.Name()
		files, _ := os.ReadDir(filepath.Join(instances, dir.Name())) // it may be a file, or have just gone
		for _, file := range files {
			if name := file.Name(); layers.IsDisk(name) {
				entry.Disks = append(entry.Disks, name)
			} else if !layers.IsRecord(name) && !layers.IsConsole(name) && !slices.Contains([]string{layers.NonceName, layers.GuestName}, name) {
				entry.Foreign = append(entry.Foreign, name)
			}
		}
	}
	return entries, err
}
