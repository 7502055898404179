package layers

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/durable"
)

var topsName = regexp.MustCompile(`^tops\..+\.json$`)

// TopsName is the name of the file that holds a copy's Tops.
func TopsName(copyID string) string { return "tops." + copyID + ".json" }

// Tops tells other hosts which layers a copy writes to, in case the copy's host dies. That host writes the
// record before the guest starts or gets new layers, so the record is never out of date.
type Tops struct {
	// Now names each disk's top layer.
	Now map[string]string `json:"now"`
	// Next names the layers that a snapshot is about to put over those. If such a file exists, it is either
	// empty or the new top.
	Next map[string]string `json:"next,omitempty"`
	// Snapshots gives the top layers of each of the copy's snapshots.
	Snapshots map[string]map[string]string `json:"snapshots,omitempty"`
}

// RecordTops saves a copy's Tops, unless they are unchanged. On a full disk it leaves no record rather than a
// wrong one, unless the copy has snapshots, which no host could find without it.
func (d Dir) RecordTops(copyID string, tops Tops) error {
	path := d.Join(TopsName(copyID))
	recorded, err := durable.ReadJSON[Tops](path)
	if err == nil && maps.Equal(recorded.Now, tops.Now) && maps.Equal(recorded.Next, tops.Next) &&
		maps.EqualFunc(recorded.Snapshots, tops.Snapshots, maps.Equal) {
		return nil
	}
	err = durable.WriteJSON(path, tops)
	if len(tops.Snapshots) == 0 && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) {
		return durable.Remove(path)
	}
	return err
}

// HasCopy reports whether a copy has recorded its top layers here.
func (d Dir) HasCopy(copyID string) bool {
	_, err := os.Stat(d.Join(TopsName(copyID)))
	return err == nil
}

// TopOf finds the top layer of one of a copy's disks from the directory alone, without asking the host that
// ran the guest.
func (d Dir) TopOf(copyID, disk string) (string, error) {
	tops, err := durable.ReadJSON[Tops](d.Join(TopsName(copyID)))
	if errors.Is(err, fs.ErrNotExist) {
		return d.inferTop(disk)
	} else if err != nil {
		return "", err
	}
	// A new layer that is missing or empty was never written to. Any other error leaves the top unknown.
	if next := tops.Next[disk]; next != "" {
		info, err := os.Stat(d.Join(next))
		if err == nil && info.Size() > 0 {
			tops.Now[disk] = next
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	_, err = d.Chain(tops.Now[disk])
	return tops.Now[disk], err
}

// inferTop finds the top layer of a copy that has no Tops record. It fails unless all the disk's layers from
// its overlay up form one chain, and the top of that chain was modified last.
func (d Dir) inferTop(disk string) (string, error) {
	highest, err := d.Highest(disk)
	chain, chainErr := d.Chain(Name(disk, highest))
	if err := cmp.Or(err, chainErr); err != nil {
		return "", err
	}
	_, overlay, _ := Parse(chain.Names[0])
	var newest time.Time
	for n := highest; n >= 0; n-- {
		info, err := os.Stat(d.Join(Name(disk, n)))
		if n == highest && err == nil {
			newest = info.ModTime()
		} else if err == nil &&
			(info.ModTime().After(newest) || n > overlay && !slices.Contains(chain.Names, info.Name())) {
			return "", fmt.Errorf(
				"it is not clear which layer in %s is the %s disk's top: %s is newer than %s, or apart from it",
				d.Path, disk, info.Name(), Name(disk, highest),
			)
		}
	}
	return Name(disk, highest), nil
}

// SnapshotsOf returns the recorded snapshots of a copy whose top layers are tops. It leaves out one that was still
// being taken, and so has a layer to which the guest writes.
func (d Dir) SnapshotsOf(copyID string, tops map[string]string) (map[string]map[string]string, error) {
	recorded, err := durable.ReadJSON[Tops](d.Join(TopsName(copyID)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	maps.DeleteFunc(recorded.Snapshots, func(_ string, held map[string]string) bool {
		return slices.ContainsFunc(
			slices.Collect(maps.Keys(held)),
			func(disk string) bool { return held[disk] == tops[disk] },
		)
	})
	return recorded.Snapshots, err
}
