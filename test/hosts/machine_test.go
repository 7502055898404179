//go:build hosts

package hosts_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/manual"
)

// waitTimeout is long because these tests do not measure speed. It only ends a test that would hang.
const waitTimeout = 10 * time.Minute

// until polls slowly, because each poll costs an emulated machine much more than it costs the test.
func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(time.Second) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// native runs a program outside the machines, in their network.
func native(t *testing.T, command ...string) string {
	t.Helper()
	output, err := process.Run(context.Background(), command[0], command[1:]...)
	require.NoError(t, err, output)
	return output
}

// machine is a controller or a host. Its state is in dir, so that a later run can take it over.
type machine struct {
	t         *testing.T
	name, dir string
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) image() string {
	return cmp.Or(os.Getenv("FERRY_TEST_IMAGE_"+m.name), os.Getenv("FERRY_TEST_IMAGE"))
}

// create makes the machine's disk and its ports on the bridges.
func (m *machine) create() {
	require.NoError(m.t, os.MkdirAll(m.dir, 0o755))
	native(m.t, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b",
		filepath.Join(m.image(), "root.img"), m.path("disk"))
	for tap, bridge := range map[string]string{m.name: "site", m.name + "-out": "provider"} {
		native(m.t, "ip", "tuntap", "add", tap, "mode", "tap")
		native(m.t, "ip", "link", "set", tap, "up", "master", bridge)
	}
}

// pid returns the PID of the machine's QEMU, or 0 if the machine is off.
func (m *machine) pid() int {
	text, _ := os.ReadFile(m.path("pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if !strings.Contains(string(command), m.path("pid")) {
		return 0
	}
	return pid
}

// powerOn starts the machine's QEMU, and does not wait for the boot.
func (m *machine) powerOn() {
	image, address := m.image(), manual.Addresses[m.name]
	// At this log level AppArmor's denials reach the console log, which survives a power cut. Rate limiting is
	// off so that none is dropped.
	kernel := "root=/dev/vda rw console=ttyS0 loglevel=6 sysctl.kernel.printk_ratelimit=0 net.ifnames=0 mitigations=off no_timer_check cryptomgr.notests " +
		"systemd.show_status=error systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600 " +
		"systemd.hostname=" + m.name + " systemd.setenv=ADDRESS=" + address
	// With the CPU model "max", KVM works inside the machine. It has one vCPU, because with two QEMU 7.2
	// sometimes hangs the machine or its guest.
	cmd := exec.Command("qemu-system-x86_64", "-nodefaults",
		"-display", "none", "-accel", "tcg", "-cpu", "max", "-m", "2048",
		"-kernel", filepath.Join(image, "vmlinuz"), "-initrd", filepath.Join(image, "initrd"), "-append", kernel,
		"-chardev", "file,id=console,append=on,path="+m.path("console"),
		"-serial", "chardev:console", "-pidfile", m.path("pid"),
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file="+m.path("disk"), "-device", "virtio-rng-pci")
	for i, tap := range []string{m.name, m.name + "-out"} {
		cmd.Args = append(cmd.Args, "-nic",
			fmt.Sprintf("tap,script=no,downscript=no,model=virtio-net-pci,ifname=%s,mac=52:54:00:00:%02x:%02x",
				tap, i, net.ParseIP(address).To4()[3]))
	}
	if keep != "" {
		native(m.t, append(cmd.Args, "-daemonize")...)
		return
	}
	// Linux divides CPU time between sessions (autogroups), so each machine gets its own session.
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	_, err := process.Start(cmd)
	require.NoError(m.t, err)
	until(m.t, m.name+"'s QEMU runs", func() bool { return m.pid() != 0 })
}

// awaitBoot waits until systemd has started all that it will.
func (m *machine) awaitBoot() {
	m.t.Helper()
	until(m.t, m.name+" answers", func() bool {
		require.NotZero(m.t, m.pid(), "%s is off", m.name)
		_, err := m.try("true")
		return err == nil
	})
	require.Equal(m.t, "running", m.run("systemctl is-system-running --wait || systemctl --failed"))
}

// cutPower loses whatever the machine has not written to its disk.
func (m *machine) cutPower() {
	pid := m.pid()
	require.NotZero(m.t, pid, "%s is off", m.name)
	require.NoError(m.t, syscall.Kill(pid, syscall.SIGKILL))
	until(m.t, m.name+" is off", func() bool { return m.pid() == 0 })
}

var exitLine = regexp.MustCompile(`exit status (\d+)\n$`)

// pipe runs a script as root in /root, and returns its output and its errors together.
func (m *machine) pipe(input, script string) (string, error) {
	conn, err := net.DialTimeout("tcp", manual.Addresses[m.name]+":2323", 30*time.Second)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(2 * waitTimeout))
	_, err = fmt.Fprintf(conn, "cd; bash -ec '%s'; echo \"exit status $?\"; exit\n%s",
		strings.ReplaceAll(script, `'`, `'\''`), input)
	if err := errors.Join(err, conn.(*net.TCPConn).CloseWrite()); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	exit := exitLine.FindSubmatch(reply)
	if exit == nil {
		return string(reply), errors.Join(errors.New("the script was cut off"), err)
	}
	if string(exit[1]) != "0" {
		err = fmt.Errorf("exit status %s", exit[1])
	}
	return strings.TrimSpace(string(reply[:len(reply)-len(exit[0])])), err
}

func (m *machine) try(script string) (string, error) { return m.pipe("", script) }

func (m *machine) feed(input, script string) string {
	m.t.Helper()
	output, err := m.pipe(input, script)
	require.NoError(m.t, err, "on %s:\n%s\n%s", m.name, script, output)
	return output
}

func (m *machine) run(script string) string {
	m.t.Helper()
	return m.feed("", script)
}

// atEnd runs a script when the test ends, even if it has failed.
func (m *machine) atEnd(script string) {
	m.t.Cleanup(func() {
		if m.pid() == 0 {
			m.powerOn()
			m.awaitBoot()
		}
		m.run(script)
	})
}

// upload copies the local files that match the pattern to the machine's /root.
func (m *machine) upload(pattern string) {
	paths, err := filepath.Glob(pattern)
	require.NoError(m.t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(m.t, err)
		m.feed(string(content), "cat > "+filepath.Base(path))
	}
}

// set restarts the agent with settings such as FERRY_TRANSFER__PRECOPY=false, until the test ends.
func (m *machine) set(variables ...string) {
	m.atEnd("rm -f /etc/default/ferry; " + restartAgent)
	m.feed(strings.Join(variables, "\n"), "cat > /etc/default/ferry; sync; "+restartAgent)
}

// hook has libvirt run a script at each start and stop of a guest, until the test ends.
func (m *machine) hook(script string) {
	const path = "/etc/libvirt/hooks/qemu"
	m.atEnd("rm -f " + path)
	m.feed("#!/bin/sh\n"+script,
		"install -D /dev/null "+path+"; cat > "+path+"; systemctl restart libvirtd; virsh version")
}

const restartAgent = "systemctl restart ferry-compute; " + awaitReady + "9775/readyz"

// awaitReady is a command that waits for a role to be ready. The caller appends the port and the path.
const awaitReady = "curl -fsS --no-progress-meter --retry 300 --retry-delay 1 --retry-all-errors http://127.0.0.1:"

var denialLine = regexp.MustCompile(`.*apparmor="DENIED".*\n`)

// denials returns the lines that AppArmor has logged since the last call.
func (m *machine) denials() []string {
	console, err := os.ReadFile(m.path("console"))
	require.NoError(m.t, err)
	all := denialLine.FindAllString(string(console), -1)
	seen, _ := os.ReadFile(m.path("denials"))
	require.NoError(m.t, os.WriteFile(m.path("denials"), []byte(strings.Join(all, "")), 0o600))
	return all[strings.Count(string(seen), "\n"):]
}
