// These tests run each example as its reader would, with a binary.
package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/internal/process"
)

// asFerry makes the test binary be the stock command, which saves building that.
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
	_, err = run(t, dir, "go", "mod", "edit", "-module=example.com/mine", "-require="+ferry+"@v0.0.0", "-replace="+ferry+"="+root)
	require.NoError(t, err)
	// With this test's own flags, the packages come from the build cache.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	_, err = run(t, dir, "go", "build", "-race="+strconv.FormatBool(race), "-buildvcs=false", "-ldflags=-s -w", "-o", "ferry")
	require.NoError(t, err)
	return filepath.Join(dir, "ferry")
}

func TestTheExamples(t *testing.T) {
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
		"go-plugin": {outside}, "cel-plugin": {stock, "--config", "ferry.toml"}, "program-plugin": {stock, "--config", "ferry.toml"},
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

	t.Run("the roles get the Go plugin", func(t *testing.T) {
		const misspelt, hint = "scheduler.enabled_filters=gpus", `unknown filter "gpus"; did you mean "gpu"?`
		_, err := run(t, ".", outside, "serve", "scheduler", "--config", os.DevNull, "--set", misspelt)
		require.ErrorContains(t, err, hint)
		_, err = run(t, ".", outside, "dev", "--driver", "sim", "--dir", t.TempDir(), "--listen", "127.0.0.1:0", "--set", misspelt)
		assert.ErrorContains(t, err, hint)
	})
}
