package disks

import (
	"cmp"
	"os"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/layers"
)

// ShareDisk gives a new copy a disk of an old one, and returns the name of its top layer. The
// layers are hard links, so this takes no time whatever their size, and deleting either copy leaves the other whole.
func (f Files) ShareDisk(from, to journal.Copy, disk string) (top string, err error) {
	source, target := f.Dir(from), f.Dir(to)
	if source.Pulling() {
		return "", fault.New(fault.Conflict, "a merge of the disks is unfinished; stop the server, which finishes it")
	}
	chain, err := source.Chain(from.Tops[disk])
	if err != nil {
		return "", err
	}
	// The new copy may have been made with an empty disk, whose name the chain may not have.
	if err := cmp.Or(os.MkdirAll(target.Path, 0o711), durable.Remove(target.Join(layers.Name(disk, 0)))); err != nil {
		return "", err
	}
	for _, name := range chain.Names {
		if err := cmp.Or(durable.Remove(target.Join(name)), os.Link(source.Join(name), target.Join(name))); err != nil {
			return "", err
		}
	}
	return chain.Top(), durable.Sync(target.Path)
}
