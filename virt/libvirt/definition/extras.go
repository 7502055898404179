package definition

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// maxQueues is the most queues that a tap device can have.
const maxQueues = 256

// AddExtras adds the devices, limits and CPU settings that a server's flavor and image ask for. The domain
// must have its size already. The returned function removes them from the XML that libvirt hands back, so
// that the pinned XML is the same under every flavor.
func AddExtras(domain *libvirtxml.Domain, m vm.Machine) (remove func(*libvirtxml.Domain)) {
	var undo []func(*libvirtxml.Domain)
	for _, add := range []func(*libvirtxml.Domain, vm.Machine) func(*libvirtxml.Domain){
		setProcessor, setRNG, setWatchdog, limitDisks, tuneInterfaces,
	} {
		if revert := add(domain, m); revert != nil {
			undo = append(undo, revert)
		}
	}
	return func(defined *libvirtxml.Domain) {
		for _, revert := range undo {
			revert(defined)
		}
	}
}

func setProcessor(domain *libvirtxml.Domain, m vm.Machine) func(*libvirtxml.Domain) {
	layout, features := m.Extras.Topology, m.RequiredCPUFeatures()
	if layout == (cloud.Topology{}) && len(features) == 0 {
		return nil
	}
	was := *cmp.Or(domain.CPU, &libvirtxml.DomainCPU{})
	cpu := was
	if layout != (cloud.Topology{}) {
		cpu.Topology = &libvirtxml.DomainCPUTopology{Sockets: layout.Sockets, Cores: layout.Cores, Threads: layout.Threads}
	}
	if len(features) > 0 && cpu.Model == nil && cpu.Mode == "" { // libvirt adds features only to a model
		cpu.Mode, cpu.Match, cpu.Check, cpu.Model = "custom", "exact", "none", NamedCPU("qemu64").Model
	}
	setFeatures(&cpu, features, "require")
	domain.CPU = &cpu
	return func(defined *libvirtxml.Domain) {
		defined.CPU.Topology, defined.CPU.Features = was.Topology, was.Features
	}
}

func setRNG(domain *libvirtxml.Domain, m vm.Machine) func(*libvirtxml.Domain) {
	wanted, was := m.Extras.RNG, domain.Devices.RNGs
	if !wanted.Present {
		return nil
	}
	device := libvirtxml.DomainRNG{
		Model:   "virtio",
		Backend: &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: "/dev/urandom"}},
	}
	if len(was) > 0 { // an adopted guest keeps its own
		device = was[0]
	}
	if wanted.Bytes > 0 {
		device.Rate = &libvirtxml.DomainRNGRate{Bytes: uint(wanted.Bytes), Period: uint(cmp.Or(wanted.PeriodMS, 1000))}
	}
	domain.Devices.RNGs = []libvirtxml.DomainRNG{device}
	return func(defined *libvirtxml.Domain) { defined.Devices.RNGs = was }
}

func setWatchdog(domain *libvirtxml.Domain, m vm.Machine) func(*libvirtxml.Domain) {
	was := domain.Devices.Watchdogs
	if m.Extras.Watchdog == "" {
		return nil
	}
	device := libvirtxml.DomainWatchdog{Model: "i6300esb"}
	if len(was) > 0 {
		device = was[0]
	}
	device.Action = m.Extras.Watchdog
	domain.Devices.Watchdogs = []libvirtxml.DomainWatchdog{device}
	return func(defined *libvirtxml.Domain) { defined.Devices.Watchdogs = was }
}

func limitDisks(domain *libvirtxml.Domain, m vm.Machine) func(*libvirtxml.Domain) {
	l, was := m.Extras.DiskLimits, map[string]*libvirtxml.DomainDiskIOTune{}
	if l == (cloud.DiskLimits{}) {
		return nil
	}
	for i, disk := range domain.Devices.Disks {
		was[disk.Target.Dev] = disk.IOTune
		if disk.Device == "disk" {
			domain.Devices.Disks[i].IOTune = &libvirtxml.DomainDiskIOTune{
				ReadBytesSec: uint64(l.ReadBytes), WriteBytesSec: uint64(l.WriteBytes), TotalBytesSec: uint64(l.TotalBytes),
				ReadIopsSec: uint64(l.ReadOps), WriteIopsSec: uint64(l.WriteOps), TotalIopsSec: uint64(l.TotalOps),
			}
		}
	}
	return func(defined *libvirtxml.Domain) {
		for i, disk := range defined.Devices.Disks {
			defined.Devices.Disks[i].IOTune = was[disk.Target.Dev]
		}
	}
}

func tuneInterfaces(domain *libvirtxml.Domain, m vm.Machine) func(*libvirtxml.Domain) {
	e, was := m.Extras, slices.Clone(domain.Devices.Interfaces)
	limited := e.Inbound.Average+e.Outbound.Average > 0
	if !limited && !e.Multiqueue {
		return nil
	}
	for i := range domain.Devices.Interfaces {
		nic := &domain.Devices.Interfaces[i]
		if limited {
			nic.Bandwidth = &libvirtxml.DomainInterfaceBandwidth{
				Inbound: bandwidth(e.Inbound), Outbound: bandwidth(e.Outbound),
			}
		}
		if e.Multiqueue && m.VCPUs > 1 && nic.Model != nil && nic.Model.Type == "virtio" {
			nic.Driver = new(*cmp.Or(nic.Driver, &libvirtxml.DomainInterfaceDriver{}))
			nic.Driver.Queues = uint(min(m.VCPUs, maxQueues))
		}
	}
	return func(defined *libvirtxml.Domain) {
		for i := range min(len(was), len(defined.Devices.Interfaces)) { // libvirt keeps interfaces in their order
			defined.Devices.Interfaces[i].Bandwidth, defined.Devices.Interfaces[i].Driver = was[i].Bandwidth, was[i].Driver
		}
	}
}

func bandwidth(b cloud.Bandwidth) *libvirtxml.DomainInterfaceBandwidthParams {
	ifSet := func(n int) *int {
		if n == 0 {
			return nil
		}
		return &n
	}
	if b.Average == 0 {
		return nil
	}
	return &libvirtxml.DomainInterfaceBandwidthParams{Average: &b.Average, Peak: ifSet(b.Peak), Burst: ifSet(b.Burst)}
}

// DisableFeatures turns the given features off in a named CPU model. It leaves host-model and
// host-passthrough alone, because the host's own processor lacks these features anyway.
func DisableFeatures(cpu *libvirtxml.DomainCPU, names []string) {
	if cpu == nil || cpu.Model == nil || cmp.Or(cpu.Mode, "custom") != "custom" || len(names) == 0 {
		return
	}
	setFeatures(cpu, names, "disable")
}

func setFeatures(cpu *libvirtxml.DomainCPU, names []string, policy string) {
	cpu.Features = slices.DeleteFunc(slices.Clone(cpu.Features), func(f libvirtxml.DomainCPUFeature) bool {
		return slices.Contains(names, f.Name)
	})
	for _, name := range names {
		cpu.Features = append(cpu.Features, libvirtxml.DomainCPUFeature{Policy: policy, Name: name})
	}
}

// NamedCPU returns a CPU that is exactly the given libvirt model, with no fallback.
func NamedCPU(model string) *libvirtxml.DomainCPU {
	return &libvirtxml.DomainCPU{
		Mode:  "custom",
		Match: "exact",
		Check: "partial",
		Model: &libvirtxml.DomainCPUModel{Value: model, Fallback: "forbid"},
	}
}
