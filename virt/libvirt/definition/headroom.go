package definition

import (
	"cmp"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

const (
	// MemoryAlias marks the virtio-mem device that Ferry adds, and is its id in QEMU.
	MemoryAlias = "ua-ferry-headroom"
	// linuxBlockMiB is the unit in which Linux adds memory. It ignores a smaller rest at the end of a device.
	linuxBlockMiB = 128
)

// AddHeadroom lets a domain grow to a limit while it runs. The domain must have its size and its disks.
func AddHeadroom(domain *libvirtxml.Domain, limit vm.Compute) {
	vcpus, ramMiB := SizeOfDomain(domain)
	if limit.VCPUs > vcpus {
		addVCPUHeadroom(domain, uint(vcpus), uint(limit.VCPUs))
	}
	if limit.RAMMiB <= ramMiB {
		return
	}
	boot, room := uint(ramMiB<<10), uint((limit.RAMMiB-ramMiB+linuxBlockMiB-1)/linuxBlockMiB*linuxBlockMiB<<10)
	domain.Memory.Value = boot + room
	domain.CurrentMemory = nil
	domain.MaximumMemory = &libvirtxml.DomainMaxMemory{Value: boot + room, Unit: "KiB", Slots: 1}
	// libvirt allows a memory device only in a guest with NUMA.
	domain.CPU = new(*cmp.Or(domain.CPU, &libvirtxml.DomainCPU{}))
	domain.CPU.Numa = &libvirtxml.DomainNuma{Cell: []libvirtxml.DomainCell{
		{ID: new(uint(0)), CPUs: fmt.Sprint("0-", domain.VCPU.Value-1), Memory: boot, Unit: "KiB"},
	}}
	domain.Devices.Memorydevs = append(domain.Devices.Memorydevs, libvirtxml.DomainMemorydev{
		Model: "virtio-mem", Alias: &libvirtxml.DomainAlias{Name: MemoryAlias},
		Target: &libvirtxml.DomainMemorydevTarget{
			Size:      &libvirtxml.DomainMemorydevTargetSize{Value: room, Unit: "KiB"},
			Node:      &libvirtxml.DomainMemorydevTargetNode{},
			Block:     &libvirtxml.DomainMemorydevTargetBlock{Value: virt.MemoryBlockMiB << 10, Unit: "KiB"},
			Requested: &libvirtxml.DomainMemorydevTargetRequested{Unit: "KiB"},
		},
	})
}

// keepsVCPUs is true for an emulated guest. QEMU does not tell libvirt that such a vCPU has gone, and aborts once
// more have been plugged in than the guest has room for, counting those that have gone.
func keepsVCPUs(domain *libvirtxml.Domain) bool { return domain.Type == "qemu" }

// addVCPUHeadroom makes every vCPU but the first hot-pluggable, so that the guest can shrink as well.
func addVCPUHeadroom(domain *libvirtxml.Domain, vcpus, limit uint) {
	domain.VCPU = &libvirtxml.DomainVCPU{Value: limit, Current: vcpus}
	if keepsVCPUs(domain) {
		return
	}
	domain.VCPUs = &libvirtxml.DomainVCPUs{}
	yesOrNo := map[bool]string{true: "yes", false: "no"}
	for id := range limit {
		domain.VCPUs.VCPU = append(domain.VCPUs.VCPU,
			libvirtxml.DomainVCPUsVCPU{Id: &id, Enabled: yesOrNo[id < vcpus], Hotpluggable: yesOrNo[id > 0]})
	}
	// By default QEMU gives a disk one queue for each vCPU that is not hot-pluggable.
	if vcpus > 1 {
		setQueues(domain, &vcpus)
	}
}

func setQueues(domain *libvirtxml.Domain, queues *uint) {
	for _, disk := range domain.Devices.Disks {
		if disk.Target != nil && disk.Target.Bus == "virtio" && disk.Driver != nil {
			disk.Driver.Queues = queues
		}
	}
	for i, controller := range domain.Devices.Controllers {
		if controller.Model == "virtio-scsi" {
			domain.Devices.Controllers[i].Driver = nil
			if queues != nil {
				domain.Devices.Controllers[i].Driver = &libvirtxml.DomainControllerDriver{Queues: queues}
			}
		}
	}
}

// MemoryDevice returns the device that AddHeadroom added, or nil.
func MemoryDevice(domain *libvirtxml.Domain) *libvirtxml.DomainMemorydev {
	at := slices.IndexFunc(domain.Devices.Memorydevs, isHeadroom)
	if at < 0 {
		return nil
	}
	return &domain.Devices.Memorydevs[at]
}

func isHeadroom(device libvirtxml.DomainMemorydev) bool {
	return device.Alias != nil && device.Alias.Name == MemoryAlias
}

// Bounds returns the least and the most that a domain can have while it runs.
func Bounds(domain *libvirtxml.Domain) (least, most vm.Compute) {
	least.VCPUs, least.RAMMiB = SizeOfDomain(domain)
	most = least
	most.VCPUs = int64(domain.VCPU.Value)
	if domain.VCPUs != nil && !keepsVCPUs(domain) {
		least.VCPUs = 1
	}
	if device := MemoryDevice(domain); device != nil {
		least.RAMMiB -= int64(device.Target.Size.Value >> 10)
	}
	return least, most
}

// RemoveHeadroom leaves a domain of Ferry's own making with the size that it has been asked to have.
func RemoveHeadroom(domain *libvirtxml.Domain) {
	if domain.VCPUs != nil && !keepsVCPUs(domain) {
		setQueues(domain, nil)
	}
	vcpus, _ := SizeOfDomain(domain)
	domain.VCPU, domain.VCPUs = &libvirtxml.DomainVCPU{Value: uint(vcpus)}, nil
	device := MemoryDevice(domain)
	if device == nil {
		return
	}
	domain.Memory.Value += device.Target.Requested.Value - device.Target.Size.Value
	domain.CurrentMemory, domain.MaximumMemory, domain.CPU.Numa = nil, nil, nil
	domain.Devices.Memorydevs = slices.DeleteFunc(domain.Devices.Memorydevs, isHeadroom)
}

// RenewHeadroom gives a saved definition the headroom of a limit, and reports whether that has changed it.
func RenewHeadroom(saved *libvirtxml.Domain, limit vm.Compute, qemuVersion uint64) (changed bool) {
	// An operator's own layout is left alone. Compare reports it before any move.
	if MemoryDevice(saved) == nil && saved.CPU != nil && saved.CPU.Numa != nil {
		return false
	}
	_, before := Bounds(saved)
	wasOdd := oddMemoryAt(saved) >= 0
	RemoveHeadroom(saved)
	removeOddMemory(saved)
	AddHeadroom(saved, limit)
	AddOddMemory(saved, qemuVersion)
	_, after := Bounds(saved)
	return after != before || wasOdd != (oddMemoryAt(saved) >= 0)
}
