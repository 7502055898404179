package disks

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/layers"
)

const (
	// stagingName is the directory, inside a new copy's, that holds a shelved image while it is read.
	stagingName = "shelf"
	// A shelved disk is read in chunks, and compared with its base in blocks of qcow2's cluster size.
	compareChunk = 2 << 20
	compareBlock = 64 << 10
)

var firmwareRoles = []string{layers.NVRAM, layers.TPM}

// ReadFirmwareFiles returns those of a stopped copy's UEFI variables and TPM state that exist.
func (f Files) ReadFirmwareFiles(c journal.Copy) (wire.FirmwareFiles, error) {
	files := wire.FirmwareFiles{}
	for _, role := range firmwareRoles {
		content, err := os.ReadFile(f.AuxFile(c, role))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, packErr := packer.Write(content)
		if err := cmp.Or(err, packErr, packer.Close()); err != nil {
			return nil, err
		}
		files[role] = packed.Bytes()
	}
	return files, files.Check()
}

func (f Files) writeFirmwareFiles(c journal.Copy, files wire.FirmwareFiles) error {
	for _, role := range firmwareRoles {
		if files[role] == nil {
			continue
		}
		unpacker, err := gzip.NewReader(bytes.NewReader(files[role]))
		if err != nil {
			return fmt.Errorf("read the shelved %s file: %w", role, err)
		}
		content, err := io.ReadAll(unpacker)
		if err != nil {
			return fmt.Errorf("read the shelved %s file: %w", role, err)
		}
		if err := durable.WriteFile(f.AuxFile(c, role), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Unshelve makes a new copy's disks from their images. The root disk is again an overlay on the server's own base, so
// nothing needs the images afterwards.
func (f Files) Unshelve(
	ctx context.Context, c journal.Copy, args wire.PrepUnshelveArgs, progress *tasks.Progress,
) error {
	dir := f.Dir(c)
	if err := f.store.FetchBase(ctx, args.NewCopy, progress); err != nil {
		return err
	}
	if err := os.MkdirAll(dir.Path, 0o711); err != nil {
		return err
	}
	defer func() { _ = f.ReleaseSpace(c) }()
	tops := map[string]string{}
	for disk, image := range args.Disks {
		tops[disk] = layers.Name(disk, 0)
		if err := f.unshelveDisk(ctx, c, disk, image, progress); err != nil {
			return fmt.Errorf("make the %s disk: %w", disk, err)
		}
	}
	tops, err := f.LinkVolumes(ctx, c, args.Volumes, tops)
	if err := cmp.Or(err, f.writeFirmwareFiles(c, args.Files)); err != nil {
		return err
	}
	return f.Create(ctx, c, tops)
}

func (f Files) unshelveDisk(
	ctx context.Context, c journal.Copy, disk string, image wire.ShelvedDisk, progress *tasks.Progress,
) (err error) {
	dir, size := f.Dir(c), c.Machine.Sizes()[disk]
	stagingPath := dir.Join(stagingName)
	defer func() { err = errors.Join(err, os.RemoveAll(stagingPath)) }()
	staging, err := bases.Open(stagingPath)
	if err != nil {
		return err
	}
	if err := f.store.fetch(ctx, staging, image.File, image.Download, progress); err != nil {
		return err
	}
	if err := f.store.Reserve(ctx, dir.Path, image.File.Size); err != nil {
		return err
	}
	// The layer over the image gives it exactly the disk's size.
	wanted := virt.File{Path: filepath.Join(stagingPath, layers.Name(disk, 0)), Format: cloud.Qcow2}
	top := dir.Layer(layers.Name(disk, 0))
	err = errors.Join(dir.Tool.CreateLayer(ctx, wanted.Path, staging.File(image.File), size),
		dir.Tool.CreateLayer(ctx, top.Path, dir.Under(disk), size))
	if err != nil {
		return err
	}
	return f.store.writeDifference(ctx, wanted, dir.Under(disk), top, progress)
}

// writeDifference writes to top, which is an empty layer over base, the blocks in which wanted differs from base. base
// may be the zero File.
func (s *Store) writeDifference(ctx context.Context, wanted, base, top virt.File, progress *tasks.Progress) error {
	var readers []virt.DiskReader
	chunks := map[int64]bool{}
	for _, file := range []virt.File{wanted, base} {
		if file.Path == "" {
			continue
		}
		reader, err := s.Tool.OpenDisk(ctx, file, "")
		if err != nil {
			return err
		}
		defer func() { _ = reader.Close() }()
		readers = append(readers, reader)
		for part, err := range reader.Data(ctx) {
			if err != nil {
				return err
			}
			for at := part.Offset - part.Offset%compareChunk; at < part.Offset+part.Length; at += compareChunk {
				chunks[at] = true
			}
		}
	}
	writer, err := s.Tool.WriteDisk(ctx, top)
	if err != nil {
		return err
	}
	progress.Done.Store(0)
	progress.Total.Store(int64(len(chunks)) * compareChunk)
	buffers := [2][]byte{make([]byte, compareChunk), make([]byte, compareChunk)}
	for _, at := range slices.Sorted(maps.Keys(chunks)) {
		for i, reader := range readers {
			err = cmp.Or(err, readPadded(reader, buffers[i], at))
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return errors.Join(err, writer.Close())
		}
		length := max(min(compareChunk, readers[0].Size()-at), 0)
		err = writeChanged(writer, buffers[0][:length], buffers[1], at)
		progress.Done.Add(compareChunk)
	}
	return errors.Join(err, writer.Close())
}

// readPadded reads zeros beyond the end of the disk.
func readPadded(disk virt.DiskReader, into []byte, offset int64) error {
	length := max(min(int64(len(into)), disk.Size()-offset), 0)
	clear(into[length:])
	if length == 0 {
		return nil
	}
	_, err := disk.ReadAt(into[:length], offset)
	return err
}

// writeChanged writes each run of blocks in which wanted differs from has.
func writeChanged(disk virt.DiskWriter, wanted, has []byte, offset int64) error {
	differs := func(at int) bool {
		end := min(at+compareBlock, len(wanted))
		return at < end && !bytes.Equal(wanted[at:end], has[at:end])
	}
	for start := 0; start < len(wanted); start += compareBlock {
		end := start
		for differs(end) {
			end += compareBlock
		}
		if end > start {
			if _, err := disk.WriteAt(wanted[start:min(end, len(wanted))], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}
