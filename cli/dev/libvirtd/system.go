package libvirtd

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// systemScript bind-mounts private directories over the machine's, for a daemon that runs as the real root.
// It also adds the libvirt-qemu account, which libvirtd requires even though the guests run as root. $0 is
// the daemon's program, and $1 is its home.
const systemScript = `set -e
mkdir -p /etc/libvirt "$1/log" "$1/system-run"
for file in passwd group; do cp /etc/$file "$1/$file"; done
getent passwd libvirt-qemu >/dev/null || echo 'libvirt-qemu:x:64055:64055::/nonexistent:/bin/false' >>"$1/passwd"
for group in libvirt-qemu:x:64055: kvm:x:64056:; do getent group "${group%%:*}" >/dev/null || echo "$group" >>"$1/group"; done
for pair in passwd:/etc/passwd group:/etc/group etc/libvirt:/etc/libvirt system-run:/run log:/var/log cache:/var/cache lib:/var/lib; do
	mount --bind "$1/${pair%:*}" "${pair#*:}"
done
exec "$0"`

// hidden lists the directories that systemScript mounts over. The daemon and its guests cannot see the
// machine's files there.
var hidden = []string{"/run/", "/var/lib/", "/var/cache/", "/var/log/"}

// CanUseSystemMode reports whether a cloud in dir can have daemons that plug guests into bridges.
func CanUseSystemMode(dir string) bool {
	return os.Geteuid() == 0 &&
		!slices.ContainsFunc(hidden, func(prefix string) bool { return strings.HasPrefix(dir, prefix) })
}

func (d *Daemon) systemCommand() *exec.Cmd {
	cmd := exec.Command("sh", "-c", systemScript, d.program, d.home)
	path := "/usr/sbin:/usr/bin:/sbin:/bin"
	if d.namespace != "" {
		cmd, path = exec.Command("nsenter", append([]string{"--net=" + d.namespace}, cmd.Args...)...), "/run/bin:"+path
	}
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + path}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}
