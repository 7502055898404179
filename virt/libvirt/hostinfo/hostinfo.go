// Package hostinfo finds out what a host's libvirt can run, and builds the domain that suits it.
// Not for import by other programs.
package hostinfo

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"runtime"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// Host is the result of probing a host. It stays valid until the host's QEMU or processor changes.
type Host struct {
	virt.Host
	VirtType       string
	UserNetworking bool
	LibvirtVersion uint64
	// FirmwareDir is the directory of QEMU's firmware descriptors.
	FirmwareDir string
	// Abilities is the result of ReadDomainCapabilities from which the other fields were derived.
	Abilities DomainCapabilities
	devices   libvirtxml.DomainCapsDevices
	// model is the host's own processor. cpu is what new guests get, and is nil for QEMU's default.
	model libvirtxml.DomainCPU
	cpu   *libvirtxml.DomainCPU
}

// DomainCapabilities changes with QEMU, the kernel and the microcode. libvirt notices each of those without a
// restart.
type DomainCapabilities struct {
	qemuVersion uint64
	domainCaps  string
	// kvmChanged is when /dev/kvm appeared or changed owner. At boot, that may be after the agent has started.
	kvmChanged unix.Timespec
}

// ReadDomainCapabilities asks libvirt for its current domain capabilities.
func ReadDomainCapabilities(conn *lv.Libvirt, virtType string) (a DomainCapabilities, err error) {
	var kvm unix.Stat_t
	if unix.Stat("/dev/kvm", &kvm) == nil {
		a.kvmChanged = kvm.Ctim
	}
	a.domainCaps, err = conn.ConnectGetDomainCapabilities(nil,
		lv.OptString{definition.GuestArch}, nil, lv.OptString{virtType}, 0)
	if err == nil {
		a.qemuVersion, err = conn.ConnectGetVersion()
	}
	return a, err
}

func (p *Host) describe(caps *libvirtxml.Caps, features []string) {
	facts, virtTypes := &p.Facts, slices.Compact([]string{p.VirtType, "qemu"})
	offer := func(kind hosttrait.Kind, names ...string) {
		for _, name := range names {
			facts.Offers = append(facts.Offers, kind.Of(name))
		}
	}
	describeCPU(&facts.CPU, caps.Host.CPU)
	// The first entry is how guests are defined.
	for _, arch := range []string{definition.GuestArch, "i686"} {
		for _, hypervisor := range virtTypes {
			facts.Supported = append(facts.Supported, hostfacts.GuestType{Arch: arch, Hypervisor: hypervisor, Mode: "hvm"})
		}
	}
	for _, guest := range caps.Guests {
		for _, machine := range guest.Arch.Machines {
			if guest.Arch.Name == definition.GuestArch {
				offer(hosttrait.MachineType, machine.Name)
			}
		}
	}
	offer(hosttrait.DomainType, virtTypes...)
	offer(hosttrait.CPU, features...)
}

// domainTypes lists the ways in which libvirt offers to run Ferry's guests.
func domainTypes(caps *libvirtxml.Caps) []string {
	var types []string
	for _, guest := range caps.Guests {
		if guest.Arch.Name == definition.GuestArch {
			for _, domain := range guest.Arch.Domains {
				types = append(types, domain.Type)
			}
		}
	}
	return types
}

var hardwareVirtualisation = regexp.MustCompile(`(?m)^flags\s*:.*\b(vmx|svm)\b`)

// chooseVirtType takes KVM only if the processor backs it. Some nested machines offer a /dev/kvm
// with which a domain starts and then never boots.
func chooseVirtType(setting string, offered []string, cpuinfo []byte) (string, error) {
	choice := setting
	if setting == "auto" {
		choice = "qemu"
		if runtime.GOARCH == "amd64" && slices.Contains(offered, "kvm") && hardwareVirtualisation.Match(cpuinfo) {
			choice = "kvm"
		}
	}
	if !slices.Contains(offered, choice) {
		return "", errors.New("libvirt cannot run " + definition.GuestArch + " guests of type " + choice +
			": install qemu-system-x86, or change libvirt.virt_type")
	}
	return choice, nil
}

func describeCPU(info *hostfacts.CPUInfo, cpu *libvirtxml.CapsHostCPU) {
	info.Features = []string{}
	if cpu == nil {
		return
	}
	info.Arch, info.Model, info.Vendor = cpu.Arch, cpu.Model, cpu.Vendor
	for _, feature := range cpu.FeatureFlags {
		info.Features = append(info.Features, feature.Name)
	}
}

// Probe asks libvirt what the host is and what it can run.
func Probe(ctx context.Context, client *connection.Client, cfg config.Libvirt) (*Host, error) {
	p := &Host{UserNetworking: cfg.Networking == "user", FirmwareDir: DescriptorDir}
	var capabilities string
	err := client.Call(ctx, func(conn *lv.Libvirt) error {
		_, memoryKiB, cpus, _, cells, sockets, cores, threads, err := conn.NodeGetInfo()
		if err != nil {
			return err
		}
		p.VCPUs, p.RAMMiB = int64(cpus), int64(memoryKiB>>10)
		p.Facts.CPU.Topology = hostfacts.CPUTopology{
			Cells: int(cells), Sockets: int(sockets), Cores: int(cores), Threads: int(threads),
		}
		capabilities, err = conn.ConnectGetCapabilities()
		if err != nil {
			return err
		}
		p.LibvirtVersion, err = conn.ConnectGetLibVersion()
		return err
	})
	var caps libvirtxml.Caps
	if err := cmp.Or(err, caps.Unmarshal(capabilities)); err != nil {
		return nil, err
	}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // without it, emulation is the safe choice
	p.VirtType, err = chooseVirtType(cfg.VirtType, domainTypes(&caps), cpuinfo)
	if err != nil {
		return nil, err
	}
	var features []string
	var refusal error
	err = client.Call(ctx, func(conn *lv.Libvirt) (err error) {
		p.Abilities, err = ReadDomainCapabilities(conn, p.VirtType)
		if err != nil {
			return err
		}
		features, err = p.probeCPU(conn, cfg)
		// If the connection is still up, the error comes from the CPU settings. It is kept apart so that Call
		// does not report it as an unreachable libvirtd.
		if conn.IsConnected() {
			refusal, err = err, nil
		}
		return err
	})
	if err := cmp.Or(err, refusal); err != nil {
		return nil, err
	}
	p.Facts.HypervisorType, p.Facts.HypervisorVersion = "QEMU", int64(p.Abilities.qemuVersion)
	p.describe(&caps, features)
	return p, nil
}
