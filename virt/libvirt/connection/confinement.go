package connection

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// maxSocketPath is the longest path that a Unix socket can have.
const maxSocketPath = 107

// Confinement says as whom libvirt runs QEMU. The ids are 0 if that is the agent's own account.
type Confinement struct {
	UID, GID int
	appArmor bool
}

// Confinement reads it from libvirt's capabilities.
func (c *Client) Confinement(ctx context.Context) (qemu Confinement, err error) {
	var caps libvirtxml.Caps
	err = c.Call(ctx, func(conn *lv.Libvirt) error {
		text, err := conn.ConnectGetCapabilities()
		if err != nil {
			return err
		}
		return caps.Unmarshal(text)
	})
	for _, model := range caps.Host.SecModel {
		qemu.appArmor = qemu.appArmor || model.Name == "apparmor"
		if model.Name == "dac" && len(model.Labels) > 0 && os.Geteuid() == 0 {
			_, err = fmt.Sscanf(model.Labels[0].Value, "+%d:+%d", &qemu.UID, &qemu.GID)
		}
	}
	return qemu, err
}

// Sockets are the Unix sockets between QEMU and the agent. Whoever could connect to them could read the
// guest's disks, so they lie in a directory that only QEMU's account can enter.
type Sockets struct{ dir, Memory, Disk string }

// MakeSockets makes that directory for a domain.
func (c *Client) MakeSockets(ctx context.Context, domainName string) (s Sockets, err error) {
	qemu, err := c.Confinement(ctx)
	if err != nil {
		return s, err
	}
	parent, suffix := "/tmp", ""
	if qemu.appArmor {
		// This is the one pattern in a guest's AppArmor profile that is known before its QEMU starts.
		parent, suffix = "/run/libvirt", ".tunnelmigrate.dest."+domainName
	}
	s.dir, err = os.MkdirTemp(parent, "ferry-")
	if err != nil {
		return s, err
	}
	s.Memory, s.Disk = filepath.Join(s.dir, "m"+suffix), filepath.Join(s.dir, "d"+suffix)
	if len(s.Memory) > maxSocketPath {
		err = fault.New(fault.Conflict, "the domain's name is too long for a socket that AppArmor allows")
	} else if qemu.UID != 0 {
		err = os.Chown(s.dir, qemu.UID, qemu.GID)
	}
	if err != nil {
		s.Remove()
	}
	return s, err
}

// Path is the socket for one of a migration's streams.
func (s Sockets) Path(stream string) string {
	if stream == virt.DiskStream {
		return s.Disk
	}
	return s.Memory
}

// Remove deletes the directory.
func (s Sockets) Remove() { _ = os.RemoveAll(s.dir) }
