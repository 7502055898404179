// Package qemuimg is the disk tool for qcow2 layers. Every call names its formats, so that nothing
// a guest has written can be mistaken for a header. Not for import by other programs.
package qemuimg

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

// exitLeaks is the exit code of qemu-img check for leaked clusters. An interrupted commit leaves some, and
// they do no harm.
const exitLeaks = 3

// Tool implements virt.DiskTool. Its paths must be absolute, or qemu-img could read one as an option or a
// protocol.
type Tool struct{}

// Header implements virt.DiskTool.
func (Tool) Header(path string) (virt.Header, error) {
	header, err := qcow2.ReadFile(path)
	return virt.Header{Size: header.Size, Backing: header.Backing}, err
}

// CreateLayer implements virt.DiskTool.
func (Tool) CreateLayer(ctx context.Context, path string, backing virt.File, size int64) error {
	args := []string{"create", "-f", "qcow2"}
	if backing.Path != "" {
		args = append(args, "-u", "-b", backing.Path, "-F", string(backing.Format))
	}
	return write(ctx, path, append(args, path, decimal(size))...)
}

// CreateEphemeral implements virt.DiskTool. The label is the one that cloud-init mounts.
func (t Tool) CreateEphemeral(ctx context.Context, path string, size int64) error {
	raw := path + ".part"
	defer func() { _ = os.Remove(raw) }()
	if err := createSparse(raw, size); err != nil {
		return err
	}
	if _, err := process.Run(ctx, "mke2fs", "-qF", "-t", "ext4", "-L", "ephemeral0", raw); err != nil {
		return err
	}
	return t.Convert(ctx, raw, path)
}

// Convert implements virt.DiskTool.
func (Tool) Convert(ctx context.Context, raw, path string) error {
	return write(ctx, path, "convert", "-f", "raw", "-O", "qcow2", raw, path)
}

// CreateSwap implements virt.DiskTool.
func (Tool) CreateSwap(ctx context.Context, path string, size int64) error {
	if err := createSparse(path, size); err != nil {
		return err
	}
	_, err := process.Run(ctx, "mkswap", path)
	return err
}

// Rebase implements virt.DiskTool.
func (Tool) Rebase(ctx context.Context, path string, backing virt.File) error {
	args := []string{"rebase", "-u", "-f", "qcow2", "-b", backing.Path}
	if backing.Path != "" {
		args = append(args, "-F", string(backing.Format))
	}
	return write(ctx, path, append(args, path)...)
}

// Commit implements virt.DiskTool. Naming the target keeps the commit out of the base, which is shared.
func (t Tool) Commit(ctx context.Context, top, into string) error {
	// An adopted disk's lowest layer may be raw. Only the header above it can say so, since a guest can write any.
	layered := !isRaw(top, into)
	if layered {
		if err := t.DropBrokenCheckpoints(ctx, virt.File{Path: into, Format: cloud.Qcow2}); err != nil {
			return err
		}
	}
	_, err := process.Run(ctx, "qemu-img", "commit", "-f", "qcow2", "-t", "writeback", "-d", "-b", into, top)
	if err == nil && layered {
		err = copyCheckpoints(ctx, top, into)
	}
	if err != nil {
		return err
	}
	return durable.Sync(into)
}

// isRaw reports whether the chain under top has the file at path as a raw one. It is true if that cannot be told.
func isRaw(top, path string) bool {
	header, err := qcow2.ReadFile(top)
	for err == nil && header.Backing != path && header.BackingFormat == string(cloud.Qcow2) {
		header, err = qcow2.ReadFile(header.Backing)
	}
	return err != nil || header.BackingFormat != string(cloud.Qcow2)
}

// Grow implements virt.DiskTool. qemu-img refuses to shrink unless told to.
func (t Tool) Grow(ctx context.Context, path string, size int64) error {
	header, err := qcow2.ReadFile(path)
	// QEMU refuses to resize some files, even to the size that they have.
	if err == nil && header.Size == size {
		return nil
	}
	if err := t.DropBrokenCheckpoints(ctx, virt.File{Path: path, Format: cloud.Qcow2}); err != nil {
		return err
	}
	return write(ctx, path, "resize", "-f", "qcow2", path, decimal(size))
}

// Check implements virt.DiskTool.
func (Tool) Check(ctx context.Context, path string) error {
	_, err := process.Run(ctx, "qemu-img", "check", "-q", "-f", "qcow2", path)
	exit, ok := errors.AsType[*exec.ExitError](err)
	if ok && exit.ExitCode() == exitLeaks {
		return nil
	}
	return err
}

// write runs qemu-img, then makes the file that it changed private and durable.
func write(ctx context.Context, changed string, args ...string) error {
	if _, err := process.Run(ctx, "qemu-img", args...); err != nil {
		return err
	}
	return errors.Join(os.Chmod(changed, 0o600), durable.Sync(changed))
}

func createSparse(path string, size int64) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
