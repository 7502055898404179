package fleet_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/services"
)

func offlineHost(c *cluster) {
	c.Master.Start()
	m := c.accepted(1)
	c.Await(c.all(), 1, "offline")
	request := c.shell("echo >> runs")
	request.Target, request.Function, request.ID = c.all(), "cmd.run", uuid.NewString()
	dispatch, err := c.API.StartJob(c.T.Context(), request)
	require.NoError(c.T, err)
	assert.Equal(c.T, map[string]string{m.Name(): "offline"}, dispatch.Minions)
	assert.Equal(c.T, request.ID, c.start(request), "a repeated request makes no second job")
	assert.Equal(c.T, "queued", statuses(c.peek(request.ID)))
	m.Spawn()
	assert.Equal(c.T, "ok", statuses(c.wait(request.ID)))

	request.ID, request.DeadlineSeconds = "", 0.2
	m.Signal(syscall.SIGSTOP) // its connection stays open
	c.until("the minion is frozen", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", m.PID()))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !strings.Contains(string(stat), ") T ")
		})
	})
	assert.Equal(c.T, "undelivered", statuses(c.wait(c.start(request))))
	m.Signal(syscall.SIGCONT)
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))

	m.Stop()
	c.Await(c.all(), 1, "offline")
	late := c.wait(c.start(request))[0]
	assert.Equal(c.T, "undelivered: its minion did not answer before the deadline", late.Status+": "+late.Reason)
	m.Start()
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))
	assert.Equal(c.T, 1, c.runs())
}

func masterKilled(c *cluster) {
	m := c.accepted(1).Spawn()
	c.Master.Spawn()
	id := c.start(c.shell(gated))
	c.until("the job runs", func() bool { return c.runs() == 1 })
	assert.Equal(c.T, "running", statuses(c.peek(id)))
	c.Master.Kill()
	c.write("gate", "")
	c.until("the result is on the minion's disk", func() bool {
		journal, _ := os.ReadFile(filepath.Join(m.Config.Minion.StatePath, "journal"))
		return strings.Contains(string(journal), `"status":"ok"`)
	})
	m.Kill()
	c.Master.Start()
	m.Start()
	result := c.wait(id)[0]
	assert.Equal(c.T, "ok done\n", result.Status+" "+string(result.Stdout))
	assert.Equal(c.T, 1, c.runs())
}

func minionKilled(c *cluster) {
	c.up(1)
	m := c.accepted(2).Spawn()
	id := c.start(c.shell("[ $FERRY_MINION_ID = " + c.name(1) +
		" ] && exit; [ -e gate ] || { sleep 1000 & echo $! > child; }; " + gated))
	c.until("the job runs", func() bool { return c.runs() == 1 })
	c.refused("has not ended", "job", "retry", id)
	m.Kill()
	m.Start()
	results := c.wait(id)
	assert.Equal(c.T, "ok unknown", statuses(results))
	assert.Equal(c.T, "the minion died while it ran", results[1].Reason)
	c.until("what was left of the job is gone", func() bool { return !alive(strings.TrimSpace(c.read("child"))) })
	assert.Equal(c.T, "ok ok", statuses(c.call("test.ping")))
	assert.Equal(c.T, 1, c.runs())

	c.write("gate", "")
	assert.JSONEq(c.T, `{"`+m.Name()+`": {"status": "ok", "exit_code": 0, "stdout": "done\n", "stderr": ""}}`,
		c.must("job", "retry", id[:13], "-f", "json"))
	assert.Equal(c.T, 2, c.runs())
}

func lateResult(c *cluster) {
	require.NoError(c.T, c.Master.Config.Override("master.lost_after=50ms"))
	network := services.StartProxy(c.T, c.Master.Config.Master.Listen)
	c.up(1, "minion.master="+network.Address)
	id := c.start(c.shell(gated))
	c.until("the job runs", func() bool { return c.runs() == 1 })
	network.Alter.Store(new(func([]byte) bool { return false }))
	network.Cut()
	assert.Equal(c.T, "it was sent the job, and has been away for 50ms", c.wait(id)[0].Reason)
	assert.Equal(c.T, "unknown", statuses(c.peek(id)))
	c.write("gate", "")
	network.Alter.Store(nil)
	c.until("the result has come", func() bool { return statuses(c.peek(id)) == "ok" })
	assert.Equal(c.T, 1, c.runs())
}

func exitStatus(c *cluster) {
	c.up(3)
	c.accepted(4)
	three, failOnTwo := c.Name+"-[1-3]", "echo same; [ $FERRY_MINION_ID != "+c.name(2)+" ] || { echo why >&2; exit 3; }"
	assert.Equal(c.T, c.Name+"-[1-3]: ok\n    True\n", c.must("run", three, "test.ping"))
	for _, batch := range []string{"", "1", "50%"} {
		c.refused("No minion matches", "run", "--batch", batch, "nobody*", "test.ping")
		c.refused("undelivered", "run", "--batch", batch, "--deadline", "50ms", c.name(4), "test.ping")
		output := c.refused("1 failed, 2 ok", "run", "--batch", batch, three, "cmd.run", failOnTwo)
		assert.Equal(c.T, c.Name+"-[1,3]: ok\n    same\n"+c.name(2)+": failed (exit code 3)\n    same\n  ! why\n", output)
	}
	output := c.refused("2 cancelled, 1 failed, 1 ok", "run", "-b", "1",
		"--stop-on-failure", c.all(), "cmd.run", c.shell("echo >> runs; " + failOnTwo).Args[0])
	assert.Contains(c.T, output, c.Name+"-[3-4]: cancelled (held back because "+c.name(2)+" did not succeed)")
	assert.Equal(c.T, 2, c.runs())

	c.write("runs", "")
	id := strings.TrimSpace(c.must("run", "--async", "--batch", "2", three, "cmd.run", c.shell(gated).Args[0]))
	c.until("the first batch runs", func() bool { return c.runs() == 2 })
	assert.Equal(c.T, "running running queued", statuses(c.peek(id)))
	assert.Regexp(c.T, id+` .* operator .* 1 queued, 2 running`, c.must("job", "list", "--limit", "1000"))
	c.write("gate", "")
	c.must("job", "wait", id)
	c.refused("nothing to retry", "job", "retry", id)
}

func clusters(c *cluster) {
	c.up(1)
	other := &cluster{c.NewCluster(c.T, c.Name+"b")}
	other.up(1)
	both := client.JobRequest{Target: c.Name + "*", Function: "grains.get", Args: []string{"cluster"}, Batch: "1"}
	results := c.wait(c.start(both))
	assert.Equal(c.T, c.Name+"\n"+other.Name+"\n", string(results[0].Stdout)+string(results[1].Stdout))

	rival := c.NewCluster(c.T, c.Name).Master.Config
	assert.ErrorContains(c.T,
		serve.Master.Run(c.T.Context(), rival, c.Backends, slog.New(slog.DiscardHandler)), "already has a master")
	assert.ErrorContains(c.T, serve.Master.Run(c.T.Context(), c.Master.Config, c.Backends, slog.New(slog.DiscardHandler)),
		"another process is using")
	_, welcome := c.dial(c.NewMinion("astray", "fleet.cluster="+other.Name))
	assert.Contains(c.T, welcome.Refusal, "this is the master of cluster "+c.Name)

	other.Master.Stop()
	c.Await(other.all(), 1, "master_down")
	lost := c.wait(other.start(client.JobRequest{Function: "test.ping", DeadlineSeconds: 0.05}))[0]
	assert.Equal(c.T, "undelivered: its cluster's master was down at the deadline", lost.Status+": "+lost.Reason)
	both.Batch = ""
	id := c.start(both)
	c.until("the cluster that is up has answered", func() bool { return statuses(c.peek(id)) == "ok queued" })
	other.Master.Start()
	assert.Equal(c.T, "ok ok", statuses(c.wait(id)))
}

func outage(c *cluster) {
	database, err := url.Parse(c.Config.Database.Connection)
	require.NoError(c.T, err)
	toDatabase, toBroker := services.StartProxy(c.T, database.Host), services.StartProxy(c.T, c.Broker.Address)
	database.Host = toDatabase.Address
	require.NoError(c.T,
		c.Master.Config.Override("database.connection="+database.String(),
			"bus.transport_url=amqp://guest:guest@"+toBroker.Address+"/"))
	down := new(func([]byte) bool { return false })
	toBroker.Alter.Store(down)
	c.must("script", "add", c.Name, c.write("script", `echo "$1 $FERRY_PILLAR"`))
	c.must("pillar", "set", c.all(), "key", "value")
	c.accepted(1).Start()
	c.Master.Spawn()
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")), "without the broker, the master finds jobs by looking")

	toDatabase.Alter.Store(down)
	c.Master.Kill()
	c.Master.Spawn()
	local := []string{"--local", "--config", c.Master.Config.Master.StatePath + ".toml"}
	c.until("the socket answers", func() bool {
		output, _ := c.ferry(append([]string{"minion", "list"}, local...)...)
		return strings.Contains(output, "online")
	})
	assert.Contains(c.T, c.must(append([]string{"run", "*", "script.run", c.Name, "in the dark"}, local...)...),
		`in the dark {"key":"value"}`)
	jobs, err := client.DialMaster(c.Master.Config.Master.Socket()).Jobs(c.T.Context(), "", 10)
	require.NoError(c.T, err)
	require.Len(c.T, jobs, 1)
	c.refused("No job has the id", "job", "show", jobs[0].ID)

	c.Master.Kill()
	c.Master.Start()
	c.until("the job is recorded", func() bool { _, err := c.ferry("job", "show", jobs[0].ID); return err == nil })
	assert.Regexp(c.T, `(?s)User +local:\w+.*: ok\n    in the dark`, c.must("job", "show", jobs[0].ID))
	assert.Regexp(c.T, `^local:\w+ job.create through a master's socket .*"in the dark"$`, c.audited(jobs[0].ID))
}

func events(c *cluster) {
	c.up(1)
	id := c.start(client.JobRequest{Function: "test.ping"})
	assert.Regexp(c.T, `^.* job/`+id+`/new  operator  test.ping on 1 minion\n.*/ret/`+c.name(1)+`  ok\n.*/done  ok 1\n$`,
		c.must("event", "watch", "job/"+id, "--after", "0", "--count", "3"))
	var event client.FleetEvent
	require.NoError(c.T,
		json.Unmarshal([]byte(c.must("event", "watch", "minion/"+c.all(), "--after", "0", "--count", "1", "-f", "json")),
			&event))
	assert.Equal(c.T, "minion/"+c.name(1)+"/start", event.Tag)
}

func refusals(c *cluster) {
	c.accepted(1)
	for cause, args := range map[string][]string{
		`did you mean "test.ping"?`:                      {c.all(), "test.pnig"},
		"cmd.run takes 'COMMAND LINE', but was given 2":  {c.all(), "cmd.run", "ls", "/tmp"},
		"takes one SERVICE by its name":                  {c.all(), "service.restart", "*"},
		"The catalogue has no script \"../../etc/motd\"": {c.all(), "script.run", "../../etc/motd"},
		"holds a NUL":                      {c.all(), "cmd.run", "a\x00b"},
		"the limit is 127 KiB":             {c.all(), "cmd.run", strings.Repeat("x", 128<<10)},
		"is named \"typo\"":                {"-L", c.name(1) + ",typo", "test.ping"},
		"a bracket is not closed":          {"-C", "( a or b", "test.ping"},
		"a percentage such as 10%":         {"-b", "0%", c.all(), "test.ping"},
		"is not a duration":                {"-t", "soon", c.all(), "test.ping"},
		"none of the others can be":        {"-L", "-E", c.all(), "test.ping"},
		"usage: ferry run TARGET FUNCTION": {"test.ping"},
	} {
		c.refused(cause, append([]string{"run"}, args...)...)
	}
	id := c.start(client.JobRequest{Function: "test.ping"})
	_, err := c.API.StartJob(c.T.Context(), client.JobRequest{ID: id, Target: c.all(), Function: "grains.items"})
	assert.ErrorContains(c.T, err, "A different job has the id")
	assert.Contains(c.T, c.must("job", "cancel", id), "cancelled (it was cancelled before it started)")
	c.refused("has ended already", "job", "cancel", id)
	c.refused("No job has the id", "job", "show", "%")
}
