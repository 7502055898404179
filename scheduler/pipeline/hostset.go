package pipeline

import "slices"

// A sieve drops hosts from a list, in place and keeping its order. It runs over every host of every
// request, so it neither formats nor allocates.
type hostSet func(ids []id) []id

// noHost is an id that no host has.
const noHost id = -1

// bit compiles to no branch, which matters where half the hosts pass and none can be predicted.
func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// atLeast keeps the hosts whose number is at least least, and the exempt one. Like the other makers
// of loops it is not inlined, because the compiler would then leave bit as a call in the loop.
//
//go:noinline
func atLeast(numbers []float64, least float64, exempt id) hostSet {
	return func(ids []id) []id {
		kept := 0
		for _, i := range ids {
			ids[kept] = i
			kept += bit(numbers[i] >= least) | bit(i == exempt)
		}
		return ids[:kept]
	}
}

// where keeps the hosts that pass a test.
//
//go:noinline
func (f *Fleet) where(passes func(*entry) bool) hostSet {
	return func(ids []id) []id {
		kept := 0
		for _, i := range ids {
			ids[kept] = i
			kept += bit(passes(f.entries[i]))
		}
		return ids[:kept]
	}
}

// only keeps the listed hosts, which must be in order.
func only(listed []id) hostSet {
	return func(ids []id) []id {
		kept, rest := ids[:0], ids
		for _, i := range listed {
			at, found := slices.BinarySearch(rest, i)
			rest = rest[at+bit(found):]
			if found {
				kept = append(kept, i)
			}
		}
		return kept
	}
}

// except drops the listed hosts, which must be in order.
func except(listed []id) hostSet {
	return func(ids []id) []id {
		kept, rest := ids[:0], ids
		for _, i := range listed {
			if at, found := slices.BinarySearch(rest, i); found {
				kept, rest = append(kept, rest[:at]...), rest[at+1:]
			}
		}
		return append(kept, rest...)
	}
}
