package compute

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// tpmInterval is how old a TPM's state can be after an evacuation from a shared directory.
const tpmInterval = time.Second

func (c diskCopy) hasTPM() bool { return c.Machine.Hardware.TPM != vm.TPM{} }

// saveTPM brings the copy's file of its TPM's state up to date. A copy that has not run here may have no state yet.
func (s *server) saveTPM(ctx context.Context, c diskCopy) error {
	if !c.hasTPM() {
		return nil
	}
	s.savingTPM.Lock()
	defer s.savingTPM.Unlock()
	if err := s.Hypervisor.SaveTPM(ctx, s.definitionOf(c)); c.BootID != "" || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// keepSavingTPMs keeps each TPM's state beside its disks, where another host or an operator finds it if this host dies.
func (a *agent) keepSavingTPMs(ctx context.Context) {
	failing := map[string]bool{}
	for backoff.Sleep(ctx, tpmInterval) == nil {
		if a.saveTPMs(ctx, failing) {
			continue
		}
		select {
		case <-a.newTPM:
		case <-ctx.Done():
		}
	}
}

// saveTPMs reports whether the host has any. It passes over a copy whose shared directory another host has taken over.
func (a *agent) saveTPMs(ctx context.Context, failing map[string]bool) (found bool) {
	for _, s := range a.knownServers() {
		for _, c := range s.copies() {
			if found = found || c.hasTPM(); !c.hasTPM() || c.Sealed || a.mayBeShared && !s.dir(c).HasCopy(c.ID) {
				continue
			}
			err := s.saveTPM(ctx, c)
			if err != nil && !failing[s.id] && !errors.Is(err, fs.ErrNotExist) { // the first start makes the state
				a.log.Warn("the state of a TPM cannot be kept beside its disks", "server", s.id, "error", err)
			}
			failing[s.id] = err != nil
		}
	}
	return found
}
