// These tests run real masters and minions on MariaDB and RabbitMQ. They share one cloud, in which each test
// has its own cluster, so several clusters are active at once.
package fleet_test

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/operator"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fleet/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestHostCommands(t *testing.T) {
	cloud := rig.Start(t, "fleet.deadline=10m", "fleet.keepalive=1h")
	for key, value := range map[string]string{
		"AUTH_URL":     cloud.URL + "/identity/v3",
		"USERNAME":     "operator",
		"PASSWORD":     "pw",
		"PROJECT_NAME": "operator",
		"CLOUD":        "",
	} {
		t.Setenv("OS_"+key, value)
	}
	for i, test := range []struct {
		name string
		run  func(*cluster)
	}{
		{"H1 an offline host runs a job once or is reported undelivered", offlineHost},
		{"H2 a result waits on disk while the master is dead", masterKilled},
		{"H2 an interrupted job is unknown and is rerun only by choice", minionKilled},
		{"H2 a late result replaces unknown", lateResult},
		{"H3 a timeout or a cancel kills the whole tree", treeKilled},
		{"H3 a daemon that holds the output does not hold the job", daemonLeft},
		{"H4 only enrolment is answered before acceptance", strangerIgnored},
		{"H4 a minion reaches only its own jobs and scripts", insiderConfined},
		{"H6 output streams, is capped and may be binary", endlessOutput},
		{"H7 the exit status is 0 only if all were ok", exitStatus},
		{"H8 a second key under a name is denied and shown", keyDenied},
		{"H8 a clone is detected", cloneDetected},
		{"H9 deleting a key cuts only that minion", keyDeleted},
		{"H10 a claimed role gets nothing", claimedRole},
		{"H11 arguments arrive byte for byte", argumentsIntact},
		{"keys go from pending to accepted or rejected", keyStates},
		{"a token has one key accepted", tokens},
		{"a minion pins its master", masterPinned},
		{"each cluster has one master", clusters},
		{"the fleet role is needed and changes are audited", roleAndAudit},
		{"scripts have versions", scriptVersions},
		{"a setting restricts minions to scripts", scriptsOnly},
		{"the functions answer", functions},
		{"a reboot is ok once the host is back", reboot},
		{"the socket works in an outage and is recorded afterwards", outage},
		{"bad requests say why", refusals},
		{"an overview has the end of the output, and pages have the rest", outputPages},
		{"events tell a job's story", events},
		{"a minion is a well-behaved daemon", daemon},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(&cluster{cloud.NewCluster(t, fmt.Sprintf("c%02d", i))})
		})
	}
}

// cluster is one test's master and minions. The minions are named after it: c01-1, c01-2 and so on.
type cluster struct{ *rig.Cluster }

func (c *cluster) name(n int) string { return fmt.Sprint(c.Name, "-", n) }

func (c *cluster) all() string { return c.Name + "-*" }

func (c *cluster) accepted(n int, settings ...string) *rig.Role {
	m := c.NewMinion(c.name(n), settings...)
	c.Accept(m)
	return m
}

// up starts the master and n minions.
func (c *cluster) up(n int, settings ...string) (minions []*rig.Role) {
	c.Master.Start()
	for i := range n {
		minions = append(minions, c.NewMinion(c.name(i+1), settings...))
	}
	c.Accept(minions...)
	for _, m := range minions {
		m.Start()
	}
	c.Await(c.all(), n, "online")
	return minions
}

func (c *cluster) start(request client.JobRequest) string {
	c.T.Helper()
	request.Target, request.Function = cmp.Or(request.Target, c.all()), cmp.Or(request.Function, "cmd.run")
	dispatch, err := c.API.StartJob(c.T.Context(), request)
	require.NoError(c.T, err)
	return dispatch.Job.ID
}

// shell is a command that runs in the cluster's directory.
func (c *cluster) shell(line string) client.JobRequest {
	return client.JobRequest{Args: []string{"cd '" + c.Dir + "'; " + line}}
}

// gated is a script that adds a line to the file "runs" when it starts, and ends once the file "gate" exists.
const gated = "echo >> runs; until [ -e gate ]; do sleep 0.05; done; echo done"

func (c *cluster) wait(id string) []client.JobResult {
	c.T.Helper()
	report, err := c.API.WaitJob(c.T.Context(), id, nil)
	require.NoError(c.T, err)
	return report.Results
}

func (c *cluster) peek(id string) []client.JobResult {
	c.T.Helper()
	report, err := c.API.Job(c.T.Context(), id)
	require.NoError(c.T, err)
	return report.Results
}

func (c *cluster) call(function string, args ...string) []client.JobResult {
	c.T.Helper()
	return c.wait(c.start(client.JobRequest{Function: function, Args: args}))
}

func statuses(results []client.JobResult) string {
	var each []string
	for _, r := range results {
		each = append(each, r.Status)
	}
	return strings.Join(each, " ")
}

func (c *cluster) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(c.Dir, name))
	return string(content)
}

func (c *cluster) write(name, content string) string {
	path := filepath.Join(c.Dir, name)
	require.NoError(c.T, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func (c *cluster) runs() int { return strings.Count(c.read("runs"), "\n") }

func (c *cluster) until(what string, holds func() bool) {
	c.T.Helper()
	apitest.Until(c.T, what, holds)
}

// ferry runs an operator's command in this process. An error means that the command would exit with status 1.
func (c *cluster) ferry(args ...string) (output string, err error) { return ferry(c.T, args...) }

func ferry(t *testing.T, args ...string) (output string, err error) {
	var out strings.Builder
	root := &cobra.Command{Use: "ferry", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(operator.Commands()...)
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err = root.ExecuteContext(t.Context())
	return out.String(), err
}

func (c *cluster) must(args ...string) string {
	c.T.Helper()
	output, err := c.ferry(args...)
	require.NoError(c.T, err, output)
	return output
}

func (c *cluster) refused(cause string, args ...string) string {
	c.T.Helper()
	output, err := c.ferry(args...)
	assert.ErrorContains(c.T, err, cause, args)
	return output
}

// alive reports whether a process runs. A zombie counts as dead, because some containers' init reaps late.
func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
