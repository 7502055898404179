//go:build bench

package fleet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/fleet/rig"
)

// Both are timed as whole commands, from start to exit, so Ferry's time includes logging in.
func TestAShellCommandAgainstAnsible(t *testing.T) {
	const (
		hosts, wanted = 50, 30.0
		command       = "uname -r && echo ran"
	)
	c := startCloud(t).NewCluster(t, "default")
	require.NoError(t, identity.New(c.DB, config.Default().API).Bootstrap(t.Context(), "pw"))
	require.NoError(t, c.DB.Read(t.Context()).Exec(
		"UPDATE users, (SELECT password_hash FROM users WHERE name = 'admin') AS admin SET users.password_hash = admin.password_hash").
		Error,
		"the operator's password gets the hash of a real one")
	c.Master.Spawn()
	var inventory strings.Builder
	for i := range hosts {
		m := c.NewMinion(fmt.Sprint("host", i+1))
		c.Accept(m)
		m.Spawn()
		fmt.Fprintln(&inventory, m.Name(), "ansible_connection=local ansible_python_interpreter=/usr/bin/python3")
	}
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "inventory"), []byte(inventory.String()), 0o600))
	c.Await("*", hosts, "online")

	ferry := median(15, func() {
		cmd := rig.Ferry(t, c.Program, "run", "*", "cmd.run", command)
		cmd.Env = append(cmd.Env, "OS_AUTH_URL="+c.URL+"/identity/v3",
			"OS_USERNAME=operator", "OS_PASSWORD=pw", "OS_PROJECT_NAME=operator")
		output, err := process.Output(cmd)
		require.NoError(t, err)
		require.Regexp(t, `^host\[1-50\]: ok\n.*\n    ran\n$`, output)
	})
	t.Logf("ferry run: %v", ferry.Round(time.Millisecond))

	for _, setup := range []struct {
		name string
		env  []string
	}{
		{"as Debian ships it", nil},
		{"with pipelining and 50 forks", []string{"ANSIBLE_PIPELINING=true", "ANSIBLE_FORKS=50"}},
	} {
		ansible := median(3, func() {
			cmd := exec.Command("ansible", "all", "-i", "inventory", "-m", "shell", "-a", command)
			cmd.Dir = c.Dir
			cmd.Env = append(setup.env, "PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8", "HOME="+c.Dir, "ANSIBLE_REMOTE_TMP="+c.Dir)
			output, err := process.Output(cmd)
			require.NoError(t, err)
			require.Equal(t, hosts, strings.Count(output, "\nran\n"))
		})
		ratio := float64(ansible) / float64(ferry)
		t.Logf("ansible %s: %v, which is %.1f times as long", setup.name, ansible.Round(time.Millisecond), ratio)
		assert.GreaterOrEqual(t, ratio, wanted, setup.name)
	}
}
