package qemuimg

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
)

// mapping is an entry of `qemu-img map`. Depth counts layers from the top. A compressed part has no Offset.
type mapping struct {
	Start, Length int64
	Depth         int
	Present, Zero bool
	Offset        *int64
}

type layerReader struct {
	// files are in the order of their depth.
	files    []*os.File
	mappings []mapping
}

// OpenLayers implements virt.DiskTool. Nothing may write to the layers meanwhile.
func (Tool) OpenLayers(ctx context.Context, layers []virt.File) (virt.LayerReader, error) {
	top, r := layers[len(layers)-1], &layerReader{}
	output, err := process.Run(ctx, "qemu-img", "map", "--force-share",
		"--output=json", "-f", string(top.Format), top.Path)
	if err := cmp.Or(err, json.Unmarshal([]byte(output), &r.mappings)); err != nil {
		return nil, err
	}
	r.mappings = slices.DeleteFunc(r.mappings, func(m mapping) bool { return !m.Present || m.Depth >= len(layers) })
	for _, layer := range slices.Backward(layers) {
		file, err := os.Open(layer.Path)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.files = append(r.files, file)
	}
	return r, nil
}

func (r *layerReader) Extents() (extents []virt.Extent) {
	for _, m := range r.mappings {
		extents = append(extents, virt.Extent{Offset: m.Start, Length: m.Length})
	}
	return extents
}

func (r *layerReader) ReadAt(data []byte, offset int64) (gaps []virt.Extent, sure bool, err error) {
	clear(data)
	at, end := offset, offset+int64(len(data))
	first, _ := slices.BinarySearchFunc(r.mappings, offset, func(m mapping, offset int64) int {
		return cmp.Compare(m.Start+m.Length-1, offset)
	})
	for _, m := range r.mappings[first:] {
		if m.Start >= end {
			break
		} else if m.Start > at {
			gaps, at = append(gaps, virt.Extent{Offset: at, Length: m.Start - at}), m.Start
		}
		part := data[at-offset : min(end, m.Start+m.Length)-offset]
		if !m.Zero && m.Offset == nil {
			return nil, false, nil
		} else if !m.Zero {
			// A file may end in the middle of its last cluster, the rest of which reads as zeros.
			if _, err := r.files[m.Depth].ReadAt(part, *m.Offset+at-m.Start); err != nil && !errors.Is(err, io.EOF) {
				return nil, false, err
			}
		}
		at += int64(len(part))
	}
	if at < end {
		gaps = append(gaps, virt.Extent{Offset: at, Length: end - at})
	}
	return gaps, true, nil
}

func (r *layerReader) Close() (err error) {
	for _, file := range r.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Extract implements virt.DiskTool. It reads the parts through a new layer with copy-on-read.
func (t Tool) Extract(ctx context.Context, from virt.File, size int64, parts []virt.Extent, path string) error {
	// These bound qemu-io's buffer and its command line.
	const maxRead, readsPerRun = 16 << 20, 2000
	if err := t.CreateLayer(ctx, path, from, size); err != nil {
		return err
	}
	var reads []string
	for _, part := range parts {
		for at, end := part.Offset, min(part.Offset+part.Length, size); at < end; at += maxRead {
			reads = append(reads, fmt.Sprintf("-cread -q %d %d", at, min(maxRead, end-at)))
		}
	}
	for batch := range slices.Chunk(reads, readsPerRun) {
		args := slices.Concat([]string{"--copy-on-read", "-t", "writeback", "-f", "qcow2"}, batch, []string{path})
		if _, err := process.Run(ctx, "qemu-io", args...); err != nil {
			return err
		}
	}
	if from.Format == cloud.Qcow2 {
		if err := copyCheckpoints(ctx, from.Path, path); err != nil {
			return err
		}
	}
	return durable.Sync(path)
}
