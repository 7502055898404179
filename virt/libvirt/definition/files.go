// Package definition edits, compares and checks libvirt domain XML. It makes no call to libvirtd.
// Not for import by other programs.
package definition

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
)

// ApplyDevices gives a pinned or a new domain Ferry's mark, its size, its disks and ports, and this copy's
// files. It returns a map from each file's path to its role.
func ApplyDevices(domain *libvirtxml.Domain, d virt.Definition) (roles map[string]string, err error) {
	owner, err := xml.Marshal(ownership{Copy: d.Copy, Name: d.Machine.Name})
	domain.Metadata = &libvirtxml.DomainMetadata{
		XML: cmp.Or(domain.Metadata, &libvirtxml.DomainMetadata{}).XML + string(owner),
	}
	resize(domain, d.Machine.VCPUs, d.Machine.RAMMiB)
	if serials := domain.Devices.Serials; len(serials) > 0 {
		serials[0].Log = &libvirtxml.DomainChardevLog{File: d.Console, Append: "off"}
	}

	files := maps.Clone(d.AuxFiles)
	for _, disk := range d.Disks {
		files[disk.Role] = disk.Path
	}
	domainxml.RenderDevices(domain, d.Machine)
	domainxml.RenderRescue(domain, d.Machine)
	setRemoteSources(domain, d.Machine)
	for _, disk := range d.Disks {
		element := domainxml.FindDisk(domain, disk.Role)
		if element == nil {
			return nil, fmt.Errorf("the copy has a %s disk that its machine lacks", disk.Role)
		}
		driver := element.Driver
		driver.Type, driver.Cache = string(disk.Format), cacheMode(disk.Path)
		if driver.Cache != "none" {
			driver.IO = "" // Native I/O needs O_DIRECT.
		}
	}
	roles = map[string]string{}
	for _, path := range FilePaths(domain) {
		role := strings.TrimPrefix(*path, domainxml.Placeholder)
		*path, roles[files[role]] = files[role], role
		if *path == "" {
			err = fmt.Errorf("the copy has no %s file", role)
		}
	}
	return roles, err
}

// cacheMode bypasses the host's page cache where the filesystem allows it. Both modes honour a guest's
// flushes.
func cacheMode(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if err != nil {
		return "writeback"
	}
	_ = file.Close()
	return "none"
}
