package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ferry/ferry/virt"
)

func (h *hypervisor) Freeze(_ context.Context, id string) error { return h.setFrozen(id, true) }

func (h *hypervisor) Thaw(_ context.Context, id string) error { return h.setFrozen(id, false) }

func (h *hypervisor) setFrozen(id string, frozen bool) error {
	return h.change(id, func(d *domain) error {
		if !d.Running || d.Paused {
			return errors.New("the guest agent does not answer")
		}
		d.Frozen = frozen
		return nil
	})
}

// Frozen reports whether a guest's filesystems are frozen, on the host that has the given state path.
func Frozen(statePath, id string) bool {
	d, _ := load[domain](filepath.Join(statePath, "sim", id+".json"))
	return d.Running && d.Frozen
}

func (h *hypervisor) BeginExport(
	ctx context.Context, id string, scratch map[string]string, tracking virt.Tracking,
) (map[string]virt.DiskReader, error) {
	readers := map[string]virt.DiskReader{}
	return readers, h.changeDisks(id, func(disk *virt.File) (err error) {
		if scratch[disk.Path] == "" {
			return nil
		}
		if tracking != (virt.Tracking{}) {
			if err := (diskTool{}).Track(ctx, *disk, tracking); err != nil {
				return err
			}
		}
		readers[disk.Path], err = diskTool{}.OpenDisk(ctx, *disk, tracking.Since)
		return err
	})
}

func (*hypervisor) Unchanged(_ context.Context, _ string, tops []string, checkpoint string) (bool, error) {
	for _, top := range tops {
		disk, err := view(top)
		if since, has := disk.Checkpoints[checkpoint]; err != nil || !has || !maps.Equal(since, disk.byOffset()) {
			return false, err
		}
	}
	return true, nil
}

// EndExport has nothing to do, since a simulated reader holds the whole disk.
func (*hypervisor) EndExport(context.Context, string) error { return nil }

func (l layer) byOffset() blocks {
	all := blocks{}
	for name, text := range l.Blocks {
		all[offsetOf(name)] = text
	}
	return all
}

func (diskTool) Checkpoints(file virt.File) (whole []string, possible bool) {
	header, _ := load[layerHeader](file.Path)
	return slices.Collect(maps.Keys(header.Checkpoints)), true
}

func (diskTool) Track(_ context.Context, top virt.File, tracking virt.Tracking) error {
	disk, err := view(top.Path)
	if err != nil {
		return err
	}
	kept := map[string]blocks{}
	maps.Copy(kept, disk.Checkpoints)
	maps.DeleteFunc(kept, func(name string, _ blocks) bool { return tracking.Drops(name) })
	if tracking.Checkpoint != "" {
		kept[tracking.Checkpoint] = disk.byOffset()
	}
	return changeHeader(top.Path, func(h *layerHeader) { h.Checkpoints = kept })
}

func (diskTool) InheritCheckpoints(_ context.Context, path string, below virt.File) error {
	lower, err := load[layerHeader](below.Path)
	if err != nil || len(lower.Checkpoints) == 0 {
		return err
	}
	return changeHeader(path, func(h *layerHeader) { h.Checkpoints = lower.Checkpoints })
}

func (diskTool) DropBrokenCheckpoints(context.Context, virt.File) error { return nil }

// diskReader presents each text as one block. since is nil if the disk lacks the checkpoint.
type diskReader struct {
	now, since blocks
	size       int64
}

// OpenDisk reads a base image as an empty disk, since a simulated guest never looks into one.
func (diskTool) OpenDisk(_ context.Context, file virt.File, since string) (virt.DiskReader, error) {
	if strings.HasSuffix(file.Path, ".img") {
		_, err := os.Stat(file.Path)
		return diskReader{}, err
	}
	disk, err := view(file.Path)
	return diskReader{disk.byOffset(), disk.Checkpoints[since], disk.Size}, err
}

func (r diskReader) Size() int64 { return r.size }

func (r diskReader) ReadAt(data []byte, offset int64) (n int, err error) {
	if rest := max(r.size-offset, 0); rest < int64(len(data)) {
		data, err = data[:rest], io.EOF
	}
	clear(data)
	for start, text := range r.now {
		if from := max(start, offset); from < start+int64(len(text)) && from < offset+int64(len(data)) {
			copy(data[from-offset:], text[from-start:])
		}
	}
	return len(data), err
}

func (b blocks) all(yield func(virt.Extent, error) bool) {
	for _, part := range b.Extents() {
		if !yield(part, nil) {
			return
		}
	}
}

func (r diskReader) Data(context.Context) iter.Seq2[virt.Extent, error] { return r.now.all }

func (r diskReader) Changed(context.Context) iter.Seq2[virt.Extent, error] {
	if r.since == nil {
		return nil
	}
	changed := maps.Clone(r.since)
	maps.Copy(changed, r.now)
	maps.DeleteFunc(changed, func(offset int64, _ string) bool { return r.now[offset] == r.since[offset] })
	return changed.all
}

func (diskReader) Close() error { return nil }

// diskWriter takes whole blocks.
type diskWriter struct {
	path string
	mu   sync.Mutex
	// shown has the blocks that the disk had when it was opened.
	shown, written blocks
}

func (diskTool) WriteDisk(_ context.Context, file virt.File) (virt.DiskWriter, error) {
	disk, err := view(file.Path)
	return &diskWriter{path: file.Path, shown: disk.byOffset(), written: blocks{}}, err
}

func (w *diskWriter) WriteAt(data []byte, offset int64) (int, error) {
	if offset%blockSize != 0 {
		return 0, errors.New("a simulated disk takes only whole blocks")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for block := range slices.Chunk(data, blockSize) {
		w.written[offset] = string(bytes.TrimRight(block, "\x00"))
		offset += blockSize
	}
	return len(data), nil
}

func (w *diskWriter) Zero(part virt.Extent) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, known := range []blocks{w.shown, w.written} {
		for at := range known {
			if at >= part.Offset && at < part.Offset+part.Length {
				w.written[at] = ""
			}
		}
	}
	return nil
}

func (w *diskWriter) Close() error {
	return changeLayer(w.path, func(l *layer) {
		for offset, text := range w.written {
			if text != w.shown[offset] {
				l.Blocks[fmt.Sprint(offset/blockSize)] = text
			}
		}
	})
}
