// These tests run the ferry binary from outside, with real guests under libvirt and QEMU.
package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// TestMain acts as the ferry command when FERRY_TEST_AS_MAIN is set, so the race detector watches every role.
func TestMain(m *testing.M) {
	if os.Getenv("FERRY_TEST_AS_MAIN") != "" {
		cli.Main()
	}
	flag.Parse()
	if testing.Short() {
		return // Every test here runs the clients, the servers or real guests.
	}
	os.Exit(m.Run())
}

// lockedBuffer can be read while a process writes to it.
type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// cleanEnv keeps the credentials of whoever runs the tests away from them.
func cleanEnv(more ...string) (env []string) {
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "OS_") {
			env = append(env, variable)
		}
	}
	return append(append(env, "FERRY_TEST_AS_MAIN=1", "GORACE=atexit_sleep_ms=0"), more...)
}

func ferryCommand(t *testing.T, args ...string) *exec.Cmd {
	program, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(program, args...)
	cmd.Env = cleanEnv()
	return cmd
}

// cloud is a `ferry dev`.
type cloud struct {
	t     *testing.T
	dir   string
	flags []string
	// env is added to the environment of `ferry dev`.
	env []string
	// wrapper, if set, is a command through which `ferry dev` is run.
	wrapper []string
	// program, if set, is another build of ferry that runs it.
	program string
	log     lockedBuffer
	child   *process.Child
	admin   apitest.User
}

func startCloud(t *testing.T, flags ...string) *cloud {
	// The directory's name exposes any socket path, shell command or XML that is built without care.
	c := newCloud(t, `it's a <long> & "odd", directory`, flags...)
	c.start()
	return c
}

func newCloud(t *testing.T, dirName string, flags ...string) *cloud {
	c := &cloud{t: t, dir: filepath.Join(t.TempDir(), dirName), flags: flags}
	t.Cleanup(func() {
		c.stop()
		if t.Failed() {
			t.Log(c.log.String())
		}
	})
	return c
}

func (c *cloud) spawn() {
	cmd := ferryCommand(c.t,
		append([]string{"dev", "--dir", c.dir, "--listen", "127.0.0.1:0", "--set", "conductor.service_down_time=60s"},
			c.flags...)...)
	if c.program != "" {
		cmd = exec.Command(c.program, cmd.Args[1:]...)
	} else {
		cmd.Args = append(cmd.Args, "--set", "api.password_hash_rounds=4") // Each command logs in.
	}
	if c.wrapper != nil {
		cmd = exec.Command(c.wrapper[0], slices.Concat(c.wrapper[1:], cmd.Args)...)
	}
	cmd.Stdout, cmd.Stderr, cmd.Env = &c.log, &c.log, cleanEnv(c.env...)
	starts := strings.Count(c.log.String(), "Ferry is ready")
	child, err := process.Start(cmd)
	require.NoError(c.t, err)
	c.child = child
	apitest.Until(c.t, "the cloud is ready", func() bool {
		select {
		case <-child.Done():
			c.t.Fatal("ferry dev exited")
		default:
		}
		return strings.Count(c.log.String(), "Ferry is ready") > starts
	})
}

func (c *cloud) start() {
	c.spawn()
	login := strings.Fields(c.run("sh", "-c", `echo "${OS_AUTH_URL%/identity/v3}" "$OS_USERNAME" "$OS_PASSWORD"`))
	c.admin = apitest.Login(c.t, login[0], login[1], login[2])
}

func (c *cloud) stop() {
	if c.child != nil {
		assert.NoError(c.t, c.child.Stop(2*time.Minute), "ferry dev exits cleanly on SIGTERM")
	}
	assert.NotContains(c.t, c.log.String(), "DATA RACE")
	assert.Empty(c.t, processesUsing(filepath.Dir(c.dir)), "no QEMU and no role is left")
}

func processesUsing(dir string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		line, _ := os.ReadFile(path)
		if bytes.Contains(line, []byte(dir)) {
			found = append(found, string(line))
		}
	}
	return found
}

// command runs a program after `source openrc`.
func (c *cloud) command(program string, args ...string) *exec.Cmd {
	if program == "ferry" {
		program = ferryCommand(c.t).Path
	}
	cmd := exec.Command("sh",
		append([]string{"-c", `. "$0" && exec "$@"`, filepath.Join(c.dir, "openrc"), program}, args...)...)
	cmd.Env = cleanEnv()
	return cmd
}

func (c *cloud) try(program string, args ...string) (string, error) {
	output, err := process.Output(c.command(program, args...))
	return strings.TrimSpace(output), err
}

func (c *cloud) run(program string, args ...string) string {
	c.t.Helper()
	output, err := c.try(program, args...)
	require.NoError(c.t, err, output)
	return output
}

func (c *cloud) read(parts ...string) string {
	content, err := os.ReadFile(filepath.Join(c.dir, filepath.Join(parts...)))
	require.NoError(c.t, err)
	return strings.TrimSpace(string(content))
}

func (c *cloud) virsh(host string, args ...string) string {
	return c.run("virsh", append([]string{"-q", "-c", c.read("run", host+".uri")}, args...)...)
}

func guestImage(t *testing.T) string {
	path, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	return path
}

// addGuest uploads the small guest in a format, and adds the flavors small and large.
func (c *cloud) addGuest(format string) (imageID string) {
	path := filepath.Join(c.t.TempDir(), "guest")
	c.run("qemu-img", "convert", "-f", "qcow2", "-O", format, guestImage(c.t), path)
	content, err := os.ReadFile(path)
	require.NoError(c.t, err)
	c.addFlavors()
	return c.admin.NewImage(format, content)
}

func (c *cloud) addFlavors() {
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 128, "disk": 1`)
	c.admin.NewFlavor("large", `"vcpus": 2, "ram": 256, "disk": 2`)
}

// booted waits for the guest's report, which must say that its data is intact.
func booted(s apitest.Server) guest.Report {
	s.T.Helper()
	report, err := guest.Await(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(s.T, err)
	require.Equal(s.T, "ok", report.Data)
	return report
}

// layer is a file of a disk's chain, as qemu-img sees it.
type layer struct {
	Filename, Format string
	Size             int64 `json:"virtual-size"`
}

// chain lists the files of a domain's root disk, from the top down.
func (c *cloud) chain(host string, s apitest.Server) (layers []layer) {
	top := regexp.MustCompile(`vda\s+(.+)`).FindStringSubmatch(c.virsh(host, "domblklist", s.ID))
	require.NotNil(c.t, top, "no root disk")
	require.NoError(c.t,
		json.Unmarshal([]byte(c.run("qemu-img", "info", "-U", "--backing-chain", "--output=json", top[1])), &layers))
	return layers
}

// runsOnOneOverlay checks that the guest writes to an overlay on this host's own base, and that no other
// layer is left.
func (c *cloud) runsOnOneOverlay(host string, s apitest.Server) {
	c.t.Helper()
	assert.Equal(c.t, "running", c.virsh(host, "domstate", s.ID))
	chain := c.chain(host, s)
	require.Len(c.t, chain, 2)
	assert.Equal(c.t, filepath.Join(c.dir, "hosts", host, "state", "bases"), filepath.Dir(chain[1].Filename))
	assert.Equal(c.t, strings.TrimSuffix(filepath.Base(chain[1].Filename), ".img"),
		strings.Fields(c.run("sha256sum", chain[1].Filename))[0],
		"the base has never been written")
	layers, _ := filepath.Glob(filepath.Join(filepath.Dir(chain[0].Filename), "root*"))
	assert.Len(c.t, layers, 1)
}

func (c *cloud) isEmpty(host string) {
	c.t.Helper()
	assert.Empty(c.t, c.virsh(host, "list", "--all", "--uuid"))
	dirs, err := os.ReadDir(filepath.Join(c.dir, "hosts", host, "state", "instances"))
	require.NoError(c.t, err)
	assert.Empty(c.t, dirs)
	assert.Equal(c.t, "0", c.admin.Get("/ferry/v1/hosts/"+host).Text("host/ram_mib/used"))
}

// lastWriteOn is the last write that the guest announced before it left a host.
func (c *cloud) lastWriteOn(host string, s apitest.Server) int {
	console, err := os.ReadFile(filepath.Join(filepath.Dir(c.chain(host, s)[0].Filename), "console.log"))
	require.NoError(c.t, err)
	require.Contains(c.t, string(console), "DOWN", fmt.Sprintf("the guest shut down cleanly on %s", host))
	return guest.LastWrite(string(console))
}

func mariaDB(t *testing.T) string  { return services.StartMariaDB(t).NewDatabase(t) }
func rabbitMQ(t *testing.T) string { return services.StartRabbitMQ(t).URL() }

// signal sends a signal to the process that has a pid file in the cloud's directory. Under --split each role
// has one, and `ferry dev` restarts a role that dies.
func (c *cloud) signal(role string, signal syscall.Signal) {
	pid, err := strconv.Atoi(c.read("run", role+".pid"))
	require.NoError(c.t, err)
	require.NoError(c.t, syscall.Kill(pid, signal))
}
