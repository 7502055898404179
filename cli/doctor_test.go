package cli

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/virt"
)

func TestDoctorHostNeedsNoCloudAndFailsOnAProblem(t *testing.T) {
	dir := t.TempDir()
	run := func(args ...string) (string, error) {
		var out strings.Builder
		cmd := root(nil)
		cmd.SetOut(&out)
		cmd.SetErr(io.Discard)
		cmd.SetArgs(append([]string{
			"doctor", "host", "--config", os.DevNull, "--set", "compute.host=host1",
			"--set", "compute.state_path=" + filepath.Join(dir, "state"),
			"--set", "libvirt.connection_uri=qemu:///system?socket=" + filepath.Join(dir, "none"),
			"--set", "images.url=http://127.0.0.1:0",
		}, args...))
		err := cmd.ExecuteContext(t.Context())
		return out.String(), err
	}
	out, err := run("--format", "json")
	require.Error(t, err)
	assert.Regexp(t, `^found \d problems? on host1$`, err.Error())
	var diagnosis struct {
		Problems int
		Findings []virt.Finding
	}
	require.NoError(t, json.Unmarshal([]byte(out), &diagnosis))
	assert.Positive(t, diagnosis.Problems)
	assert.Equal(t, "libvirt problem", diagnosis.Findings[0].Check+" "+string(diagnosis.Findings[0].Level))
	left, _ := os.ReadDir(dir)
	assert.Empty(t, left)

	out, err = run("--set", "compute.driver=sim")
	require.NoError(t, err)
	assert.Regexp(t, `^note +driver +this host is simulated.*\n +-> set compute.driver`, out)

	_, err = run("--config", filepath.Join(dir, "mistyped.toml"))
	assert.ErrorContains(t, err, "mistyped.toml")
}
