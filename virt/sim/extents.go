package sim

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/ferry/ferry/virt"
)

// blockSize is the part of a disk that one simulated block stands for.
const blockSize = 64 << 10

// blocks maps the offsets of blocks to their texts.
type blocks map[int64]string

func (diskTool) OpenLayers(_ context.Context, layers []virt.File) (virt.LayerReader, error) {
	all := blocks{}
	for _, file := range layers {
		l, err := load[layer](file.Path)
		if err != nil {
			return nil, err
		}
		for name, text := range l.Blocks {
			all[offsetOf(name)] = text
		}
	}
	return all, nil
}

func offsetOf(block string) int64 {
	n, _ := strconv.ParseInt(block, 10, 64)
	return n * blockSize
}

func (b blocks) Extents() (extents []virt.Extent) {
	for _, offset := range slices.Sorted(maps.Keys(b)) {
		extents = append(extents, virt.Extent{Offset: offset, Length: blockSize})
	}
	return extents
}

// ReadAt reports no gaps, since no block is empty.
func (b blocks) ReadAt(data []byte, offset int64) ([]virt.Extent, bool, error) {
	clear(data)
	for at := 0; at < len(data); at += blockSize {
		copy(data[at:], b[offset+int64(at)])
	}
	return nil, true, nil
}

func (blocks) Close() error { return nil }

func (diskTool) Extract(_ context.Context, from virt.File, size int64, parts []virt.Extent, path string) error {
	disk, _, err := flatten(from.Path)
	if err != nil {
		return err
	}
	maps.DeleteFunc(disk.Blocks, func(name, _ string) bool {
		return !slices.ContainsFunc(parts, func(part virt.Extent) bool {
			return offsetOf(name) >= part.Offset && offsetOf(name) < part.Offset+part.Length
		})
	})
	header := layerHeader{Simulated: true, Size: size, Backing: from.Path, Checkpoints: disk.Checkpoints}
	return store(path, layer{header, disk.Blocks})
}
