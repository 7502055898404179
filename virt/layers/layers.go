// Package layers knows how a guest's disks lie in an instance directory. A disk is a chain of
// layers: root.qcow2 is the overlay on the base image, and root.1.qcow2, root.2.qcow2 and so on lie
// over it during a move. After a pull the overlay is the layer that was the top, under its own name. Not for import by other programs.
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
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
)

// The roles of the files beside the layers. Each copy has its own.
const (
	// Swap and ConfigDrive are made anew for each copy.
	Swap        = vm.SwapDisk
	ConfigDrive = vm.ConfigDrive
	// NVRAM holds the firmware's variables, and TPM the state of the TPM. Both travel once the guest is off.
	NVRAM = "nvram"
	TPM   = "tpm"
	// These never change, and travel beforehand. Media is followed by a number.
	Kernel = "kernel"
	Initrd = "initrd"
	Media  = "media"
)

const travellingRoles = `nvram|tpm|kernel|initrd|media[0-9]+`

var (
	layerName  = regexp.MustCompile(`^(root|ephemeral|data[0-9]+)(?:\.([1-9][0-9]{0,8}))?\.qcow2$`)
	auxName    = regexp.MustCompile(`^(swap|config|` + travellingRoles + `)\..+\.img$`)
	travelling = regexp.MustCompile(`^(` + travellingRoles + `)$`)
)

// Travels reports whether a role is that of a file which is sent beside the layers.
func Travels(role string) bool { return travelling.MatchString(role) }

// GuestWrites reports whether a role is that of a travelling file which the guest's first start makes, and which the guest then changes.
func GuestWrites(role string) bool { return role == NVRAM || role == TPM }

// Name is the file name of a disk's nth layer; layer 0 is its first overlay.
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

// AuxName is the name of a copy's file of the given role.
func AuxName(role, copyID string) string { return role + "." + copyID + ".img" }

// The files of an instance directory that hold no disk.
const (
	// NonceName is the file by which another host finds out that it shares the directory.
	NonceName   = "nonce"
	ConsoleName = "console.log"
	// GuestName holds the id of the copy that is the guest, for a host that takes the directory over.
	GuestName = "guest"
)

// IsDisk reports whether Ferry gives this name to a layer or a file beside them, whole or still arriving.
func IsDisk(name string) bool {
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".mark"), ".part")
	return layerName.MatchString(name) || auxName.MatchString(name)
}

// IsRecord reports whether Ferry gives this name to a file that says how the layers lie.
func IsRecord(name string) bool {
	layer, ofPull := strings.CutSuffix(name, pullSuffix)
	return ofPull && layerName.MatchString(layer) || topsName.MatchString(name)
}

// Dir is an instance directory.
type Dir struct {
	Path string
	// Base is this host's file of the image under the root disk; the zero File if there is none.
	Base virt.File
	// Adopted holds the files that a disk had when it was adopted, from the lowest above its base up. They
	// stay where they are, and the last of them stands in for the disk's overlay.
	Adopted map[string][]virt.File
	Tool    virt.DiskTool
}

// Join is the path of a file in the directory.
func (d Dir) Join(name string) string { return d.Layer(name).Path }

// Layer is a layer of the directory, as another layer or a guest refers to it.
func (d Dir) Layer(name string) virt.File {
	if files := d.Adopted[strings.TrimSuffix(name, ".qcow2")]; len(files) > 0 {
		return files[len(files)-1]
	}
	return virt.File{Path: filepath.Join(d.Path, name), Format: cloud.Qcow2}
}

// NameOf is the inverse of Join. It returns "" for a path that is not the directory's.
func (d Dir) NameOf(path string) string {
	for disk := range d.Adopted {
		if path == d.Join(Name(disk, 0)) {
			return Name(disk, 0)
		}
	}
	if filepath.Dir(path) != d.Path {
		return ""
	}
	return filepath.Base(path)
}

// Size is the size of the disk that a layer tops, as the guest sees it.
func (d Dir) Size(name string) (int64, error) {
	file := d.Layer(name)
	if file.Format == cloud.Qcow2 {
		header, err := d.Tool.Header(file.Path)
		return header.Size, err
	}
	info, err := os.Stat(file.Path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Under is what lies under a disk's overlay.
func (d Dir) Under(disk string) virt.File {
	if disk == vm.RootDisk {
		return d.Base
	}
	return virt.File{}
}

// CopyFile keeps holes, and shares blocks where the filesystem can. The copy is on disk when it returns.
func CopyFile(ctx context.Context, from, to string) error {
	if _, err := process.Run(ctx, "cp", "--reflink=auto", "--", from, to+".part"); err != nil {
		return err
	}
	return errors.Join(os.Chmod(to+".part", 0o600), durable.Rename(to+".part", to))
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

// Allocated is the space that files take.
func Allocated(files ...virt.File) (int64, error) {
	var total int64
	for _, file := range files {
		var stat syscall.Stat_t
		if err := syscall.Stat(file.Path, &stat); err != nil {
			return 0, &os.PathError{Op: "stat", Path: file.Path, Err: err}
		}
		total += min(stat.Blocks*512, stat.Size)
	}
	return total, nil
}

// Sweep deletes the nonce, and every file of a disk and every record but those named. A layer that is kept keeps its own record.
func (d Dir) Sweep(keep []string) error {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		name := entry.Name()
		if (IsDisk(name) || IsRecord(name) || name == NonceName) &&
			!slices.Contains(keep, strings.TrimSuffix(name, pullSuffix)) {
			err = errors.Join(err, durable.Remove(filepath.Join(d.Path, name)))
		}
	}
	return err
}
