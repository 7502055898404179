package disks

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// Tree has each layer that some top layers need, by its name.
type Tree map[string]Node

// Node is a layer in a Tree.
type Node struct {
	// Below names the layer that backs it, or is "" for an overlay.
	Below string
	// Files has one file, or more for the overlay of an adopted disk.
	Files []virt.File
	// Linked is as in layers.Chain.
	Linked bool
}

// Names lists the layers, each after those below it.
func (t Tree) Names() []string {
	return slices.SortedFunc(maps.Keys(t), func(a, b string) int {
		diskA, nA, _ := layers.Parse(a)
		diskB, nB, _ := layers.Parse(b)
		return cmp.Or(cmp.Compare(diskA, diskB), cmp.Compare(nA, nB))
	})
}

// Allocated is the space that the layers take.
func (t Tree) Allocated() (int64, error) {
	var files []virt.File
	for _, node := range t {
		files = append(files, node.Files...)
	}
	return layers.Allocated(files...)
}

func (f Files) treeOf(c journal.Copy, tops []string) (Tree, error) {
	tree := Tree{}
	for _, top := range tops {
		if _, known := tree[top]; known {
			continue
		}
		chain, err := f.Dir(c).Chain(top)
		if err != nil {
			return nil, err
		}
		extra := len(chain.Files) - len(chain.Names)
		tree[chain.Names[0]] = Node{Files: chain.Files[:extra+1], Linked: chain.Linked()}
		for i, name := range chain.Names[1:] {
			tree[name] = Node{Below: chain.Names[i], Files: chain.Files[extra+i+1:][:1], Linked: chain.Linked()}
		}
	}
	return tree, nil
}

func snapshotTops(c journal.Copy) (tops []string) {
	for _, held := range c.Snapshots {
		tops = slices.AppendSeq(tops, maps.Values(held))
	}
	return tops
}

// SnapshotLayers returns the layers that a copy's snapshots need.
func (f Files) SnapshotLayers(c journal.Copy) (Tree, error) { return f.treeOf(c, snapshotTops(c)) }

// Allocated is the space that the layers of a copy and of its snapshots take.
func (f Files) Allocated(c journal.Copy) (int64, error) {
	tree, err := f.treeOf(c, slices.AppendSeq(snapshotTops(c), maps.Values(c.Tops)))
	if err != nil {
		return 0, err
	}
	return tree.Allocated()
}

// SnapshotUsage measures a copy's snapshots.
func (f Files) SnapshotUsage(c journal.Copy) (usage wire.SnapshotUsage, err error) {
	if len(c.Snapshots) == 0 {
		return usage, nil
	}
	tree, err := f.SnapshotLayers(c)
	if err != nil {
		return usage, err
	}
	tops := snapshotTops(c)
	usage.Each = map[string]int64{}
	for id, held := range c.Snapshots {
		own := Tree{}
		for _, top := range held {
			for name := top; name == top || name != "" && !slices.Contains(tops, name); name = tree[name].Below {
				own[name] = tree[name]
			}
		}
		if usage.Each[id], err = own.Allocated(); err != nil {
			return usage, err
		}
	}
	usage.Total, err = tree.Allocated()
	return usage, err
}

// LinkSnapshots is Link for the layers of a copy's snapshots.
func (f Files) LinkSnapshots(ctx context.Context, c journal.Copy) error {
	for _, top := range snapshotTops(c) {
		chain, err := f.Dir(c).Chain(top)
		if err == nil {
			err = f.Dir(c).Link(ctx, chain)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Unheld finds a layer that has no holder, and only one layer over it, which is not one that the guest writes to.
// The two can become one. lower is "" if there is no such layer. An adopted overlay is left where it is.
func (f Files) Unheld(c journal.Copy) (lower, upper string, tree Tree, err error) {
	own := slices.Collect(maps.Values(c.Tops))
	held := slices.Clone(own)
	for _, layer := range f.journal.HeldByOthers(c) {
		held = append(held, layer.Name)
	}
	if len(held) == len(own) {
		return "", "", nil, nil
	}
	tree, err = f.treeOf(c, held)
	above := map[string][]string{}
	for name, node := range tree {
		above[node.Below] = append(above[node.Below], name)
	}
	dir := f.Dir(c)
	for _, name := range tree.Names() {
		adopted := filepath.Dir(dir.Join(name)) != dir.Path
		if over := above[name]; len(over) == 1 && !adopted && !slices.Contains(held, name) &&
			!slices.Contains(own, over[0]) {
			return name, over[0], tree, nil
		}
	}
	return "", "", tree, err
}

// PrepareCheckpoints readies the checkpoints of a copy that is about to start. New layers over another copy's get
// theirs, now that nothing writes to those.
func (f Files) PrepareCheckpoints(ctx context.Context, c journal.Copy) error {
	chains, err := f.Chains(c)
	tool := f.store.Tool
	for disk, chain := range chains {
		top := len(chain.Files) - 1
		if c.Role == journal.Incoming && c.Planned[disk] != "" && top > 0 {
			err = errors.Join(err, tool.DropBrokenCheckpoints(ctx, chain.Files[top-1]),
				tool.InheritCheckpoints(ctx, chain.Files[top].Path, chain.Files[top-1]))
		}
		err = errors.Join(err, tool.DropBrokenCheckpoints(ctx, chain.Files[top]))
	}
	return err
}
