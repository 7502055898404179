package pipeline

import "slices"

// A hostSet filters a list of hosts down to those in the set, in place and keeping their order. It runs over
// every host for every request, so it must neither format text nor allocate.
type hostSet func(ids []id) []id

// noHost is an id that no host has.
const noHost id = -1

// bit converts a bool to 0 or 1. It compiles without a branch, which matters when about half of the hosts
// pass and the CPU cannot predict which.
func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// atLeast keeps the exempt host, and the hosts whose number is least or more. Like where and byAttribute it
// is not inlined, because the compiler would then leave bit as a function call inside the loop.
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

// only keeps the listed hosts. The list must be sorted.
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

// except drops the listed hosts. The list must be sorted.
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
