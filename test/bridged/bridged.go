// Package bridged runs a `ferry dev` whose guests are plugged into a bridge, in a network namespace that has
// no way out. Not for import by other programs.
package bridged

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// Bridge is the name of the guests' bridge.
const Bridge = "guests"

// Main builds the guests, which needs the real network, and then runs the tests without it.
func Main(m *testing.M, workloads ...guest.Workload) {
	for _, workload := range workloads {
		if _, err := guest.Image(context.Background(), workload, os.Stderr); err != nil {
			log.Fatal(err)
		}
	}
	if services.Isolated() {
		_, err := process.Run(context.Background(), "sh", "-ec", "ip link set lo up; ip link add "+Bridge+
			" up address 52:54:00:00:00:fe type bridge; ip address add 198.19.0.1/15 dev "+Bridge)
		if err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNET|syscall.CLONE_NEWNS))
}

// Cloud has two hosts, and the flavor "small".
type Cloud struct {
	T     *testing.T
	Admin apitest.User
	// DevPID is the process of `ferry dev`.
	DevPID       int
	dir, program string
}

// Start runs program as `ferry dev` until the test ends.
func Start(t *testing.T, program string, flags ...string) *Cloud {
	c, address := &Cloud{T: t, dir: t.TempDir(), program: program}, "127.0.0.1:"+services.FreePort(t)
	cmd := exec.Command(program, "dev", "--listen", address, "--dir", c.dir, "--hosts", "2", "--set", "log.level=warn",
		"--set", `network.flat=[{name = "lan", bridge = "`+Bridge+`", cidr = "198.18.0.0/16"}]`)
	cmd.Args, cmd.Stderr = append(cmd.Args, flags...), t.Output()
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	c.DevPID = dev.PID()
	t.Cleanup(func() { assert.NoError(t, dev.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool { _, err := os.Stat(c.Path("openrc")); return err == nil })
	c.Admin = apitest.Login(t, "http://"+address, "admin", c.Read("admin-password"))
	c.Admin.NewFlavor("small", `"vcpus": 1, "ram": 128, "disk": 8`)
	return c
}

// Path is the path of a file in the cloud's directory.
func (c *Cloud) Path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

// Read returns the text of a file in the cloud's directory.
func (c *Cloud) Read(parts ...string) string {
	content, err := os.ReadFile(c.Path(parts...))
	require.NoError(c.T, err)
	return strings.TrimSpace(string(content))
}

// PID reads a pid file in the cloud's directory.
func (c *Cloud) PID(parts ...string) int {
	pid, err := strconv.Atoi(c.Read(parts...))
	require.NoError(c.T, err)
	return pid
}

// Run runs a program that must succeed.
func (c *Cloud) Run(program string, args ...string) string {
	c.T.Helper()
	output, err := process.Run(context.WithoutCancel(c.T.Context()), program, args...)
	require.NoError(c.T, err, output)
	return strings.TrimSpace(output)
}

// Ferry runs an operator's command, which must succeed.
func (c *Cloud) Ferry(args ...string) string {
	c.T.Helper()
	return c.Run("sh", append([]string{"-c", `. "$0" && exec "$@"`, c.Path("openrc"), c.program}, args...)...)
}

// URI is the address of a host's libvirtd.
func (c *Cloud) URI(host string) string { return c.Read("run", host+".uri") }

// Virsh runs virsh on a host.
func (c *Cloud) Virsh(host string, args ...string) string {
	c.T.Helper()
	return c.Run("virsh", append([]string{"-q", "-c", c.URI(host)}, args...)...)
}

// Boot creates a server on host1, and waits until its guest is at work.
func (c *Cloud) Boot(workload guest.Workload) apitest.Server { return c.BootAs(workload, "small") }

// BootAs is Boot with another flavor.
func (c *Cloud) BootAs(workload guest.Workload, flavor string) apitest.Server {
	path, err := guest.Image(c.T.Context(), workload, c.T.Output())
	require.NoError(c.T, err)
	image, err := os.ReadFile(path)
	require.NoError(c.T, err)
	body := apitest.JSONf(
		`{"server": {"name": "guest", "flavorRef": %s, "imageRef": %s, "networks": "auto", "host": "host1"}}`,
		flavor, c.Admin.NewImage("qcow2", image))
	s := apitest.Server{User: c.Admin, ID: c.Admin.Post("servers", body).Want(http.StatusAccepted).Text("server/id")}
	s.Settles("ACTIVE")
	Booted(s)
	return s
}

// Booted waits for the guest's report, which must say that its data is intact.
func Booted(s apitest.Server) guest.Report {
	s.T.Helper()
	report, err := guest.Await(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(s.T, err)
	require.Equal(s.T, "ok", report.Data)
	return report
}

// Address is where a server's guest answers.
func Address(s apitest.Server) netip.Addr {
	mac, err := net.ParseMAC(s.Show().Text("addresses/lan/0/OS-EXT-IPS-MAC:mac_addr"))
	require.NoError(s.T, err)
	return guest.Address(mac)
}

// Dial connects to a port of a server's guest, until the test ends.
func Dial(s apitest.Server, port int) net.Conn {
	conn, err := net.DialTimeout("tcp", fmt.Sprint(Address(s), ":", port), time.Minute)
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Uses waits until the guest says that it has these processors, and this much more memory than at its boot.
func Uses(s apitest.Server, cpus, addedMiB int) {
	s.T.Helper()
	memory := Booted(s).MemoryMiB + addedMiB
	_, err := guest.AwaitSize(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil },
		func(size guest.Size) bool { return size.CPUs == cpus && size.MemoryMiB == memory })
	require.NoError(s.T, err)
}
