package backupstore

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"math/bits"
	"regexp"
)

// A disk is stored in regions of 4 GiB that share nothing, so the memory that it needs does not grow with its size.
const (
	blockSize    = 64 << 10
	regionBlocks = 1 << 16
	regionSize   = regionBlocks * blockSize

	mapSuffix = ".map"
	// These are above the sizes of a map in which every block has a pack of its own.
	maxMapSize, maxMapText = 8 << 20, 20 << 20
)

var validPack = regexp.MustCompile(`^` + runPattern + `\.[0-9]{1,9}\.pack$`)

func blocksIn(bytes int64) int64 { return (bytes + blockSize - 1) / blockSize }

func regionsIn(bytes int64) int64 { return (bytes + regionSize - 1) / regionSize }

// blocksOfRegion is less than regionBlocks only for a disk's last region.
func blocksOfRegion(diskBytes, region int64) int {
	return int(min(blocksIn(diskBytes)-region*regionBlocks, regionBlocks))
}

// regionMap says where each block of a region is. A block in none of its spans is as in the base, or zeros if
// there is no base. Blocks are counted from the region's start.
type regionMap struct {
	Packs []packRef `json:"packs"`
	Spans []span    `json:"spans"`
}

// span is a run of blocks that lie in one pack, from Slot on. If Pack is zeroPack, they are zeros.
type span struct {
	Block int `json:"block"`
	Count int `json:"count"`
	Pack  int `json:"pack"`
	Slot  int `json:"slot"`
}

const (
	zeroPack = -1
	// basePack is in no span.
	basePack = -2
)

// place is where one block is.
type place struct{ pack, slot int32 }

// places expands the map for a region of so many blocks.
func (m regionMap) places(blocks int) []place {
	places := make([]place, blocks)
	for i := range places {
		places[i].pack = basePack
	}
	for _, s := range m.Spans {
		for i := range s.Count {
			places[s.Block+i] = place{int32(s.Pack), int32(s.Slot + i)}
		}
	}
	return places
}

// mapOf joins places into spans, and leaves out the packs that none of them uses.
func mapOf(places []place, packs []packRef) (m regionMap, stored int64) {
	m.Packs, m.Spans = []packRef{}, []span{}
	renumbered := make([]int, len(packs))
	for block, p := range places {
		next := span{Block: block, Count: 1, Pack: zeroPack}
		if p.pack == basePack {
			continue
		} else if p.pack != zeroPack {
			if renumbered[p.pack] == 0 {
				m.Packs = append(m.Packs, packs[p.pack])
				renumbered[p.pack] = len(m.Packs)
			}
			next.Pack, next.Slot = renumbered[p.pack]-1, int(p.slot)
			stored++
		}
		if n := len(m.Spans); n > 0 && m.Spans[n-1].leadsTo(next) {
			m.Spans[n-1].Count++
		} else {
			m.Spans = append(m.Spans, next)
		}
	}
	return m, stored
}

func (s span) leadsTo(next span) bool {
	return s.Block+s.Count == next.Block && s.Pack == next.Pack && (s.Pack == zeroPack || s.Slot+s.Count == next.Slot)
}

// fits reports whether the spans are in order, and within their packs and a region of so many blocks.
func (m regionMap) fits(blocks int) bool {
	for _, pack := range m.Packs {
		if !validPack.MatchString(pack.Name) || pack.Blocks < 1 || pack.Blocks > packBlocks {
			return false
		}
	}
	next := 0
	for _, s := range m.Spans {
		if s.Block < next || s.Count < 1 || s.Count > blocks-s.Block || s.Pack < zeroPack || s.Pack >= len(m.Packs) ||
			s.Slot < 0 || s.Pack != zeroPack && s.Slot > m.Packs[s.Pack].Blocks-s.Count {
			return false
		}
		next = s.Block + s.Count
	}
	return true
}

func (m regionMap) encode() ([]byte, error) {
	var data bytes.Buffer
	w, err := gzip.NewWriterLevel(&data, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(w).Encode(m), w.Close())
	return data.Bytes(), err
}

// readMap checks the map's digest, unless that is "".
func (c *session) readMap(ctx context.Context, key, sha256 string, blocks int) (m regionMap, err error) {
	data, err := c.get(ctx, key, maxMapSize, nil)
	if err != nil {
		return m, err
	}
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil || sha256 != "" && digest(data) != sha256 {
		return m, corrupt(key)
	}
	text, err := io.ReadAll(io.LimitReader(r, maxMapText))
	// Counting the objects first keeps a text of empty ones from taking many times its size in memory.
	if err != nil || bytes.Count(text, []byte("{")) > 2*regionBlocks+1 || json.Unmarshal(text, &m) != nil ||
		!m.fits(blocks) {
		return regionMap{}, corrupt(key)
	}
	return m, nil
}

// Extent is a part of a disk, in bytes.
type Extent struct{ Offset, Length int64 }

// blockSet holds a bit for each block, by region.
type blockSet map[int64]*regionBits

type regionBits [regionBlocks / 64]uint64

func (r *regionBits) has(block int) bool { return r != nil && r[block/64]&(1<<(block%64)) != 0 }

// setOf returns the blocks that the extents touch, in a disk of that size.
func setOf(extents iter.Seq2[Extent, error], size int64) (blockSet, error) {
	set := blockSet{}
	for extent, err := range extents {
		if err != nil {
			return nil, err
		}
		set.add(extent.Offset, min(extent.Offset+extent.Length, size))
	}
	return set, nil
}

func (s blockSet) add(from, to int64) {
	for block := from / blockSize; from < to && block < blocksIn(to); block++ {
		region := s[block/regionBlocks]
		if region == nil {
			region = &regionBits{}
			s[block/regionBlocks] = region
		}
		region[block%regionBlocks/64] |= 1 << (block % 64)
	}
}

func (r *regionBits) count() (n int64) {
	if r == nil {
		return 0
	}
	for _, word := range r {
		n += int64(bits.OnesCount64(word))
	}
	return n
}

func (s blockSet) bytes() (n int64) {
	for _, region := range s {
		n += region.count() * blockSize
	}
	return n
}
