// Package virt says what an agent needs of a hypervisor and of a disk tool. The libvirt and sim
// drivers provide both. Not for import by other programs.
package virt

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// Driver is a hypervisor and the tool for its disks.
type Driver struct {
	Hypervisor Hypervisor
	Disks      DiskTool
	// Pool is nil unless the host is set up for Ceph.
	Pool Pool
	// Checks is nil where there is no real host to check.
	Checks HostChecker
}

// Hypervisor runs guests, which it knows by their servers' ids. An error of kind fault.Unavailable
// means that the call may have taken effect; any other means that it did not.
type Hypervisor interface {
	Pauser
	Migrator
	Resizer
	Plugger
	RemoteDisks
	Exporter
	Adopter
	DefinitionChecker
	Describe(ctx context.Context, freshness Freshness) (Host, error)
	// List returns every guest, Ferry's or not. One that the hypervisor is busy with has no Files.
	List(ctx context.Context) ([]Guest, error)
	// Overview is List for a heartbeat: it may leave out any guest's Files, and waits for no guest.
	Overview(ctx context.Context) ([]Guest, error)
	// Inspect returns the zero Guest if there is none. It first waits for a SnapshotDisks that is under way,
	// but not for a migration. A guest that is still arriving has no Files.
	Inspect(ctx context.Context, id string) (Guest, error)
	// Define creates a stopped guest, or replaces the definition from which a guest next starts. It returns the
	// pinned hardware, from which any host can define the same guest.
	Define(ctx context.Context, definition Definition) (vm.Hardware, error)
	Undefine(ctx context.Context, id string) error
	// SaveTPM writes the state of the guest's TPM to the definition's TPM file. It does nothing unless the
	// guest was last defined or started with that file.
	SaveTPM(ctx context.Context, definition Definition) error
	Start(ctx context.Context, id string) error
	// PressPowerButton asks the guest to shut down. A guest that is still booting misses the request.
	PressPowerButton(ctx context.Context, id string) error
	// AwaitStop returns once the guest has let go of its disks, with the time at which it powered off.
	AwaitStop(ctx context.Context, id string) (time.Time, error)
	Kill(ctx context.Context, id string) error
	// ShowsLife reports whether a running guest has written to a disk since its start. For hostop.LifeByAgent
	// it reports instead whether the guest agent answers.
	ShowsLife(ctx context.Context, id string, check hostop.LifeCheckKind) (bool, error)
	// ResumeAfterIOError resumes those of Ferry's guests that were paused because a write failed.
	ResumeAfterIOError(ctx context.Context) error
	// SnapshotDisks makes a running guest write to new layers, all at one instant. layers maps each file that
	// is to stop changing to the path of the layer to put over it.
	SnapshotDisks(ctx context.Context, id string, layers map[string]string) error
	// KnowsTops reports whether a running guest really writes to the Files that Inspect returns. It may not, if the
	// hypervisor's daemon died in the middle of SnapshotDisks.
	KnowsTops(ctx context.Context, id string) (bool, error)
	// WritesTo reports whether a running guest really writes to a file, which a switch of layers may have hidden
	// from such a daemon too.
	WritesTo(ctx context.Context, id, path string) (bool, error)
	// MergeLayers merges a running guest's layers, from top down, into the file into, to which the guest then
	// writes. It calls beforeSwitch once the two are level. It fails with ErrCannotCommit if PullLayers should be used instead.
	MergeLayers(ctx context.Context, id, top, into string, beforeSwitch func() error, progress Progress) error
	// PullLayers copies into a running guest's top layer all that lies between it and base, which may be "".
	// When it returns, that is on disk and the layer is backed by base.
	PullLayers(ctx context.Context, id, top, base string, progress Progress) error
	// CopyTop copies a running guest's top layer into the empty layer to, whose backing files it opens anew. It then
	// calls beforeSwitch, and makes the guest write to that layer.
	CopyTop(ctx context.Context, id, top, to string, beforeSwitch func() error, progress Progress) error
	// Console attaches to the guest's first serial port until ctx ends or the guest stops. It disconnects any
	// earlier Console.
	Console(ctx context.Context, id string, input io.Reader, output io.Writer) error
	Close() error
}

// Progress is told how far a merge has come, in units of the hypervisor's own. total is above 0.
type Progress func(done, total int64)

// ErrCannotCommit means that a running guest's layers cannot be merged downward.
var ErrCannotCommit = errors.New("a commit is not possible")

// HungError is a fault.Unavailable for a hypervisor that has not answered in time.
type HungError struct {
	Fault *fault.Error
	// OnGuest means that the hypervisor answers other calls, so it is the guest's QEMU or its storage that
	// hangs.
	OnGuest bool
}

func (e HungError) Error() string { return e.Fault.Error() }

func (e HungError) Unwrap() error { return e.Fault }

// Host is a hypervisor's size and abilities.
type Host struct {
	Facts         hostfacts.Facts
	VCPUs, RAMMiB int64
	// Features are all the CPU features that the host could give a guest, including any that it does not offer.
	Features []string
}

// Guest is a virtual machine as its hypervisor sees it.
type Guest struct {
	ID string
	// Copy is the id of the copy that the guest is defined on, or "" if the guest is not Ferry's.
	Copy    string
	Running bool
	// Paused means that it is Running, but that its processors are stopped. Only Inspect says so.
	Paused bool
	// Suspended means that it is stopped with its memory saved. Only Inspect says so.
	Suspended bool
	// Files are those that the guest writes to: the top layer of each disk.
	Files []string
	// Backing lists the files below those, as far as the hypervisor knows them.
	Backing []string
	// Volumes lists the serials of its disks, which are the ids of its volumes. It goes with Files.
	Volumes []string
	// Size is what one of Ferry's guests has been given, if it is running. Only List is sure to say so.
	Size vm.Compute
	// Uses is filled in for guests that are not Ferry's.
	Uses cloud.Resources
}

// Definition is all that a hypervisor needs to run a guest.
type Definition struct {
	ID, Copy string
	Machine  vm.Machine
	// Disks come in the guest's order; it boots from the first.
	Disks []Disk
	// AuxFiles maps roles to the paths of the guest's other files. The NVRAM file is created at the start if it
	// is missing.
	AuxFiles map[string]string `json:"Attachments"`
	Console  string
	// DisabledCPUFeatures are features of the pinned CPU that the host no longer has. They are disabled in the guest.
	DisabledCPUFeatures []string `json:"-"`
	// Limit is the size to which the guest may grow while it runs.
	Limit vm.Compute `json:",omitzero"`
	// Resizing means that the running guest need not have the machine's vCPUs and memory.
	Resizing bool `json:"-"`
}

// Disk is the file that a guest writes to, and which of the server's disks that is.
type Disk struct {
	Role string
	File
	// Below lists the files under it, from the lowest up. Only PrepareMigration needs it.
	Below []File `json:"-"`
}

// File is a disk file and its format.
type File struct {
	Path   string           `json:"path"`
	Format cloud.DiskFormat `json:"format"`
}

// DiskTool changes layers that no guest is using. What it has written is on disk when it returns.
type DiskTool interface {
	// Header reads a layer's header without following it, and refuses one that is not safe to open.
	Header(path string) (Header, error)
	// CreateLayer makes an empty layer over backing, without opening it. The zero File stands for no backing.
	CreateLayer(ctx context.Context, path string, backing File, size int64) error
	// CreateEphemeral makes a layer with no backing that holds an empty filesystem.
	CreateEphemeral(ctx context.Context, path string, size int64) error
	// CreateSwap makes a raw swap area.
	CreateSwap(ctx context.Context, path string, size int64) error
	// CreateCD makes an ISO 9660 image of files.
	CreateCD(ctx context.Context, path, label string, files map[string][]byte) error
	// Convert copies a raw file into a new layer with no backing.
	Convert(ctx context.Context, raw, path string) error
	// Rebase replaces a layer's backing name without opening the old one. The zero File removes it.
	Rebase(ctx context.Context, path string, backing File) error
	// Commit writes the data of the layers from top down into the layer into, which it first grows to top's size.
	// The upper layers are left unchanged.
	Commit(ctx context.Context, top, into string) error
	Grow(ctx context.Context, path string, size int64) error
	// Check fails if the layer's tables are damaged.
	Check(ctx context.Context, path string) error
	// OpenLayers reads a disk as its guest would, from these layers alone. They are listed from the lowest up.
	OpenLayers(ctx context.Context, layers []File) (LayerReader, error)
	// Extract makes a layer that holds these parts of the disk whose top layer is from, and its checkpoints.
	Extract(ctx context.Context, from File, size int64, parts []Extent, path string) error
	// OpenDisk reads the disk whose top layer is file, until ctx ends. since names one of its checkpoints, or is "".
	OpenDisk(ctx context.Context, file File, since string) (DiskReader, error)
	// WriteDisk writes to the disk whose top layer is file, until ctx ends.
	WriteDisk(ctx context.Context, file File) (DiskWriter, error)
	// Checkpoints lists those that are whole in a file, which leaves out any that a guest is still marking.
	// possible is false for a file that can have none.
	Checkpoints(file File) (whole []string, possible bool)
	// Track changes a disk's checkpoints. It does nothing for a file that can have none.
	Track(ctx context.Context, top File, tracking Tracking) error
	// InheritCheckpoints gives a layer that is still empty the checkpoints of the layer below it.
	InheritCheckpoints(ctx context.Context, path string, below File) error
	// DropBrokenCheckpoints removes those that a crash has left incomplete, since QEMU cannot grow their file.
	DropBrokenCheckpoints(ctx context.Context, file File) error
}

// Extent is a part of a disk.
type Extent struct{ Offset, Length int64 }

// LayerReader reads the parts of a disk that some of its layers hold.
type LayerReader interface {
	// Extents lists those parts in order, zeroed ones included.
	Extents() []Extent
	// ReadAt fills in the parts that it can, and zeroes the rest. gaps lists that rest.
	// sure is false if it could not read a part that it holds.
	ReadAt(data []byte, offset int64) (gaps []Extent, sure bool, err error)
	Close() error
}

// Header holds a layer's virtual size and the path of its backing file.
type Header struct {
	Size    int64
	Backing string
}

// Freshness says whether a caller will wait for a hypervisor that is slow to describe its host.
type Freshness int

const (
	// Fresh waits, since a guest is about to be defined or started on the strength of the description.
	Fresh Freshness = iota
	// AllowCached falls back to the last description, since a late heartbeat marks the host down.
	AllowCached
)
