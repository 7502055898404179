package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// layer is the content of a simulated layer file. As in qcow2, a block hides the same block below it.
type layer struct {
	Simulated bool              `json:"simulated"`
	Size      int64             `json:"size"`
	Backing   string            `json:"backing,omitempty"`
	Blocks    map[string]string `json:"blocks"`
}

// store writes atomically. Simulated content need not survive a power cut.
func store[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	fresh := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := os.WriteFile(fresh, data, 0o600); err != nil {
		return errors.Join(err, durable.Remove(fresh))
	}
	// ext4 would start to flush a file that is renamed over another.
	if unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
		return os.Remove(fresh)
	}
	return os.Rename(fresh, path)
}

func createLayer(path, backing string, size int64) error {
	return store(path, layer{Simulated: true, Size: size, Backing: backing, Blocks: map[string]string{}})
}

func changeLayer(path string, change func(*layer)) error {
	l, err := durable.ReadJSON[layer](path)
	if err != nil {
		return err
	}
	change(&l)
	return store(path, l)
}

// flatten returns what a guest sees through top, and the layers that it looked through.
func flatten(top string) (seen layer, paths []string, err error) {
	seen.Blocks = map[string]string{}
	for path := top; path == top || strings.HasSuffix(path, ".qcow2"); {
		l, err := durable.ReadJSON[layer](path)
		if err != nil {
			return seen, nil, err
		}
		maps.Copy(l.Blocks, seen.Blocks)
		seen.Blocks, seen.Size = l.Blocks, max(seen.Size, l.Size)
		paths, path = append(paths, path), l.Backing
	}
	return seen, paths, nil
}

type diskTool struct{}

func (diskTool) Header(path string) (virt.Header, error) {
	l, err := durable.ReadJSON[layer](path)
	return virt.Header{Size: l.Size, Backing: l.Backing}, err
}

func (diskTool) CreateLayer(_ context.Context, path string, backing virt.File, size int64) error {
	return createLayer(path, backing.Path, size)
}

func (diskTool) CreateEphemeral(_ context.Context, path string, size int64) error {
	return createLayer(path, "", size)
}

func (diskTool) CreateSwap(_ context.Context, path string, size int64) error {
	return createLayer(path, "", size)
}

func (diskTool) Rebase(_ context.Context, path string, backing virt.File) error {
	return changeLayer(path, func(l *layer) { l.Backing = backing.Path })
}

func (diskTool) Commit(_ context.Context, top, into string) error {
	seen, paths, err := flatten(top)
	if err != nil {
		return err
	}
	if paths[len(paths)-1] != into {
		return fmt.Errorf("%s is not the overlay under %s", into, top)
	}
	return changeLayer(into, func(l *layer) { l.Blocks, l.Size = seen.Blocks, seen.Size })
}

func (diskTool) Grow(_ context.Context, path string, size int64) error {
	return changeLayer(path, func(l *layer) { l.Size = max(l.Size, size) })
}

func (diskTool) Check(_ context.Context, path string) error {
	_, _, err := flatten(path)
	return err
}

func (diskTool) CreateCD(_ context.Context, path, _ string, files map[string][]byte) error {
	return store(path, files)
}

func (diskTool) Convert(context.Context, string, string) error {
	return errors.New("a simulated host has no raw disks")
}
