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
	// Files are all that hold its data above the base, from the lowest up: more than Names, if it was adopted.
	Files []virt.File
	// Under is what its lowest layer is backed by: the base, nothing, or a layer that Above has left out.
	Under virt.File
	// misdirected holds, for each layer whose header has another host's path, what belongs there.
	misdirected map[string]virt.File
}

// Top is the name of the chain's highest layer.
func (c Chain) Top() string { return c.Names[len(c.Names)-1] }

// Above returns the part of the chain that lies over all of the layers named.
func (c Chain) Above(names []string) Chain {
	for i, name := range slices.Backward(c.Names) {
		if slices.Contains(names, name) {
			first := len(c.Files) - len(c.Names) + i + 1
			return Chain{Names: c.Names[i+1:], Files: c.Files[first:], Under: c.Files[first-1]}
		}
	}
	return c
}

// Linked reports whether a tool that opens the chain here would stay inside it.
func (c Chain) Linked() bool { return len(c.misdirected) == 0 }

// Chain follows a disk's headers down from top, by file names alone. It fails unless each names a
// lower layer of the same disk, and the overlay its base.
func (d Dir) Chain(top string) (Chain, error) {
	chain := Chain{misdirected: map[string]virt.File{}}
	disk, n, ok := Parse(top)
	if !ok {
		return chain, fmt.Errorf("%s is not one of Ferry's layers", d.Join(top))
	}
	chain.Under = d.Under(disk)
	for n >= 0 {
		name := Name(disk, n)
		if adopted := d.Adopted[disk]; n == 0 && adopted != nil {
			chain.Names, chain.Files = slices.Insert(chain.Names, 0, name), slices.Concat(adopted, chain.Files)
			_, err := d.Size(name)
			return chain, err
		}
		header, err := d.Tool.Header(d.Join(name))
		if err != nil {
			return chain, err
		}
		under, next, err := d.under(name, header)
		if err != nil {
			return chain, err
		}
		if header.Backing != under.Path {
			chain.misdirected[name] = under
		}
		chain.Names, chain.Files, n = slices.Insert(chain.Names, 0,
			name), slices.Insert(chain.Files, 0, d.Layer(name)), next
	}
	return chain, nil
}

// under finds what belongs under a layer, and that file's number: -1 for the base, or for nothing.
func (d Dir) under(name string, header virt.Header) (virt.File, int, error) {
	disk, n, _ := Parse(name)
	below, err := d.pulledFrom(name)
	if err != nil || below == "" && d.isOverlay(disk, header) {
		return d.Under(disk), -1, err
	}
	of, next, isLayer := Parse(cmp.Or(below, d.NameOf(header.Backing), filepath.Base(header.Backing)))
	if !isLayer || of != disk || next >= n {
		return virt.File{}, -1, fmt.Errorf("%s has the unexpected backing file %q", d.Join(name), header.Backing)
	}
	return d.Layer(Name(disk, next)), next, nil
}

// isOverlay reports whether a layer's header puts it directly on its disk's base, or on nothing if there is none.
func (d Dir) isOverlay(disk string, header virt.Header) bool {
	return d.NameOf(header.Backing) == "" && filepath.Base(header.Backing) == filepath.Base(d.Under(disk).Path)
}

// Link points a chain at this host's paths. No guest may be using it, here or elsewhere.
func (d Dir) Link(ctx context.Context, chain Chain) error {
	for name, under := range chain.misdirected {
		if err := d.Tool.Rebase(ctx, d.Join(name), under); err != nil {
			return err
		}
	}
	return nil
}

// Duplicate copies the chain under top into another directory, where it then stands by itself.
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
	for i, name := range chain.Names { // the copy's header must not be believed either, if a pull has not ended
		if below, _ := d.pulledFrom(name); below != "" {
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
