package compute

import (
	"context"
	"os"
	"path/filepath"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// takeStock changes nothing, and judges nothing that needs the database.
func (a *agent) takeStock(ctx context.Context, _ wire.None) (wire.Stock, error) {
	stock := wire.Stock{Path: a.instances}
	guests, err := a.Hypervisor.List(ctx)
	if err != nil {
		return stock, err
	}
	defined := map[string]virt.Guest{}
	for _, guest := range guests {
		defined[guest.ID] = guest
		stock.Domains = append(stock.Domains, wire.StockDomain{ID: guest.ID, Copy: guest.Copy, Running: guest.Running})
	}
	for _, s := range a.knownServers() {
		for _, c := range s.copies() {
			entry := wire.StockCopy{ServerID: s.id, Copy: c.ID, Dir: c.Dir, Sealed: c.Sealed, Quarantined: c.Quarantined}
			if err := s.listFiles(c, defined[s.id], &entry); err != nil {
				entry.Damage = err.Error()
			}
			stock.Copies = append(stock.Copies, entry)
		}
	}
	stock.Entries, err = listEntries(a.instances)
	return stock, err
}

// listFiles fails if a file that the copy needs is missing, or is not what its neighbours say.
func (s *server) listFiles(c diskCopy, guest virt.Guest, entry *wire.StockCopy) (err error) {
	if guest.Copy == c.ID {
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
	_, err = os.Stat(s.dir(c).Base.Path)
	if swap := layers.SwapName(c.ID); err == nil && c.Machine.SwapBytes > 0 && !c.Quarantined {
		entry.Uses = append(entry.Uses, swap)
		_, err = os.Stat(s.dir(c).Join(swap))
	}
	return err
}

func listEntries(instances string) ([]wire.StockEntry, error) {
	found, err := os.ReadDir(instances)
	entries := make([]wire.StockEntry, len(found))
	for i, dir := range found {
		entry := &entries[i]
		entry.Name = dir.Name()
		files, _ := os.ReadDir(filepath.Join(instances, dir.Name())) // it may be a file, or have just gone
		for _, file := range files {
			if name := file.Name(); layers.IsDisk(name) {
				entry.Disks = append(entry.Disks, name)
			} else if name != layers.NonceName && name != layers.ConsoleName {
				entry.Foreign = append(entry.Foreign, name)
			}
		}
	}
	return entries, err
}
