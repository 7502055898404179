package guest

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
)

// tpmInterval is how often a TPM's state is saved, and so how old it can be after an evacuation from a shared
// directory.
const tpmInterval = time.Second

// SaveTPM writes the state of a copy's TPM to its auxiliary file. A copy that has not run here may have no
// state yet.
func (g *Guest) SaveTPM(ctx context.Context, c journal.Copy) error {
	if !c.HasTPM() {
		return nil
	}
	lock, _ := g.host.savingTPM.LoadOrStore(g.ID, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	err := g.hypervisor.SaveTPM(ctx, g.definitionOf(c))
	if c.BootID == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RunTPMSaver keeps each TPM's state beside its disks, until ctx ends. If this host dies, another host or an
// operator finds the state there.
func (h *Host) RunTPMSaver(ctx context.Context) {
	failing := map[string]bool{}
	for backoff.Sleep(ctx, tpmInterval) == nil {
		if h.saveTPMs(ctx, failing) {
			continue
		}
		// No copy has a TPM, so there is nothing to save until a copy is added.
		select {
		case <-h.Journal.CopyAdded:
		case <-ctx.Done():
		}
	}
}

// saveTPMs reports whether any copy has a TPM. failing remembers the servers whose failure has been logged.
func (h *Host) saveTPMs(ctx context.Context, failing map[string]bool) (found bool) {
	for serverID, c := range h.Journal.Copies() {
		if !c.HasTPM() {
			continue
		}
		found = true
		g := h.Guest(serverID)
		takenOver := h.Store.MayBeShared && !g.Files.Dir(c).HasCopy(c.ID)
		if !c.Role.MayStart() || takenOver {
			continue
		}
		err := g.SaveTPM(ctx, c)
		// There is no state until the guest's first start.
		if err != nil && !failing[serverID] && !errors.Is(err, fs.ErrNotExist) {
			h.Log.Warn("the state of a TPM cannot be kept beside its disks", "server", serverID, "error", err)
		}
		failing[serverID] = err != nil
	}
	return found
}
