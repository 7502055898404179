package fleet_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fleet/rig"
)

// startDev runs `ferry dev` on simulated hosts, and points the operator's commands at it.
func startDev(t *testing.T, dir string, flags ...string) apitest.User {
	var log strings.Builder
	cmd := rig.Ferry(t, "",
		append([]string{
			"dev", "--driver", "sim", "--dir", dir, "--listen", "127.0.0.1:0", "--set",
			"fleet.deadline=10m", "--set", "conductor.service_down_time=60s",
		}, flags...)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	child, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		if !assert.NoError(t, child.Stop(time.Minute)) || t.Failed() {
			t.Log(log.String())
		}
	})
	apitest.Until(t, "the cloud is ready", func() bool {
		require.True(t, alive(strconv.Itoa(child.PID())), "ferry dev exited")
		_, err := os.Stat(filepath.Join(dir, "openrc"))
		return err == nil
	})
	environment, err := process.Output(exec.Command("env", "-i", "sh", "-c", `. "$0"/openrc; env`, dir))
	require.NoError(t, err)
	t.Setenv("OS_CLOUD", "")
	for line := range strings.Lines(environment) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if strings.HasPrefix(key, "OS_") || strings.HasPrefix(key, "FERRY_") {
			t.Setenv(key, value)
		}
	}

	// Each command logs in. At bcrypt's real cost that takes seconds under the race detector, so the password
	// gets a cheap hash.
	database, err := db.Open(t.Context(), "sqlite://"+filepath.Join(dir, "ferry.db"))
	require.NoError(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte(os.Getenv("OS_PASSWORD")), bcrypt.MinCost)
	require.NoError(t,
		cmp.Or(err, database.Read(t.Context()).
			Exec("UPDATE users SET password_hash = ?", string(hash)).Error, database.Close()))
	return apitest.Login(t, strings.TrimSuffix(os.Getenv("OS_AUTH_URL"), "/identity/v3"),
		"admin", os.Getenv("OS_PASSWORD"))
}

func TestFerryDev(t *testing.T) {
	c := &cluster{&rig.Cluster{T: t, Dir: t.TempDir()}}
	admin := startDev(t, filepath.Join(c.Dir, strings.Repeat("too long for a socket's path ", 4)),
		"--hosts", "2", "--zones", "2",
		"--set", "fleet.before_move=hook", "--set", "fleet.after_move=hook")

	assert.Equal(t, "host[1-2]: ok\n    True\n", c.must("run", "*", "test.ping"))
	assert.Equal(t, "host2: ok\n    True\n", c.must("run", "--zone", "zone2", "test.ping"))
	assert.Equal(t, "host1: ok\n    True\n", c.must("run", "--aggregate", "zone1", "test.ping"))
	assert.Equal(t, "host1: ok\n    True\n", c.must("run", "--local", "host1", "test.ping"))

	assert.Equal(t, "host[1-2]: ok\n    Debian\n", c.must("run", "-G", "os_family:Debian", "grains.get", "os_family"))
	c.refused("o minion matches", "run", "-C", "not G@os_family:Debian", "test.ping")
	c.refused(`No minion has the grain "os_famly"`, "run", "-C", "not G@os_famly:Debian", "test.ping")
	c.must("script", "add", "hook", c.write("hook", "cd '"+c.Dir+`'; echo "$FERRY_MINION_ID $*" >> runs
		[ ! -e "fail-$1" ] || { echo "no $1" >&2; exit 7; }; while [ -e "hold-$1" ]; do sleep 0.05; done`))
	s := admin.Boot("1", admin.NewImage("raw", []byte("any bytes")))
	from := s.Host()
	to := map[string]string{"host1": "host2", "host2": "host1"}[from]
	ran := func(where ...string) (lines string) {
		for _, at := range where {
			lines += fmt.Sprintln(at, s.ID, from, to)
		}
		return lines
	}
	migrate := func() {
		c.write("runs", "")
		s.As(admin.At("2.84")).Act(apitest.MigrateTo(to)).Want(http.StatusAccepted)
	}

	t.Log("a failing before script stops the move while the guest runs")
	c.write("fail-before", "")
	migrate()
	op := s.Settles("ACTIVE")
	assert.Contains(t, op.Text("failure"),
		"before_script on "+from+": script.run hook did not succeed on "+from+`: failed with exit code 7: "no before"`)
	assert.NotContains(t, op.Each("steps", "name"), "resize_instance")
	assert.Equal(t, ran(from+" before", from+" undone"), c.read("runs"))

	t.Log("cancelling the move kills the script")
	require.NoError(t, os.Rename(filepath.Join(c.Dir, "fail-before"), filepath.Join(c.Dir, "hold-before")))
	migrate()
	c.until("the script runs", func() bool { return c.runs() == 1 })
	c.must("move", "cancel", s.ID)
	assert.Regexp(t, ` admin +host\d +script.run hook .* 1 cancelled`,
		c.must("job", "list"), "a move's job is its user's")
	assert.Equal(t, ran(from+" before", from+" undone"), c.read("runs"))

	t.Log("a failing after script is shown, and the move stands")
	require.NoError(t, os.Rename(filepath.Join(c.Dir, "hold-before"), filepath.Join(c.Dir, "fail-after")))
	migrate()
	op = s.Settles("VERIFY_RESIZE")
	assert.Regexp(t, "before_script resize_instance finish_resize after_script$",
		strings.Join(op.Each("steps", "name"), " "))
	assert.Contains(t, c.must("move", "show", s.ID), `"no after"`)
	assert.Equal(t, ran(from+" before", to+" after"), c.read("runs"))
	c.must("server", "confirm", s.ID)

	t.Log("services and reboots reach only the host's own processes")
	assert.Equal(t, to+": ok\n", c.must("run", to, "service.restart", "ferry-compute"))
	assert.Equal(t, to+": ok\n", c.must("run", to, "service.restart", "ferry-minion"))
	assert.Contains(t, c.refused("1 failed", "run", to, "service.status", "sshd"), `has no service "sshd"`)
	boots := func(host string) string { return c.must("run", host, "grains.get", "boot_id") }
	rebooted, other, console := boots(to), boots(from), s.Console()
	assert.Equal(t, to+": ok\n    rebooted\n", c.must("run", to, "system.reboot"))
	assert.NotEqual(t, rebooted, boots(to))
	assert.Equal(t, other, boots(from))
	c.until("the guest has been started again", func() bool {
		reply := s.Act(`{"os-getConsoleOutput": {}}`)
		return reply.Status == http.StatusOK && s.Console() != console && s.Show().Text("status") == "ACTIVE"
	})

	t.Log("a hypervisor without a minion is named, not passed over in silence")
	c.must("key", "delete", from)
	reply := admin.Post("/ferry/v1/fleet/jobs", `{"target": "*", "function": "test.ping"}`).Want(http.StatusAccepted)
	assert.Equal(t, from, reply.Text("skipped/0"))
	assert.Equal(t, "online", reply.Text("minions/"+to))
}
