package libvirtd

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
)

// emulatorScript makes guests compute their own checksums, which Open vSwitch's userspace datapath would leave
// wrong. It names QEMU's date because libvirt probes an emulator again only when its file changes.
const emulatorScript = `#!/bin/sh
# QEMU is of %d.
exec %s -global virtio-net-device.csum=off "$@"
`

// RunDir is the directory that a system daemon sees as /run.
func (d *Daemon) RunDir() string { return filepath.Join(d.home, "system-run") }

// AnyGuestPID returns a process that has outlived the last daemon, or 0.
func (d *Daemon) AnyGuestPID() (int, error) {
	pids, err := d.guestPIDs()
	return cmp.Or(pids...), err
}

// JoinChassis makes a system daemon run in a network namespace, with guests that suit the Open vSwitch there.
func (d *Daemon) JoinChassis(namespace string) error {
	d.namespace = namespace
	qemu, findErr := process.Find("qemu-system-x86_64")
	info, err := os.Stat(qemu)
	path := filepath.Join(d.RunDir(), "bin", "qemu-system-x86_64")
	if err := cmp.Or(findErr, err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	script := fmt.Appendf(nil, emulatorScript, info.ModTime().Unix(), qemu)
	if stored, _ := os.ReadFile(path); bytes.Equal(stored, script) {
		return nil
	}
	return durable.WriteFile(path, script, 0o700)
}
