package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// Chains maps each of a copy's disks to its layers.
type Chains map[string]layers.Chain

// Names lists every layer.
func (chains Chains) Names() (names []string) {
	for _, chain := range chains {
		names = append(names, chain.Names...)
	}
	return names
}

// Allocated is the space that the layers take.
func (chains Chains) Allocated() (total int64, err error) {
	for _, chain := range chains {
		bytes, chainErr := layers.Allocated(chain.Files...)
		total, err = total+bytes, cmp.Or(err, chainErr)
	}
	return total, err
}

// Chains reads the layers of each of a copy's disks from their headers.
func (f Files) Chains(c journal.Copy) (Chains, error) {
	chains := Chains{}
	for disk, top := range c.Tops {
		chain, err := f.Dir(c).Chain(top)
		if err != nil {
			return nil, err
		}
		chains[disk] = chain
	}
	return chains, nil
}

// NeededByOthers lists the layers in a copy's directory that any other holder needs: those that it holds, and
// all layers below them.
func (f Files) NeededByOthers(c journal.Copy) (names []string, err error) {
	for _, layer := range f.journal.HeldByOthers(c) {
		chain, err := f.Dir(c).Chain(layer.Name)
		if err != nil {
			return nil, err
		}
		names = append(names, chain.Names...)
	}
	return names, nil
}

// Mergeable returns, for each of a copy's disks, the upper part of its chain that no other holder needs. A
// disk is left out if that part is only its top layer, since then there is nothing to merge.
func (f Files) Mergeable(c journal.Copy) (Chains, error) {
	chains, err := f.Chains(c)
	needed, neededErr := f.NeededByOthers(c)
	if err := cmp.Or(err, neededErr); err != nil {
		return nil, err
	}
	for disk, chain := range chains {
		chains[disk] = chain.Above(needed)
	}
	maps.DeleteFunc(chains, func(_ string, chain layers.Chain) bool { return len(chain.Names) <= 1 })
	return chains, nil
}

// Link makes a copy's disks safe to open on this host. In a shared directory their headers may have another
// host's paths.
func (f Files) Link(ctx context.Context, c journal.Copy) error {
	chains, err := f.Chains(c)
	for _, chain := range chains {
		err = errors.Join(err, f.Dir(c).Link(ctx, chain))
	}
	return err
}

// RecordTops writes the names of a copy's top layers into its directory, so that a host which takes the disks
// over can find them. next names the layers that are about to be put over them.
func (f Files) RecordTops(c journal.Copy, next map[string]string) error {
	dir := f.Dir(c)
	if f.store.MayBeShared || dir.HasCopy(c.ID) {
		return dir.RecordTops(c.ID, layers.Tops{Now: c.Tops, Next: next, Snapshots: c.Snapshots})
	}
	return nil
}

// TopsOf returns the layers that a guest which is defined on c writes to. A disk that somebody has detached
// keeps its recorded top layer, so that its files are not deleted. The error reports a disk that is not
// Ferry's.
func (f Files) TopsOf(c journal.Copy, guest virt.Guest) (tops map[string]string, foreign error) {
	tops = maps.Clone(c.Tops)
	for _, path := range guest.Files {
		name := f.Dir(c).NameOf(path)
		disk, _, isLayer := layers.Parse(name)
		if isLayer && tops[disk] != "" {
			tops[disk] = name
		} else if path != f.AuxFile(c, layers.Swap) && path != f.AuxFile(c, layers.Rescue) {
			foreign = fmt.Errorf("the domain uses %s, which Ferry did not give it", path)
		}
	}
	return tops, foreign
}

// RecordLayers adds the layers below the copies' top layers to the journal. A record from an older journal
// version names only the top layers.
func (f Files) RecordLayers() error {
	byDir := map[string][]string{}
	for _, c := range f.journal.Copies() {
		if !c.Complete() {
			continue
		}
		chains, err := f.Chains(c)
		needed, neededErr := f.NeededByOthers(c)
		if err := cmp.Or(err, neededErr); err != nil {
			return err
		}
		byDir[c.Dir] = slices.Concat(byDir[c.Dir], chains.Names(), needed)
	}
	for dir, names := range byDir {
		if err := f.journal.SetLayers(dir, names); err != nil {
			return err
		}
	}
	return nil
}
