package fleet_test

import (
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fleetapi "github.com/ferry/ferry/api/fleet"
	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fleet/rig"
)

// dial greets the cluster's master with a minion's key, as that minion would.
func (c *cluster) dial(m *rig.Role) (*tls.Conn, protocol.Welcome) {
	c.T.Helper()
	var conn *tls.Conn
	var welcome protocol.Welcome
	c.until("the master answers from the database", func() bool {
		raw, err := net.Dial("tcp", c.Master.Config.Master.Listen)
		if err != nil {
			return false
		}
		c.T.Cleanup(func() { _ = raw.Close() })
		conn = tls.Client(raw, m.Identity().TLS())
		secret, _, _ := strings.Cut(m.Config.Minion.Token, ".")
		require.NoError(c.T,
			protocol.Write(conn, protocol.Hello{
				Name: m.Name(), Cluster: m.Config.Fleet.Cluster, Token: secret, Process: "test",
			}))
		welcome, err = protocol.Read[protocol.Welcome](conn, protocol.MaxGreeting)
		require.NoError(c.T, err)
		return !strings.Contains(welcome.Refusal, "cannot reach the database")
	})
	return conn, welcome
}

func (c *cluster) stateOf(m *rig.Role) execution.KeyState {
	conn, welcome := c.dial(m)
	require.NoError(c.T, conn.Close())
	return welcome.State
}

// audited lists who did what to a subject.
func (c *cluster) audited(subject string) string {
	var lines []string
	require.NoError(c.T,
		audit.Each(c.T.Context(), c.DB, audit.Filter{Like: accountdb.AuditEntry{Subject: subject}},
			func(e *accountdb.AuditEntry) error {
				lines = append(lines, e.UserName+" "+e.Action+" "+e.Detail)
				return nil
			}))
	return strings.Join(lines, "\n")
}

func everyRequest(job, digest string) []protocol.Request {
	return []protocol.Request{
		{Script: digest}, {Script: "../key.pem"},
		{Output: &protocol.Output{Job: protocol.Job{ID: job}, Chunks: []execution.Chunk{{Data: []byte("forged")}}}},
		{Result: &protocol.Result{Job: protocol.Job{ID: job}, Outcome: execution.Outcome{Status: execution.TargetOK}}},
		{Start: &protocol.Start{Grains: map[string]string{"forged": "yes"}}},
	}
}

// secretJob starts a script on the cluster's first minion, and waits until it runs. No other minion may read
// the script or answer for the job.
func (c *cluster) secretJob() (id, digest string) {
	c.up(1)
	script, err := c.API.AddScript(c.T.Context(), c.Name, []byte(c.shell(gated).Args[0]))
	require.NoError(c.T, err)
	id = c.start(client.JobRequest{Target: c.name(1), Function: "script.run", Args: []string{c.Name}})
	c.until("the job runs", func() bool { return c.runs() == 1 })
	return id, script.SHA256
}

func strangerIgnored(c *cluster) {
	id, digest := c.secretJob()
	rejected := c.NewMinion(c.name(3))
	c.stateOf(rejected)
	c.must("key", "reject", rejected.Name())
	for state, m := range map[execution.KeyState]*rig.Role{
		execution.KeyDenied:   c.NewMinion(c.name(1)),
		execution.KeyPending:  c.NewMinion(c.name(2)),
		execution.KeyRejected: rejected,
	} {
		for _, request := range everyRequest(id, digest) {
			conn, welcome := c.dial(m)
			require.Equal(c.T, state, welcome.State)
			session, err := protocol.Multiplex(conn, yamux.Client, time.Hour)
			require.NoError(c.T, err)
			_, err = protocol.Call(c.T.Context(), session, request)
			assert.ErrorContains(c.T, err, "the connection failed")
		}
	}
	assert.Equal(c.T,
		[]client.JobResult{{Minion: c.name(1), Status: "running", StartedAt: c.peek(id)[0].StartedAt}}, c.peek(id))
	assert.NotContains(c.T, c.must("minion", "list", c.all(), "-f", "json"), "forged")
}

func insiderConfined(c *cluster) {
	id, digest := c.secretJob()
	conn, welcome := c.dial(c.accepted(2))
	require.Empty(c.T, welcome.Refusal)
	session, err := protocol.Multiplex(conn, yamux.Client, time.Hour)
	require.NoError(c.T, err)
	for i, request := range everyRequest(id, digest) {
		reply, err := protocol.Call(c.T.Context(), session, request)
		assert.Empty(c.T, reply.Script)
		assert.Equal(c.T, i < 3, err != nil, "request %d: %v", i, err)
	}
	assert.Equal(c.T,
		[]client.JobResult{{Minion: c.name(1), Status: "running", StartedAt: c.peek(id)[0].StartedAt}}, c.peek(id))
}

func keyStates(c *cluster) {
	c.Master.Start()
	m := c.NewMinion(c.name(1)).Start()
	c.until("the key is pending", func() bool {
		return strings.Contains(c.must("key", "list", "--state", "pending"), m.Name())
	})
	assert.Regexp(c.T, m.Name()+" +pending +"+c.Name+" +127.0.0.1 +"+m.Key().Fingerprint, c.must("key", "list"))
	c.refused("No minion matches", "run", c.all(), "test.ping")
	c.refused("has the fingerprint zz", "key", "accept", m.Name(), "--fingerprint", "zz")

	unwanted := c.NewMinion(c.name(2))
	require.Equal(c.T, execution.KeyPending, c.stateOf(unwanted))
	c.must("key", "reject", unwanted.Name())
	assert.NotContains(c.T, c.must("key", "accept", c.all()), unwanted.Name())
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))
	assert.Equal(c.T, execution.KeyRejected, c.stateOf(unwanted))
	assert.Regexp(c.T, c.Name+" +up +"+c.Master.Identity().Fingerprint, c.must("key", "master"))

	c.Master.Stop()
	require.NoError(c.T, c.Master.Config.Override("master.max_waiting_keys=1"))
	c.Master.Start()
	require.Equal(c.T, execution.KeyPending, c.stateOf(c.NewMinion(c.name(3))),
		"other clusters' waiting keys do not count")
	_, welcome := c.dial(c.NewMinion(c.name(4)))
	assert.Contains(c.T, welcome.Refusal, "master.max_waiting_keys")
}

func keyDenied(c *cluster) {
	first := c.up(1)[0]
	c.must("minion", "label", first.Name(), "role=db")
	second := c.NewMinion(first.Name(), "minion.grains=install=second").Start()
	c.until("the conflict shows", func() bool {
		return regexp.MustCompile(" denied .*" + second.Key().Fingerprint + " +another key had this name").
			MatchString(c.must("key", "list"))
	})
	c.refused("pick one with --fingerprint", "key", "accept", first.Name())
	c.refused("already has the accepted key", "key", "accept", first.Name(), "--fingerprint", second.Key().Fingerprint)
	assert.Equal(c.T, "failed", statuses(c.call("grains.get", "install")))

	first.Stop()
	c.Await(c.all(), 1, "offline")
	waiting := c.start(client.JobRequest{Function: "test.ping"})
	c.must("key", "delete", first.Name(), "--fingerprint", first.Key().Fingerprint[:12])
	assert.Contains(c.T, c.refused("1 undelivered", "job", "retry", waiting), "its key is no longer accepted")
	c.must("key", "accept", first.Name())
	assert.Equal(c.T, "ok", statuses(c.call("grains.get", "install")))
	assert.Equal(c.T, "its key was deleted", c.wait(waiting)[0].Reason, "a new key inherits no job")
	assert.NotContains(c.T, c.must("minion", "list", c.all()), "role=db", "and no label")
}

func cloneDetected(c *cluster) {
	original := c.up(1)[0]
	id := c.start(c.shell(gated))
	clone := c.NewMinion(original.Name(), "minion.grains=clone=yes")
	for _, name := range []string{"key.pem", "master.fingerprint"} {
		content, err := os.ReadFile(filepath.Join(original.Config.Minion.StatePath, name))
		require.NoError(c.T, err)
		require.NoError(c.T, os.WriteFile(filepath.Join(clone.Config.Minion.StatePath, name), content, 0o600))
	}
	clone.Start()
	c.until("the clone shows", func() bool {
		return c.runs() == 1 &&
			strings.Contains(c.must("key", "list"), original.Key().Fingerprint+"  cloned: a second minion at 127.0.0.1")
	})
	assert.Equal(c.T, "failed", statuses(c.call("grains.get", "clone")))

	original.Stop()
	c.until("the clone has the connection", func() bool {
		return strings.Contains(c.must("minion", "list", c.all(), "-f", "json"), `"clone"`)
	})
	assert.Equal(c.T, "ok", statuses(c.call("grains.get", "clone")))
	assert.Equal(c.T, 1, c.runs(), "job %s went to the original, so the clone is not sent it", id)
}

func keyDeleted(c *cluster) {
	minions := c.up(8)
	before := c.Received()
	require.Len(c.T, before, 8)
	for _, m := range minions[:2] {
		c.must("key", "delete", m.Name())
		c.until("it has been cut, and has asked again", func() bool {
			return strings.Contains(c.must("key", "list", "--state", "pending"), m.Name())
		})
		m.Stop()
	}
	after := c.Received()
	assert.Len(c.T, after, 6)
	assert.Subset(c.T, slices.Collect(maps.Keys(before)),
		slices.Collect(maps.Keys(after)), "the others keep their connections")
	assert.Equal(c.T, "ok ok ok ok ok ok", statuses(c.call("test.ping")))
}

func claimedRole(c *cluster) {
	c.Master.Start()
	trusted := c.accepted(1).Spawn() // The liar then has this process's only connection.
	liar := c.accepted(2, "minion.grains=role="+c.Name).Start()
	c.must("minion", "label", trusted.Name(), "role="+c.Name)
	c.must("pillar", "set", "label@role:"+c.Name, "password", "secret-"+c.Name)
	c.refused("Pillar cannot be given by grains", "pillar", "set", "not G@role:web", "password", "secret")
	c.Await(c.all(), 2, "online")

	// The end of the liar's handshake may still be in transit and count as traffic, so the check is retried.
	c.until("jobs for the role send the liar nothing", func() bool {
		before := c.Received()
		require.Len(c.T, before, 1)
		for _, target := range [][]string{{"--label", "role:" + c.Name}, {"-I", "password:secret-" + c.Name}} {
			require.Equal(c.T, trusted.Name()+": ok\n    secret-"+c.Name+"\n",
				c.must("run", target[0], target[1], "pillar.get", "password"))
		}
		return c.Touched(before) == 0
	})
	before := c.Received()
	assert.Equal(c.T, liar.Name()+": ok\n    {}\n", c.must("run", "-G", "role:"+c.Name, "pillar.items"))
	assert.Equal(c.T, 1, c.Touched(before))
}

func tokens(c *cluster) {
	c.Master.Start()
	c.stateOf(c.NewMinion(c.name(1))) // a squatter on the name
	token := func(args ...string) string {
		return "minion.token=" +
			strings.TrimSpace(c.must(append([]string{"key", "token", "--cluster", c.Name}, args...)...))
	}
	once := token()
	assert.Contains(c.T, once, "."+c.Master.Identity().Fingerprint)
	c.NewMinion(c.name(1), once).Start()
	c.Await(c.all(), 1, "online")
	assert.Contains(c.T, c.audited(c.name(1)), "operator key.accept")

	assert.Equal(c.T, execution.KeyDenied, c.stateOf(c.NewMinion(c.name(1), token())), "a token replaces no accepted key")
	for i, useless := range []string{
		once, token("somebody-else"), token("--cluster", "elsewhere"), token("--valid-for", "1ms"), "minion.token=GUESS",
	} {
		_, welcome := c.dial(c.NewMinion(c.name(i+2), useless))
		assert.Equal(c.T, execution.KeyPending, welcome.State)
		assert.Contains(c.T, welcome.Refusal, "its token is used, expired or for another minion")
	}
}

func masterPinned(c *cluster) {
	m := c.up(1)[0]
	m.Stop()
	c.Master.Stop()
	require.NoError(c.T, os.Remove(filepath.Join(c.Master.Config.Master.StatePath, "key.pem")))
	c.Master.Start()
	m.Spawn("--log-level", "warn")
	c.until("the minion refuses the new key", func() bool {
		return strings.Contains(m.Logged(), "if it was replaced on purpose")
	})
	c.Await(c.all(), 1, "offline")
	m.Stop()
	m.Config.Minion.MasterFingerprint = c.Master.Identity().Fingerprint
	m.Start()
	assert.Equal(c.T, "ok", statuses(c.call("test.ping")))
}

func roleAndAudit(c *cluster) {
	m := c.up(1)[0]
	c.NewUser(c.T, "boss", cloud.RoleAdmin)
	admin := apitest.Login(c.T, c.URL, "boss", "pw")
	api := fleetapi.New(c.Config, c.DB, nil)
	require.NotEmpty(c.T, api.Routes)
	for _, route := range api.Routes {
		admin.Do(route.Method, api.Prefix+route.Path, "{}").Refused(http.StatusForbidden, "needs the fleet role")
	}

	c.must("script", "add", c.Name, c.write("script", "true"))
	id := c.start(client.JobRequest{Function: "script.run", Args: []string{c.Name, "an argument"}})
	c.wait(id)
	c.must("script", "delete", c.Name)
	c.must("pillar", "set", c.all(), c.Name+".key", "hush")
	c.must("key", "delete", m.Name())
	assert.Regexp(c.T,
		`^operator job.create version 1, SHA-256 \w{64}, on 1 minion .*: script.run "`+c.Name+`" "an argument"$`,
		c.audited(id))
	assert.Regexp(c.T, "^operator script.add version 1, .*\noperator script.delete", c.audited(c.Name))
	assert.Regexp(c.T, "key.pending .*\noperator key.accept .*\noperator key.delete "+m.Key().Fingerprint,
		c.audited(m.Name()))
	assert.NotContains(c.T, c.audited(""), "hush")
}
