// These tests run each example through a ferry binary, as a user would.
package examples_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// asFerry is the variable that makes the test binary run as the stock ferry command, which saves building it.
const asFerry = "FERRY_EXAMPLES_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asFerry) != "" {
		cli.Main()
	}
	os.Exit(m.Run())
}

func run(t *testing.T, dir string, command ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), asFerry+"=1", "GOWORK=off", "GORACE=atexit_sleep_ms=0")
	return process.Output(cmd)
}

// buildOutside builds the Go example in a module of its own, where Ferry's internal packages are out of reach.
func buildOutside(t *testing.T) string {
	const ferry = "github.com/ferry/ferry"
	dir := t.TempDir()
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	for _, file := range []string{"go-plugin/main.go", "../go.mod", "../go.sum"} {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), content, 0o600))
	}
	_, err = run(t, dir, "go", "mod", "edit", "-module=example.com/mine",
		"-require="+ferry+"@v0.0.0", "-replace="+ferry+"="+root)
	require.NoError(t, err)
	// With this test's own flags, the packages come from the build cache.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	_, err = run(t, dir, "go", "build", "-race="+strconv.FormatBool(race),
		"-buildvcs=false", "-ldflags=-s -w", "-o", "ferry")
	require.NoError(t, err)
	return filepath.Join(dir, "ferry")
}

func TestTheExamples(t *testing.T) {
	services.Need(t, "Python and a second build of Ferry")
	outside := buildOutside(t)
	stock, err := os.Executable()
	require.NoError(t, err)
	simulate := func(t *testing.T, dir, binary string, flags ...string) (string, error) {
		return run(t, dir, append([]string{binary, "scheduler", "simulate", "../cases.json"}, flags...)...)
	}
	const results = `{"name":"a GPU flavor","passed":["gpu1","gpu2"],"weights":{"gpu1":1,"gpu2":1.75},"order":["gpu2","gpu1"]}
{"name":"a plain flavor","passed":["plain"],"weights":{"plain":0},"order":["plain"]}
`
	for dir, command := range map[string][]string{
		"go-plugin":      {outside},
		"cel-plugin":     {stock, "--config", "ferry.toml"},
		"program-plugin": {stock, "--config", "ferry.toml"},
	} {
		t.Run(dir, func(t *testing.T) {
			out, err := simulate(t, dir, command[0], append(command[1:], "--format", "json", "--check", "--repeat", "3")...)
			require.NoError(t, err)
			assert.Equal(t, results, out)
			out, err = simulate(t, dir, command[0], command[1:]...)
			require.NoError(t, err)
			assert.Contains(t, out, strings.Join([]string{
				"gpu2   weight 1.7500  ram 0.7500 (49152), gpu 1.0000 (2)",
				"gpu1   weight 1.0000  ram 1.0000 (65536), gpu 0.0000 (0)",
				"plain  gpu            is refused by gpu: GPU hosts and GPU flavors go only with each other",
				"gpu3   RamFilter      needs 8192 MiB of RAM, has 4096",
			}, "\n"))
		})
	}

	t.Run("without a plugin the cases end otherwise", func(t *testing.T) {
		_, err := simulate(t, "go-plugin", stock)
		require.NoError(t, err)
		_, err = simulate(t, "go-plugin", stock, "--check")
		assert.ErrorContains(t, err, "2 of 2 cases have another result than they expect")
	})

	t.Run("the scheduler knows the Go plugin's name", func(t *testing.T) {
		_, err := run(t, ".", outside, "serve", "scheduler", "--config",
			os.DevNull, "--set", "scheduler.enabled_filters=gpus")
		assert.ErrorContains(t, err, `unknown filter "gpus"; did you mean "gpu"?`)
	})

	t.Run("in a cloud", func(t *testing.T) { inACloud(t, outside) })
}

// startCloud runs ferry dev on three simulated hosts, and puts its openrc in the environment.
func startCloud(t *testing.T, binary string) apitest.User {
	dir := t.TempDir()
	cmd := exec.Command(binary, "dev", "--driver", "sim", "--dir", dir, "--listen",
		"127.0.0.1:0", "--set", "log.level=error", "--set", "conductor.service_down_time=5m")
	cmd.Stderr = t.Output()
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool {
		_, err := os.Stat(filepath.Join(dir, "openrc"))
		return err == nil
	})
	variables, err := run(t, dir, "env", "-i", "sh", "-c", ". ./openrc && env")
	require.NoError(t, err)
	t.Setenv("OS_CLOUD", "")
	for line := range strings.Lines(variables) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, value)
		}
	}
	return apitest.Login(t, strings.TrimSuffix(os.Getenv("OS_AUTH_URL"), "/identity/v3"),
		"admin", os.Getenv("OS_PASSWORD"))
}

func inACloud(t *testing.T, binary string) {
	admin := startCloud(t, binary)
	admin.NewImage("raw", []byte("any bytes"))
	admin.NewFlavor("tall", `"vcpus": 1, "ram": 20000, "disk": 20`)
	admin.Post("os-aggregates", `{"aggregate": {"name": "gpu"}}`).Want(http.StatusOK)
	admin.Post("os-aggregates/1/action", `{"add_host": {"host": "host1"}}`).Want(http.StatusOK)
	ferry := func(line string) (string, error) {
		return run(t, ".", "sh", "-c", `ferry() { "$0" "$@"; }; `+line, binary)
	}
	shows := func(line string, parts ...string) {
		t.Helper()
		out, err := ferry(line)
		require.NoError(t, err)
		for _, part := range parts {
			assert.Contains(t, strings.Join(strings.Fields(out), " "), part, line)
		}
	}
	const create = "ferry server create --image image --flavor m1.small "
	const refused = "host1 gpu is refused by gpu: GPU hosts and GPU flavors go only with each other"
	shows(create+"a --host host3", "Host host3")
	shows(create+"b --dry-run", "Destination host2", "host3 weight 0.8750 ram 0.8750 (14336), gpu 0.0000 (0)", refused)
	shows(create+"b --hint same_host=a --dry-run", "Destination host3", "host2 SameHostFilter")
	shows("ferry server migrate a --dry-run", "Destination host2", "host3 source is the server's current host", refused)

	out, err := ferry("ferry server resize a --flavor tall --dry-run")
	require.ErrorContains(t, err, "exit status 1: ferry: No valid host was found.")
	assert.Contains(t, out, "host2  RamFilter  needs 20000 MiB of RAM, has 16384")

	const simulate = " | ferry scheduler simulate - --format json"
	shows("ferry scheduler dump"+simulate, `"passed":["host2","host3"],"weights":{"host2":1,"host3":0.875}`)
	shows("ferry scheduler dump --server a"+simulate, `"order":["host2"]`)
	shows("ferry scheduler dump --server a --flavor m1.medium"+simulate, `"order":["host2","host3"]`)
	shows("ferry scheduler dump --image image --flavor tall"+simulate, `"order":[]`)

	admin.NewTenant("owner", "member")
	const asOwner = "export OS_USERNAME=owner OS_PROJECT_NAME=owner OS_PASSWORD=pw; "
	shows(asOwner+create+"c --dry-run", "Destination a host that fits HOSTS RESULT WHY 2 fit 1 gpu is refused by gpu")
	_, err = ferry(asOwner + "ferry scheduler dump")
	assert.ErrorContains(t, err, "HTTP 403")
}
