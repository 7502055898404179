package migration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// maxSocketPath is the longest path that a Unix socket can have.
const maxSocketPath = 107

// confinement says as whom libvirt runs QEMU. The ids are 0 if that is the agent's own account.
type confinement struct {
	uid, gid int
	appArmor bool
}

func (m *Migrator) readConfinement(ctx context.Context) (qemu confinement, err error) {
	var caps libvirtxml.Caps
	err = m.client.Call(ctx, func(conn *lv.Libvirt) error {
		text, err := conn.ConnectGetCapabilities()
		if err != nil {
			return err
		}
		return caps.Unmarshal(text)
	})
	for _, model := range caps.Host.SecModel {
		qemu.appArmor = qemu.appArmor || model.Name == "apparmor"
		if model.Name == "dac" && len(model.Labels) > 0 && os.Geteuid() == 0 {
			_, err = fmt.Sscanf(model.Labels[0].Value, "+%d:+%d", &qemu.uid, &qemu.gid)
		}
	}
	return qemu, err
}

// sockets are the Unix sockets between QEMU and the agent. Whoever could connect to them could read the
// guest's disks, so they lie in a directory that only QEMU's account can enter.
type sockets struct{ dir, memory, disk string }

func makeSockets(qemu confinement, domainName string) (s sockets, err error) {
	parent, suffix := "/tmp", ""
	if qemu.appArmor {
		// This is the one pattern in a guest's AppArmor profile that is known before its QEMU starts.
		parent, suffix = "/run/libvirt", ".tunnelmigrate.dest."+domainName
	}
	s.dir, err = os.MkdirTemp(parent, "ferry-")
	if err != nil {
		return s, err
	}
	s.memory, s.disk = filepath.Join(s.dir, "m"+suffix), filepath.Join(s.dir, "d"+suffix)
	if len(s.memory) > maxSocketPath {
		err = fault.New(fault.Conflict, "the domain's name is too long for a live migration under AppArmor")
	} else if qemu.uid != 0 {
		err = os.Chown(s.dir, qemu.uid, qemu.gid)
	}
	if err != nil {
		s.remove()
	}
	return s, err
}

func (s sockets) path(stream string) string {
	if stream == virt.DiskStream {
		return s.disk
	}
	return s.memory
}

func (s sockets) remove() { _ = os.RemoveAll(s.dir) }

// ReclaimFiles undoes what libvirt does when a QEMU dies: it gives that guest's files back to root, even if
// another host's QEMU is using them.
func (m *Migrator) ReclaimFiles(ctx context.Context, paths []string) error {
	qemu, err := m.readConfinement(ctx)
	for _, path := range paths {
		var stat syscall.Stat_t
		if qemu.uid != 0 && syscall.Stat(path, &stat) == nil && stat.Uid == 0 {
			err = errors.Join(err, os.Chown(path, qemu.uid, qemu.gid))
		}
	}
	return err
}
