package libvirt

import (
	"encoding/xml"
	"os"
	"syscall"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

// ownership is the metadata element that marks a domain as Ferry's.
type ownership struct {
	XMLName xml.Name `xml:"urn:ferry:domain:1 server"`
	Copy    string   `xml:"copy,attr"`
	Name    string   `xml:"name"`
}

// copyOf returns the copy that a domain is defined on, or "" if it is not Ferry's.
func copyOf(domain *libvirtxml.Domain) string {
	var metadata struct{ Owner ownership }
	if domain.Metadata == nil || xml.Unmarshal([]byte("<metadata>"+domain.Metadata.XML+"</metadata>"), &metadata) != nil {
		return ""
	}
	return metadata.Owner.Copy
}

// domainXML defines a guest with no autostart: only a conductor may say which copy runs.
func domainXML(d virt.Definition, virtType string) (string, error) {
	owner, err := xml.Marshal(ownership{Copy: d.Copy, Name: d.Machine.Name})
	if err != nil {
		return "", err
	}
	domain := libvirtxml.Domain{
		Type: virtType, Name: cloud.DomainName(d.ID), UUID: d.ID,
		Metadata: &libvirtxml.DomainMetadata{XML: string(owner)},
		Memory:   &libvirtxml.DomainMemory{Value: uint(d.Machine.RAMMiB), Unit: "MiB"},
		VCPU:     &libvirtxml.DomainVCPU{Value: uint(d.Machine.VCPUs)},
		OS: &libvirtxml.DomainOS{
			Type:        &libvirtxml.DomainOSType{Type: "hvm", Arch: guestArch, Machine: "pc"},
			BootDevices: []libvirtxml.DomainBootDevice{{Dev: "hd"}},
		},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		Clock:    &libvirtxml.DomainClock{Offset: "utc"},
		Devices: &libvirtxml.DomainDeviceList{
			Serials: []libvirtxml.DomainSerial{{
				Source: &libvirtxml.DomainChardevSource{File: &libvirtxml.DomainChardevSourceFile{Path: d.Console, Append: "off"}},
			}},
			Controllers: []libvirtxml.DomainController{{Type: "usb", Model: "none"}},
			MemBalloon:  &libvirtxml.DomainMemBalloon{Model: "none"},
		},
	}
	if virtType == "kvm" {
		domain.CPU = &libvirtxml.DomainCPU{Mode: "host-model"}
	}
	for i, file := range d.Disks {
		domain.Devices.Disks = append(domain.Devices.Disks, libvirtxml.DomainDisk{
			Device: "disk",
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: string(file.Format), Cache: cacheMode(file.Path), Discard: "unmap"},
			Source: fileSource(file.Path),
			Target: &libvirtxml.DomainDiskTarget{Dev: "vd" + string(rune('a'+i)), Bus: "virtio"},
		})
	}
	return domain.Marshal()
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
