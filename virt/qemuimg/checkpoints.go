package qemuimg

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

// bitmapsOf names the bitmaps of a file's checkpoints. If they cannot be read, the file counts as one that can
// have none, which only makes the next backup read it all.
func bitmapsOf(file virt.File) (whole, broken []string, possible bool) {
	if file.Format != cloud.Qcow2 {
		return nil, nil, false
	}
	bitmaps, possible, err := qcow2.OwnBitmaps(file.Path)
	for _, bitmap := range bitmaps {
		if bitmap.InUse {
			broken = append(broken, bitmap.Name)
		} else {
			whole = append(whole, bitmap.Name)
		}
	}
	return whole, broken, possible && err == nil
}

// changeBitmaps is never interrupted, since that would leave all of the file's bitmaps broken.
func changeBitmaps(ctx context.Context, path string, names []string, change ...string) error {
	for _, name := range names {
		args := slices.Concat([]string{"bitmap", "-f", "qcow2"}, change, []string{path, name})
		if _, err := process.Run(context.WithoutCancel(ctx), "qemu-img", args...); err != nil {
			return err
		}
	}
	return nil
}

// Checkpoints implements virt.DiskTool.
func (Tool) Checkpoints(file virt.File) (whole []string, possible bool) {
	bitmaps, _, possible := bitmapsOf(file)
	for _, name := range bitmaps {
		whole = append(whole, strings.TrimPrefix(name, qcow2.OwnBitmap))
	}
	return whole, possible
}

// Track implements virt.DiskTool.
func (Tool) Track(ctx context.Context, top virt.File, tracking virt.Tracking) error {
	whole, broken, possible := bitmapsOf(top)
	if !possible {
		return nil
	}
	old := slices.DeleteFunc(whole, func(name string) bool {
		return !tracking.Drops(strings.TrimPrefix(name, qcow2.OwnBitmap))
	})
	err := changeBitmaps(ctx, top.Path, append(old, broken...), "--remove")
	if err != nil || tracking.Checkpoint == "" {
		return err
	}
	return changeBitmaps(ctx, top.Path, []string{qcow2.OwnBitmap + tracking.Checkpoint}, "--add")
}

// DropBrokenCheckpoints implements virt.DiskTool.
func (Tool) DropBrokenCheckpoints(ctx context.Context, file virt.File) error {
	_, broken, _ := bitmapsOf(file)
	return changeBitmaps(ctx, file.Path, broken, "--remove")
}

// lacking names the whole bitmaps of one layer that another could have, and has not.
func lacking(from virt.File, path string) []string {
	wanted, _, _ := bitmapsOf(from)
	whole, broken, possible := bitmapsOf(virt.File{Path: path, Format: cloud.Qcow2})
	return slices.DeleteFunc(wanted, func(name string) bool {
		return !possible || slices.Contains(whole, name) || slices.Contains(broken, name)
	})
}

// copyCheckpoints gives a layer the checkpoints of another that has the same size and content. A new bitmap
// reaches the file only when qemu-img ends, so it is never left empty. qemu-img opens the source's backing files
// too, and cannot open one of those for writing, so the source is opened without them.
func copyCheckpoints(ctx context.Context, from, to string) error {
	type file struct {
		Driver   string `json:"driver"`
		Filename string `json:"filename"`
	}
	source, err := json.Marshal(struct {
		File    file  `json:"file"`
		Backing *file `json:"backing"`
	}{File: file{"file", from}})
	for _, name := range lacking(virt.File{Path: from, Format: cloud.Qcow2}, to) {
		if err == nil {
			err = changeBitmaps(
				ctx,
				to,
				[]string{name},
				"--add",
				"--merge",
				name,
				"-F",
				"qcow2",
				"-b",
				"json:"+string(source),
			)
		}
	}
	return err
}

// InheritCheckpoints implements virt.DiskTool. It makes the layer anew, since bitmaps merge only at equal sizes.
func (t Tool) InheritCheckpoints(ctx context.Context, path string, below virt.File) error {
	if len(lacking(below, path)) == 0 {
		return nil
	}
	content, err := t.OpenLayers(ctx, []virt.File{{Path: path, Format: cloud.Qcow2}})
	if err != nil {
		return err
	}
	if err := content.Close(); err != nil || len(content.Extents()) > 0 {
		return err
	}
	own, err := t.Header(path)
	lower, lowerErr := t.Header(below.Path)
	if err := cmp.Or(err, lowerErr); err != nil {
		return err
	}
	fresh := path + ".part"
	if err := t.CreateLayer(ctx, fresh, below, lower.Size); err != nil {
		return err
	}
	if err := copyCheckpoints(ctx, below.Path, fresh); err != nil {
		return err
	}
	if err := t.Grow(ctx, fresh, own.Size); err != nil {
		return err
	}
	return durable.Rename(fresh, path)
}
