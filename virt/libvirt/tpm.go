package libvirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// libvirt keeps a TPM's state in one place for each domain, and AppArmor lets swtpm write nowhere else. So a copy has a file
// of its own, which is put in that place before the copy starts, and brought up to date before it is read.

// tpmPaths names the state that libvirt keeps, and a note beside it that names the copy's file to which it belongs.
func (h *hypervisor) tpmPaths(d virt.Definition) (state, note string) {
	dir := filepath.Join(h.cfg.SwtpmPath, d.ID)
	if d.Machine.Hardware.TPM.Version == "1.2" {
		return filepath.Join(dir, "tpm1.2", "tpm-00.permall"), filepath.Join(dir, "ferry-copy")
	}
	return filepath.Join(dir, "tpm2", "tpm2-00.permall"), filepath.Join(dir, "ferry-copy")
}

// loadTPM makes the state that of the definition's copy, unless it is already. With no state libvirt makes a new TPM.
func (h *hypervisor) loadTPM(d virt.Definition) error {
	file, hasTPM := d.AuxFiles[layers.TPM]
	if !hasTPM {
		return nil
	}
	h.tpmMu.Lock()
	defer h.tpmMu.Unlock()
	state, note := h.tpmPaths(d)
	if owner, _ := os.ReadFile(note); string(owner) == file {
		return nil
	}
	saved, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The note goes first, so that a crash leaves no state under the wrong name. libvirt gives the files to swtpm's account.
	if err := errors.Join(os.MkdirAll(filepath.Dir(note), 0o711),
		durable.Remove(note), durable.Sync(filepath.Dir(note))); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(filepath.Dir(state)), os.Mkdir(filepath.Dir(state), 0o700)); err != nil {
		return err
	}
	if len(saved) > 0 {
		if err := durable.WriteFile(state, saved, 0o600); err != nil {
			return err
		}
	}
	return durable.WriteFile(note, []byte(file), 0o600)
}

// SaveTPM can read while the guest runs, since swtpm replaces its file whole.
func (h *hypervisor) SaveTPM(_ context.Context, d virt.Definition) error {
	h.tpmMu.Lock()
	state, note := h.tpmPaths(d)
	owner, _ := os.ReadFile(note)
	newest, err := os.ReadFile(state)
	h.tpmMu.Unlock()
	file := d.AuxFiles[layers.TPM]
	if string(owner) != file || file == "" {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the TPM's state (libvirt.swtpm_path): %w", err)
	}
	if saved, _ := os.ReadFile(file); bytes.Equal(saved, newest) {
		return nil
	}
	return durable.WriteFile(file, newest, 0o600)
}
