package definition

import (
	"cmp"

	"libvirt.org/go/libvirtxml"
)

// SizeOfDomain returns the vCPUs that are plugged in, and the memory rounded up to whole MiB. libvirt always
// reports memory in KiB.
func SizeOfDomain(domain *libvirtxml.Domain) (vcpus, ramMiB int64) {
	return int64(cmp.Or(domain.VCPU.Current, domain.VCPU.Value)), int64(domain.Memory.Value+1023) >> 10
}

// resize sets a domain's size, and all that depends on the size. It leaves no room for hot-plugging, which
// is for AddHeadroom to add.
func resize(domain *libvirtxml.Domain, vcpus, ramMiB int64) {
	ram := uint(ramMiB << 10)
	if tune := domain.MemoryTune; tune != nil {
		adjustLimit(tune.HardLimit, domain.Memory, ram)
		adjustLimit(tune.SwapHardLimit, domain.Memory, ram)
	}
	domain.Memory = &libvirtxml.DomainMemory{Value: ram, Unit: "KiB"}
	domain.CurrentMemory, domain.MaximumMemory = nil, nil
	domain.VCPU, domain.VCPUs = &libvirtxml.DomainVCPU{Value: uint(vcpus)}, nil
	if domain.CPU != nil && domain.CPU.Topology != nil {
		adjustTopology(domain.CPU.Topology, int(vcpus))
	}
}

// adjustLimit keeps the headroom that a memory limit had above the guest's memory, because the kernel kills
// QEMU at the limit. XML that an older release pinned does not record the memory. In that case, a limit that
// the new memory would reach is taken to be all headroom.
func adjustLimit(limit *libvirtxml.DomainMemoryTuneLimit, was *libvirtxml.DomainMemory, ram uint) {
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

// adjustTopology changes only the number of cores where it can, since some guests are licensed by the socket.
func adjustTopology(t *libvirtxml.DomainCPUTopology, vcpus int) {
	others := func() int { return t.Sockets * max(t.Dies, 1) * max(t.Clusters, 1) * t.Threads }
	if vcpus%others() != 0 {
		t.Dies, t.Clusters = min(t.Dies, 1), min(t.Clusters, 1)
	}
	if vcpus%others() != 0 {
		t.Sockets, t.Threads = 1, 1
	}
	t.Cores = vcpus / others()
}
