package minion

import (
	"maps"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// readText returns "" for a file that cannot be read.
func readText(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}

// grains are the host's facts, under Salt's names where Salt has one.
func (m *minion) grains() map[string]string {
	var system unix.Utsname
	var memory unix.Sysinfo_t
	_, _ = unix.Uname(&system), unix.Sysinfo(&memory)
	release := map[string]string{}
	for line := range strings.Lines(readText("/etc/os-release")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		release[key] = strings.Trim(value, `"'`)
	}
	grains := map[string]string{
		"nodename": unix.ByteSliceToString(system.Nodename[:]), "cpuarch": unix.ByteSliceToString(system.Machine[:]),
		"kernel": unix.ByteSliceToString(system.Sysname[:]), "kernelrelease": unix.ByteSliceToString(system.Release[:]),
		"os": strings.TrimSuffix(strings.TrimSuffix(release["NAME"], " GNU/Linux"), " Linux"), "osfinger": release["PRETTY_NAME"],
		"osrelease": release["VERSION_ID"], "oscodename": release["VERSION_CODENAME"],
		"num_cpus": strconv.Itoa(runtime.NumCPU()), "mem_total": strconv.FormatUint(memory.Totalram*uint64(memory.Unit)>>20, 10),
		"boot_id": m.bootID, "cluster": m.cfg.Fleet.Cluster,
	}
	maps.DeleteFunc(grains, func(_, value string) bool { return value == "" })
	for _, pair := range m.cfg.Minion.Grains {
		key, value, _ := strings.Cut(pair, "=")
		grains[key] = value
	}
	grains["id"] = m.name
	return grains
}
