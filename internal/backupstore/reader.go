package backupstore

import (
	"context"
	"io"
	"sync"

	"github.com/ferry/ferry/internal/fault"
)

// Target is a disk that is being restored. It starts as the base, or as zeros, and must be safe for concurrent use.
type Target interface {
	io.WriterAt
	Zero(part Extent) error
}

// Reader reads one backup, and checks all that it reads. The backup's data stays until Close, even if the backup
// is deleted meanwhile.
type Reader struct {
	Manifest
	*session
	release func()
	meter   meter

	// goOn makes the reader count bad pieces, where it would otherwise stop at the first.
	goOn     bool
	mu       sync.Mutex
	badCount int
	bad      []error
}

// OpenBackup returns a reader, or a fault.NotFound.
func (s *Store) OpenBackup(ctx context.Context, id string, progress Progress) (*Reader, error) {
	c, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	r := &Reader{session: c, meter: meter{report: progress}}
	if r.Manifest, err = c.readManifest(ctx, id); err != nil {
		return nil, err
	}
	// A store that is full or read-only takes no lock, and must still give its backups back.
	r.release, _ = c.hold(ctx, lockFor(forReading, &r.Manifest))
	if r.Manifest, err = c.readManifest(ctx, id); err != nil {
		r.Close()
		return nil, err
	}
	r.meter.add(0, r.PackedBytes())
	return r, nil
}

// Close releases the lock.
func (r *Reader) Close() { r.release() }

// PackedBytes is how much of the disks and files is neither the base's nor zeros.
func (m *Manifest) PackedBytes() (total int64) {
	for _, k := range []kind{diskKind, fileKind} {
		for _, disk := range *m.all(k) {
			for _, ref := range disk.Maps {
				total += ref.Blocks * blockSize
			}
		}
	}
	return total
}

// ReadDisk writes what one of the manifest's Disks has that its base lacks.
func (r *Reader) ReadDisk(ctx context.Context, disk Disk, into Target) error {
	return r.readAll(ctx, diskKind, disk, into)
}

// ReadFile writes one of the manifest's Files into a file of zeros.
func (r *Reader) ReadFile(ctx context.Context, file Disk, into io.WriterAt) error {
	return r.readAll(ctx, fileKind, file, zeroed{into})
}

type zeroed struct{ io.WriterAt }

func (zeroed) Zero(Extent) error { return nil }

func (r *Reader) readAll(ctx context.Context, k kind, disk Disk, into Target) error {
	for _, ref := range disk.Maps {
		folder := r.folder(k, disk.Name, ref.Region)
		m, err := r.readMap(ctx, folder+"/"+r.Run+mapSuffix, ref.SHA256, blocksOfRegion(disk.Bytes, ref.Region))
		if err == nil {
			err = r.readRegion(ctx, folder, m, into, func(s span) Extent {
				offset := ref.Region*regionSize + int64(s.Block)*blockSize
				return Extent{offset, min(int64(s.Count)*blockSize, disk.Bytes-offset)}
			})
		}
		if err := r.note(err); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readRegion(
	ctx context.Context, folder string, m regionMap, into Target, extentOf func(span) Extent,
) error {
	byPack := make([][]span, len(m.Packs))
	for _, s := range m.Spans {
		if s.Pack != zeroPack {
			byPack[s.Pack] = append(byPack[s.Pack], s)
		} else if err := into.Zero(extentOf(s)); err != nil {
			return err
		}
	}
	return inParallel(ctx, len(m.Packs), func(ctx context.Context, i int) error {
		key := folder + "/" + m.Packs[i].Name
		err := r.buffers.with(ctx, func(b *buffers) error {
			p, err := r.readPack(ctx, key, m.Packs[i], byPack[i], b)
			for _, s := range byPack[i] {
				if part := extentOf(s); err == nil {
					_, err = into.WriteAt(p.blocks(s.Slot, s.Count)[:part.Length], part.Offset)
				}
				r.meter.add(int64(s.Count)*blockSize, 0)
			}
			return err
		})
		if isBadPiece(err) {
			r.markDamaged(ctx, key)
		}
		return r.note(err)
	})
}

// note turns a bad piece into the backup's damage, or only counts it. Any other error is returned as it is.
func (r *Reader) note(err error) error {
	if !isBadPiece(err) {
		return err
	} else if !r.goOn {
		return damaged(r.ID, 1, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.badCount++; len(r.bad) < maxNamed {
		r.bad = append(r.bad, err)
	}
	return nil
}

type nowhere struct{}

func (nowhere) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }

// Verify reads and checks all that a restore needs. IsDamage tells bad pieces from a store that could not be read.
func (s *Store) Verify(ctx context.Context, id string, progress Progress) error {
	r, err := s.OpenBackup(ctx, id, progress)
	if err != nil {
		return err
	}
	defer r.Close()
	r.goOn = true
	if r.Machine.Base.SHA256 != "" {
		err = r.ReadBase(ctx, nowhere{})
	}
	for _, k := range []kind{diskKind, fileKind} {
		for _, disk := range *r.all(k) {
			if err == nil {
				err = r.readAll(ctx, k, disk, zeroed{nowhere{}})
			}
		}
	}
	if err != nil || r.badCount == 0 {
		return err
	}
	// Pieces also seem to be missing if the store was unmounted meanwhile.
	if err := r.checkMarker(ctx); fault.Is(err, fault.Refused) {
		return err
	}
	return damaged(id, r.badCount, r.bad...)
}
