//go:build compat

// These tests install Ferry as its docs say, and need root.
package install_test

import (
	"context"
	"debug/elf"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

const checkout = "../../.."

// TestMain runs the tests in an empty network namespace.
func TestMain(m *testing.M) {
	if !services.Isolated() { // Building the image needs the network.
		if _, err := guest.Image(context.Background(), guest.Records, os.Stderr); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNET))
}

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := process.Output(cmd)
	require.NoError(t, err, output)
	return output
}

func only(t *testing.T, pattern ...string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	require.Len(t, paths, 1)
	return paths[0]
}

func loopback(t *testing.T) { run(t, "", nil, "ip", "link", "set", "lo", "up") }

func TestEachWayToInstallGivesAProgramThatRunsTheDemo(t *testing.T) {
	loopback(t)
	dir := t.TempDir()
	run(t, checkout, nil, "scripts/package", dir, "amd64", "arm64")
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		run(t, dir, nil, "dpkg-deb", "--extract", only(t, dir, "*_"+arch+".deb"), arch)
		run(t, dir, nil, "tar", "-xzf", only(t, dir, "*_"+arch+".tar.gz"))
		packaged := filepath.Join(dir, arch, "usr/bin/ferry")
		run(t, dir, nil, "cmp", packaged, only(t, dir, "*_linux_"+arch, "ferry"))
		program, err := elf.Open(packaged)
		require.NoError(t, err)
		assert.Equal(t, machine, program.Machine)
		assert.Nil(t, program.Section(".interp"), "it is static")
		require.NoError(t, program.Close())
	}
	packaged := filepath.Join(dir, "amd64/usr/bin/ferry")
	run(t, dir, nil, packaged, "config", "check", "--offline", "--config", "amd64/etc/ferry/ferry.toml")
	assert.Contains(t,
		run(t, dir, nil, "bash", "-c", ". amd64/usr/share/bash-completion/completions/ferry; complete -p ferry"),
		"__start_ferry")
	assert.Contains(t,
		run(t, dir, nil, "promtool", "check", "rules", "amd64/usr/share/doc/ferry/etc/alerts.yml"), "SUCCESS")

	// Git finds the module's URL in this checkout, and Go finds the other modules in its cache.
	commit := strings.TrimSpace(run(t, checkout, nil, "git", "rev-parse", "HEAD"))
	source := strings.TrimSpace(run(t, checkout, nil, "git", "rev-parse", "--show-toplevel"))
	cache := strings.TrimSpace(run(t, dir, nil, "go", "env", "GOMODCACHE"))
	const module = "github.com/ferry/ferry"
	run(t, dir, []string{
		"GOBIN=" + dir, "GOMODCACHE=" + filepath.Join(dir, "modules"), "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GOPROXY=file://" + cache + "/cache/download", "GONOPROXY=" + module, "GOSUMDB=off",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + source + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file",
	}, "go", "install", module+"/cmd/ferry@"+commit)

	for _, program := range []string{packaged, filepath.Join(dir, "ferry")} {
		assert.Regexp(t, `^ferry v\d+\.\d+\.\d+(\S+`+commit[:12]+`\S*)? \(go`, run(t, dir, nil, program, "version"))
		assert.Contains(t, run(t, dir, nil, program, "demo"), "The demo passed")
	}
}
