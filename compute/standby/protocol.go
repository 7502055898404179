package standby

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/diff"
	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// The two ends talk on the control stream of the standby's ticket, in gob, since most of it is blocks. Fields are
// only ever added. The standby first sends its state unasked. A round is then a begin, each changed disk with its
// blocks, the changed auxiliary files, and an end. All but blocks and files are answered.

const (
	blockSize = 64 << 10
	// maxData bounds the data of one message.
	maxData = 1 << 20
	// baseName is the one file that the ticket admits.
	baseName = "base"
)

// request has one field set.
type request struct {
	Begin   *begin
	Disk    *diskRequest
	Digests *diff.Request
	Blocks  *blocks
	File    *filePart
	End     *end
}

type begin struct {
	// Checkpoint is the one that the sender believes the standby to hold.
	Checkpoint string
}

// diskRequest opens a new layer, which takes the blocks that follow. It lies over the standby's disk. With Branch
// it lies over the snapshot Over instead, or over the base if that is "".
type diskRequest struct {
	Name   string
	Size   int64
	Branch bool
	Over   string
	// Compare asks for reply.Data.
	Compare bool
}

// blocks with no Data are zeros.
type blocks struct {
	virt.Extent
	Data []byte
}

type filePart struct {
	Role   string
	Offset int64
	Data   []byte
}

// end makes the new layers the standby's disks.
type end struct {
	Point journal.Point
	// Same means that nothing but Point.At has changed. The other fields are then left out, and so is the reply's state.
	Same bool
	// Disks, Snapshots and Files list all that the standby is to keep. Snapshot, if set, names the new disks.
	Disks, Snapshots, Files []string
	Snapshot                string
}

type reply struct {
	Error *fault.Error
	State *state
	// Leftover lists what a broken round has written to the new layer. Data lists all that may not read as zeros.
	Leftover, Data extents
	Digests        []byte
}

// state is what a standby holds.
type state struct {
	Point     journal.Point
	NeedsBase bool
	Sizes     map[string]int64
	// Below lists those of the Snapshots on which the disks lie, from the top down.
	Snapshots, Below []string
	// Files maps each auxiliary file's role to its stamp.
	Files map[string]string
}

// snapshotsBelow lists the snapshots that lie under some top layers, from the top down.
func snapshotsBelow(files disks.Files, c journal.Copy, tops map[string]string) (ids []string, _ error) {
	disk := oldestDisk(c)
	top := tops[disk]
	if top == "" {
		return nil, nil
	}
	chain, err := files.Dir(c).Chain(top)
	for _, name := range slices.Backward(chain.Names) {
		for id, held := range c.Snapshots {
			if held[disk] == name && name != top {
				ids = append(ids, id)
			}
		}
	}
	return ids, err
}

// oldestDisk names the disk that most snapshots have, or "" if none has any. Its layers show how the snapshots lie on
// each other. It is the root disk unless that is in Ceph.
func oldestDisk(c journal.Copy) (oldest string) {
	counts := map[string]int{}
	for _, held := range c.Snapshots {
		for disk := range held {
			counts[disk]++
		}
	}
	for _, disk := range append([]string{vm.RootDisk}, slices.Sorted(maps.Keys(counts))...) {
		if counts[disk] > counts[oldest] {
			oldest = disk
		}
	}
	return oldest
}

// stampsOf tells the contents of a copy's auxiliary files apart. Only the small ones ever change.
func stampsOf(files disks.Files, c journal.Copy) (map[string]string, error) {
	stamps := map[string]string{}
	for _, role := range disks.AuxRoles(c) {
		path := files.AuxFile(c, role)
		if !layers.IsTransferred(role) || !disks.Exists(path) {
			continue
		}
		stamps[role] = role
		if layers.GuestWrites(role) {
			content, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			stamps[role] = fmt.Sprintf("%x", sha256.Sum256(content))
		}
	}
	return stamps, nil
}

// comparedDisk presents some parts of a disk to package diff.
type comparedDisk struct {
	virt.DiskReader
	parts extents
}

func (d comparedDisk) Extents() []virt.Extent { return d.parts }

func (d comparedDisk) ReadAt(data []byte, offset int64) (gaps []virt.Extent, sure bool, err error) {
	n, err := d.DiskReader.ReadAt(data, offset)
	clear(data[n:])
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return nil, true, err
}
