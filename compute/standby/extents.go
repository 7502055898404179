package standby

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ferry/ferry/virt"
)

// extents are parts of a disk, in order, apart from each other, and made of whole blocks.
type extents []virt.Extent

func endOf(part virt.Extent) int64 { return part.Offset + part.Length }

// add takes a part that starts no earlier than the last one, and widens it to whole blocks.
func (e extents) add(part virt.Extent) extents {
	from, to := part.Offset/blockSize*blockSize, (endOf(part)+blockSize-1)/blockSize*blockSize
	if last := len(e) - 1; last >= 0 && endOf(e[last]) >= from {
		e[last].Length = max(to, endOf(e[last])) - e[last].Offset
		return e
	}
	return append(e, virt.Extent{Offset: from, Length: to - from})
}

func collect(parts iter.Seq2[virt.Extent, error]) (all extents, _ error) {
	for part, err := range parts {
		if err != nil {
			return nil, err
		}
		all = all.add(part)
	}
	return all, nil
}

func union(lists ...[]virt.Extent) (all extents) {
	parts := slices.Concat(lists...)
	slices.SortFunc(parts, func(a, b virt.Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, part := range parts {
		all = all.add(part)
	}
	return all
}

func (e extents) without(other extents) (rest extents) {
	for _, part := range e {
		at := part.Offset
		for len(other) > 0 && other[0].Offset < endOf(part) {
			if other[0].Offset > at {
				rest = append(rest, virt.Extent{Offset: at, Length: other[0].Offset - at})
			}
			at = max(at, endOf(other[0]))
			if at > endOf(part) {
				break
			}
			other = other[1:]
		}
		if at < endOf(part) {
			rest = append(rest, virt.Extent{Offset: at, Length: endOf(part) - at})
		}
	}
	return rest
}

func (e extents) bytes() (total int64) {
	for _, part := range e {
		total += part.Length
	}
	return total
}

// batches yields the parts in groups of at most limit bytes, which is a number of whole blocks.
func (e extents) batches(limit int64) iter.Seq[extents] {
	return func(yield func(extents) bool) {
		var batch extents
		room := limit
		for _, part := range e {
			for part.Length > 0 {
				length := min(part.Length, room)
				batch, room = append(batch, virt.Extent{Offset: part.Offset, Length: length}), room-length
				part = virt.Extent{Offset: part.Offset + length, Length: part.Length - length}
				if room == 0 {
					if !yield(batch) {
						return
					}
					batch, room = nil, limit
				}
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}
