package definition

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
)

// Compare lists how actual differs from expected, device by device and setting by setting. An attribute that
// only actual has is no difference, because libvirt fills in defaults, differently in each version and more
// at each start. With live set, Compare looks only at what can be changed while a domain runs.
func Compare(expected, actual *libvirtxml.Domain, live bool) (changes []string, err error) {
	vcpus, ram := SizeOfDomain(expected)
	hasVCPUs, hasRAM := SizeOfDomain(actual)
	if hasVCPUs != vcpus || hasRAM != ram {
		changes = append(changes, fmt.Sprintf("the size was changed to %d vCPUs and %d MiB", hasVCPUs, hasRAM))
	}
	want, err := partsOf(expected, vcpus, ram, live)
	has, hasErr := partsOf(actual, vcpus, ram, live)
	all := maps.Clone(want)
	maps.Copy(all, has)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		was, is := want[name], has[name]
		switch {
		case was == nil && !is.isImplicit():
			changes = append(changes, name+" was added")
		case is == nil:
			changes = append(changes, name+" was removed")
		case was != nil:
			if differs := was.differences(is, live); len(differs) > 0 {
				changes = append(changes, fmt.Sprintf("%s was changed (%s)", name, strings.Join(differs, ", ")))
			}
		}
	}
	return changes, cmp.Or(err, hasErr)
}

var (
	// tunables are the settings that can be changed while a domain runs.
	tunables = []string{"blkiotune", "cputune", "iothreads", "memtune", "numatune", "throttlegroups"}
	// liveDetails are the elements that an operator can add to a device while a domain runs. Any other new
	// element of a running device comes from libvirt.
	liveDetails = []string{"bandwidth", "coalesce", "filterref", "iotune", "link", "port", "throttlefilters", "vlan"}
)

// partsOf returns a domain's devices and settings, keyed by the names that Compare reports.
func partsOf(domain *libvirtxml.Domain, vcpus, ramMiB int64, live bool) (map[string]*element, error) {
	var normalized libvirtxml.Domain
	var root element
	parts := map[string]*element{}
	text, err := domain.Marshal()
	if err := cmp.Or(err, normalized.Unmarshal(text)); err != nil {
		return parts, err
	}
	resize(&normalized, vcpus, ramMiB)
	RemoveHostDetails(&normalized)
	removeNonHardware(&normalized, live)
	text, err = normalized.Marshal()
	if err := cmp.Or(err, xml.Unmarshal([]byte(text), &root)); err != nil {
		return parts, err
	}
	add := func(name string, part *element) {
		unique := name
		for n := 2; parts[unique] != nil; n++ {
			unique = fmt.Sprintf("%s number %d", name, n)
		}
		parts[unique] = part
	}
	for _, setting := range root.Children {
		if kind := setting.XMLName.Local; kind == "devices" {
			for _, device := range setting.Children {
				add(device.deviceName(), device)
			}
		} else if !live || slices.Contains(tunables, kind) {
			add("the setting <"+kind+">", setting)
		}
	}
	return parts, nil
}

// removeNonHardware removes what is not hardware, and what Ferry or libvirt chooses again on each host or at
// each start.
func removeNonHardware(domain *libvirtxml.Domain, live bool) {
	domain.Metadata, domain.Title, domain.Description, domain.Memory, domain.Resource = nil, "", "", nil, nil
	devices := domain.Devices
	for i := range devices.Disks {
		disk := &devices.Disks[i]
		s, path := disk.Source, domainxml.PathOf(disk.Source)
		if path = cmp.Or(path, ImageOf(s)); path != "" && disk.Driver != nil {
			disk.Source, disk.Mirror = domainxml.FileSource(path), nil
			disk.Driver.Cache, disk.Driver.IO, disk.Driver.MetadataCache = "", "", nil
		} else if s == nil || s.File != nil || s.Block != nil && s.Block.Dev == "" { // The drive is empty.
			disk.Source, disk.Driver = domainxml.FileSource("none"), nil
		}
		disk.Target.Tray = ""
	}
	for i := range devices.Interfaces {
		nic := &devices.Interfaces[i]
		nic.VirtualPort = nil
		if live { // A guest keeps the MTU that it started with.
			nic.MTU = nil
		}
		if nic.Link != nil && nic.Link.State == "up" {
			nic.Link = nil
		}
	}
	if devices.MemBalloon != nil { // Monitoring tools set the statistics period.
		devices.MemBalloon.Stats = nil
	}
	if live {
		for i := range devices.Videos { // QEMU rounds the sizes of video memory.
			model := &devices.Videos[i].Model
			model.Ram, model.VRam, model.VRam64, model.VGAMem = 0, 0, 0, 0
		}
	}
}

// element is any XML element of a definition.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Text       string     `xml:",chardata"`
	Children   []*element `xml:",any"`
}

func (e *element) attribute(name string) string {
	for _, a := range e.Attributes {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

func (e *element) child(name string) *element {
	for _, child := range e.Children {
		if child.XMLName.Local == name {
			return child
		}
	}
	return &element{}
}

// deviceName names a device as a user of virsh would, such as "the disk vda".
func (e *element) deviceName() string {
	words := []string{"the", e.XMLName.Local}
	switch kind := e.XMLName.Local; kind {
	case "disk":
		words = []string{"the", cmp.Or(e.attribute("device"), kind), e.child("target").attribute("dev")}
	case "interface":
		words = append(words, e.child("mac").attribute("address"))
	case "channel":
		words = append(words, e.child("target").attribute("name"))
	default:
		words = []string{"the", e.attribute("bus"), e.attribute("type"), kind, e.attribute("index")}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// isImplicit reports whether libvirt adds such a device by itself. For example, it adds a controller for a
// disk that needs one, and keeps the controller after the disk is detached.
func (e *element) isImplicit() bool {
	kind := e.XMLName.Local
	return kind == "controller" || kind == "audio" || kind == "input" && e.attribute("bus") == "ps2"
}

// differences names the attributes and children of e that are missing or different in actual, and the
// children that actual has in addition.
func (e *element) differences(actual *element, live bool) (names []string) {
	if strings.TrimSpace(e.Text) != strings.TrimSpace(actual.Text) {
		names = append(names, "value")
	}
	// A running interface shows the bridge, the bandwidth and the VLAN that its libvirt network gave it.
	onNetwork := live && e.XMLName.Local == "interface" && e.attribute("type") == "network"
	for _, a := range e.Attributes {
		if actual.attribute(a.Name.Local) != a.Value && (!onNetwork || a.Name.Local != "type") {
			names = append(names, a.Name.Local)
		}
	}
	rest := slices.Clone(actual.Children)
	for _, child := range e.Children {
		at := slices.IndexFunc(rest, func(other *element) bool {
			return other.XMLName == child.XMLName && len(child.differences(other, live)) == 0
		})
		if at >= 0 {
			rest = slices.Delete(rest, at, at+1)
		} else if !onNetwork || child.XMLName.Local != "source" || actual.attribute("type") == "network" {
			names = append(names, child.XMLName.Local)
		}
	}
	for _, child := range rest {
		name := child.XMLName.Local
		fromNetwork := onNetwork && slices.Contains([]string{"bandwidth", "port", "vlan"}, name)
		if live && (slices.Contains(liveDetails, name) || slices.Contains(tunables, e.XMLName.Local)) && !fromNetwork ||
			!live && name != "address" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
