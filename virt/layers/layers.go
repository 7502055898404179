// Package layers knows how a guest's disks lie in an instance directory. A disk is a chain of
// layers: root.qcow2 is the overlay on the base image, and root.1.qcow2, root.2.qcow2 and so on lie
// over it during a move. Not for import by other programs.
package layers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
)

// The disks that hold data, in the guest's order.
const (
	Root      = "root"
	Ephemeral = "ephemeral"
)

var (
	layerName = regexp.MustCompile(`^(root|ephemeral)(?:\.([1-9][0-9]{0,8}))?\.qcow2$`)
	swapName  = regexp.MustCompile(`^swap\..+\.img$`)
)

// Name is the file name of a disk's nth layer; layer 0 is its overlay.
func Name(disk string, n int) string {
	if n == 0 {
		return disk + ".qcow2"
	}
	return fmt.Sprintf("%s.%d.qcow2", disk, n)
}

// Parse is the inverse of Name.
func Parse(name string) (disk string, n int, ok bool) {
	match := layerName.FindStringSubmatch(name)
	if match == nil {
		return "", 0, false
	}
	n, _ = strconv.Atoi(match[2]) // the overlay has no number
	return match[1], n, true
}

// SwapName is the file name of a copy's swap area, which is never moved but made anew.
func SwapName(copyID string) string { return "swap." + copyID + ".img" }

// The files of an instance directory that hold no disk.
const (
	// NonceName is the file by which another host finds out that it shares the directory.
	NonceName   = "nonce"
	ConsoleName = "console.log"
)

// IsDisk reports whether Ferry gives this name to a layer or a swap area, whole or still arriving.
func IsDisk(name string) bool {
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".mark"), ".part")
	return layerName.MatchString(name) || swapName.MatchString(name)
}

// Dir is an instance directory.
type Dir struct {
	Path string
	// Base is this host's file of the image under the root disk.
	Base virt.File
	Tool virt.DiskTool
}

// Join is the path of a file in the directory.
func (d Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// Layer is a layer of the directory, as another layer or a guest refers to it.
func (d Dir) Layer(name string) virt.File { return virt.File{Path: d.Join(name), Format: cloud.Qcow2} }

// Under is what lies under a disk's overlay.
func (d Dir) Under(disk string) virt.File {
	if disk == Root {
		return d.Base
	}
	return virt.File{}
}

// Chain is a disk's layers, from its overlay up.
type Chain struct {
	Names []string
	// misdirected holds, for each layer whose header has another host's path, what belongs there.
	misdirected map[string]virt.File
}

// Linked reports whether a tool that opens the chain here would stay inside it.
func (c Chain) Linked() bool { return len(c.misdirected) == 0 }

// Chain follows a disk's headers down from top, by file names alone. It fails unless each names a
// lower layer of the same disk, and the overlay its base.
func (d Dir) Chain(top string) (Chain, error) {
	chain := Chain{misdirected: map[string]virt.File{}}
	disk, n, ok := Parse(top)
	if !ok {
		return chain, fmt.Errorf("%s is not one of Ferry's layers", d.Join(top))
	}
	for n >= 0 {
		name := Name(disk, n)
		header, err := d.Tool.Header(d.Join(name))
		if err != nil {
			return chain, err
		}
		under, next := d.Under(disk), -1
		if _, below, _ := Parse(filepath.Base(header.Backing)); n > 0 {
			next = min(below, n-1)
			under = d.Layer(Name(disk, next))
		}
		if filepath.Base(header.Backing) != filepath.Base(under.Path) {
			return chain, fmt.Errorf("%s has the unexpected backing file %q", d.Join(name), header.Backing)
		}
		if header.Backing != under.Path {
			chain.misdirected[name] = under
		}
		chain.Names, n = slices.Insert(chain.Names, 0, name), next
	}
	return chain, nil
}

// Link points a chain at this host's paths. No guest may be using it, here or elsewhere.
func (d Dir) Link(ctx context.Context, chain Chain) error {
	for name, under := range chain.misdirected {
		if err := d.Tool.Rebase(ctx, d.Join(name), under); err != nil {
			return err
		}
	}
	return nil
}

// Duplicate copies the chain under top into another directory, where it then stands by itself.
func (d Dir) Duplicate(ctx context.Context, top string, to Dir) error {
	chain, err := d.Chain(top)
	if err != nil {
		return err
	}
	for _, name := range chain.Names {
		if _, err := process.Run(ctx, "cp", "--reflink=auto", "--", d.Join(name), to.Join(name)); err != nil {
			return err
		}
		if err := durable.Sync(to.Join(name)); err != nil {
			return err
		}
	}
	if chain, err = to.Chain(top); err != nil {
		return err
	}
	return errors.Join(to.Link(ctx, chain), durable.Sync(to.Path), durable.Sync(filepath.Dir(to.Path)))
}

// NextName is a name for a new layer of disk that no file has, so a leftover is never written over.
func (d Dir) NextName(disk string) (string, error) {
	highest, err := d.Highest(disk)
	return Name(disk, highest+1), err
}

// Highest is the number of a disk's newest layer in the directory.
func (d Dir) Highest(disk string) (highest int, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if of, n, ok := Parse(entry.Name()); ok && of == disk {
			highest = max(highest, n)
		}
	}
	return highest, err
}

// Allocated is the space that the named files take.
func (d Dir) Allocated(names ...string) (int64, error) {
	var total int64
	for _, name := range names {
		var stat syscall.Stat_t
		if err := syscall.Stat(d.Join(name), &stat); err != nil {
			return 0, &os.PathError{Op: "stat", Path: d.Join(name), Err: err}
		}
		total += min(stat.Blocks*512, stat.Size)
	}
	return total, nil
}

// Sweep deletes the nonce, and every layer and swap area but those named.
func (d Dir) Sweep(keep []string) error {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		name := entry.Name()
		if (IsDisk(name) || name == NonceName) && !slices.Contains(keep, name) {
			err = errors.Join(err, durable.Remove(d.Join(name)))
		}
	}
	return err
}
