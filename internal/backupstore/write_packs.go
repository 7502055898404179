package backupstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// A pack with fewer free slots than this is stored, so that reads stay large.
	minReadBlocks = 16
	// cachedHeads is enough for a region that as many backups have changed.
	cachedHeads = 512
	packSuffix  = ".pack"
)

// regionWriter stores one region of a disk. Each of its blocks is handled by only one worker.
type regionWriter struct {
	*diskWriter
	region int64
	folder string
	places []place
	// oldPacks are the parent's, and drop marks those that this backup must not use.
	oldPacks []packRef
	drop     []bool
	heads    *lru.Cache[int32, pack]

	mu       sync.Mutex
	toRead   []int
	newPacks []packRef
}

// take hands a worker up to n of the blocks that are still to be read.
func (r *regionWriter) take(n int) (blocks []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n = min(n, len(r.toRead))
	blocks, r.toRead = r.toRead[:n], r.toRead[n:]
	return blocks
}

func (r *regionWriter) writePacks(ctx context.Context) (err error) {
	if r.heads, err = lru.New[int32, pack](cachedHeads); err != nil {
		return err
	}
	err = inParallel(ctx, workers, func(ctx context.Context, _ int) (err error) {
		// The buffers are given back after each pack, so that backups which run at once take turns.
		for first := r.take(packBlocks); len(first) > 0 && err == nil; first = r.take(packBlocks) {
			err = r.buffers.with(ctx, func(b *buffers) error { return r.writePack(ctx, first, b) })
		}
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, len(r.newPacks), func(ctx context.Context, i int) error {
		return r.flush(ctx, r.folder+"/"+r.newPacks[i].Name)
	})
}

// writePack reads these blocks, and further ones until it has a pack's worth that must be stored.
func (r *regionWriter) writePack(ctx context.Context, blocks []int, b *buffers) (err error) {
	p := pack(b.plain())
	clear(p[:headSize])
	var kept []int
	for len(blocks) > 0 {
		if kept, err = r.fill(ctx, p, kept, blocks, b); err != nil {
			return err
		}
		if packBlocks-len(kept) < minReadBlocks {
			break
		}
		blocks = r.take(packBlocks - len(kept))
	}
	if len(kept) == 0 {
		return nil
	}
	ref := packRef{
		Name: fmt.Sprintf(
			"%s.%d%s",
			r.manifest.Run,
			r.packs.Add(1),
			packSuffix,
		),
		Blocks: len(kept),
		Head:   digest(p[:headSize]),
	}
	if ref.Size, err = r.put(ctx, r.folder+"/"+ref.Name, p[:packSize(len(kept))], b); err != nil {
		return err
	}
	r.stored.Add(ref.Size)
	r.mu.Lock()
	defer r.mu.Unlock()
	for slot, block := range kept {
		r.places[block] = place{int32(len(r.oldPacks) + len(r.newPacks)), int32(slot)}
	}
	r.newPacks = append(r.newPacks, ref)
	return nil
}

// fill reads blocks into the pack's free slots, and adds those that must be stored to kept.
func (r *regionWriter) fill(ctx context.Context, p pack, kept, blocks []int, b *buffers) ([]int, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	free, baseData := len(kept), r.baseData[r.region]
	read, err := r.readBlocks(r.source, blocks, p.blocks(free, len(blocks)))
	if err != nil {
		return nil, fmt.Errorf("read the disk %s: %w", r.disk.Name, err)
	}
	r.read.Add(read)
	for i, block := range blocks {
		if next := blocks[i:min(i+baseBlocks, len(blocks))]; i%baseBlocks == 0 && slices.ContainsFunc(next, baseData.has) {
			if _, err := r.readBlocks(r.base, next, b.ofBase()); err != nil {
				return nil, fmt.Errorf("read the base image: %w", err)
			}
		}
		data := p.blocks(free+i, 1)
		if isZero(data) {
			r.places[block] = r.zeros(r.region, block)
			continue
		} else if baseData.has(block) && bytes.Equal(data, b.ofBase()[i%baseBlocks*blockSize:][:blockSize]) {
			r.places[block] = place{pack: basePack}
			continue
		}
		sum := digestOf(data)
		if same, err := r.parentHas(ctx, block, sum); err != nil {
			return nil, err
		} else if same {
			continue
		}
		if len(kept) != free+i {
			copy(p.blocks(len(kept), 1), data)
		}
		*p.digest(len(kept)) = sum
		kept = append(kept, block)
	}
	r.meter.add(int64(len(blocks))*blockSize, 0)
	return kept, nil
}

// readBlocks reads neighbouring blocks in one call. What lies past the end of the source reads as zeros.
func (r *regionWriter) readBlocks(source Source, blocks []int, into []byte) (read int64, err error) {
	for len(blocks) > 0 {
		n := 1
		for n < len(blocks) && blocks[n] == blocks[0]+n {
			n++
		}
		offset := r.region*regionSize + int64(blocks[0])*blockSize
		length := max(min(int64(n)*blockSize, source.Size-offset), 0)
		if length > 0 {
			if got, err := source.ReadAt(into[:length], offset); int64(got) < length {
				return 0, err
			}
		}
		clear(into[length : n*blockSize])
		blocks, into, read = blocks[n:], into[n*blockSize:], read+length
	}
	return read, nil
}

// parentHas reports whether the block can stay where the parent has it.
func (r *regionWriter) parentHas(ctx context.Context, block int, sum blockDigest) (bool, error) {
	p := r.places[block]
	if !r.compare || p.pack < 0 || r.drop[p.pack] {
		return false, nil
	}
	head, cached := r.heads.Get(p.pack)
	if !cached {
		var err error
		if head, err = r.readHead(ctx, r.folder, r.oldPacks[p.pack]); err != nil && !isBadPiece(err) {
			return false, err
		}
		r.heads.Add(p.pack, head)
	}
	return head != nil && *head.digest(int(p.slot)) == sum, nil
}
