package libvirt

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// ownershipURI names the metadata element that marks a domain as Ferry's.
const ownershipURI = "urn:ferry:domain:1"

type ownership struct {
	XMLName xml.Name `xml:"urn:ferry:domain:1 server"`
	Copy    string   `xml:"copy,attr"`
	Name    string   `xml:"name"`
}

// copyOf returns the copy that a domain is defined on, or "" if it is not Ferry's.
func copyOf(domain *libvirtxml.Domain) string {
	var metadata struct{ Owner ownership }
	if readMetadata(domain, &metadata) != nil {
		return ""
	}
	return metadata.Owner.Copy
}

func readMetadata[T any](domain *libvirtxml.Domain, into *T) error {
	return xml.Unmarshal([]byte("<metadata>"+cmp.Or(domain.Metadata, &libvirtxml.DomainMetadata{}).XML+"</metadata>"), into)
}

// Define gives no domain autostart: only a conductor may say which copy runs.
func (h *hypervisor) Define(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	hardware := d.Machine.Hardware
	host, err := h.probe(ctx)
	if err != nil {
		return hardware, err
	}
	domain, roles, err := host.buildDomain(ctx, d)
	if err := cmp.Or(err, h.loadTPM(d)); err != nil {
		return hardware, err
	}
	removeExtras := addExtras(domain, d.Machine)
	text, err := domain.Marshal()
	if err != nil {
		return hardware, err
	}
	err = h.change(ctx, d.ID, func(conn *lv.Libvirt, _ lv.Domain) error {
		defined, err := conn.DomainDefineXML(text)
		if err == nil {
			domain, err = readSaved(conn, defined)
		}
		return err
	})
	if err != nil {
		return hardware, err
	}
	removeExtras(domain)
	return h.pin(ctx, hardware.WithoutCPUFeatures(d.Withdrawn), domain, roles)
}

// buildDomain makes the domain that this host is to run, but for its extras. It returns each file's role too.
func (p *hostInfo) buildDomain(ctx context.Context, d virt.Definition) (domain *libvirtxml.Domain, roles map[string]string, err error) {
	if hardware := d.Machine.Hardware; hardware.Definition == "" {
		domain, err = p.newDomain(d.ID, hardware)
	} else {
		domain = &libvirtxml.Domain{}
		if err = domain.Unmarshal(hardware.Definition); err == nil {
			removeHostDetails(domain) // an older pin holds more of its host
		}
	}
	if err != nil {
		return nil, nil, err
	}
	disableFeatures(domain.CPU, d.Withdrawn)
	_, portsErr := setVirtualPorts(ctx, domain)
	roles, err = applyDevices(domain, d)
	return domain, roles, cmp.Or(portsErr, err)
}

// applyDevices gives a pinned or a newly designed domain its size and this copy's files. It returns each file's role.
func applyDevices(domain *libvirtxml.Domain, d virt.Definition) (roles map[string]string, err error) {
	owner, err := xml.Marshal(ownership{Copy: d.Copy, Name: d.Machine.Name})
	domain.Metadata = &libvirtxml.DomainMetadata{XML: cmp.Or(domain.Metadata, &libvirtxml.DomainMetadata{}).XML + string(owner)}
	resize(domain, d.Machine.VCPUs, d.Machine.RAMMiB)
	if serials := domain.Devices.Serials; len(serials) > 0 {
		serials[0].Log = &libvirtxml.DomainChardevLog{File: d.Console, Append: "off"}
	}

	files := maps.Clone(d.AuxFiles)
	for _, disk := range d.Disks {
		files[disk.Role] = disk.Path
	}
	arrangeDisks(domain, d)
	roles = map[string]string{}
	for _, slot := range filePaths(domain) {
		role := strings.TrimPrefix(*slot, placeholder)
		if *slot, roles[files[role]] = files[role], role; *slot == "" {
			err = fmt.Errorf("the copy has no %s file", role)
		}
	}
	return roles, err
}

// arrangeDisks drops the disks that the server no longer has and adds its new ones. The others keep their places.
func arrangeDisks(domain *libvirtxml.Domain, d virt.Definition) {
	devices := domain.Devices
	index := func(role string) int {
		return slices.IndexFunc(devices.Disks, func(disk libvirtxml.DomainDisk) bool { return pathOf(disk.Source) == placeholder+role })
	}
	devices.Disks = slices.DeleteFunc(devices.Disks, func(disk libvirtxml.DomainDisk) bool {
		return disk.Device == "disk" && !slices.ContainsFunc(d.Disks, func(has virt.Disk) bool { return placeholder+has.Role == pathOf(disk.Source) })
	})
	add := func(role, device, bus string) {
		devices.Disks = append(devices.Disks, libvirtxml.DomainDisk{
			Device: device, Source: fileSource(placeholder + role), Target: &libvirtxml.DomainDiskTarget{Dev: freeTarget(devices.Disks, bus), Bus: bus},
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: string(cloud.Raw)},
		})
	}
	bus := cmp.Or(d.Machine.Hardware.DiskBus, "virtio")
	for i, disk := range d.Disks {
		if index(disk.Role) < 0 {
			add(disk.Role, "disk", bus)
			devices.Disks[len(devices.Disks)-1].Driver.Discard = "unmap"
		}
		entry := &devices.Disks[index(disk.Role)]
		if i == 0 {
			bus = entry.Target.Bus
		}
		if entry.Driver.Type, entry.Driver.Cache = string(disk.Format), cacheMode(disk.Path); entry.Driver.Cache != "none" {
			entry.Driver.IO = "" // native I/O needs O_DIRECT
		}
	}
	if _, has := d.AuxFiles[layers.ConfigDrive]; has && index(layers.ConfigDrive) < 0 {
		add(layers.ConfigDrive, "cdrom", d.Machine.Hardware.ConfigDriveBus())
	}
}

func freeTarget(disks []libvirtxml.DomainDisk, bus string) string {
	prefix := cmp.Or(map[string]string{"virtio": "vd", "ide": "hd"}[bus], "sd")
	for letter := 'a'; ; letter++ {
		name := prefix + string(letter)
		if !slices.ContainsFunc(disks, func(disk libvirtxml.DomainDisk) bool { return disk.Target.Dev == name }) {
			return name
		}
	}
}

func fileSource(path string) *libvirtxml.DomainDiskSource {
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}}
}

// pathOf returns "" for a source that is not a local file.
func pathOf(source *libvirtxml.DomainDiskSource) string {
	if source == nil || source.File == nil {
		return ""
	}
	return source.File.File
}

// cacheMode bypasses the host's page cache where the filesystem allows it. Both modes honour a guest's flushes.
func cacheMode(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if err != nil {
		return "writeback"
	}
	_ = file.Close()
	return "none"
}
