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

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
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
	d.Machine.Hardware = hardware.WithoutCPUFeatures(d.Withdrawn)
	return h.pin(ctx, d.Machine, domain, roles)
}

// buildDomain makes the domain that this host is to run, without its extras. It also returns each file's role.
func (p *hostInfo) buildDomain(ctx context.Context, d virt.Definition) (domain *libvirtxml.Domain, roles map[string]string, err error) {
	hardware := &d.Machine.Hardware
	if hardware.Pin() == "" {
		domain, err = p.newDomain(d.ID, *hardware)
	} else if domain, err = domainxml.Parse(hardware.Pin()); err == nil {
		removeHostDetails(domain) // An older pin holds more of its host.
	}
	if err != nil {
		return nil, nil, err
	}
	hardware.NICs = slices.Clone(hardware.NICs)
	for i, nic := range hardware.NICs {
		if p.userNetworking && nic.Device == (vm.DeviceAddress{}) {
			hardware.NICs[i].Device.Bus = vm.UserNetworking
		}
	}
	disableFeatures(domain.CPU, d.Withdrawn)
	roles, err = applyDevices(domain, d)
	_, portsErr := setVirtualPorts(ctx, domain)
	return domain, roles, cmp.Or(portsErr, err)
}

// applyDevices gives a pinned or a newly designed domain its size, its disks and ports, and this copy's files. It returns each file's role.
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
	domainxml.RenderDevices(domain, d.Machine)
	for _, disk := range d.Disks {
		driver := domainxml.FindDisk(domain, disk.Role).Driver
		driver.Type, driver.Cache = string(disk.Format), cacheMode(disk.Path)
		if driver.Cache != "none" {
			driver.IO = "" // Native I/O needs O_DIRECT.
		}
	}
	roles = map[string]string{}
	for _, slot := range filePaths(domain) {
		role := strings.TrimPrefix(*slot, domainxml.Placeholder)
		if *slot, roles[files[role]] = files[role], role; *slot == "" {
			err = fmt.Errorf("the copy has no %s file", role)
		}
	}
	return roles, err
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
