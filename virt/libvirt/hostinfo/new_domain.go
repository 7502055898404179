package hostinfo

import (
	"cmp"
	"context"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// NewDomain makes a new server's domain, with no size, disks or ports yet. libvirt adds the rest when it is
// defined.
func (p *Host) NewDomain(id string, h vm.Hardware) (*libvirtxml.Domain, error) {
	domain := &libvirtxml.Domain{
		Type: p.VirtType,
		Name: vm.DomainName(id),
		UUID: id,
		// The product name must differ from Nova's, or cloud-init would look for a metadata service.
		SysInfo: []libvirtxml.DomainSysInfo{
			{SMBIOS: &libvirtxml.DomainSysInfoSMBIOS{System: &libvirtxml.DomainSysInfoSystem{
				Entry: []libvirtxml.DomainSysInfoEntry{
					{Name: "manufacturer", Value: "Ferry"}, {Name: "product", Value: "Ferry server"}, {Name: "serial", Value: id},
				},
			}}},
		},
		OS: &libvirtxml.DomainOS{
			Type: &libvirtxml.DomainOSType{
				Type: "hvm", Arch: definition.GuestArch, Machine: cmp.Or(h.MachineType, "pc"),
			},
			BootDevices: []libvirtxml.DomainBootDevice{{Dev: "hd"}}, SMBios: &libvirtxml.DomainSMBios{Mode: "sysinfo"},
		},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		Clock:    &libvirtxml.DomainClock{Offset: "utc"},
		Devices: &libvirtxml.DomainDeviceList{
			Serials: []libvirtxml.DomainSerial{{Source: definition.PTYSource()}},
			Controllers: []libvirtxml.DomainController{
				{Type: "usb", Model: cmp.Or(map[string]string{"usb": "qemu-xhci"}[h.InputBus], "none")},
			},
			// Some boot loaders and Windows do not start without a display adapter.
			Videos:     []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: cmp.Or(h.Video, "vga")}}},
			MemBalloon: &libvirtxml.DomainMemBalloon{Model: "none"},
		},
	}
	if p.cpu != nil {
		domain.CPU = new(*p.cpu)
	}
	if h.UEFI {
		if err := p.addUEFI(domain, h.SecureBoot); err != nil {
			return nil, err
		}
	}
	if h.TPM != (vm.TPM{}) {
		domain.Devices.TPMs = []libvirtxml.DomainTPM{{
			Model:   h.TPM.Model,
			Backend: &libvirtxml.DomainTPMBackend{Emulator: &libvirtxml.DomainTPMBackendEmulator{Version: h.TPM.Version}},
		}}
	}
	if h.InputBus != "" {
		domain.Devices.Inputs = []libvirtxml.DomainInput{
			{Type: "tablet", Bus: h.InputBus}, {Type: "keyboard", Bus: h.InputBus},
		}
	}
	if h.DiskBus == "scsi" || h.ConfigDriveBus() == "scsi" {
		domain.Devices.Controllers = append(domain.Devices.Controllers,
			libvirtxml.DomainController{Type: "scsi", Model: "virtio-scsi"})
	}
	if h.Q35() {
		addRootPorts(domain)
	}
	if h.GuestAgent {
		domain.Devices.Channels = []libvirtxml.DomainChannel{{
			Source: &libvirtxml.DomainChardevSource{UNIX: &libvirtxml.DomainChardevSourceUNIX{}},
			Target: &libvirtxml.DomainChannelTarget{
				VirtIO: &libvirtxml.DomainChannelTargetVirtIO{Name: "org.qemu.guest_agent.0"},
			},
		}}
	}
	if h.Windows {
		applyWindowsDefaults(domain)
	}
	return domain, nil
}

// rootPorts leaves about ten for volumes. On q35 each device needs one, and none can be added while the guest runs.
const rootPorts = 16

func addRootPorts(domain *libvirtxml.Domain) {
	controllers := &domain.Devices.Controllers
	*controllers = append(*controllers, libvirtxml.DomainController{Type: "pci", Model: "pcie-root"})
	for range rootPorts {
		*controllers = append(*controllers, libvirtxml.DomainController{Type: "pci", Model: "pcie-root-port"})
	}
}

func (p *Host) addUEFI(domain *libvirtxml.Domain, secureBoot string) error {
	uefi, _ := FindFirmware(p.FirmwareDir, p.LibvirtVersion, secureBoot != "")
	if uefi.Code.Filename == "" && secureBoot == vm.SecureBootOptional {
		return p.addUEFI(domain, "")
	} else if uefi.Code.Filename == "" {
		return fault.New(fault.Refused, "the host has no UEFI firmware%s",
			map[bool]string{true: " with Secure Boot"}[secureBoot != ""])
	}
	domain.OS.Loader = &libvirtxml.DomainLoader{
		Path: uefi.Code.Filename, Format: uefi.Code.declaredFormat(), Readonly: "yes", Type: "pflash",
	}
	domain.OS.NVRam = &libvirtxml.DomainNVRam{
		NVRam:    domainxml.Placeholder + layers.NVRAM,
		Template: uefi.Variables.Filename,
		Format:   uefi.Variables.declaredFormat(),
	}
	// Without a secure loader and SMM, the guest's own kernel could overwrite the keys.
	if secureBoot != "" {
		domain.OS.Loader.Secure, domain.Features.SMM = "yes", &libvirtxml.DomainFeatureSMM{State: "on"}
	}
	return nil
}

// applyWindowsDefaults sets the clock to local time, and adds Hyper-V enlightenments under KVM. It presents
// vCPUs as cores, because desktop editions of Windows use only two sockets.
func applyWindowsDefaults(domain *libvirtxml.Domain) {
	domain.Clock.Offset = "localtime"
	domain.CPU = cmp.Or(domain.CPU, &libvirtxml.DomainCPU{})
	domain.CPU.Topology = &libvirtxml.DomainCPUTopology{Sockets: 1, Cores: 1, Threads: 1}
	if domain.Type == "kvm" {
		on := &libvirtxml.DomainFeatureState{State: "on"}
		domain.Features.HyperV = &libvirtxml.DomainFeatureHyperV{Relaxed: on, VAPIC: on}
		domain.Clock.Timer = []libvirtxml.DomainTimer{{Name: "hypervclock", Present: "yes"}}
	}
}

// BuildDomain makes the domain that this host is to run, without what definition.AddExtras adds. It also
// returns a map from each file's path to its role.
func (p *Host) BuildDomain(
	ctx context.Context, d virt.Definition,
) (domain *libvirtxml.Domain, roles map[string]string, err error) {
	hardware := &d.Machine.Hardware
	if hardware.Pin() == "" {
		domain, err = p.NewDomain(d.ID, *hardware)
	} else {
		domain, err = domainxml.Parse(hardware.Pin())
		if err == nil {
			// XML that an older release pinned still holds some details of its host.
			definition.RemoveHostDetails(domain)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	hardware.NICs = slices.Clone(hardware.NICs)
	for i, nic := range hardware.NICs {
		if p.UserNetworking && nic.UnderOVN() {
			return nil, nil, fault.New(fault.Refused, "the host cannot connect a port under OVN").
				WithDetail(`a host with libvirt.networking = "user" cannot connect a port under OVN`)
		} else if p.UserNetworking && nic.Device == (vm.DeviceAddress{}) {
			hardware.NICs[i].Device.Bus = vm.UserNetworking
		}
	}
	definition.DisableFeatures(domain.CPU, d.DisabledCPUFeatures)
	roles, err = definition.ApplyDevices(domain, d)
	_, portsErr := SetVirtualPorts(ctx, domain)
	return domain, roles, cmp.Or(portsErr, err)
}
