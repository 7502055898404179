package layers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// Chain is a disk's layers, from its overlay up.
type Chain struct {
	Names []string
	// Files hold the disk's data above the base, from the lowest up. An adopted disk can have more Files than
	// Names.
	Files []virt.File
	// Backing is the backing file of the lowest layer: the base, nothing, or a layer that Above has left out.
	Backing virt.File
	// needsRebase maps each layer whose header names another host's path to its correct backing file here.
	needsRebase map[string]virt.File
}

// Top is the name of the chain's highest layer.
func (c Chain) Top() string { return c.Names[len(c.Names)-1] }

// Above returns the part of the chain that lies over all of the layers named.
func (c Chain) Above(names []string) Chain {
	for i, name := range slices.Backward(c.Names) {
		if slices.Contains(names, name) {
			first := len(c.Files) - len(c.Names) + i + 1
			return Chain{Names: c.Names[i+1:], Files: c.Files[first:], Backing: c.Files[first-1]}
		}
	}
	return c
}

// Linked reports whether every header names its backing file by this host's path, so that a tool which opens
// the chain reads no other file.
func (c Chain) Linked() bool { return len(c.needsRebase) == 0 }

// Chain follows a disk's backing files down from top. It compares only file names, since a header may hold
// another host's directory. It fails unless each layer is backed by a lower layer of the same disk, and the
// overlay by its base.
func (d Dir) Chain(top string) (Chain, error) {
	chain := Chain{needsRebase: map[string]virt.File{}}
	disk, n, ok := Parse(top)
	if !ok {
		return chain, fmt.Errorf("%s is not one of Ferry's layers", d.Join(top))
	}
	chain.Backing = d.Under(disk)
	for n >= 0 {
		name := Name(disk, n)
		adopted := d.Adopted[disk]
		if n == 0 && adopted != nil {
			chain.Names, chain.Files = slices.Insert(chain.Names, 0, name), slices.Concat(adopted, chain.Files)
			_, err := d.Size(name)
			return chain, err
		}
		header, err := d.Tool.Header(d.Join(name))
		if err != nil {
			return chain, err
		}
		backing, next, err := d.backingOf(name, header)
		if err != nil {
			return chain, err
		}
		if header.Backing != backing.Path {
			chain.needsRebase[name] = backing
		}
		chain.Names = slices.Insert(chain.Names, 0, name)
		chain.Files = slices.Insert(chain.Files, 0, d.Layer(name))
		n = next
	}
	return chain, nil
}

// backingOf returns the file that should back a layer, and that file's layer number. The number is -1 if the
// layer is backed by the base or by nothing.
func (d Dir) backingOf(name string, header virt.Header) (virt.File, int, error) {
	disk, n, _ := Parse(name)
	below, err := d.readPullRecord(name)
	if err != nil || below == "" && d.isOverlay(disk, header) {
		return d.Under(disk), -1, err
	}
	layerDisk, next, isLayer := Parse(cmp.Or(below, d.NameOf(header.Backing), filepath.Base(header.Backing)))
	if !isLayer || layerDisk != disk || next >= n {
		return virt.File{}, -1, fmt.Errorf("%s has the unexpected backing file %q", d.Join(name), header.Backing)
	}
	return d.Layer(Name(disk, next)), next, nil
}

// isOverlay reports whether a layer's header puts it directly on its disk's base, or on nothing if there is
// none.
func (d Dir) isOverlay(disk string, header virt.Header) bool {
	return d.NameOf(header.Backing) == "" && filepath.Base(header.Backing) == filepath.Base(d.Under(disk).Path)
}

// Link rewrites a chain's headers to name this host's paths. No guest may be using the chain, on any host.
func (d Dir) Link(ctx context.Context, chain Chain) error {
	for name, backing := range chain.needsRebase {
		if err := d.Tool.Rebase(ctx, d.Join(name), backing); err != nil {
			return err
		}
	}
	return nil
}

// Duplicate copies top and the layers under it to another directory, and links the copies to each other.
func (d Dir) Duplicate(ctx context.Context, top string, to Dir) error {
	chain, err := d.Chain(top)
	if err != nil {
		return err
	}
	for _, name := range chain.Names {
		if err := CopyFile(ctx, d.Join(name), to.Join(name)); err != nil {
			return err
		}
	}
	// A layer with an unfinished pull needs its record in the new directory too, or its header would be
	// trusted.
	for i, name := range chain.Names {
		if below, _ := d.readPullRecord(name); below != "" {
			if err := to.BeginPull(Chain{Names: chain.Names[:i+1]}); err != nil {
				return err
			}
		}
	}
	chain, err = to.Chain(top)
	if err != nil {
		return err
	}
	return errors.Join(to.Link(ctx, chain), durable.Sync(to.Path), durable.Sync(filepath.Dir(to.Path)))
}
