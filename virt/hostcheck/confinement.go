package hostcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry/ferry/virt"
)

func (h host) confinement() []virt.Finding {
	if h.daemon == nil {
		return needsLibvirt()
	}
	const unused = "remove security_driver from libvirt's qemu.conf, and restart libvirt"
	enforce := h.read("/sys/fs/selinux/enforce")
	switch {
	case h.daemon.Uses("apparmor"):
		// Only root may read the mode.
		mode := cmp.Or(h.read("/sys/module/apparmor/parameters/mode"), "enforce")
		if mode == "complain" {
			return note("take apparmor.mode off the kernel's command line",
				"AppArmor is in complain mode, so it logs what guests do and denies nothing")
		}
		return ok("libvirt confines guests with AppArmor")
	case h.daemon.Uses("selinux"):
		return h.selinux(enforce == "1")
	case enforce != "":
		return note(unused, "SELinux is on, but libvirt does not confine guests with it")
	case h.read("/sys/module/apparmor/parameters/enabled") == "Y":
		return note(unused, "AppArmor is on, but libvirt does not confine guests with it")
	}
	return note("install apparmor and reboot, unless you trust every guest",
		"neither AppArmor nor SELinux is on, so nothing keeps one guest's QEMU from another's disks")
}

// imageTypes are the SELinux types of the directories in which libvirt keeps disks itself.
var imageTypes = []string{"virt_image_t", "svirt_image_t", "virt_var_lib_t"}

// mountBooleans maps the SELinux type of a filesystem that cannot store labels to the boolean that lets
// guests use it.
var mountBooleans = map[string]string{
	"nfs_t": "virt_use_nfs", "cifs_t": "virt_use_samba", "fusefs_t": "virt_use_fusefs",
}

func (h host) selinux(enforcing bool) (found []virt.Finding) {
	denied, doubtful, mode := fatal, problem, "enforcing"
	if !enforcing {
		denied, doubtful, mode = note, note, "permissive"
		found = note("run `setenforce 1`, and set it in /etc/selinux/config",
			"SELinux is permissive, so it logs what guests do and denies nothing")
	}
	for _, dir := range h.directories() {
		kind := "no type"
		if parts := strings.Split(h.label(dir), ":"); len(parts) > 2 {
			kind = parts[2]
		}
		// A boolean's file holds its current value, followed by its pending one.
		boolean, mount := mountBooleans[kind]
		if mount && strings.HasPrefix(h.read("/sys/fs/selinux/booleans/"+boolean), "0") {
			found = append(found,
				denied("run `setsebool -P "+boolean+" on`", "SELinux is %s and %s is off, so its policy keeps guests out of %s",
					mode, boolean, dir)...)
		} else if !mount && !slices.Contains(imageTypes, kind) {
			found = append(found, doubtful(h.relabelRemedy(),
				"SELinux is %s and %s has %s, not virt_image_t, so guests may be denied their files", mode, dir, kind)...)
		}
	}
	return orOK(found, "libvirt confines guests with SELinux, which is enforcing")
}

// relabelRemedy names the configured paths. The directory that was checked may be only a parent of them.
func (h host) relabelRemedy() string {
	paths := strings.TrimSpace(h.cfg.Compute.StatePath + " " + h.cfg.Compute.InstancesPath)
	return fmt.Sprintf(
		"run `for d in %s; do mkdir -p $d; semanage fcontext -a -t virt_image_t \"$d(/.*)?\"; restorecon -R $d; done`",
		paths,
	)
}
