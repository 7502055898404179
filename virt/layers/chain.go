package layers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// Chain is a disk's layers, from its overlay up.
type Chain struct {
	Names []string
	// Files are all that hold its data above the base, from the lowest up: more than Names, if it was adopted.
	Files []virt.File
	// misdirected holds, for each layer whose header has another host's path, what belongs there.
	misdirected map[string]virt.File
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
		under, next := d.Under(disk), -1
		if _, below, _ := Parse(cmp.Or(d.NameOf(header.Backing), filepath.Base(header.Backing))); n > 0 {
			next = min(below, n-1)
			under = d.Layer(Name(disk, next))
		}
		if filepath.Base(header.Backing) != filepath.Base(under.Path) {
			return chain, fmt.Errorf("%s has the unexpected backing file %q", d.Join(name), header.Backing)
		}
		if header.Backing != under.Path {
			chain.misdirected[name] = under
		}
		chain.Names, chain.Files, n = slices.Insert(chain.Names, 0, name), slices.Insert(chain.Files, 0, d.Layer(name)), next
	}
	return chain, nil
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
	if chain, err = to.Chain(top); err != nil {
		return err
	}
	return errors.Join(to.Link(ctx, chain), durable.Sync(to.Path), durable.Sync(filepath.Dir(to.Path)))
}

// EvidentTop finds a disk's top layer without the word of the host that ran it. It fails unless
// all the disk's layers form one chain whose top was written last.
func (d Dir) EvidentTop(disk string) (string, error) {
	highest, err := d.Highest(disk)
	chain, chainErr := d.Chain(Name(disk, highest))
	if err := cmp.Or(err, chainErr); err != nil {
		return "", err
	}
	var newest time.Time
	for n := highest; n >= 0; n-- {
		info, err := os.Stat(d.Join(Name(disk, n)))
		if n == highest && err == nil {
			newest = info.ModTime()
		} else if err == nil && (info.ModTime().After(newest) || !slices.Contains(chain.Names, info.Name())) {
			return "", fmt.Errorf("it is not clear which layer in %s is the %s disk's top: %s is newer than %s, or apart from it", d.Path, disk, info.Name(), Name(disk, highest))
		}
	}
	return Name(disk, highest), nil
}
