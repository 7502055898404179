// Package layers names and finds the files of a guest's disks in an instance directory. A disk is a chain of
// layers: root.qcow2 is the overlay on the base image, and root.1.qcow2, root.2.qcow2 and so on are put over
// it during a move. After a block pull, the layer that was the top is the overlay, and keeps its numbered
// name. Not for import by other programs.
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

// These are the roles of the auxiliary files, which lie beside the layers. Each copy has its own.
const (
	// Swap and ConfigDrive are made anew for each copy.
	Swap        = vm.SwapDisk
	ConfigDrive = vm.ConfigDrive
	// Rescue is the disk that a rescued guest boots from.
	Rescue = "rescue"
	// NVRAM holds the firmware's variables, and TPM the state of the TPM. A move sends both once the guest is
	// off.
	NVRAM = "nvram"
	TPM   = "tpm"
	// These never change, so a move sends them while the guest still runs. Media is followed by a number.
	Kernel = "kernel"
	Initrd = "initrd"
	Media  = "media"
)

const transferredRoles = `nvram|tpm|kernel|initrd|media[0-9]+`

var (
	layerName       = regexp.MustCompile(`^(root|ephemeral|data[0-9]+|vol-[0-9a-f-]{36})(?:\.([1-9][0-9]{0,8}))?\.qcow2$`)
	auxName         = regexp.MustCompile(`^(swap|config|changes|scratch|rescue|` + transferredRoles + `)\..+\.img$`)
	transferredRole = regexp.MustCompile(`^(` + transferredRoles + `)$`)
)

// IsTransferred reports whether a move sends the auxiliary file of this role.
func IsTransferred(role string) bool { return transferredRole.MatchString(role) }

// GuestWrites reports whether the auxiliary file of this role is created by the guest's first start, and
// changes while the guest runs.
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

// AuxName is the name of a copy's auxiliary file of the given role.
func AuxName(role, copyID string) string { return role + "." + copyID + ".img" }

// ChangesName is the name of the layer that holds what a disk has and a copy on another host lacks.
func ChangesName(disk, copyID string) string { return AuxName("changes", disk+"."+copyID) }

// ScratchName is the name of the file that keeps what a guest overwrites while its disk is exported.
func ScratchName(disk, copyID string) string { return AuxName("scratch", disk+"."+copyID) }

// IsScratch reports whether a name is one that ScratchName gives.
func IsScratch(name string) bool { return strings.HasPrefix(name, "scratch.") }

// The files of an instance directory that hold no disk.
const (
	// NonceName is the file by which another host finds out that it shares the directory.
	NonceName   = "nonce"
	ConsoleName = "console.log"
	// OlderConsoleName is the part of the log that comes just before ConsoleName.
	OlderConsoleName = ConsoleName + ".0"
	// GuestName is the file that holds the id of the guest's current copy. A host that takes the directory over
	// reads it.
	GuestName = "guest"
)

// IsDisk reports whether a name is that of a layer or an auxiliary file, whether complete or still arriving.
func IsDisk(name string) bool {
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".mark"), ".part")
	return layerName.MatchString(name) || auxName.MatchString(name)
}

// IsRecord reports whether a name is that of a pull record or a Tops record, which describe the chain.
func IsRecord(name string) bool {
	layer, isPullRecord := strings.CutSuffix(name, pullSuffix)
	return isPullRecord && layerName.MatchString(layer) || topsName.MatchString(name)
}

// Dir is an instance directory.
type Dir struct {
	Path string
	// Base is this host's file of the image under the root disk; the zero File if there is none.
	Base virt.File
	// Adopted lists the files that each disk had when it was adopted, from the lowest up and without the base.
	// They stay at their own paths, and the last of them serves as the disk's overlay.
	Adopted map[string][]virt.File
	Tool    virt.DiskTool
}

// Join is the path of a file in the directory.
func (d Dir) Join(name string) string { return d.Layer(name).Path }

// Layer returns the path and format of the named layer. An adopted disk's overlay keeps its own path.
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

// Size returns a layer's virtual size, which is the disk size that the guest sees.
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

// Under returns the backing file of a disk's overlay. Only the root disk has one.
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

// NextName returns an unused name for a disk's next layer, so that a leftover file is never overwritten.
func (d Dir) NextName(disk string) (string, error) {
	highest, err := d.Highest(disk)
	return Name(disk, highest+1), err
}

// Highest is the number of a disk's newest layer in the directory.
func (d Dir) Highest(disk string) (highest int, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		layerDisk, n, ok := Parse(entry.Name())
		if ok && layerDisk == disk {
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

// Sweep deletes the nonce, the layers, the auxiliary files and the records, except those named in keep. A
// layer that is kept also keeps its pull record.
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
