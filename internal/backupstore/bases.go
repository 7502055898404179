package backupstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"

	"github.com/ferry/ferry/internal/cloud"
)

// A base is its image's file, cut into parts. A part that holds only zeros is stored empty.
const (
	basesFolder  = "bases"
	basePartSize = 4 << 20
	// wholeBase is what is marked as damaged, since a base has only one checksum.
	wholeBase = "all"
)

var zeroBlock [blockSize]byte

func isZero(data []byte) bool {
	for len(data) > 0 {
		n := min(len(data), blockSize)
		if !bytes.Equal(data[:n], zeroBlock[:n]) {
			return false
		}
		data = data[n:]
	}
	return true
}

func baseFolder(sha256 string) string { return basesFolder + "/" + sha256 }

func baseParts(base cloud.Base) int { return int((base.Size + basePartSize - 1) / basePartSize) }

func basePartName(n int) string { return fmt.Sprintf("%08d", n) }

func basePartLength(base cloud.Base, n int) int {
	return int(min(basePartSize, base.Size-int64(n)*basePartSize))
}

// AddBase stores what the store lacks of the machine's base. It calls locate only if something is missing. That
// returns the path of the base, once it has checked the file's digest.
func (w *Writer) AddBase(ctx context.Context, locate func() (string, error)) error {
	base := w.manifest.Machine.Base
	if base.SHA256 == "" || base.Size == 0 {
		return nil
	}
	if err := w.awaitSweeps(ctx, base.SHA256); err != nil {
		return err
	}
	folder := baseFolder(base.SHA256)
	present, err := w.sizesIn(ctx, folder)
	if err != nil {
		return err
	}
	_, isDamaged := present[wholeBase+damagedSuffix]
	var missing []int
	for n := range baseParts(base) {
		if _, has := present[basePartName(n)]; !has || isDamaged {
			missing = append(missing, n)
			w.meter.add(0, int64(basePartLength(base, n)))
		}
	}
	if missing == nil && w.parent.ID != "" {
		return nil
	} else if missing == nil {
		return w.flush(ctx, folder) // Another backup may have stored the base, and not flushed it yet.
	}
	path, err := locate()
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	err = inParallel(ctx, len(missing), func(ctx context.Context, i int) error {
		return w.buffers.with(ctx, func(b *buffers) error { return w.putBasePart(ctx, file, missing[i], b) })
	})
	if err == nil && isDamaged {
		err = w.remove(ctx, folder+"/"+wholeBase+damagedSuffix)
	}
	if err != nil {
		return err
	}
	return w.flush(ctx, folder)
}

func (w *Writer) putBasePart(ctx context.Context, file io.ReaderAt, n int, b *buffers) error {
	base := w.manifest.Machine.Base
	part := b.plain()[:basePartLength(base, n)]
	if _, err := file.ReadAt(part, int64(n)*basePartSize); err != nil {
		return fmt.Errorf("read the base image: %w", err)
	}
	defer w.meter.add(int64(len(part)), 0)
	if isZero(part) {
		part = nil
	}
	size, err := w.put(ctx, baseFolder(base.SHA256)+"/"+basePartName(n), part, b)
	w.stored.Add(size)
	return err
}

// sizesIn maps the name of each object in a folder to its size.
func (c *session) sizesIn(ctx context.Context, folder string) (map[string]int64, error) {
	entries, err := c.list(ctx, folder)
	sizes := make(map[string]int64, len(entries))
	for _, e := range entries {
		sizes[e.name] = e.size
	}
	return sizes, err
}

// ReadBase writes the base into an empty file, and leaves holes for its empty parts. The caller gives the file its
// size, and must still check the image's header.
func (r *Reader) ReadBase(ctx context.Context, into io.WriterAt) error {
	base, hash := r.Machine.Base, sha256.New()
	folder := baseFolder(base.SHA256)
	r.meter.add(0, base.Size)
	var err error
	for n := 0; n < baseParts(base) && err == nil; n++ {
		key, length := folder+"/"+basePartName(n), basePartLength(base, n)
		err = r.buffers.with(ctx, func(b *buffers) error {
			part, err := r.get(ctx, key, length, b)
			switch {
			case err != nil:
				return err
			case len(part) == 0:
				part = b.plain()[:length]
				clear(part)
			case len(part) != length:
				return corrupt(key)
			default:
				_, err = into.WriteAt(part, int64(n)*basePartSize)
			}
			hash.Write(part)
			return err
		})
		r.meter.add(int64(length), 0)
	}
	if err == nil && hex.EncodeToString(hash.Sum(nil)) != base.SHA256 {
		err = corrupt(folder)
	}
	if isBadPiece(err) {
		r.markDamaged(ctx, folder+"/"+wholeBase)
	}
	return r.note(err)
}
