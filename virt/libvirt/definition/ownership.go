package definition

import (
	"cmp"
	"encoding/xml"

	"libvirt.org/go/libvirtxml"
)

// OwnershipURI names the metadata element that marks a domain as Ferry's.
const OwnershipURI = "urn:ferry:domain:1"

type ownership struct {
	XMLName xml.Name `xml:"urn:ferry:domain:1 server"`
	Copy    string   `xml:"copy,attr"`
	Name    string   `xml:"name"`
}

// CopyOf returns the copy that a domain is defined on, or "" if it is not Ferry's.
func CopyOf(domain *libvirtxml.Domain) string {
	var metadata struct{ Owner ownership }
	if ReadMetadata(domain, &metadata) != nil {
		return ""
	}
	return metadata.Owner.Copy
}

// ReadMetadata decodes a domain's metadata elements.
func ReadMetadata[T any](domain *libvirtxml.Domain, into *T) error {
	elements := cmp.Or(domain.Metadata, &libvirtxml.DomainMetadata{}).XML
	return xml.Unmarshal([]byte("<metadata>"+elements+"</metadata>"), into)
}

// IsRunning is true for a paused domain too, since that still holds its disks.
func IsRunning(domain *libvirtxml.Domain) bool { return domain.ID != nil && *domain.ID >= 0 }
