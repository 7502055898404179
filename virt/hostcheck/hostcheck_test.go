package hostcheck

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

const (
	nobody   = 65534
	qemuUser = 64055

	debianScript   = "ON_BOOT=\"ignore\"\nON_SHUTDOWN=\"shutdown\"\n. \"$sysconfdir\"/default/libvirt-guests\n"
	upstreamScript = "ON_BOOT=start\nON_SHUTDOWN=suspend\n. /etc/sysconfig/libvirt-guests\n"
	guestsEnabled  = "/etc/systemd/system/multi-user.target.wants/libvirt-guests.service"
)

// rig is a healthy Debian host. Its state directories are real, and the test writes its /etc, /proc and /sys.
type rig struct {
	host
	t *testing.T
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, host: host{cfg: config.Default(), system: true, daemon: &hostinfo.Daemon{
		Version:        9_000_000,
		DomainTypes:    []string{"qemu", "kvm"},
		SecurityModels: []string{"apparmor", "dac"},
		QEMU:           &hostinfo.Account{UID: qemuUser, GID: qemuUser},
	}}}
	r.kernel = kernel{
		root:         t.TempDir(),
		createVM:     func() error { return nil },
		synchronised: func() (bool, error) { return true, nil },
		label:        func(string) string { return "system_u:object_r:virt_image_t:s0" },
		bridgeNames:  func() ([]string, error) { return []string{"br0"}, nil },
	}
	r.cfg.Libvirt.OVSRunDir = filepath.Join(r.root, "openvswitch")
	r.free(100<<30, 200<<30)
	r.apiClock(0)
	r.cfg.Compute.StatePath = services.TempDir(t)
	r.cfg.Libvirt.ConnectionURI = "qemu:///system?socket=" + filepath.Join(r.root, "none")
	require.NoError(t, os.Chmod(r.cfg.Compute.StatePath, 0o711))
	r.write("/proc/cpuinfo", "flags\t\t: fpu vmx sse\n")
	r.write("/sys/module/apparmor/parameters/enabled", "Y\n")
	r.write("/usr/lib/libvirt/libvirt-guests.sh", debianScript)
	r.write(guestsEnabled, "")
	return r
}

func (r *rig) write(path, text string) {
	path = filepath.Join(r.root, path)
	require.NoError(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

func (r *rig) remove(path string) { require.NoError(r.t, os.Remove(filepath.Join(r.root, path))) }

func (r *rig) free(free, total uint64) {
	r.statfs = func(_ string, stat *unix.Statfs_t) error {
		stat.Bsize, stat.Bavail, stat.Blocks = 4096, free/4096, total/4096
		return nil
	}
}

func (r *rig) apiClock(ahead time.Duration) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
	}))
	r.t.Cleanup(api.Close)
	r.cfg.Images.URL = api.URL
}

func (r *rig) selinux(enforce, kind, useNFS string) {
	r.daemon.SecurityModels = []string{"selinux", "dac"}
	r.write("/sys/fs/selinux/enforce", enforce)
	r.write("/sys/fs/selinux/booleans/virt_use_nfs", useNFS)
	r.label = func(string) string { return "system_u:object_r:" + kind + ":s0" }
}

func (r *rig) upstreamGuests(settings string) {
	r.remove("/usr/lib/libvirt/libvirt-guests.sh")
	r.write("/usr/libexec/libvirt-guests.sh", upstreamScript)
	r.write("/etc/sysconfig/libvirt-guests", settings)
}

// squash makes this thread access files as nobody, which is what an NFS server with root_squash does to root.
// The thread ends with the test.
func (r *rig) squash(mode fs.FileMode) {
	require.NoError(r.t, os.Chmod(r.cfg.Compute.StatePath, mode))
	runtime.LockOSThread()
	require.NoError(r.t, unix.Setfsuid(nobody))
	r.t.Cleanup(func() { require.NoError(r.t, unix.Setfsuid(0)) })
}

func (r *rig) instancesUnder(mode fs.FileMode, group int) {
	above := filepath.Join(r.cfg.Compute.StatePath, "above")
	r.cfg.Compute.InstancesPath = filepath.Join(above, "instances")
	require.NoError(r.t,
		errors.Join(os.MkdirAll(r.cfg.Compute.InstancesPath, 0o711), os.Chown(above, 0, group), os.Chmod(above, mode)))
}

// formatFindings returns one line for each finding. It asserts that exactly those that are not ok have a
// remedy.
func formatFindings(t *testing.T, findings []virt.Finding) string {
	var lines []string
	for _, f := range findings {
		assert.Equal(t, f.Level == virt.LevelOK, f.Remedy == "", f)
		level := string(f.Level)
		if f.StopsGuests {
			level = "fatal"
		}
		lines = append(lines, fmt.Sprintf("%s: %s -> %s", level, f.Detail, f.Remedy))
	}
	return strings.Join(lines, "\n")
}

func TestEachCheckPassesAndFails(t *testing.T) {
	noVMX := func(r *rig) { r.write("/proc/cpuinfo", "flags\t\t: fpu sse\n") }
	noKVM := func(r *rig) { r.daemon.DomainTypes = []string{"qemu"} }
	for _, c := range []struct {
		check, name string
		arrange     func(*rig)
		want        string
	}{
		{"kvm", "sound", nil, "ok: guests run under KVM"},
		{"kvm", "no QEMU", func(r *rig) { r.daemon.DomainTypes = nil }, "fatal: .*install qemu-system-x86"},
		{"kvm", "offered and not backed", noVMX, "note: guests are emulated.*neither vmx nor svm"},
		{
			"kvm", "demanded and not backed",
			func(r *rig) { noVMX(r); r.cfg.Libvirt.VirtType = "kvm" }, "fatal: .*never boot",
		},
		{
			"kvm", "demanded and not offered",
			func(r *rig) { noKVM(r); r.cfg.Libvirt.VirtType = "kvm" }, "fatal: .*load kvm_intel",
		},
		{"kvm", "backed and not offered", noKVM, "problem: .*load kvm_intel"},
		{
			"kvm", "the same under a private daemon",
			func(r *rig) { noKVM(r); r.system = false }, "note: guests are emulated",
		},
		{"kvm", "emulation by choice", func(r *rig) { r.cfg.Libvirt.VirtType = "qemu" }, "note: .*the settings say so"},
		{
			"kvm", "held by another hypervisor",
			func(r *rig) { r.createVM = func() error { return unix.EBUSY } }, "fatal: .*busy",
		},

		{"confinement", "AppArmor", nil, "ok: .*AppArmor"},
		{
			"confinement", "AppArmor complains",
			func(r *rig) { r.write("/sys/module/apparmor/parameters/mode", "complain\n") }, "note: .*complain mode",
		},
		{
			"confinement", "AppArmor unused", func(r *rig) { r.daemon.SecurityModels = []string{"none", "dac"} },
			"note: AppArmor is on, but.*security_driver",
		},
		{
			"confinement", "none",
			func(r *rig) { r.daemon.SecurityModels = nil; r.remove("/sys/module/apparmor/parameters/enabled") },
			"note: neither",
		},
		{"confinement", "SELinux", func(r *rig) { r.selinux("1", "virt_image_t", "0 0") }, "ok: .*SELinux"},
		{
			"confinement", "SELinux unused",
			func(r *rig) { r.selinux("1", "var_lib_t", "0 0"); r.daemon.SecurityModels = nil }, "note: SELinux is on, but",
		},
		{
			"confinement", "SELinux unlabelled", func(r *rig) { r.selinux("1", "var_lib_t", "0 0") },
			"problem: .*var_lib_t.*semanage fcontext",
		},
		{
			"confinement", "SELinux denies NFS", func(r *rig) { r.selinux("1", "nfs_t", "0 1") },
			"fatal: .*setsebool -P virt_use_nfs on",
		},
		{"confinement", "SELinux allows NFS", func(r *rig) { r.selinux("1", "nfs_t", "1 1") }, "ok: .*SELinux"},
		{
			"confinement", "SELinux permissive", func(r *rig) { r.selinux("0", "nfs_t", "0 0") },
			"note: .*permissive.*\nnote: .*virt_use_nfs",
		},

		{"qemu-account", "sound", nil, "ok: .*reaches the disks"},
		{"qemu-account", "root", func(r *rig) { r.daemon.QEMU.UID = 0 }, "note: QEMU runs as root"},
		{
			"qemu-account", "a closed directory",
			func(r *rig) { r.instancesUnder(0o750, 0) }, "fatal: .*chmod o\\+x /.*/above`",
		},
		{"qemu-account", "open to its group", func(r *rig) { r.instancesUnder(0o750, qemuUser) }, "ok: "},
		{
			"qemu-account", "static ownership", func(r *rig) { r.write("/etc/libvirt/qemu.conf", "dynamic_ownership = 0\n") },
			"problem: dynamic_ownership is off",
		},
		{
			"qemu-account", "that in a comment",
			func(r *rig) { r.write("/etc/libvirt/qemu.conf", "#dynamic_ownership = 0\n") }, "ok: ",
		},

		{"ownership", "sound", nil, "ok: root can make files"},
		{"ownership", "squashed", func(r *rig) { r.squash(0o755) }, "fatal: root may not make a file.*no_root_squash"},
		{
			"ownership", "squashed and open to all", func(r *rig) { r.squash(0o777) },
			"fatal: root may not hand a file.*no_root_squash",
		},
		{
			"ownership", "squashed, with no libvirt",
			func(r *rig) { r.daemon = nil; r.squash(0o777) }, "fatal: root may not hand a file",
		},

		{"space", "sound", nil, "ok: .*100 GiB free of 200 GiB"},
		{"space", "tight", func(r *rig) { r.free(5<<30, 200<<30) }, "note: .*5.0 GiB free"},
		{"space", "full", func(r *rig) { r.free(100<<20, 200<<30) }, "problem: .*100 MiB free"},

		{
			"bridges", "sound",
			func(r *rig) { r.cfg.Network.Flat = []config.FlatNetwork{{Name: "lan", Bridge: "br0"}} }, "ok: .*br0",
		},
		{
			"bridges", "missing", func(r *rig) { r.cfg.Network.Flat = []config.FlatNetwork{{Name: "dmz", Bridge: "br1"}} },
			"problem: the bridge br1 is missing.*dmz",
		},
		{
			"bridges", "none", func(r *rig) { r.bridgeNames = func() ([]string, error) { return nil, nil } },
			"problem: there is no bridge",
		},
		{
			"bridges", "none needed",
			func(r *rig) { r.bridgeNames, r.cfg.Libvirt.Networking = nil, "user" }, "ok: none is needed",
		},

		{"clock", "sound", nil, "ok: the clock is synchronised"},
		{
			"clock", "free running", func(r *rig) { r.synchronised = func() (bool, error) { return false, nil } },
			"note: .*not synchronised",
		},
		{"clock", "behind", func(r *rig) { r.apiClock(90 * time.Second) }, "problem: the clock is 1m[23].s behind"},
		{"clock", "ahead", func(r *rig) { r.apiClock(-90 * time.Second) }, "problem: the clock is 1m[23].s ahead of"},

		{"libvirt-guests", "Debian's defaults", nil, "ok: the service shuts guests down"},
		{"libvirt-guests", "Debian set to start",
			func(r *rig) { r.write("/etc/default/libvirt-guests", "#ON_BOOT=ignore\n ON_BOOT='start' # yes\n") },
			"problem: .*evacuated.*ON_BOOT=ignore in /etc/default/libvirt-guests"},
		{
			"libvirt-guests", "upstream's defaults", func(r *rig) { r.upstreamGuests("") },
			"problem: .*ON_BOOT=ignore in /etc/sysconfig/.*\nproblem: .*ON_SHUTDOWN=shutdown",
		},
		{
			"libvirt-guests", "upstream mended",
			func(r *rig) { r.upstreamGuests("ON_BOOT=ignore\nexport ON_SHUTDOWN=shutdown\n") }, "ok: ",
		},
		{
			"libvirt-guests", "disabled", func(r *rig) { r.upstreamGuests(""); r.remove(guestsEnabled) },
			"ok: the service is not enabled",
		},
		{"libvirt-guests", "a private daemon", func(r *rig) { r.upstreamGuests(""); r.system = false }, "ok: "},

		{"programs", "sound", nil, "ok: qemu-img"},
		{
			"programs", "missing", func(r *rig) { r.t.Setenv("PATH", r.root) },
			"fatal: qemu-img is not installed.*qemu-utils\nproblem: qemu-nbd .*\nproblem: qemu-io .*\nproblem: cp ",
		},
	} {
		t.Run(c.check+"/"+c.name, func(t *testing.T) {
			if os.Geteuid() != 0 && (c.check == "ownership" || c.check == "qemu-account") {
				t.Skip("only root can act as another account")
			}
			r := newRig(t)
			if c.arrange != nil {
				c.arrange(r)
			}
			run := checks[slices.IndexFunc(checks, func(k check) bool { return k.name == c.check })].run
			assert.Regexp(t, "^"+c.want+".*$", formatFindings(t, run(r.host)))
			left, _ := filepath.Glob(filepath.Join(r.cfg.Compute.StatePath, virt.ProbePrefix+"*"))
			assert.Empty(t, left)
		})
	}
}

func findingsOf(check string, findings []virt.Finding) []virt.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f virt.Finding) bool { return f.Check != check })
}

func TestACheckThatHangsIsReportedAndNotBegunAgain(t *testing.T) {
	r, mounted := newRig(t), make(chan struct{})
	var calls atomic.Int64
	measure := r.statfs
	r.statfs = func(path string, stat *unix.Statfs_t) error {
		calls.Add(1)
		<-mounted
		return measure(path, stat)
	}
	c := New(r.cfg, 200*time.Millisecond)
	c.host = r.host
	for range 3 {
		assert.Regexp(t, "^problem: the check did not end in 200ms -> look for a mount",
			formatFindings(t, findingsOf("space", c.CheckDisks(t.Context()))))
	}
	assert.LessOrEqual(t, calls.Load(), int64(1))
	close(mounted)
	c.timeout = time.Minute
	assert.Regexp(t, "^ok: ", formatFindings(t, findingsOf("space", c.CheckDisks(t.Context()))))
}

func TestARealDaemonThatIsMissingThenSoundThenHung(t *testing.T) {
	cfg := newRig(t).cfg
	daemon, err := libvirtd.Prepare(services.TempDir(t), false)
	require.NoError(t, err)
	defer func() { assert.NoError(t, daemon.Unlink()) }()
	cfg.Libvirt.ConnectionURI, cfg.Libvirt.Networking = daemon.URI(), "user"
	c := New(cfg, 2*time.Minute)
	assert.Regexp(t, "^problem: libvirt does not answer at /.*/libvirt-sock.*systemctl enable",
		formatFindings(t, findingsOf("libvirt", c.CheckAll(t.Context()))))

	child, err := process.Start(daemon.Command())
	require.NoError(t, err)
	defer func() { _ = child.Stop(time.Second) }()
	var found []virt.Finding
	require.Eventually(t, func() bool {
		found = c.CheckAll(t.Context())
		return found[0].Level != virt.LevelProblem
	}, 3*time.Minute, 100*time.Millisecond)
	assert.Regexp(t, `^ok: libvirt \d+\.\d+\.\d+ answers`, formatFindings(t, found[:1]))
	assert.NotRegexp(t, "(?m)^(problem|fatal)|not checked", formatFindings(t, found),
		"the hosts of `ferry dev` have no problem")

	require.NoError(t, syscall.Kill(child.PID(), syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(child.PID(), syscall.SIGCONT) }()
	c.timeout = 300 * time.Millisecond
	assert.Regexp(t, "^problem: libvirt at .* has not answered in 300ms",
		formatFindings(t, findingsOf("libvirt", c.CheckAll(t.Context()))))

	assert.Regexp(t, "^note: libvirt 8.10.0 .* older than 9.0",
		formatFindings(t, versionFindings(hostinfo.Daemon{Version: 8_010_000})))
}
