package libvirt

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

func (h *hypervisor) ListForeign(ctx context.Context) (found []virt.Foreign, err error) {
	// readers and writers map each disk file to the domains that use it.
	readers, writers := map[string][]string{}, map[string][]string{}
	err = h.Call(ctx, func(conn *lv.Libvirt) error {
		domains, _, err := conn.ConnectListAllDomains(1, 0)
		for _, domain := range domains {
			live, err := readXML(conn, domain, lv.DomainXMLSecure)
			if lv.IsNotFound(err) {
				continue
			} else if err != nil {
				return err
			}
			for _, disk := range live.Devices.Disks {
				// The error is ignored here, because listFiles refuses a broken chain.
				chain, _ := chainOf(disk)
				for i, file := range chain {
					path, _ := filepath.EvalSymlinks(file.Path)
					readers[path] = append(readers[path], live.Name)
					if i == len(chain)-1 && disk.Device == "disk" {
						writers[path] = append(writers[path], live.Name)
					}
				}
			}
			if definition.CopyOf(live) == "" {
				found = append(found, describeForeign(conn, domain, live))
			}
		}
		return err
	})
	for i := range found {
		f := &found[i]
		for _, file := range append(slices.Concat(slices.Collect(maps.Values(f.AdoptedFiles.Disks))...), f.Base) {
			path, _ := filepath.EvalSymlinks(file.Path)
			if len(writers[path]) > 0 && len(readers[path]) > 1 {
				f.Refusal = cmp.Or(f.Refusal,
					fmt.Sprintf("%s is written to, and is used by each of %s", file.Path, strings.Join(readers[path], ", ")))
			}
		}
	}
	slices.SortFunc(found, func(a, b virt.Foreign) int { return cmp.Compare(a.Name, b.Name) })
	return found, err
}

func describeForeign(conn *lv.Libvirt, domain lv.Domain, live *libvirtxml.Domain) virt.Foreign {
	f := virt.Foreign{
		Domain: vm.Domain{ID: live.UUID, Name: live.Name, Running: definition.IsRunning(live), Nova: novaRecord(live)},
	}
	saved, err := readSaved(conn, domain)
	if err == nil {
		definition.CopyFirmware(saved, live)
		f.VCPUs, f.RAMMiB = definition.SizeOfDomain(saved)
		err = cmp.Or(refuseState(conn, domain), definition.RefuseDevices(live),
			definition.RefuseDevices(saved), listFiles(&f, saved), definition.RefusePending(saved, live))
	}
	if err != nil {
		f.Refusal = err.Error()
	}
	autostart, _ := conn.DomainGetAutostart(domain)
	f.Autostart = autostart == 1
	return f
}

// listFiles gives each of a domain's files its role.
func listFiles(f *virt.Foreign, domain *libvirtxml.Domain) error {
	f.Domain.Disks, f.AdoptedFiles.Disks, f.AuxFiles = map[string]int64{}, map[string][]virt.File{}, map[string]string{}
	disks := slices.Clone(domain.Devices.Disks)
	bootOrder := func(d libvirtxml.DomainDisk) uint {
		return cmp.Or(d.Boot, &libvirtxml.DomainDeviceBoot{Order: math.MaxUint}).Order
	}
	slices.SortStableFunc(disks, func(a, b libvirtxml.DomainDisk) int { return cmp.Compare(bootOrder(a), bootOrder(b)) })
	for i, disk := range disks {
		chain, err := chainOf(disk)
		if err != nil {
			return fmt.Errorf("its disk %s cannot be moved: %w", disk.Target.Dev, err)
		} else if len(chain) == 0 {
			continue
		}
		top := chain[len(chain)-1]
		size, _ := sizeOf(top)
		role := vm.DataDisk(len(f.Domain.Disks))
		switch {
		case disk.Device != "disk" && len(chain) > 1:
			return fmt.Errorf("the medium in %s has a backing file; eject it", disk.Target.Dev)
		case disk.Device != "disk":
			f.AuxFiles[fmt.Sprint(layers.Media, i)] = top.Path
		case f.Nova.ProjectID != "" && filepath.Base(top.Path) == "disk.swap":
			f.AuxFiles[layers.Swap], f.SwapFormat, f.SwapBytes = top.Path, top.Format, size
		case role == vm.RootDisk && len(chain) > 1:
			f.Base, f.AdoptedFiles.Disks[role], f.Domain.Disks[role] = chain[0], chain[1:], size
		default:
			f.AdoptedFiles.Disks[role], f.Domain.Disks[role] = chain, size
		}
	}
	nvram := cmp.Or(domain.OS.NVRam, &libvirtxml.DomainNVRam{}).NVRam
	for role, path := range map[string]string{
		layers.Kernel: domain.OS.Kernel, layers.Initrd: domain.OS.Initrd, layers.NVRAM: nvram,
	} {
		if path != "" {
			f.AuxFiles[role] = path
		}
	}
	serials := domain.Devices.Serials
	if len(serials) > 0 && serials[0].Log != nil {
		f.Console = serials[0].Log.File
	} else if len(serials) > 0 && serials[0].Source != nil && serials[0].Source.File != nil {
		f.Console = serials[0].Source.File.Path
	}
	if len(f.Domain.Disks) == 0 {
		return errors.New("it has no disk")
	}
	for role, files := range f.AdoptedFiles.Disks {
		if err := layers.CheckGrowth(files, f.Domain.Disks[role]+1); err != nil {
			return err
		}
	}
	return nil
}

// chainOf lists a disk's files from the lowest up. It takes each format from libvirt or from the header of
// the layer above, and never probes for one.
func chainOf(disk libvirtxml.DomainDisk) (chain []virt.File, err error) {
	const maxDepth = 100
	file := virt.File{
		Path:   domainxml.PathOf(disk.Source),
		Format: cloud.DiskFormat(cmp.Or(disk.Driver, &libvirtxml.DomainDiskDriver{}).Type),
	}
	for above := int64(math.MaxInt64); file.Path != ""; {
		chain = slices.Insert(chain, 0, file)
		size, err := sizeOf(file)
		switch {
		case err != nil:
			return chain, err
		case size > above: // A merge would expose the data past the end of the upper layer.
			return chain, fmt.Errorf("%s is larger than the layer over it", file.Path)
		case len(chain) > maxDepth:
			return chain, fmt.Errorf("it has more than %d layers", maxDepth)
		case file.Format == cloud.Raw:
			return chain, nil
		}
		header, _ := qcow2.ReadFile(file.Path)
		if header.Backing != "" && !filepath.IsAbs(header.Backing) {
			header.Backing = filepath.Join(filepath.Dir(file.Path), header.Backing)
		}
		file, above = virt.File{Path: header.Backing, Format: cloud.DiskFormat(header.BackingFormat)}, size
	}
	return chain, nil
}

func sizeOf(file virt.File) (int64, error) {
	info, err := os.Stat(file.Path)
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s is not a plain file", file.Path)
	case file.Format == cloud.Raw:
		// QEMU rounds a raw disk up to whole sectors.
		const sector = 512
		return (info.Size() + sector - 1) / sector * sector, nil
	case file.Format != cloud.Qcow2:
		return 0, fmt.Errorf("the format of %s is given as %q, not as raw or qcow2", file.Path, file.Format)
	}
	header, err := qcow2.ReadFile(file.Path)
	return header.Size, err
}

func novaRecord(domain *libvirtxml.Domain) vm.NovaRecord {
	type named struct {
		UUID string `xml:"uuid,attr"`
	}
	var metadata struct {
		Instance struct {
			XMLName xml.Name
			Name    string `xml:"name"`
			Flavor  struct {
				Name      string `xml:"name,attr"`
				Disk      int64  `xml:"disk"`
				Ephemeral int64  `xml:"ephemeral"`
			} `xml:"flavor"`
			User    named `xml:"owner>user"`
			Project named `xml:"owner>project"`
			Root    named `xml:"root"`
		} `xml:"instance"`
	}
	i := &metadata.Instance
	if definition.ReadMetadata(domain, &metadata) != nil ||
		!strings.HasPrefix(i.XMLName.Space, "http://openstack.org/xmlns/libvirt/nova/") {
		return vm.NovaRecord{}
	}
	return vm.NovaRecord{
		Name: i.Name, UserID: i.User.UUID, ProjectID: i.Project.UUID, ImageID: i.Root.UUID,
		Flavor: cloud.Flavor{Name: i.Flavor.Name, RootGiB: i.Flavor.Disk, EphemeralGiB: i.Flavor.Ephemeral},
	}
}

// refuseState fails if libvirt holds state of a domain that would not move with it.
func refuseState(conn *lv.Libvirt, domain lv.Domain) error {
	persistent, persistentErr := conn.DomainIsPersistent(domain)
	saved, savedErr := conn.DomainHasManagedSaveImage(domain, 0)
	snapshots, snapshotsErr := conn.DomainSnapshotNum(domain, 0)
	checkpoints, _, checkpointsErr := conn.DomainListAllCheckpoints(domain, 1, 0)
	state, _, stateErr := conn.DomainGetState(domain, 0)
	err := cmp.Or(persistentErr, savedErr, snapshotsErr, checkpointsErr, stateErr)
	switch {
	case err != nil:
		return err
	case persistent == 0:
		return errors.New("it is transient; define it first")
	case saved == 1, lv.DomainState(state) != lv.DomainRunning && lv.DomainState(state) != lv.DomainShutoff:
		return errors.New("it is paused or saved; resume it first")
	case snapshots > 0 || len(checkpoints) > 0:
		return errors.New(
			"libvirt has snapshots or checkpoints of it, which would not move; delete them, or their metadata",
		)
	}
	return nil
}

// Mark also turns off the domain's autostart, which could start the old copy of a server that has moved away.
func (h *hypervisor) Mark(
	ctx context.Context, id, copyID string, machine vm.Machine, adopted virt.AdoptedFiles,
) (vm.Hardware, error) {
	mark, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"server"`
		Copy    string   `xml:"copy,attr"`
		Name    string   `xml:"name"`
	}{Copy: copyID, Name: machine.Name})
	var saved *libvirtxml.Domain
	err = cmp.Or(err, h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		saved, err = readSaved(conn, domain)
		if err != nil {
			return err
		}
		live, err := readDomain(conn, domain)
		if err != nil {
			return err
		}
		definition.CopyFirmware(saved, live)
		return setMark(conn, domain, lv.OptString{string(mark)}, false)
	}))
	if err != nil {
		return machine.Hardware, err
	}
	roles := map[string]string{}
	for role, path := range adopted.AuxFiles {
		roles[path] = role
	}
	for role, files := range adopted.Disks {
		roles[files[len(files)-1].Path] = role
	}
	return h.pin(ctx, machine, saved, roles)
}

func (h *hypervisor) Unmark(ctx context.Context, id string, adopted virt.AdoptedFiles) error {
	return ignoreMissing(h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		return setMark(conn, domain, nil, adopted.Autostart)
	}))
}

func setMark(conn *lv.Libvirt, domain lv.Domain, element lv.OptString, autostart bool) error {
	active, err := conn.DomainIsActive(domain)
	where := lv.DomainAffectConfig
	if active == 1 {
		where |= lv.DomainAffectLive
	}
	if err == nil {
		err = conn.DomainSetMetadata(domain, int32(lv.DomainMetadataElement), element,
			lv.OptString{"ferry"}, lv.OptString{definition.OwnershipURI}, where)
	}
	if err != nil {
		return err
	}
	return conn.DomainSetAutostart(domain, map[bool]int32{true: 1}[autostart])
}
