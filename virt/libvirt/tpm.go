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

// libvirt keeps a TPM's state at one fixed path for each domain, and AppArmor lets swtpm write nowhere else.
// Each copy therefore has a TPM file of its own. loadTPM copies that file to libvirt's path before the guest
// starts, and SaveTPM copies the state back before the file is read.

// tpmPaths returns the path of libvirt's TPM state, and of the owner file beside it. The owner file holds the
// path of the copy's TPM file from which the state was loaded.
func (h *hypervisor) tpmPaths(d virt.Definition) (state, ownerFile string) {
	dir := filepath.Join(h.cfg.SwtpmPath, d.ID)
	if d.Machine.Hardware.TPM.Version == "1.2" {
		return filepath.Join(dir, "tpm1.2", "tpm-00.permall"), filepath.Join(dir, "ferry-copy")
	}
	return filepath.Join(dir, "tpm2", "tpm2-00.permall"), filepath.Join(dir, "ferry-copy")
}

// loadTPM installs the copy's TPM file as libvirt's state, unless that has been done already. If the copy has
// no state yet, libvirt makes a new TPM.
func (h *hypervisor) loadTPM(d virt.Definition) error {
	file, hasTPM := d.AuxFiles[layers.TPM]
	if !hasTPM {
		return nil
	}
	h.tpmMu.Lock()
	defer h.tpmMu.Unlock()
	state, ownerFile := h.tpmPaths(d)
	if owner, _ := os.ReadFile(ownerFile); string(owner) == file {
		return nil
	}
	saved, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The owner file is deleted first, so that a crash cannot leave the state attributed to the wrong copy.
	// libvirt gives the files to swtpm's account.
	dir := filepath.Dir(ownerFile)
	err = errors.Join(os.MkdirAll(dir, 0o711), durable.Remove(ownerFile), durable.Sync(dir))
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(filepath.Dir(state)), os.Mkdir(filepath.Dir(state), 0o700))
	if err != nil {
		return err
	}
	if len(saved) > 0 {
		if err := durable.WriteFile(state, saved, 0o600); err != nil {
			return err
		}
	}
	return durable.WriteFile(ownerFile, []byte(file), 0o600)
}

// SaveTPM is safe while the guest runs, since swtpm replaces its file atomically.
func (h *hypervisor) SaveTPM(_ context.Context, d virt.Definition) error {
	h.tpmMu.Lock()
	state, ownerFile := h.tpmPaths(d)
	owner, _ := os.ReadFile(ownerFile)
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
