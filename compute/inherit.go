package compute

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// inheritable finds the directory of another host's copy; "" if this host sees none. A host that
// died in the middle of a move or of an evacuation may have left another copy marked as the guest.
func (s *server) inheritable(copyID string) string {
	entries, _ := os.ReadDir(s.instances)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), s.id+".") || slices.ContainsFunc(s.copies(), func(c diskCopy) bool { return c.Dir == entry.Name() && c.Quarantined }) {
			continue
		}
		dir := layers.Dir{Path: filepath.Join(s.instances, entry.Name())}
		if marked, _ := os.ReadFile(dir.Join(layers.GuestName)); string(marked) == copyID || dir.HasCopy(copyID) {
			return entry.Name()
		}
	}
	return ""
}

// findDisks refuses disks on which the guest could not start yet. An NFS server keeps a dead host's locks for a while.
func (a *agent) findDisks(_ context.Context, query wire.CopyQuery) (bool, error) {
	dir := a.server(query.ServerID).inheritable(query.Copy)
	if dir == "" {
		return false, nil
	}
	if layer := (layers.Dir{Path: filepath.Join(a.instances, dir)}).LockedLayer(); layer != "" {
		return false, fault.New(fault.Conflict, "%s is locked, which lasts if the guest still runs somewhere", layer)
	}
	return true, nil
}

func (j *job) takeDisksOver(ctx context.Context, args wire.InheritArgs) (err error) {
	if err := j.checkFit(ctx, args.Machine); err != nil {
		return err
	}
	c, known := j.findCopy(args.Copy)
	if !known {
		c = diskCopy{ID: args.Copy, Dir: j.inheritable(args.Replaces), Machine: args.Machine, Replaces: args.Replaces, Borrowed: true}
		if c.Dir == "" {
			return fault.New(fault.Refused, "the host does not see the server's disks")
		}
		if err := j.giveUp(ctx, c.Dir); err != nil {
			return err
		}
		if c, err = j.addCopy(c); err != nil {
			return err
		}
	}
	if c.Tops == nil {
		tops := map[string]string{}
		for disk := range c.Machine.Sizes() {
			if tops[disk], err = j.dir(c).TopOf(args.Replaces, disk); err != nil {
				return err
			}
		}
		if err := j.fetchBase(ctx, args.NewCopy); err != nil {
			return err
		}
		if err := j.createDisks(ctx, c, tops); err != nil {
			return err
		}
	}
	return j.activate(ctx, c.ID, !args.StayOff)
}

// giveUp forgets the copies that this host still has in a directory, as after a move whose other end
// has died. Their files stay for the copy that takes the directory over.
func (j *job) giveUp(ctx context.Context, dir string) error {
	for _, stale := range j.copies() {
		if stale.Dir != dir {
			continue
		}
		if err := j.undefine(ctx, stale); err != nil {
			return err
		}
		if err := j.forget(stale, func() error { return nil }); err != nil {
			return err
		}
	}
	return nil
}
