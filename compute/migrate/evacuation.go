package migrate

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// findDirectory returns the name of the directory that has another host's copy, or "" if this host sees none.
// Besides the guest marker it reads the records of top layers, because a host that died in the middle of a
// move or an evacuation may have left another copy marked as the guest.
func (m *move) findDirectory(copyID string) string {
	instances := m.service.Store.Instances
	entries, _ := os.ReadDir(instances)
	for _, entry := range entries {
		quarantined := func(c journal.Copy) bool { return c.Dir == entry.Name() && c.Role == journal.Quarantined }
		if !strings.HasPrefix(entry.Name(), m.guest.ID+".") || slices.ContainsFunc(m.journal.Copies(), quarantined) {
			continue
		}
		dir := layers.Dir{Path: filepath.Join(instances, entry.Name())}
		marked, _ := os.ReadFile(dir.Join(layers.GuestName))
		if string(marked) == copyID || dir.HasCopy(copyID) {
			return entry.Name()
		}
	}
	return ""
}

// FindDisks reports whether this host sees another host's copy. It fails if the guest could not start on
// those disks yet, because an NFS server keeps a dead host's locks for a while.
func (s *Service) FindDisks(_ context.Context, query wire.CopyQuery) (bool, error) {
	name := s.moveOf(s.Guests.Guest(query.ServerID)).findDirectory(query.Copy)
	if name == "" {
		return false, nil
	}
	dir := layers.Dir{Path: filepath.Join(s.Store.Instances, name)}
	if layer := dir.LockedLayer(); layer != "" {
		return false, fault.New(fault.Conflict, "%s is locked, which lasts if the guest still runs somewhere", layer)
	}
	return true, nil
}

// inherit takes over the disks that a dead host has left in a shared directory. It records them as a new
// copy, and makes that the guest.
func (m *move) inherit(ctx context.Context, args wire.InheritArgs) (err error) {
	if err := m.guest.CheckFit(ctx, args.Machine); err != nil {
		return err
	}
	c, known := m.journal.FindCopy(args.Copy)
	if !known {
		dir := m.findDirectory(args.Replaces)
		if dir == "" {
			return fault.New(fault.Refused, "the host does not see the server's disks")
		}
		if err := m.forgetCopiesIn(ctx, dir); err != nil {
			return err
		}
		c = journal.Copy{ID: args.Copy, Dir: dir, Machine: args.Machine, Replaces: args.Replaces, Borrowed: true}
		c, err = m.journal.AddCopy(c)
		if err != nil {
			return err
		}
	}
	if c.Tops == nil {
		if err := m.quarantineLeftBehind(c, args); err != nil {
			return err
		}
		tops := map[string]string{}
		for disk := range c.Machine.Sizes() {
			tops[disk], err = m.files.Dir(c).TopOf(args.Replaces, disk)
			if err != nil {
				return err
			}
		}
		snapshots, err := m.files.Dir(c).SnapshotsOf(args.Replaces, tops)
		if err == nil && len(snapshots) > 0 {
			err = m.journal.UpdateCopy(&c, func(c *journal.Copy) { c.Snapshots = guest.SnapshotsFor(c.Machine, snapshots) })
		}
		if err != nil {
			return err
		}
		if err := m.service.Store.FetchBase(ctx, args.NewCopy, m.guest.Progress); err != nil {
			return err
		}
		if err := m.files.Create(ctx, c, tops); err != nil {
			return err
		}
	}
	// A live resize that was not confirmed has not grown the disks yet.
	c, running, err := m.guest.Load(ctx, c.ID)
	if err == nil {
		err = m.guest.GrowToMachine(ctx, c, running)
	}
	if err != nil {
		return err
	}
	return m.guest.Activate(ctx, c.ID, !args.StayOff)
}

// quarantineLeftBehind links the layers of the volumes that were detached by force into a directory of their own.
// They are those volumes' only data, and the new copy would sweep them away.
func (m *move) quarantineLeftBehind(c journal.Copy, args wire.InheritArgs) error {
	if len(args.LeftBehind) == 0 {
		return nil
	}
	from := journal.Copy{Dir: c.Dir, Tops: map[string]string{}}
	kept := journal.Copy{ID: args.Replaces, Role: journal.Quarantined, Dir: m.guest.ID + "." + c.ID + "-volumes"}
	kept.Machine.Hardware.Disks = args.LeftBehind
	kept, err := m.journal.AddCopy(kept)
	if err != nil || kept.Tops != nil {
		return err
	}
	tops := map[string]string{}
	for _, disk := range args.LeftBehind {
		if from.Tops[disk.Name], err = m.files.Dir(c).TopOf(args.Replaces, disk.Name); err != nil {
			return err
		}
		if tops[disk.Name], err = m.files.ShareDisk(from, kept, disk.Name); err != nil {
			return err
		}
	}
	if err := durable.Sync(m.service.Store.Instances); err != nil {
		return err
	}
	if err := m.journal.UpdateCopy(&kept, func(c *journal.Copy) { c.Tops = tops }); err != nil {
		return err
	}
	return m.files.RecordLayers()
}

// forgetCopiesIn drops this host's records of the copies in a directory. Such a copy is left when the other
// host of a move has died. The files stay, for the copy that takes the directory over.
func (m *move) forgetCopiesIn(ctx context.Context, dir string) error {
	for _, old := range m.journal.Copies() {
		if old.Dir != dir {
			continue
		}
		if err := m.guest.Undefine(ctx, old); err != nil {
			return err
		}
		m.service.Receiver.Revoke(old.Ticket)
		if err := m.files.Forget(old); err != nil {
			return err
		}
	}
	return nil
}

// expectBase adds a copy that has no disks, so that its ticket admits a base image and nothing else.
func (m *move) expectBase(ctx context.Context, args wire.NewCopy) (wire.PrepResizeResult, error) {
	c, err := m.journal.AddCopy(journal.Copy{ID: args.Copy, Machine: args.Machine, Ticket: rand.Text()})
	if err == nil {
		err = m.service.Store.Reserve(ctx, m.files.IncomingBase(c), args.Machine.Base.Size)
	}
	if err != nil {
		return wire.PrepResizeResult{}, err
	}
	m.openTicket(c)
	return wire.PrepResizeResult{NeedsBase: true, Peer: m.service.peerFor(c)}, nil
}

// donateBase sends a base image from this host's cache. It works even if the host has no copy of the server.
func (m *move) donateBase(ctx context.Context, args wire.DonateBaseArgs) (wire.SendResult, error) {
	cache := m.service.Store.Bases
	if err := cache.Verify(ctx, args.Base); err != nil {
		return wire.SendResult{}, err
	}
	u := m.uploadTo(args.Peer)
	err := u.send(ctx, []namedFile{{baseName, cache.File(args.Base).Path}})
	return u.sent, err
}
