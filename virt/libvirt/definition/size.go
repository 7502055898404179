package definition

import (
	"cmp"

	"libvirt.org/go/libvirtxml"
)

// SizeOfDomain counts the vCPUs that are plugged in, and whole MiB. libvirt always reports memory in KiB.
func SizeOfDomain(domain *libvirtxml.Domain) (vcpus, ramMiB int64) {
	return int64(cmp.Or(domain.VCPU.Current, domain.VCPU.Value)), int64(domain.Memory.Value+1023) >> 10
}

// resize gives a domain a size, and with it all that depends on the size. A guest grows only by a move,
// so it keeps no room for vCPUs or memory to be plugged in.
func resize(domain *libvirtxml.Domain, vcpus, ramMiB int64) {
	ram := uint(ramMiB << 10)
	if tune := domain.MemoryTune; tune != nil {
		fitLimit(tune.HardLimit, domain.Memory, ram)
		fitLimit(tune.SwapHardLimit, domain.Memory, ram)
	}
	domain.Memory, domain.CurrentMemory, domain.MaximumMemory = &libvirtxml.DomainMemory{
		Value: ram, Unit: "KiB",
	}, nil, nil
	domain.VCPU, domain.VCPUs = &libvirtxml.DomainVCPU{Value: uint(vcpus)}, nil
	if domain.CPU != nil && domain.CPU.Topology != nil {
		fitTopology(domain.CPU.Topology, int(vcpus))
	}
}

// fitLimit keeps the room that a limit left above the guest's memory: at the limit, the kernel kills QEMU.
// An older pin does not say what the memory was, so all of a limit that no longer holds it is taken for room.
func fitLimit(limit *libvirtxml.DomainMemoryTuneLimit, was *libvirtxml.DomainMemory, ram uint) {
	switch {
	case limit == nil:
	case was == nil && limit.Value <= uint64(ram):
		limit.Value += uint64(ram)
	case was != nil && limit.Value > uint64(was.Value):
		limit.Value = limit.Value - uint64(was.Value) + uint64(ram)
	case was != nil && ram > was.Value:
		limit.Value += uint64(ram - was.Value)
	}
}

// fitTopology changes only the number of cores where it can, since some guests are licensed by the socket.
func fitTopology(t *libvirtxml.DomainCPUTopology, vcpus int) {
	others := func() int { return t.Sockets * max(t.Dies, 1) * max(t.Clusters, 1) * t.Threads }
	if vcpus%others() != 0 {
		t.Dies, t.Clusters = min(t.Dies, 1), min(t.Clusters, 1)
	}
	if vcpus%others() != 0 {
		t.Sockets, t.Threads = 1, 1
	}
	t.Cores = vcpus / others()
}
