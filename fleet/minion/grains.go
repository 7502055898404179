package minion

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/cloud/execution"
)

// maxGrainLength is the longest value that a master accepts.
const maxGrainLength = 255

// readText returns "" for a file that cannot be read.
func readText(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}

// grains are the host's facts, under Salt's names where Salt has one.
func (m *minion) grains() map[string]string {
	grains := maps.Clone(coreGrains())
	grains["boot_id"], grains["cluster"] = m.bootID, m.cfg.Fleet.Cluster
	maps.DeleteFunc(grains, func(_, value string) bool { return value == "" || len(value) > maxGrainLength })
	for _, pair := range m.cfg.Minion.Grains {
		key, value, _ := strings.Cut(pair, "=")
		grains[key] = value
	}
	grains["id"] = m.name
	return grains
}

// coreGrains are read when the process starts, as in Salt.
var coreGrains = sync.OnceValue(func() map[string]string {
	var system unix.Utsname
	var memory unix.Sysinfo_t
	_, _ = unix.Uname(&system), unix.Sysinfo(&memory)
	mebibytes := func(units uint64) string { return strconv.FormatUint(units*uint64(memory.Unit)>>20, 10) }
	dmi := func(name string) string { return readText("/sys/class/dmi/id/" + name) }
	nodename := unix.ByteSliceToString(system.Nodename[:])
	machine := unix.ByteSliceToString(system.Machine[:])
	processor := parseFields(readText("/proc/cpuinfo"), ":")
	grains := osGrains(parseFields(readText("/etc/os-release"), "="), machine)
	maps.Copy(grains, networkGrains(nodename))
	maps.Copy(grains, map[string]string{
		"nodename":        nodename,
		"cpuarch":         machine,
		"kernel":          unix.ByteSliceToString(system.Sysname[:]),
		"kernelrelease":   unix.ByteSliceToString(system.Release[:]),
		"kernelversion":   unix.ByteSliceToString(system.Version[:]),
		"num_cpus":        strconv.Itoa(runtime.NumCPU()),
		"cpu_model":       processor["model name"],
		"mem_total":       mebibytes(memory.Totalram),
		"swap_total":      mebibytes(memory.Totalswap),
		"machine_id":      readText("/etc/machine-id"),
		"init":            readText("/proc/1/comm"),
		"virtual":         virtual(processor["flags"], dmi("sys_vendor")),
		"manufacturer":    dmi("sys_vendor"),
		"productname":     dmi("product_name"),
		"serialnumber":    dmi("product_serial"),
		"uuid":            dmi("product_uuid"),
		"biosvendor":      dmi("bios_vendor"),
		"biosversion":     dmi("bios_version"),
		"biosreleasedate": dmi("bios_date"),
		"boardname":       dmi("board_name"),
	})
	return grains
})

func parseFields(text, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, separator)
		values[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"'`)
	}
	return values
}

// osNames maps an os-release ID to Salt's name for the system, where that differs from the name in
// os-release.
var osNames = map[string]string{
	"rhel":                "RedHat",
	"ol":                  "OEL",
	"sles":                "SUSE",
	"opensuse-leap":       "SUSE",
	"opensuse-tumbleweed": "SUSE",
	"amzn":                "Amazon",
	"linuxmint":           "Mint",
	"pop":                 "Pop",
}

// osGrains turns the fields of os-release into grains with the values that Salt would give them.
func osGrains(release map[string]string, machine string) map[string]string {
	fullName, version := release["NAME"], release["VERSION_ID"]
	name, renamed := osNames[release["ID"]]
	if !renamed {
		name = strings.TrimSuffix(strings.TrimSuffix(fullName, " GNU/Linux"), " Linux")
	}
	family := name
	for _, id := range strings.Fields(release["ID"] + " " + release["ID_LIKE"]) {
		if known := execution.OSFamily(id); known != "" {
			family = known
			break
		}
	}
	major, _, _ := strings.Cut(version, ".")
	grains := map[string]string{
		"os":                   name,
		"os_family":            family,
		"osfullname":           fullName,
		"osrelease":            version,
		"osmajorrelease":       major,
		"osarch":               machine,
		"osrelease_info":       strings.ReplaceAll(version, ".", ","),
		"oscodename":           release["VERSION_CODENAME"],
		"lsb_distrib_id":       fullName,
		"lsb_distrib_release":  version,
		"lsb_distrib_codename": release["VERSION_CODENAME"],
	}
	if family == "Debian" {
		grains["osarch"] = runtime.GOARCH // Debian and Go use the same names for amd64 and arm64.
	}
	switch {
	case version == "":
	case name == "Ubuntu", name == "Pop":
		grains["osfinger"] = fullName + "-" + version
	case name == "Debian", name == "Raspbian", name == "AlmaLinux":
		grains["osfinger"] = name + "-" + major
	default:
		grains["osfinger"] = fullName + "-" + major
	}
	return grains
}

func virtual(processorFlags, vendor string) string {
	switch {
	case !slices.Contains(strings.Fields(processorFlags), "hypervisor"):
		return "physical"
	case strings.Contains(readText("/sys/devices/system/clocksource/clocksource0/available_clocksource"), "kvm-clock"):
		return "kvm"
	}
	return map[string]string{
		"QEMU":                  "qemu",
		"VMware, Inc.":          "VMware",
		"Microsoft Corporation": "HyperV",
		"Xen":                   "xen",
		"innotek GmbH":          "VirtualBox",
	}[vendor]
}

func networkGrains(nodename string) map[string]string {
	// Only /etc/hosts is asked, so that a name server that is down cannot hold up the minion.
	hostsFile := net.Resolver{
		PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
	}
	fqdn := nodename
	canonical, err := hostsFile.LookupCNAME(context.Background(), nodename)
	if err == nil && !strings.Contains(nodename, ".") {
		fqdn = strings.TrimSuffix(canonical, ".")
	}
	host, domain, _ := strings.Cut(fqdn, ".")
	grains := map[string]string{"fqdn": fqdn, "host": host, "domain": domain, "localhost": nodename}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		key := map[bool]string{true: "ipv4", false: "ipv6"}[prefix.Addr().Is4()]
		// Each guest's interface has a link-local address, and those would crowd out the host's own.
		list := strings.TrimPrefix(grains[key]+","+prefix.Addr().String(), ",")
		if err == nil && !prefix.Addr().IsLinkLocalUnicast() && len(list) <= maxGrainLength {
			grains[key] = list
		}
	}
	return grains
}
