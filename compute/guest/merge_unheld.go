package guest

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// mergeUnheld merges away the layers of deleted snapshots that lie below those of others. The result takes the upper
// layer's name in one rename, so no holder or header has to change, and a crash leaves one tree or the other.
func (g *Guest) mergeUnheld(ctx context.Context, copyID string) error {
	c, _ := g.Journal.FindCopy(copyID)
	if lower, _, _, err := g.Files.Unheld(c); err != nil || lower == "" {
		return err
	}
	c, domain, err := g.loadDomain(ctx, copyID)
	switch {
	case err != nil:
	case domain.Suspended:
		err = errSuspended
	case !domain.Running: // The definition may list a layer that is about to go.
		err = errors.Join(g.Files.LinkSnapshots(ctx, c), g.redefine(ctx, c))
	}
	var replaced []string
	for err == nil {
		var disk string
		disk, err = g.mergeOneUnheld(ctx, c, domain.Running)
		if errors.Is(err, errAllMerged) {
			return g.reopenAndSweep(ctx, copyID, replaced)
		}
		replaced = append(replaced, disk)
	}
	return errors.Join(err, g.reopenAndSweep(ctx, copyID, nil))
}

var errAllMerged = errors.New("every layer is needed")

// mergeOneUnheld returns the name of the disk if the guest has the two layers open. It then merges duplicates,
// because QEMU holds a lock on those files, and AppArmor would deny QEMU itself the writes.
func (g *Guest) mergeOneUnheld(ctx context.Context, c journal.Copy, running bool) (inUse string, _ error) {
	lower, upper, tree, err := g.Files.Unheld(c)
	if err != nil || lower == "" {
		return "", cmp.Or(err, errAllMerged)
	} else if !tree[upper].Linked {
		return "", fault.New(fault.Conflict, "the layers name another host's paths, which changes when the guest stops")
	}
	dir := g.Files.Dir(c)
	disk, _, _ := layers.Parse(lower)
	for name := c.Tops[disk]; running && name != ""; name = tree[name].Below {
		if name == lower {
			inUse = disk
		}
	}
	from, into, needs := dir.Layer(upper), dir.Layer(lower), []virt.File{dir.Layer(upper)}
	if inUse != "" {
		needs = append(needs, from, into)
	}
	bytes, err := layers.Allocated(needs...)
	if err == nil {
		err = g.host.Store.Reserve(ctx, dir.Path, bytes)
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = space.Release(dir.Path) }()
	defer g.reportGrowth(ctx, dir.Path, bytes)()
	if inUse != "" {
		if from, into, err = duplicatePair(ctx, dir, disk, from, into); err != nil {
			return "", err
		}
		defer func() { _ = os.Remove(from.Path) }() // The sweep would delete it too, but later.
	}
	if err := dir.Tool.Commit(ctx, from.Path, into.Path); err != nil {
		return "", err
	}
	return inUse, durable.Rename(into.Path, dir.Join(upper))
}

func duplicatePair(ctx context.Context, dir layers.Dir, disk string, upper, lower virt.File) (_, _ virt.File, _ error) {
	highest, err := dir.Highest(disk)
	newLower, newUpper := dir.Layer(layers.Name(disk, highest+1)), dir.Layer(layers.Name(disk, highest+2))
	if err == nil {
		err = errors.Join(layers.CopyFile(ctx, lower.Path, newLower.Path), layers.CopyFile(ctx, upper.Path, newUpper.Path))
	}
	if err == nil {
		err = dir.Tool.Rebase(ctx, newUpper.Path, newLower)
	}
	return newUpper, newLower, err
}

// reportGrowth counts a directory's changes as the task's progress until stop is called, since the programs that
// copy and commit report none. A commit may only overwrite, so a newer time of a file counts as one more byte.
func (g *Guest) reportGrowth(ctx context.Context, dir string, expected int64) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	g.Progress.Total.Add(expected)
	measure := func() (bytes int64, newest time.Time) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			info, err := entry.Info()
			if err == nil && layers.IsDisk(entry.Name()) {
				bytes += space.Used(filepath.Join(dir, entry.Name()))
				newest = slices.MaxFunc([]time.Time{newest, info.ModTime()}, time.Time.Compare)
			}
		}
		return bytes, newest
	}
	go func() {
		for bytes, newest := measure(); backoff.Sleep(ctx, time.Second) == nil; {
			lastBytes, last := bytes, newest
			if bytes, newest = measure(); newest.After(last) {
				g.Progress.Done.Add(max(bytes-lastBytes, 1))
			}
		}
	}()
	return stop
}

// reopenAndSweep makes the domain let go of the layers that have left its disks' chains, and then deletes all that
// nothing needs. replaced names disks that are known to have such a layer.
func (g *Guest) reopenAndSweep(ctx context.Context, copyID string, replaced []string) error {
	c, domain, err := g.loadDomain(ctx, copyID)
	if err == nil && (domain.Running || domain.Suspended) {
		err = g.FindLostTops(ctx, c)
	} else if err == nil {
		err = g.recoverLostTops(ctx, &c)
	}
	if err != nil {
		return err
	}
	chains, err := g.Files.Chains(c)
	if err != nil {
		return err
	}
	for _, path := range domain.Backing {
		name := g.Files.Dir(c).NameOf(path)
		if disk, _, isLayer := layers.Parse(name); isLayer && !slices.Contains(chains[disk].Names, name) {
			replaced = append(replaced, disk)
		}
	}
	for disk, chain := range chains {
		switch {
		case !slices.Contains(replaced, disk):
		case domain.Suspended:
			err = errSuspended
		case domain.Running:
			err = g.reopen(ctx, c, disk, chain)
		default:
			err = g.redefine(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	c, _ = g.Journal.FindCopy(copyID)
	return g.sweep(&c)
}

// reopen gives a running guest a duplicate of its top layer, which is the one way to make libvirt open the layers
// below anew. The guest is paused for the switch, so that it writes to the duplicate only once that is recorded.
func (g *Guest) reopen(ctx context.Context, c journal.Copy, disk string, chain layers.Chain) error {
	dir, top := g.Files.Dir(c), len(chain.Files)-1
	below := chain.Backing
	if top > 0 {
		below = chain.Files[top-1]
	}
	bytes, err := layers.Allocated(chain.Files[top])
	size, sizeErr := dir.Size(chain.Top())
	name, nameErr := dir.NextName(disk)
	if err := cmp.Or(err, sizeErr, nameErr); err != nil {
		return err
	}
	if err := g.host.Store.Reserve(ctx, dir.Path, bytes); err != nil {
		return err
	}
	if err := dir.Tool.CreateLayer(ctx, dir.Join(name), below, size); err != nil {
		return err
	}
	pause := sync.OnceValue(func() error {
		// Flushing now leaves little to flush in the pause.
		domain, err := g.Inspect(ctx)
		if err := cmp.Or(err, durable.Sync(dir.Join(name))); err != nil || domain.Paused {
			return err
		}
		if err := g.setRestraint(c.ID, func(r *journal.Restraints) { r.Paused = true }); err != nil {
			return err
		}
		return g.hypervisor.Pause(ctx, g.ID)
	})
	return g.restrain(ctx, c.ID, func() error {
		err := g.hypervisor.CopyTop(ctx, g.ID, chain.Files[top].Path, dir.Join(name), pause, g.reportMerge(bytes))
		if err == nil {
			_, err = g.Inspect(ctx)
		}
		return err
	})
}
