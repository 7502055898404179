// Package sim stands in for the hypervisor and the disks' contents, for tests of scale and of
// faults. Its guests are files, so they outlive their agent. Not for import by other programs.
//
// A guest writes one block to its root disk and to each volume when it boots, resumes or migrates, and one when it
// shuts down. It reports on its console how many it finds on the root disk, so a lost layer shows.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

type hypervisor struct {
	dir string
	// pool is the zero Pool on a host without Ceph.
	pool Pool
	mu   sync.Mutex
	// listed caches the result of List. It is set only once the directory has been unchanged for a second.
	listed atomic.Pointer[listing]
	// migrations maps the ids of the guests that are migrating to their *migration.
	migrations sync.Map
}

type listing struct {
	changed time.Time
	guests  []virt.Guest
}

type domain struct {
	Definition virt.Definition
	Running    bool
	// A Paused guest ignores its power button. Saved stands for a suspended guest's memory.
	Paused, Saved bool
	// Migrated means that a migration has paused the guest, or has brought it here and not yet let it run.
	Migrated bool
	// Frozen means that the guest agent has frozen the filesystems.
	Frozen bool `json:",omitempty"`
	// Size is that of a guest that has been started. One that an earlier release started has none.
	Size virt.LiveSize `json:",omitzero"`
	// Opened counts, for the layer of each image, the blocklistings from before the guest opened it.
	Opened map[string]int `json:",omitempty"`
	// Mirrors maps a disk's role to a second layer that takes its writes.
	Mirrors map[string]string `json:",omitempty"`
}

// executes reports whether the guest counts as running in the power log.
func (d *domain) executes() bool { return d.Running && !d.Migrated }

// New returns a driver that keeps its guests under an agent's state path.
func New(statePath string) (virt.Driver, error) {
	dir := filepath.Join(statePath, "sim")
	return virt.Driver{Hypervisor: &hypervisor{dir: dir}, Disks: diskTool{}}, os.MkdirAll(dir, 0o700)
}

func (h *hypervisor) path(id string) string { return filepath.Join(h.dir, id+".json") }

// store saves a domain and updates the directory's modification time, by which List notices the change.
func (h *hypervisor) store(d domain) error {
	return errors.Join(store(h.path(d.Definition.ID), d), os.Chtimes(h.dir, time.Time{}, time.Now()))
}

func (h *hypervisor) change(id string, fn func(*domain) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	d, err := load[domain](h.path(id))
	if err != nil {
		return err
	}
	was := d.executes()
	if err := fn(&d); err != nil {
		return err
	}
	// A stop is logged before it is stored, and a start afterwards. A crash can then leave a run out of the
	// log, but never leaves a start without its stop.
	if was && !d.executes() {
		err = h.logPower(&d)
	}
	if err == nil {
		err = h.store(d)
	}
	if err == nil && !was && d.executes() {
		_ = h.logPower(&d)
	}
	return err
}

func (*hypervisor) Describe(context.Context, virt.Freshness) (virt.Host, error) {
	return virt.Host{VCPUs: 16, RAMMiB: 16384, Facts: hostfacts.Facts{
		HypervisorType: hostfacts.SimulatedHypervisor, HypervisorVersion: 1000000,
		Supported: []hostfacts.GuestType{
			{Arch: "x86_64", Hypervisor: "qemu", Mode: "hvm"}, {Arch: "x86_64", Hypervisor: "kvm", Mode: "hvm"},
		},
		Offers: slices.Clone(offers),
		CPU: hostfacts.CPUInfo{
			Arch: "x86_64", Model: hostfacts.SimulatedHypervisor, Vendor: hostfacts.SimulatedHypervisor, Features: []string{},
			Topology: hostfacts.CPUTopology{Cells: 1, Sockets: 1, Cores: 16, Threads: 1},
		},
	}}, nil
}

func (h *hypervisor) Overview(ctx context.Context) ([]virt.Guest, error) { return h.List(ctx) }

// List reads the guests only if their directory has changed, since a thousand idle hosts each ask every few
// seconds.
func (h *hypervisor) List(ctx context.Context) ([]virt.Guest, error) {
	dir, err := os.Stat(h.dir)
	if err != nil {
		return nil, err
	}
	last := h.listed.Load()
	if last != nil && last.changed.Equal(dir.ModTime()) {
		return slices.Clone(last.guests), nil
	}
	// Two changes close together may get the same timestamp, so a recent one is not cached.
	settled := time.Since(dir.ModTime()) > time.Second
	guests, err := h.readGuests(ctx)
	if err == nil && settled {
		h.listed.Store(&listing{dir.ModTime(), slices.Clone(guests)})
	}
	return guests, err
}

func (h *hypervisor) readGuests(ctx context.Context) ([]virt.Guest, error) {
	entries, err := os.ReadDir(h.dir)
	if err != nil {
		return nil, err
	}
	var guests []virt.Guest
	for _, entry := range entries {
		id, isDomain := strings.CutSuffix(entry.Name(), ".json")
		if !isDomain {
			continue
		}
		guest, err := h.Inspect(ctx, id)
		if err != nil {
			return nil, err
		}
		if guest.ID != "" {
			guests = append(guests, guest)
		}
	}
	return guests, nil
}

func (h *hypervisor) Inspect(_ context.Context, id string) (virt.Guest, error) {
	d, err := load[domain](h.path(id))
	guest := virt.Guest{
		ID: d.Definition.ID, Copy: d.Definition.Copy, Running: d.Running, Suspended: d.Saved && !d.Running,
		Paused: d.Running && d.Paused,
	}
	if d.Running {
		guest.Size = d.liveSize().Has
	}
	for _, disk := range d.Definition.Disks {
		if !d.isRemote(disk.Role) {
			guest.Files = append(guest.Files, disk.Path)
		}
	}
	for _, disk := range d.Definition.Machine.Volumes() {
		guest.Volumes = append(guest.Volumes, disk.Volume.ID)
	}
	return guest, ignoreMissing(err)
}

func (h *hypervisor) Define(_ context.Context, definition virt.Definition) (vm.Hardware, error) {
	hardware := definition.Machine.Hardware
	hardware.Definition, hardware.Disks = hostfacts.SimulatedHypervisor, definition.Machine.Disks()
	h.mu.Lock()
	defer h.mu.Unlock()
	d, _ := load[domain](h.path(definition.ID))
	if !d.Running || d.Definition.Copy != definition.Copy {
		d = domain{}
	}
	d.Definition = h.withImages(definition)
	return hardware, h.store(d)
}

func (h *hypervisor) Undefine(_ context.Context, id string) error { return durable.Remove(h.path(id)) }

func (h *hypervisor) Start(_ context.Context, id string) error {
	return h.change(id, func(d *domain) error {
		if d.Running {
			return nil
		}
		d.Mirrors = nil
		if err := h.openImages(d, d.Definition.Machine.Images()...); err != nil {
			return err
		}
		disk, err := d.write("boot")
		if err != nil {
			return err
		}
		d.Running, d.Paused, d.Saved, d.Migrated, d.Frozen = true, false, false, false, false
		machine := d.Definition.Machine
		d.Size = sizeAtBoot(d.Definition)
		return os.WriteFile(d.Definition.Console, fmt.Appendf(nil,
			"This guest is simulated.\ncpus=%d\nram_mib=%d\ndisk_mib=%d\nearlier_writes=%d\n",
			machine.VCPUs, machine.RAMMiB, disk.Size/cloud.MiB, len(disk.Blocks)), 0o600)
	})
}

// write adds a block to the root disk and to each volume, and returns the root disk as it was before.
func (d *domain) write(text string) (layer, error) {
	for _, file := range d.Definition.Disks[1:] {
		if disk, _ := d.Definition.Machine.Disk(file.Role); disk.IsVolume() && !disk.Volume.ReadOnly {
			if _, err := d.writeTo(file, text); err != nil {
				return layer{}, err
			}
		}
	}
	return d.writeTo(d.Definition.Disks[0], text)
}

func addBlock(top, text string) (layer, error) {
	disk, err := view(top)
	if err != nil {
		return disk, err
	}
	return disk, changeLayer(top, func(l *layer) { l.Blocks[fmt.Sprint(len(disk.Blocks))] = text })
}

func (h *hypervisor) PressPowerButton(_ context.Context, id string) error {
	return h.change(id, func(d *domain) (err error) {
		if d.Running && !d.Paused {
			_, err = d.write("shutdown")
			d.Running = false
		}
		return err
	})
}

func (h *hypervisor) AwaitStop(ctx context.Context, id string) (time.Time, error) {
	guest, err := h.Inspect(ctx, id)
	if err == nil && guest.Running { // only Ferry ever stops a simulated guest
		<-ctx.Done()
		err = ctx.Err()
	}
	if err != nil {
		return time.Time{}, err
	}
	return time.Now(), nil
}

func (h *hypervisor) Kill(_ context.Context, id string) error {
	return ignoreMissing(h.change(id, func(d *domain) error {
		d.Running = false
		return nil
	}))
}

// ShowsLife is true unless the server's metadata had sim_life=none when it was defined.
func (h *hypervisor) ShowsLife(_ context.Context, id string, _ hostop.LifeCheckKind) (bool, error) {
	d, err := load[domain](h.path(id))
	return cmp.Or(d.Definition.Machine.Seed, &vm.Seed{}).Metadata["sim_life"] != "none", err
}

// Console echoes what is typed.
func (*hypervisor) Console(_ context.Context, _ string, input io.Reader, output io.Writer) error {
	_, err := io.Copy(output, input)
	return err
}

func (*hypervisor) Close() error { return nil }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
