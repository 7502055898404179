package hostinfo

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// FeaturesOf lists the features of a named CPU model, allowing for those that cpu adds or disables.
func FeaturesOf(conn *lv.Libvirt, cpu *libvirtxml.DomainCPU) ([]string, error) {
	text, err := (&libvirtxml.CapsHostCPU{Arch: definition.GuestArch, Model: cpu.Model.Value}).Marshal()
	if err != nil {
		return nil, err
	}
	text, err = conn.ConnectBaselineCPU([]string{text}, lv.ConnectBaselineCPUExpandFeatures)
	if err != nil {
		return nil, err
	}
	var expanded libvirtxml.DomainCPU
	err = expanded.Unmarshal(text)
	has := map[string]bool{}
	for _, feature := range slices.Concat(expanded.Features, cpu.Features) {
		has[feature.Name] = feature.Policy != "disable" && feature.Policy != "forbid"
	}
	maps.DeleteFunc(has, func(_ string, on bool) bool { return !on })
	return slices.Sorted(maps.Keys(has)), err
}

// probeCPU chooses the CPU that new guests get, and returns the features that the host offers.
func (p *Host) probeCPU(conn *lv.Libvirt, cfg config.Libvirt) (offered []string, err error) {
	var caps libvirtxml.DomainCaps
	if err := caps.Unmarshal(p.Abilities.domainCaps); err != nil {
		return nil, err
	}
	p.devices = *cmp.Or(caps.Devices, &libvirtxml.DomainCapsDevices{})
	var usable []string
	p.model = *definition.NamedCPU("qemu64")
	for _, mode := range caps.CPU.Modes {
		for _, model := range mode.Models {
			if mode.Name == "host-model" {
				p.model = *definition.NamedCPU(model.Name)
			} else if model.Usable != "no" {
				usable = append(usable, model.Name)
			}
		}
		for _, feature := range mode.Features {
			// invtsc ties a guest to one clock rate, so libvirt's host-model leaves it out too.
			if feature.Name != "invtsc" {
				p.model.Features = append(p.model.Features, libvirtxml.DomainCPUFeature(feature))
			}
		}
	}
	p.Features, err = FeaturesOf(conn, &p.model)
	if err != nil {
		return nil, err
	}
	switch {
	case cfg.CPUMode == "host-model", cfg.CPUMode == "auto" && p.VirtType == "kvm":
		p.cpu = &p.model
	case cfg.CPUMode == "host-passthrough" && p.VirtType == "kvm":
		p.cpu = &libvirtxml.DomainCPU{Mode: "host-passthrough"}
	case cfg.CPUMode == "host-passthrough":
		return nil, errors.New("libvirt.cpu_mode is host-passthrough, which needs KVM")
	case cfg.CPUMode == "custom":
		return p.chooseModels(conn, cfg.CPUModels, usable)
	}
	return p.Features, nil
}

// chooseModels gives new guests the first model. As in Nova, the host then offers only what its models have.
func (p *Host) chooseModels(conn *lv.Libvirt, models, usable []string) (offered []string, err error) {
	for _, wanted := range models {
		at := slices.IndexFunc(usable, func(name string) bool { return strings.EqualFold(name, wanted) })
		if at < 0 {
			return nil, fmt.Errorf("libvirt.cpu_models: this host cannot run %q; it can run %s",
				wanted, strings.Join(usable, ", "))
		}
		features, err := FeaturesOf(conn, definition.NamedCPU(usable[at]))
		if err != nil {
			return nil, err
		}
		p.cpu, offered = cmp.Or(p.cpu, definition.NamedCPU(usable[at])), append(offered, features...)
	}
	return offered, nil
}

// ExpandHostModel replaces a host-model CPU with this host's named model. It keeps the topology, cache,
// address size and features that the domain asked for.
func (p *Host) ExpandHostModel(asked *libvirtxml.DomainCPU) *libvirtxml.DomainCPU {
	cpu := p.model
	cpu.Topology, cpu.Cache, cpu.MaxPhysAddr = asked.Topology, asked.Cache, asked.MaxPhysAddr
	cpu.Features = append(slices.DeleteFunc(slices.Clone(cpu.Features), func(has libvirtxml.DomainCPUFeature) bool {
		return slices.ContainsFunc(asked.Features, func(f libvirtxml.DomainCPUFeature) bool { return f.Name == has.Name })
	}), asked.Features...)
	return &cpu
}
