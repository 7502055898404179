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

// Compare says how found differs from given, device by device and setting by setting. libvirt fills in
// defaults, differently in each version and more at each start, so an attribute that only found has is no
// difference. Of a running domain, only what can be changed while it runs is looked at.
func Compare(given, found *libvirtxml.Domain, live bool) (changes []string, err error) {
	vcpus, ram := SizeOfDomain(given)
	if hasVCPUs, hasRAM := SizeOfDomain(found); hasVCPUs != vcpus || hasRAM != ram {
		changes = append(changes, fmt.Sprintf("the size was changed to %d vCPUs and %d MiB", hasVCPUs, hasRAM))
	}
	want, err := partsOf(given, vcpus, ram, live)
	has, hasErr := partsOf(found, vcpus, ram, live)
	all := maps.Clone(want)
	maps.Copy(all, has)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch was, is := want[name], has[name]; {
		case was == nil && !is.implied():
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
	// liveDetails can be added to a device while a domain runs. Anything else that appears in one is libvirt's own.
	liveDetails = []string{"bandwidth", "coalesce", "filterref", "iotune", "link", "port", "throttlefilters", "vlan"}
)

// partsOf names a domain's devices and settings.
func partsOf(domain *libvirtxml.Domain, vcpus, ramMiB int64, live bool) (map[string]*element, error) {
	var plain libvirtxml.Domain
	var root element
	parts := map[string]*element{}
	text, err := domain.Marshal()
	if err := cmp.Or(err, plain.Unmarshal(text)); err != nil {
		return parts, err
	}
	resize(&plain, vcpus, ramMiB)
	RemoveHostDetails(&plain)
	removeNonHardware(&plain, live)
	text, err = plain.Marshal()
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

// removeNonHardware takes out what is not hardware, and what Ferry or libvirt settles anew on each host or at each start.
func removeNonHardware(domain *libvirtxml.Domain, live bool) {
	domain.Metadata, domain.Title, domain.Description, domain.Memory, domain.Resource = nil, "", "", nil, nil
	devices := domain.Devices
	for i := range devices.Disks {
		disk := &devices.Disks[i]
		if path := domainxml.PathOf(disk.Source); path != "" && disk.Driver != nil {
			disk.Source, disk.Mirror = domainxml.FileSource(path), nil
			disk.Driver.Cache, disk.Driver.IO, disk.Driver.MetadataCache = "", "", nil
		} else if s := disk.Source; s == nil || s.File != nil || s.Block != nil && s.Block.Dev == "" { // an empty drive
			disk.Source, disk.Driver = domainxml.FileSource("none"), nil
		}
		disk.Target.Tray = ""
	}
	for i := range devices.Interfaces {
		nic := &devices.Interfaces[i]
		nic.VirtualPort = nil
		if nic.Link != nil && nic.Link.State == "up" {
			nic.Link = nil
		}
	}
	if devices.MemBalloon != nil { // monitoring tools set this
		devices.MemBalloon.Stats = nil
	}
	if live {
		for i := range devices.Videos { // QEMU rounds these
			model := &devices.Videos[i].Model
			model.Ram, model.VRam, model.VRam64, model.VGAMem = 0, 0, 0, 0
		}
	}
}

// element is any part of a definition.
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

// deviceName is what virsh would know a device by.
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

// implied reports whether libvirt adds such a part by itself. It adds a controller for a device that needs one, and leaves it afterwards.
func (e *element) implied() bool {
	kind := e.XMLName.Local
	return kind == "controller" || kind == "audio" || kind == "input" && e.attribute("bus") == "ps2"
}

// differences names the attributes and the children of e that found lacks or has otherwise, and the children that it has besides.
func (e *element) differences(found *element, live bool) (names []string) {
	if strings.TrimSpace(e.Text) != strings.TrimSpace(found.Text) {
		names = append(names, "value")
	}
	// A running interface shows the bridge, the bandwidth and the VLAN that its libvirt network gave it.
	onNetwork := live && e.XMLName.Local == "interface" && e.attribute("type") == "network"
	for _, a := range e.Attributes {
		if found.attribute(a.Name.Local) != a.Value && (!onNetwork || a.Name.Local != "type") {
			names = append(names, a.Name.Local)
		}
	}
	rest := slices.Clone(found.Children)
	for _, child := range e.Children {
		at := slices.IndexFunc(rest, func(other *element) bool {
			return other.XMLName == child.XMLName && len(child.differences(other, live)) == 0
		})
		if at >= 0 {
			rest = slices.Delete(rest, at, at+1)
		} else if !onNetwork || child.XMLName.Local != "source" || found.attribute("type") == "network" {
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
