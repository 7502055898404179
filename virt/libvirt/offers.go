package libvirt

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// firmware is a UEFI build, and the template of its variables.
type firmware struct{ Code, Variables string }

// descriptor is the part of QEMU's description of a firmware that Ferry reads.
type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    struct {
		Executable struct{ Filename string }
		Template   struct{ Filename string } `json:"nvram-template"`
	}
	Targets  []struct{ Architecture string }
	Features []string
}

// findFirmware returns the first UEFI that any machine type can run, so none with Secure Boot, and every loader there is.
func findFirmware() (chosen firmware, loaders []string) {
	for _, pattern := range []string{"/usr/share/OVMF/*CODE*", "/usr/share/edk2/*/*CODE*", "/usr/share/ovmf/*.fd"} {
		found, _ := filepath.Glob(pattern)
		loaders = append(loaders, found...)
	}
	paths, _ := filepath.Glob("/usr/share/qemu/firmware/*.json")
	for _, path := range paths {
		d, _ := durable.ReadJSON[descriptor](path)
		found := firmware{d.Mapping.Executable.Filename, d.Mapping.Template.Filename}
		if _, err := os.Stat(found.Code); err != nil || len(d.Targets) == 0 || d.Targets[0].Architecture != guestArch {
			continue
		}
		loaders = append(loaders, found.Code)
		if slices.Contains(d.Interfaces, "uefi") && found.Variables != "" && !slices.Contains(d.Features, "requires-smm") {
			chosen = cmp.Or(chosen, found)
		}
	}
	return chosen, loaders
}

// bridges lists the Linux and Open vSwitch bridges of this process's network namespace. sysfs may show another's.
func bridges() (names []string, err error) {
	table, err := syscall.NetlinkRIB(syscall.RTM_GETLINK, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	links, err := syscall.ParseNetlinkMessage(table)
	for _, link := range links {
		attributes, _ := syscall.ParseNetlinkRouteAttr(&link)
		var name, kind string
		for _, a := range attributes {
			const nestedHeader = 4 // the kind comes first in the link's information
			if a.Attr.Type == syscall.IFLA_IFNAME {
				name = unix.ByteSliceToString(a.Value)
			} else if a.Attr.Type&^unix.NLA_F_NESTED == syscall.IFLA_LINKINFO && len(a.Value) > nestedHeader {
				kind = unix.ByteSliceToString(a.Value[nestedHeader:])
			}
		}
		if kind == "bridge" || kind == "openvswitch" {
			names = append(names, name)
		}
	}
	return names, err
}

// HasBridge reports whether guests could be plugged into a bridge of this name.
func HasBridge(name string) bool {
	names, _ := bridges()
	return slices.Contains(names, name)
}

// Describe looks afresh at what comes and goes while an agent runs: bridges and libvirt's networks.
func (h *hypervisor) Describe(ctx context.Context) (virt.Host, error) {
	p, err := h.probe(ctx)
	if err != nil {
		return virt.Host{}, err
	}
	host, offers := p.Host, slices.Clone(p.Facts.Offers)
	names, err := bridges()
	for _, name := range names {
		offers = append(offers, cloud.BridgeTrait.Of(name))
	}
	if p.userNetworking {
		offers = append(offers, cloud.AnyBridge)
	}
	_ = h.call(ctx, func(conn *lv.Libvirt) error { // a libvirtd may have no network driver
		networks, _, err := conn.ConnectListAllNetworks(1, lv.ConnectListNetworksActive)
		for _, network := range networks {
			offers = append(offers, cloud.NetworkTrait.Of(network.Name))
		}
		return err
	})
	host.Facts.Offers = cloud.TraitSet(offers)
	return host, err
}
