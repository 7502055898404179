package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/virt"
)

// layer is the content of a simulated layer file. As in qcow2, a block hides the same block below it. An
// empty text stands for a block of zeros.
type layer struct {
	layerHeader
	Blocks map[string]string `json:"blocks"`
}

type layerHeader struct {
	Simulated bool   `json:"simulated"`
	Size      int64  `json:"size"`
	Backing   string `json:"backing,omitempty"`
	// Checkpoints has the disk's blocks as they were at each checkpoint.
	Checkpoints map[string]blocks `json:"checkpoints,omitempty"`
}

func createLayer(path, backing string, size int64) error {
	inherited, err := blocksOfBase(backing)
	if err != nil {
		return err
	}
	return store(path, layer{layerHeader{Simulated: true, Size: size, Backing: backing}, inherited})
}

func changeLayer[Layer any](path string, change func(*Layer)) error {
	l, err := load[Layer](path)
	if err != nil {
		return err
	}
	change(&l)
	return store(path, l)
}

func changeHeader(path string, change func(*layerHeader)) error {
	type rawLayer struct {
		layerHeader
		Blocks json.RawMessage `json:"blocks"`
	}
	return changeLayer(path, func(l *rawLayer) { change(&l.layerHeader) })
}

// view returns what a guest sees through top.
func view(top string) (layer, error) {
	disk, _, err := flatten(top)
	maps.DeleteFunc(disk.Blocks, func(_, text string) bool { return text == "" })
	return disk, err
}

// flatten returns one layer that could take the place of top and those below it, and their paths.
func flatten(top string) (merged layer, paths []string, err error) {
	merged.Blocks = map[string]string{}
	for path := top; path == top || strings.HasSuffix(path, ".qcow2"); {
		l, err := load[layer](path)
		if err != nil {
			return merged, nil, err
		}
		maps.Copy(l.Blocks, merged.Blocks)
		merged.Blocks, merged.Size = l.Blocks, max(merged.Size, l.Size)
		if path == top {
			merged.Checkpoints = l.Checkpoints
		}
		paths, path = append(paths, path), l.Backing
	}
	return merged, paths, nil
}

type diskTool struct{}

func (diskTool) Header(path string) (virt.Header, error) {
	header, err := load[layerHeader](path)
	return virt.Header{Size: header.Size, Backing: header.Backing}, err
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
	return changeHeader(path, func(h *layerHeader) { h.Backing = backing.Path })
}

func (diskTool) Commit(_ context.Context, top, into string) error {
	merged, paths, err := flatten(top)
	if err != nil {
		return err
	}
	if !slices.Contains(paths[1:], into) {
		return fmt.Errorf("%s is not a layer under %s", into, top)
	}
	return changeLayer(into, func(l *layer) {
		l.Blocks, l.Size, l.Checkpoints = merged.Blocks, merged.Size, merged.Checkpoints
	})
}

func (diskTool) Grow(_ context.Context, path string, size int64) error {
	return changeHeader(path, func(h *layerHeader) { h.Size = max(h.Size, size) })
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
