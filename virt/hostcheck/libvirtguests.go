package hostcheck

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ferry/ferry/virt"
)

// libvirtGuests reads the service's script as well as its settings, because the defaults are in the script:
// upstream's are start and suspend, and Debian's are ignore and shutdown.
func (h host) libvirtGuests() (found []virt.Finding) {
	if !h.system {
		return ok("the service does not manage the guests of this libvirt")
	}
	wanted, _ := filepath.Glob(filepath.Join(h.root, "/etc/systemd/system/*.wants/libvirt-guests.service"))
	unit, _ := os.Readlink(filepath.Join(h.root, "/etc/systemd/system/libvirt-guests.service"))
	script := h.read("/usr/libexec/libvirt-guests.sh") + "\n" + h.read("/usr/lib/libvirt/libvirt-guests.sh")
	if len(wanted) == 0 || unit == os.DevNull || strings.TrimSpace(script) == "" {
		return ok("the service is not enabled")
	}
	settings := "/etc/sysconfig/libvirt-guests"
	if strings.Contains(script, "/default/libvirt-guests") {
		settings = "/etc/default/libvirt-guests"
	}
	text := script + "\n" + h.read(settings)
	if lastAssignment(text, "ON_BOOT") == "start" {
		found = problem("set ON_BOOT=ignore in "+settings,
			"at boot it starts the guests that ran before, even one that has been evacuated and runs elsewhere")
	}
	// The script suspends guests for any value but "shutdown".
	if lastAssignment(text, "ON_SHUTDOWN") != "shutdown" {
		found = append(found, problem(
			"set ON_SHUTDOWN=shutdown in "+settings,
			"at shutdown it saves the guests' memory, which a move does not carry and which is stale once their disks have changed",
		)...)
	}
	return orOK(found, "the service shuts guests down with the host, and starts none")
}

// lastAssignment returns the last plain value that a shell script assigns to a variable.
func lastAssignment(script, variable string) (value string) {
	assignment := regexp.MustCompile(`(?m)^[ \t]*(?:export[ \t]+)?` + variable + `=["']?(\w*)`)
	for _, match := range assignment.FindAllStringSubmatch(script, -1) {
		value = match[1]
	}
	return value
}
