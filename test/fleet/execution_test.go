package fleet_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/fleet/protocol"
)

// processTree is a script that starts a child, a child in another session, an orphan in another session, and
// another such orphan with an empty environment. Each appends its PID to the file "pids".
const processTree = `note='echo $$ >> pids; exec sleep 1000'; trap '' TERM; sh -c "$note" & setsid sh -c "$note" > /dev/null 2>&1 &
	(setsid sh -c "$note" > /dev/null 2>&1 &); (env -i setsid sh -c "$note" &); echo begun; sh -c "$note"`

func treeKilled(c *cluster) {
	c.up(1)
	gone := func() bool { return !slices.ContainsFunc(strings.Fields(c.read("pids")), alive) }
	complete := func() bool { return len(strings.Fields(c.read("pids"))) == 5 }
	id := c.start(c.shell(processTree))
	c.until("the family has started", complete)
	assert.Contains(c.T, c.must("job", "cancel", id), "cancelled (it was cancelled while it ran)\n    begun\n")
	c.until("the cancelled family is gone", gone)

	request := c.shell(processTree)
	request.TimeoutSeconds, request.DeadlineSeconds = 0.15, 600
	for c.write("pids", ""); !complete(); { // on a busy machine the timeout may come before the last child
		c.write("pids", "")
		request.TimeoutSeconds *= 2
		require.Equal(c.T, "timed_out", statuses(c.wait(c.start(request))))
		c.until("the family that timed out is gone", gone)
	}
}

func daemonLeft(c *cluster) {
	c.up(1)
	result := c.wait(c.start(c.shell("(until [ -e gate ]; do sleep 0.05; done; echo late; echo >> runs) & seq 20000")))[0]
	assert.Equal(c.T, "ok", result.Status)
	assert.Equal(c.T, 20000, bytes.Count(result.Stdout, []byte("\n")))
	c.write("gate", "")
	c.until("the daemon has outlived its write", func() bool { return c.runs() == 1 })
}

func endlessOutput(c *cluster) {
	c.Master.Start()
	m := c.accepted(1, "minion.max_output=64KiB").Spawn()
	assert.JSONEq(c.T,
		`{"`+m.Name()+
			`": {"status": "ok", "exit_code": 0, "stdout": "\ufffd\u0000\u001b", "stdout_base64": "/wAb", "stderr": "é"}}`,
		c.must("run", "-f", "json", c.all(), "cmd.run", `printf '\377\0\33'; printf é >&2`))
	assert.Contains(c.T, c.must("run", "--live=false", c.all(), "cmd.run", `printf '\377\33[2J'`), `    \xff\x1b[2J`)

	before := m.MemoryKiB("VmHWM")
	id := c.start(c.shell("yes | head -c 256M; echo >> runs; while echo more; do sleep 0.05; done"))
	c.until("256 MiB have been printed, and the start of it shows", func() bool {
		return c.runs() == 1 && len(c.peek(id)[0].Stdout) == 64<<10
	})
	assert.Less(c.T, m.MemoryKiB("VmHWM")-before, 100<<10)
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))
	require.NoError(c.T, c.API.CancelJob(c.T.Context(), id))
	result := c.wait(id)[0]
	assert.True(c.T, result.Truncated)
	assert.Equal(c.T, strings.Repeat("y\n", 32<<10), string(result.Stdout))

	var streamed []byte
	_, err := c.API.WaitJob(c.T.Context(), c.start(c.shell("echo first; "+gated)), func(p client.JobProgress) {
		for _, piece := range p.Output {
			streamed = append(streamed[:piece.Start], piece.Data...)
			c.write("gate", "") // so the job cannot end unless its output came while it ran
		}
	})
	require.NoError(c.T, err)
	assert.Contains(c.T, string(streamed), "first\n")
}

func argumentsIntact(c *cluster) {
	c.up(1)
	c.must("script", "add", c.Name, c.write("script", "#!/bin/sh -e\nprintf '%s\\0' \"$@\"\n"))
	args := []string{
		"16:10", ">", "a: b", "two\nlines", "", " ", "$(id) `id` *", `'"\`, "key=value", "--flag", "é", "\xff\xfe",
	}
	var results map[string]struct {
		Stdout []byte `json:"stdout_base64"`
	}
	require.NoError(c.T,
		json.Unmarshal([]byte(c.must(append([]string{"run", "-f", "json", c.all(), "script.run", c.Name, "--"},
			args...)...)), &results))
	assert.Equal(c.T, strings.Join(args, "\x00")+"\x00", string(results[c.name(1)].Stdout))
}

func scriptVersions(c *cluster) {
	m := c.up(1)[0]
	output := func(ref string) string { return string(c.call("script.run", ref)[0].Stdout) }
	c.must("script", "add", c.Name, c.write("script", "echo one"))
	assert.Equal(c.T, "one\n", output(c.Name))
	for range 2 {
		assert.Regexp(c.T, c.Name+" +2 ", c.must("script", "add", c.Name, c.write("script", "echo two")))
	}
	assert.Equal(c.T, "two\none\n", output(c.Name)+output(c.Name+"@1"))
	assert.Equal(c.T, "echo one", c.must("script", "show", c.Name+"@1"))
	assert.Equal(c.T, 1, strings.Count(c.must("script", "list"), c.Name))
	assert.Equal(c.T, 2, strings.Count(c.must("script", "list", c.Name), c.Name))

	cached := filepath.Join(m.Config.Minion.StatePath, "scripts", protocol.Digest([]byte("echo two")))
	require.FileExists(c.T, cached)
	require.NoError(c.T, os.WriteFile(cached, []byte("echo spoilt"), 0o600))
	assert.Equal(c.T, "two\n", output(c.Name))

	m.Stop()
	c.Await(c.all(), 1, "offline")
	id := c.start(client.JobRequest{Function: "script.run", Args: []string{c.Name}})
	c.must("script", "add", c.Name, c.write("script", "echo three"))
	c.refused("still needs", "script", "delete", c.Name)
	m.Start()
	assert.Equal(c.T, "two\n", string(c.wait(id)[0].Stdout), "a job runs the version that it was asked for")
	c.must("script", "delete", c.Name)
	c.refused("has no script", "script", "show", c.Name)

	for cause, content := range map[string]string{
		"is empty":             "",
		"Windows line endings": "#!/bin/sh\r\ntrue\r\n",
		"byte order mark":      "\ufeff#!/bin/sh",
		"not text":             "\x7fELF\x00",
		"limit is 512 KiB":     strings.Repeat("#", 513<<10),
	} {
		c.refused(cause, "script", "add", c.Name, c.write("script", content))
	}
	c.refused("name must be", "script", "add", "../x", c.write("script", "true"))
}

func scriptsOnly(c *cluster) {
	c.up(1, "fleet.scripts_only=true")
	for _, call := range [][]string{
		{"cmd.run", c.shell("echo >> runs").Args[0]}, {"service.restart", "x"}, {"system.reboot"},
	} {
		result := c.call(call[0], call[1:]...)[0]
		assert.Contains(c.T, result.Status+": "+result.Reason, "failed: the minion refused it: fleet.scripts_only is set")
	}
	assert.Zero(c.T, c.runs())
	c.must("script", "add", c.Name, c.write("script", "true"))
	assert.Equal(c.T, "ok", statuses(c.call("script.run", c.Name)))
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))
}

func functions(c *cluster) {
	c.up(1, "minion.grains=rack=12,id=forged", "minion.systemctl=/bin/echo")
	c.must("pillar", "set", c.all(), "db.host", "10.0.0.1:3306")
	for _, test := range [][]string{
		{"^True\n$", "test.ping"}, {"^" + c.name(1) + " /\n$", "cmd.run", "echo $FERRY_MINION_ID $(pwd)"},
		{`"id": "` + c.name(1) + `",(?s:.*)"kernel": "Linux"`, "grains.items"},
		{"^12\n$", "grains.get", "rack"}, {"^none\n$", "grains.get", "row", "none"},
		{`^{\s+"db.host": "10.0.0.1:3306"\s+}`, "pillar.items"},
		{"^10.0.0.1:3306\n$", "pillar.get", "db.host"}, {`"seconds": [1-9]`, "status.uptime"},
		{"^is-active libvirtd\n$", "service.status", "libvirtd"},
		{"^restart getty@tty1.service\n$", "service.restart", "getty@tty1.service"},
	} {
		result := c.call(test[1], test[2:]...)[0]
		assert.Equal(c.T, "ok", result.Status, test[1])
		assert.Regexp(c.T, test[0], string(result.Stdout))
	}
	assert.Contains(c.T, c.refused("1 failed", "run", c.all(), "pillar.get", "nothing"), `it has no pillar key "nothing"`)
	assert.Contains(c.T, c.refused("1 failed", "run", c.all(), "cmd.run", "kill -9 $$"),
		"exit code 137; it was ended by signal 9")
	c.must("run", "-C", c.all()+" and G@rack:1? and I@db.host:10.*:3306", "test.ping")
}

func reboot(c *cluster) {
	require.NoError(c.T, c.Master.Config.Override("master.lost_after=1ms"))
	m := c.up(1, "compute.boot_id_file="+c.write("boot", "first"),
		"minion.systemctl=/bin/sh,"+c.write("systemctl", "cd '"+c.Dir+"'; echo $1 >> runs; [ ! -e broken ]"))[0]
	for i, outcome := range []string{"unknown", "ok"} {
		id := c.start(client.JobRequest{Function: "system.reboot"})
		c.until("the reboot has been asked for", func() bool { return c.read("runs") == strings.Repeat("reboot\n", i+1) })
		m.Stop()
		c.Await(c.all(), 1, "offline")
		assert.Equal(c.T, "running", statuses(c.peek(id)), "it is meant to be away")
		if outcome == "ok" {
			c.write("boot", "second")
		}
		m.Start()
		assert.Equal(c.T, outcome, statuses(c.wait(id)))
	}
	c.write("broken", "")
	assert.Equal(c.T, "failed", statuses(c.call("system.reboot")))
}

func daemon(c *cluster) {
	c.Master.Start()
	pidFile := filepath.Join(c.Dir, "pid")
	m := c.accepted(1, "minion.pid_file=/nowhere/pid").Spawn("--pid-file", pidFile, "--log-level", "info")
	c.Await(c.all(), 1, "online")
	assert.Equal(c.T, fmt.Sprintln(m.PID()), c.read("pid"))
	m.Signal(syscall.SIGUSR1)
	c.until("the stacks are logged", func() bool { return strings.Contains(m.Logged(), "stayConnected") })
	m.Signal(syscall.SIGUSR2)
	c.until("a profile is written", func() bool { return strings.Contains(m.Logged(), "wrote a profile") })

	id := c.start(c.shell(gated))
	c.until("the job runs", func() bool { return c.runs() == 1 })
	m.Stop()
	assert.NoFileExists(c.T, pidFile)
	profiles, _ := filepath.Glob(filepath.Join(m.Config.Minion.StatePath, "*.pprof"))
	assert.Len(c.T, profiles, 2)
	m.Start()
	assert.Equal(c.T, "the minion was stopped while it ran", c.wait(id)[0].Reason)
}
