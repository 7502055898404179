package domainxml

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// On a conventional PCI bus libvirt gives out the slots from the lowest up. It does not know of the interfaces in
// QEMU's own arguments, so those and the volumes take higher ones.
const (
	firstNICSlot     = 0x03
	firstUserNICSlot = 0x0f
	firstVolumeSlot  = 0x14
	lastSlot         = 0x1f
)

var pciAddress = regexp.MustCompile(`<address type="pci" domain="0x0000" bus="0x(\w+)" slot="0x(\w+)"`)

func isQ35(domain *libvirtxml.Domain) bool {
	return domain.OS != nil && domain.OS.Type != nil && strings.Contains(domain.OS.Type.Machine, "q35")
}

// FreeSlot returns a slot for one of the machine's disks that is free in all of the domains. It returns "" if there
// is none, or if the disk's address follows from its target.
func FreeSlot(m vm.Machine, disk vm.Disk, domains ...*libvirtxml.Domain) string {
	if disk.Device.Bus != "virtio" {
		return ""
	}
	return firstFree(hotPlugSlots(domains[0], firstVolumeSlot), m, domains)
}

// FreeNICSlot returns a slot for one more port that is free in all of the domains, or "" if there is none.
func FreeNICSlot(m vm.Machine, bus string, domains ...*libvirtxml.Domain) string {
	if bus == vm.UserNetworking {
		return firstFree(rootSlots(firstUserNICSlot, lastSlot-1), m, domains) // The last is taken on q35.
	}
	return firstFree(hotPlugSlots(domains[0], firstNICSlot), m, domains)
}

func firstFree(slots []string, m vm.Machine, domains []*libvirtxml.Domain) string {
	taken := map[string]bool{}
	for _, other := range m.Disks() {
		taken[other.Device.Slot] = true
	}
	for i, nic := range m.Hardware.NICs {
		taken[nic.Device.Slot] = true
		if nic.Device.Bus == vm.UserNetworking {
			taken[cmp.Or(nic.Device.Slot, slotAt(0, firstUserNICSlot+uint(i)))] = true
		}
	}
	// Each kind of device has its own type, so the addresses are read from the text.
	for _, domain := range domains {
		text, _ := domain.Marshal() // The domain's own definition would fail too, and say why.
		for _, match := range pciAddress.FindAllStringSubmatch(text, -1) {
			taken["pci:0000:"+match[1]+":"+match[2]+".0"] = true
		}
	}
	for _, slot := range slots {
		if !taken[slot] {
			return slot
		}
	}
	return ""
}

func rootSlots(first, last uint) (slots []string) {
	for slot := first; slot <= last; slot++ {
		slots = append(slots, slotAt(0, slot))
	}
	return slots
}

// hotPlugSlots lists the slots that take a device while the guest runs. On q35 each has a root port to itself.
func hotPlugSlots(domain *libvirtxml.Domain, first uint) (slots []string) {
	if !isQ35(domain) {
		return rootSlots(first, lastSlot)
	}
	for _, controller := range domain.Devices.Controllers {
		if controller.Model == "pcie-root-port" && controller.Index != nil {
			slots = append(slots, slotAt(*controller.Index, 0))
		}
	}
	return slots
}

func slotAt(bus, slot uint) string { return fmt.Sprintf(pciSlot, 0, bus, slot, 0) }

// SetSlot gives an element its slot. With "", libvirt assigns one.
func SetSlot(element *libvirtxml.DomainDisk, slot string) { element.Address = parseSlot(slot) }
