// Package libvirtd sets up private libvirt daemons, so that one machine can be several
// hosts. They share nothing with the machine's own libvirt. Not for import by other programs.
package libvirtd

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
)

// nobody is the user and group id that a daemon started by root has inside its user namespace. A libvirtd
// that does not see itself as root runs in session mode.
const nobody = 65534

// qemuConf turns off everything that needs privileges or another daemon.
const qemuConf = `security_driver = "none"
stdio_handler = "file"
cgroup_controllers = [ ]
namespaces = [ ]
dynamic_ownership = 0
remember_owner = 0
`

// Daemon is one host's libvirtd.
type Daemon struct {
	program string
	// system means that the daemon runs as the real root, as in production, and so can plug guests into
	// bridges.
	system bool
	// home and etc are short symbolic links to the daemon's directories. A Unix socket's path may have only 107
	// characters, and libvirt adds over 80 to etc for a guest agent's socket.
	home, etc string
	// namespace is the path of a system daemon's network namespace, or "" for the machine's own.
	namespace string
}

// Prepare writes a daemon's configuration in dir.
func Prepare(dir string, system bool) (*Daemon, error) {
	for _, tool := range []string{"qemu-system-x86_64", "qemu-img", "libvirtd"} {
		if _, err := process.Find(tool); err != nil {
			return nil, fmt.Errorf("%w: install qemu-system-x86, qemu-utils and libvirt-daemon, or use --driver sim", err)
		}
	}
	d, accounts := &Daemon{system: system}, ""
	if system {
		accounts = "user = \"root\"\ngroup = \"root\"\nswtpm_user = \"root\"\nswtpm_group = \"root\"\n"
	}
	d.program, _ = process.Find("libvirtd")
	for _, sub := range []string{"etc/libvirt", "run", "cache", "lib"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, err
		}
	}
	if err := d.link(dir); err != nil {
		return nil, err
	}
	daemonConf := fmt.Sprintf(
		"unix_sock_dir = %q\nunix_sock_rw_perms = \"0700\"\nauth_unix_rw = \"none\"\nhost_uuid = %q\nlog_outputs = \"3:stderr\"\n",
		filepath.Join(d.home, "run"),
		uuid.NewSHA1(uuid.NameSpaceURL, []byte(dir)),
	)
	return d, errors.Join(
		os.WriteFile(filepath.Join(dir, "etc/libvirt/libvirtd.conf"), []byte(daemonConf), 0o600),
		os.WriteFile(filepath.Join(dir, "etc/libvirt/qemu.conf"), []byte(qemuConf+accounts), 0o600),
	)
}

// link creates the links home and etc. Their names are the same at every start, so that a new daemon finds
// the guests that outlived the previous one.
func (d *Daemon) link(dir string) error {
	digest := sha256.Sum256(fmt.Append(nil, os.Geteuid(), dir))
	private := fmt.Sprintf("/tmp/ferry-%x", digest[:4])
	if err := os.Mkdir(private, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	var stat syscall.Stat_t
	err := syscall.Lstat(private, &stat)
	if err != nil || int(stat.Uid) != os.Geteuid() || stat.Mode != syscall.S_IFDIR|0o700 {
		return fmt.Errorf("%s is not a private directory of this user; remove it", private)
	}
	d.home, d.etc = filepath.Join(private, "h"), filepath.Join(private, "e")
	return errors.Join(durable.Remove(d.home), os.Symlink(dir, d.home),
		durable.Remove(d.etc), os.Symlink(filepath.Join(dir, "etc"), d.etc))
}

// URI is how virsh and the agent connect.
func (d *Daemon) URI() string {
	return (&url.URL{
		Scheme:   "qemu+unix",
		Path:     map[bool]string{true: "/system", false: "/session"}[d.system],
		RawQuery: "socket=" + filepath.Join(d.home, "run", "libvirt-sock"),
	}).String()
}

// SwtpmPath is where the daemon keeps the states of TPMs.
func (d *Daemon) SwtpmPath() string {
	if d.system {
		return filepath.Join(d.home, "lib/libvirt/swtpm")
	}
	return filepath.Join(d.etc, "libvirt/qemu/swtpm")
}

// Command runs the daemon in the foreground.
func (d *Daemon) Command() *exec.Cmd {
	if d.system {
		return d.systemCommand()
	}
	cmd := exec.Command(d.program)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + d.home, "XDG_CONFIG_HOME=" + d.etc}
	for name, sub := range map[string]string{"RUNTIME_DIR": "run", "CACHE_HOME": "cache", "DATA_HOME": "lib"} {
		cmd.Env = append(cmd.Env, "XDG_"+name+"="+filepath.Join(d.home, sub))
	}
	if os.Geteuid() == 0 {
		// In a user namespace the daemon has no privileges, but it still owns root's files.
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}},
		}
	}
	return cmd
}

// Unlink removes what the daemon has outside its directory. Call it once its guests are gone.
func (d *Daemon) Unlink() error {
	return errors.Join(os.Remove(d.home), os.Remove(d.etc), os.Remove(filepath.Dir(d.home)))
}
