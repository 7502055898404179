package migrate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// segment is a run of the source's files that become one layer on the destination. Each layer that a snapshot needs
// is a segment, and keeps its name. The rest of each disk is another, which becomes the guest's top layer.
type segment struct {
	// disk is set for the guest's part of a disk. Otherwise layer names the layer, and below the one that backs it.
	disk, layer, below string
	files              []virt.File
}

const heldPrefix = "held:"

// key is the name under which both ends count the segment's files.
func (s segment) key() string { return cmp.Or(s.disk, s.layer) }

// nameOf gives the name in the transfer of the segment's nth file.
func (s segment) nameOf(n int) string {
	name := layers.Name(s.disk, n)
	if s.disk == "" {
		name = fmt.Sprintf("%s%s:%s:%d", heldPrefix, s.layer, s.below, n)
	}
	if s.files[n].Format == cloud.Raw {
		name += rawSuffix
	}
	return name
}

// ready counts the files that have stopped changing.
func (s segment) ready(guestIsOff bool) int {
	if s.disk != "" && !guestIsOff {
		return len(s.files) - 1
	}
	return len(s.files)
}

// parseSegment is the inverse of nameOf. It accepts a snapshot's layer only over a lower one of the same disk.
func parseSegment(name string) (s segment, n int, raw, ok bool) {
	name, raw = strings.CutSuffix(name, rawSuffix)
	held, isHeld := strings.CutPrefix(name, heldPrefix)
	fields := strings.Split(held, ":")
	if !isHeld || len(fields) != 3 {
		s.disk, n, ok = layers.Parse(name)
		return s, n, raw, ok && (!raw || n == 0)
	}
	s.layer, s.below = fields[0], fields[1]
	n, err := strconv.Atoi(fields[2])
	disk, number, isLayer := layers.Parse(s.layer)
	lowerDisk, lowerNumber, _ := layers.Parse(s.below)
	fits := s.below == "" || lowerDisk == disk && lowerNumber < number
	return s, n, raw, isLayer && fits && err == nil && n >= 0 && (!raw || n == 0)
}

// segmentsOf lists a copy's segments, each after those below it. over names the snapshot's layer on which each
// disk's own part lies.
func segmentsOf(files disks.Files, c journal.Copy) (segments []segment, over map[string]string, _ error) {
	held, err := files.SnapshotLayers(c)
	chains, chainsErr := files.Chains(c)
	if err := cmp.Or(err, chainsErr); err != nil {
		return nil, nil, err
	}
	names, over := held.Names(), map[string]string{}
	for _, name := range names {
		segments = append(segments, segment{layer: name, below: held[name].Below, files: held[name].Files})
	}
	for disk, chain := range chains {
		own := chain.Above(names)
		if len(own.Names) == 0 {
			return nil, nil, fmt.Errorf("an unfinished snapshot holds %s; delete that snapshot", chain.Top())
		} else if lower := len(chain.Names) - len(own.Names); lower > 0 {
			over[disk] = chain.Names[lower-1]
		}
		segments = append(segments, segment{disk: disk, files: own.Files})
	}
	return segments, over, nil
}

// topAbove names the top layer for a disk that arrives with these snapshots.
func topAbove(snapshots map[string]map[string]string, disk string) string {
	highest := -1
	for _, tops := range snapshots {
		if _, n, has := layers.Parse(tops[disk]); has {
			highest = max(highest, n)
		}
	}
	return layers.Name(disk, highest+1)
}
