//go:build compat

// These tests point Debian's own OpenStack tools and services at `ferry dev`. `make compat` runs them.
package compat_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"text/template"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// python is the one that Debian's packages are installed for.
const python = "/usr/bin/python3"

var table struct {
	sync.Mutex
	rows []string
}

// TestMain acts as the ferry command when FERRY_TEST_AS_MAIN is set. Otherwise it runs the tests and prints a
// table of their results.
func TestMain(m *testing.M) {
	if os.Getenv("FERRY_TEST_AS_MAIN") != "" {
		cli.Main()
	}
	code := m.Run()
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(w, "\nCLIENT\tRESULT\tTOOK\tWHAT IT DID\n",
		strings.Join(slices.Sorted(slices.Values(table.rows)), ""), "\n")
	_ = w.Flush()
	os.Exit(code)
}

// row adds the test's outcome to the table when the test ends. Until then the test may change its description
// through the returned pointer.
func row(t *testing.T, client, what string) *string {
	began := time.Now()
	t.Cleanup(func() {
		result := "ok"
		if t.Failed() {
			result = "FAILED"
		}
		table.Lock()
		defer table.Unlock()
		table.rows = append(table.rows,
			fmt.Sprintf("%s\t%s\t%s\t%s\n", client, result, time.Since(began).Round(time.Second), what))
	})
	return &what
}

// command prepares a program that sees none of the credentials, the proxies or the home directory of whoever
// runs the tests.
func command(dir string, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + dir, "LANG=C.UTF-8"}, env...)
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := process.Output(cmd)
	require.NoError(t, err, "%s\n%s", cmd, output)
	return strings.TrimSpace(output)
}

// noise matches the log lines that report no problem, and the frames of Python's tracebacks.
var noise = regexp.MustCompile(`(?m)^(\s.*|.*(level=INFO|Warning: |application   |HTTP/1.1" [23]).*)\n`)

// serve runs a server until the test ends, and waits until it is ready. A failed test shows the end of its
// log.
func serve(t *testing.T, name string, cmd *exec.Cmd, ready func() bool) {
	t.Helper()
	log, err := os.Create(filepath.Join(cmd.Dir, name+".log"))
	require.NoError(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	child, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = child.Stop(time.Minute)
		assert.NoError(t, log.Close())
		if output, _ := os.ReadFile(log.Name()); t.Failed() {
			output = noise.ReplaceAll(output, nil)
			t.Logf("%s said:\n%s", name, output[max(len(output)-6000, 0):])
		}
	})
	apitest.Until(t, name+" is ready", func() bool {
		select {
		case <-child.Done():
			t.Fatalf("%s exited: %v", name, child.Wait())
		default:
		}
		return ready()
	})
}

// render fills in a template that lies beside the tests.
func render[Values any](t *testing.T, from, to string, values Values) {
	var text strings.Builder
	require.NoError(t, template.Must(template.ParseFiles(from)).Execute(&text, values))
	require.NoError(t, os.WriteFile(to, []byte(text.String()), 0o600))
}

// cloud is a `ferry dev`.
type cloud struct {
	dir, url, password string
	admin              apitest.User
}

// startFerry runs `ferry dev` on port. Its hosts are simulated unless the flags say otherwise.
func startFerry(t *testing.T, port string, flags ...string) *cloud {
	c := &cloud{dir: t.TempDir(), url: "http://127.0.0.1:" + port}
	program, err := os.Executable()
	require.NoError(t, err)
	// These tests load the machine heavily, and a late heartbeat must not mark a host as down.
	args := []string{
		"dev", "--dir", c.dir, "--listen", "127.0.0.1:" + port,
		"--driver", "sim", "--set", "conductor.service_down_time=120s",
	}
	serve(t, "ferry", command(c.dir, []string{"FERRY_TEST_AS_MAIN=1"}, program, append(args, flags...)...), func() bool {
		_, err := os.Stat(filepath.Join(c.dir, "openrc"))
		return err == nil
	})
	c.password = run(t, c.command("sh", "-c", `echo "$OS_PASSWORD"`))
	return c
}

func startCloud(t *testing.T, flags ...string) *cloud {
	c := startFerry(t, services.FreePort(t), flags...)
	c.admin = apitest.Login(t, c.url, "admin", c.password)
	return c
}

// command runs a program after `source openrc`.
func (c *cloud) command(program string, args ...string) *exec.Cmd {
	return command(c.dir, []string{"OS_COMPUTE_API_VERSION=2.84"}, "sh",
		append([]string{"-c", `. ./openrc && exec "$0" "$@"`, program}, args...)...)
}
