package layers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/durable"
)

// pullSuffix is added to a layer's name to name its pull record, which holds the name of the layer under it.
// QEMU ends a block pull by changing the layer's header, possibly before the pulled data is on disk. So while
// the record exists it overrides the header, and a guest that died meanwhile is put back on the whole chain.
const pullSuffix = ".pull"

// BeginPull records a chain as it is, before its lower layers are pulled into its top.
func (d Dir) BeginPull(chain Chain) error {
	last := len(chain.Names) - 1
	return durable.WriteFile(d.Join(chain.Names[last])+pullSuffix, []byte(chain.Names[last-1]), 0o644)
}

// EndPull deletes the pull record, which leaves the top as the chain's only layer. Call it only once the
// pulled data is on disk.
func (d Dir) EndPull(chain Chain) error {
	top := d.Join(chain.Top())
	header, err := d.Tool.Header(top)
	if err != nil {
		return err
	}
	if filepath.Base(header.Backing) != filepath.Base(chain.Backing.Path) ||
		d.NameOf(header.Backing) != d.NameOf(chain.Backing.Path) {
		return fmt.Errorf("%s still has the backing file %q after its pull", top, header.Backing)
	}
	return errors.Join(durable.Remove(top+pullSuffix), durable.Sync(d.Path))
}

// Pulling reports whether a pull in the directory has begun and not ended.
func (d Dir) Pulling() bool {
	entries, _ := os.ReadDir(d.Path)
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return strings.HasSuffix(entry.Name(), ".qcow2"+pullSuffix)
	})
}

// readPullRecord returns the name of the layer under the named one, or "" if that has no unfinished pull.
func (d Dir) readPullRecord(name string) (string, error) {
	below, err := os.ReadFile(d.Join(name) + pullSuffix)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return string(below), err
}
