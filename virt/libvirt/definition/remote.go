package definition

import (
	"reflect"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/domainxml"
)

// SecretUsage names the libvirt secret that holds Ceph's key.
const SecretUsage = "ferry"

// RemoteSource is the source element of an image in Ceph. It lacks what SetLogin adds.
func RemoteSource(image string) *libvirtxml.DomainDiskSource {
	return &libvirtxml.DomainDiskSource{Network: &libvirtxml.DomainDiskSourceNetwork{Protocol: "rbd", Name: image}}
}

// ImageOf returns the name of a source that is one of Ferry's images in Ceph, and "" for any other.
func ImageOf(source *libvirtxml.DomainDiskSource) string {
	if source == nil || source.Network == nil || source.Network.Protocol != "rbd" {
		return ""
	}
	if _, ferrys := cloud.ParseRBDImage(source.Network.Name); !ferrys {
		return ""
	}
	return source.Network.Name
}

// Images lists the images in Ceph that a domain has.
func Images(domain *libvirtxml.Domain) (images []string) {
	for _, disk := range domain.Devices.Disks {
		if image := ImageOf(disk.Source); image != "" {
			images = append(images, image)
		}
	}
	return images
}

// setRemoteSources puts the images in the place of the placeholders of a machine's remote disks. With no cache, a
// write that the guest has been told of is in Ceph, whatever becomes of this host.
func setRemoteSources(domain *libvirtxml.Domain, m vm.Machine) {
	for _, disk := range m.Volumes() {
		if element := domainxml.FindVolume(domain, disk); element != nil && disk.IsRemote() {
			element.Source, element.Driver.Cache = RemoteSource(disk.Volume.Image), "none"
		}
	}
}

// SetLogin tells QEMU how this host reaches Ceph. The monitors are left to Ceph's own file, so they can change.
func SetLogin(domain *libvirtxml.Domain, ceph config.Ceph) (changed bool) {
	for _, disk := range domain.Devices.Disks {
		if ImageOf(disk.Source) == "" {
			continue
		}
		network, before := disk.Source.Network, *disk.Source.Network
		network.Config = &libvirtxml.DomainDiskSourceNetworkConfig{File: ceph.Conf}
		network.Auth = &libvirtxml.DomainDiskAuth{
			Username: ceph.User, Secret: &libvirtxml.DomainDiskSecret{Type: "ceph", Usage: SecretUsage},
		}
		changed = changed || !reflect.DeepEqual(before, *network)
	}
	return changed
}
