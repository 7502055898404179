package libvirt

import (
	"context"
	"errors"
	"os"
	"regexp"
	"runtime"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

// guestArch is the one architecture that Ferry defines guests for.
const guestArch = "x86_64"

func (h *hypervisor) Describe(ctx context.Context) (virt.Host, error) {
	h.mu.Lock()
	known := h.host
	h.mu.Unlock()
	if known != nil {
		return *known, nil
	}
	var host virt.Host
	var capabilities string
	err := h.call(ctx, func(conn *lv.Libvirt) error {
		_, memoryKiB, cpus, _, cells, sockets, cores, threads, err := conn.NodeGetInfo()
		if err != nil {
			return err
		}
		host.VCPUs, host.RAMMiB = int64(cpus), int64(memoryKiB>>10)
		host.Facts.CPU.Topology = cloud.CPUTopology{Cells: int(cells), Sockets: int(sockets), Cores: int(cores), Threads: int(threads)}
		if capabilities, err = conn.ConnectGetCapabilities(); err != nil {
			return err
		}
		version, err := conn.ConnectGetVersion()
		host.Facts.HypervisorType, host.Facts.HypervisorVersion = "QEMU", int64(version)
		return err
	})
	if err != nil {
		return host, err
	}
	var caps libvirtxml.Caps
	if err := caps.Unmarshal(capabilities); err != nil {
		return host, err
	}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // without it, emulation is the safe choice
	virtType, err := chooseVirtType(h.virtType, domainTypes(&caps), cpuinfo)
	if err != nil {
		return host, err
	}
	describeCPU(&host.Facts.CPU, caps.Host.CPU)
	// The first entry is how guests are defined.
	for _, arch := range []string{guestArch, "i686"} {
		for _, hypervisor := range slices.Compact([]string{virtType, "qemu"}) {
			host.Facts.Supported = append(host.Facts.Supported, cloud.GuestType{Arch: arch, Hypervisor: hypervisor, Mode: "hvm"})
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.host = &host
	return host, nil
}

// domainTypes lists the ways in which libvirt offers to run Ferry's guests.
func domainTypes(caps *libvirtxml.Caps) []string {
	var types []string
	for _, guest := range caps.Guests {
		if guest.Arch.Name == guestArch {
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
		return "", errors.New("libvirt cannot run " + guestArch + " guests of type " + choice +
			": install qemu-system-x86, or change libvirt.virt_type")
	}
	return choice, nil
}

func describeCPU(info *cloud.CPUInfo, cpu *libvirtxml.CapsHostCPU) {
	info.Features = []string{}
	if cpu == nil {
		return
	}
	info.Arch, info.Model, info.Vendor = cpu.Arch, cpu.Model, cpu.Vendor
	for _, feature := range cpu.FeatureFlags {
		info.Features = append(info.Features, feature.Name)
	}
}
