package migration

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// ReclaimFiles undoes what libvirt does when a QEMU dies: it gives that guest's files back to root, even if
// another host's QEMU is using them.
func (m *Migrator) ReclaimFiles(ctx context.Context, paths []string) error {
	qemu, err := m.client.Confinement(ctx)
	for _, path := range paths {
		var stat syscall.Stat_t
		if qemu.UID != 0 && syscall.Stat(path, &stat) == nil && stat.Uid == 0 {
			err = errors.Join(err, os.Chown(path, qemu.UID, qemu.GID))
		}
	}
	return err
}
