package hostcheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// oldestTested is the oldest libvirt that the tests run on.
const oldestTested = 9_000_000

func (c *Checker) askLibvirt(ctx context.Context) (*hostinfo.Daemon, []virt.Finding) {
	type answer struct {
		hostinfo.Daemon
		err error
	}
	uri := c.host.cfg.Libvirt.ConnectionURI
	got, ended := runWithTimeout(ctx, c, "libvirt", func() answer {
		daemon, err := hostinfo.AskDaemon(uri)
		return answer{daemon, err}
	})
	switch {
	case !ended:
		return nil, problem(
			"see what it waits for in `journalctl -u libvirtd -u virtqemud`, and restart it; guests keep running",
			"libvirt at %s has not answered in %s", uri, c.timeout,
		)
	case errors.Is(got.err, fs.ErrPermission):
		return nil, problem("run this as root, as the agent is", "this account may not use %s", got.Address)
	case got.err != nil:
		return nil, problem(
			"install libvirt-daemon-system and run `systemctl enable --now libvirtd` (virtqemud.socket where the daemons are modular), "+
				"or correct libvirt.connection_uri",
			"libvirt does not answer at %s: %v",
			got.Address,
			got.err,
		)
	}
	return &got.Daemon, versionFindings(got.Daemon)
}

func versionFindings(d hostinfo.Daemon) []virt.Finding {
	version := fmt.Sprintf("%d.%d.%d", d.Version/1_000_000, d.Version/1000%1000, d.Version%1000)
	if d.Version < oldestTested {
		return note("upgrade it, or try a resize and its revert before you rely on this host",
			"libvirt %s at %s is older than 9.0, the oldest that Ferry is tested with", version, d.Address)
	}
	return ok("libvirt %s answers at %s", version, d.Address)
}

func (h host) kvm() []virt.Finding {
	if h.daemon == nil {
		return needsLibvirt()
	}
	const (
		enable  = "turn on VT-x or AMD-V in the firmware, or nested virtualisation if this host is itself a guest"
		load    = "load kvm_intel or kvm_amd, let QEMU's account open /dev/kvm, and restart libvirt and the agent"
		emulate = `; or set libvirt.virt_type = "qemu" to accept emulation`
	)
	setting := h.cfg.Libvirt.VirtType
	offered, backed := slices.Contains(h.daemon.DomainTypes,
		"kvm"), hostinfo.CPUSupportsKVM([]byte(h.read("/proc/cpuinfo")))
	reason, remedy := "libvirt does not offer KVM, though the processor has it", load
	if !backed {
		reason, remedy = "the processor has neither vmx nor svm", enable
	}
	switch {
	case len(h.daemon.DomainTypes) == 0:
		return fatal("install qemu-system-x86, and restart libvirt", "libvirt finds no QEMU for x86-64 guests")
	case setting == "qemu":
		return note(`set libvirt.virt_type = "auto" to use KVM where it works`,
			"guests are emulated, and so are slow, because the settings say so")
	case offered && backed:
		// A permission error is harmless: only QEMU's account has to open /dev/kvm, and libvirt has checked that
		// it can.
		err := h.createVM()
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return fatal("stop any other hypervisor, and see the kernel's log"+emulate,
				"KVM is offered, but cannot make a machine: %v", err)
		}
		return ok("guests run under KVM")
	case setting == "kvm" && offered:
		return fatal(remedy+emulate, "KVM is offered, but %s, so a guest would start and never boot", reason)
	case setting == "kvm":
		return fatal(remedy+emulate, `libvirt.virt_type is "kvm", but %s`, reason)
	case backed && h.system:
		return problem(remedy+emulate, "guests are emulated, and so are slow: %s", reason)
	}
	return note(remedy, "guests are emulated, and so are slow: %s", reason)
}

// tools are the programs that the agent runs, with the Debian package of each.
var tools = []struct{ name, from, neededBy string }{
	{"qemu-img", "qemu-utils", ""},
	{"qemu-nbd", "qemu-utils", "backups, restores and images of servers"},
	{"qemu-io", "qemu-utils", "reverts that keep their writes"},
	{"mke2fs", "e2fsprogs", "flavors with an ephemeral disk"},
	{"mkswap", "util-linux", "flavors with swap"},
	{"cp", "coreutils", "copies of a guest's files"},
}

func (host) programs() (found []virt.Finding) {
	var names []string
	for _, tool := range tools {
		names = append(names, tool.name)
		_, err := process.Find(tool.name)
		if err != nil && tool.neededBy == "" {
			found = append(found, fatal("install "+tool.from, "%v, so no disk can be made", err)...)
		} else if err != nil {
			found = append(found, problem("install "+tool.from, "%v, and %s need it", err, tool.neededBy)...)
		}
	}
	return orOK(found, "%s are installed", strings.Join(names, ", "))
}

func (h host) bridges() (found []virt.Finding) {
	if h.cfg.Libvirt.Networking == "user" {
		return ok(`none is needed, since libvirt.networking is "user"`)
	}
	names, err := h.bridgeNames()
	if err != nil {
		return problem("allow this process netlink sockets", "the bridges cannot be listed: %v", err)
	}
	for _, network := range h.cfg.Network.Flat {
		if !slices.Contains(names, network.Bridge) {
			found = append(found, problem("create it in the host's network settings, or correct network.flat",
				"the bridge %s is missing, so no server of the network %s can come here", network.Bridge, network.Name)...)
		}
	}
	if len(found) == 0 && len(names) == 0 {
		if c, _ := h.readChassis(context.Background()); c.Configured() {
			return ok("none is needed, since this host is an OVN chassis")
		}
		return problem("create the bridge that network.flat names on the controllers",
			"there is no bridge, so no server with a network can come here")
	}
	return orOK(found, "guests can be plugged into %s", strings.Join(names, ", "))
}

func orOK(found []virt.Finding, format string, args ...any) []virt.Finding {
	if len(found) > 0 {
		return found
	}
	return ok(format, args...)
}
