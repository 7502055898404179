//go:build bench

package scale_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const agentBatchVariable = "FERRY_BENCH_CROWD"

// TestMain runs a batch of agents instead of the tests when addAgentBatch has started this process. Each
// agent has its own journal and broker connection.
func TestMain(m *testing.M) {
	var first, last int
	if _, err := fmt.Sscan(os.Getenv(agentBatchVariable), &first, &last); err != nil {
		os.Exit(m.Run())
	}
	group, ctx := errgroup.WithContext(context.Background())
	for n := first; n <= last && ctx.Err() == nil; n++ {
		group.Go(func() error {
			cfg, err := config.Load("ferry.toml", hostSettings(n)...)
			if err != nil {
				return err
			}
			logger := serve.NewLogger(os.Stderr, cfg.Log)
			transport, err := rpc.DialRabbit(ctx, cfg.Bus, logger)
			if err != nil {
				return err
			}
			return serve.Compute.Run(ctx, cfg, serve.Backends{Transport: transport}, logger)
		})
		// The starts are staggered, because real hosts do not all send their heartbeats at one moment.
		time.Sleep(2 * config.Default().Compute.ReportInterval.Duration / time.Duration(last-first+1))
	}
	fmt.Println(group.Wait())
	os.Exit(1)
}

func hostSettings(n int) []string {
	return []string{fmt.Sprint("compute.host=host", n), fmt.Sprint("compute.state_path=hosts/", n)}
}

type ferry struct {
	*stack
	admin apitest.User
	db    *db.DB
	// program is the binary, and settings are those that differ from its defaults.
	program  string
	settings []string
}

func (f *ferry) command(args ...string) *exec.Cmd {
	args = append(args, "--config", "/dev/null")
	for _, setting := range f.settings {
		args = append(args, "--set", setting)
	}
	return exec.Command(f.program, args...)
}

var timerSlack = regexp.MustCompile(`(?m)^TimerSlackNSec=(.*)$`)

// serve starts a role with the timer slack that its systemd unit gives it.
func (f *ferry) serve(label, role string, cmd *exec.Cmd) {
	unit, err := os.ReadFile("../../etc/systemd/ferry-" + role + ".service")
	require.NoError(f.t, err)
	require.Regexp(f.t, timerSlack, string(unit))
	slack, err := time.ParseDuration(string(timerSlack.FindSubmatch(unit)[1]))
	require.NoError(f.t, err)
	script := fmt.Sprint("echo ", slack.Nanoseconds(), ` > /proc/self/timerslack_ns && exec "$@"`)
	wrapped := exec.Command("sh", append([]string{"-c", script, "sh"}, cmd.Args...)...)
	wrapped.Env = cmd.Env
	f.spawn(label, wrapped)
}

// startFerry runs the controller roles. Each resize changes host, as it does in Nova by default.
func startFerry(t *testing.T, settings ...string) *ferry {
	program, err := filepath.Abs(cmp.Or(os.Getenv("FERRY"), "../../bin/ferry"))
	require.NoError(t, err)
	require.FileExists(t, program, "`make bench` builds it")
	return startProgram(t, program, settings...)
}

func startProgram(t *testing.T, program string, settings ...string) *ferry {
	f := &ferry{stack: newStack(t), program: program}
	cfg, address := config.Default(), "127.0.0.1:"+services.FreePort(t)
	f.settings = append(settings,
		"database.connection="+f.database.NewDatabase(t), "bus.transport_url="+f.broker.URL(),
		"api.listen="+address, "api.token_expiration=12h", "images.path=images", "images.url=http://"+address+"/image",
		"resize.same_host=never", "resize.allow_downsize=true", "transfer.listen=127.0.0.1:0",
		"compute.driver=sim", "compute.vcpus=1000", "compute.memory_mb=800000", "compute.disk_gb=600000")
	require.NoError(t, cfg.Override(f.settings...))
	document, err := cfg.TOML()
	require.NoError(t, err)
	f.write("ferry.toml", string(document))
	f.run(f.command("db", "migrate"))
	f.run(f.command("db", "bootstrap", "--password-file", f.write("password", "pw")))
	for _, role := range []string{"api", "conductor", "scheduler"} {
		f.serve(role, role, f.command("serve", role))
	}
	f.db, err = db.Connect(t.Context(), cfg.Database)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.db.Close() })
	apitest.Until(t, "the API listens", func() bool { return services.Listens(address) })
	f.admin = apitest.Login(t, "http://"+address, "admin", "pw")
	f.driver = newDriver(f.admin.URL+"/compute/v2.1", f.admin.Token, f.admin.NewImage("raw", make([]byte, 1024)))
	f.addFlavors(t)
	return f
}

func (f *ferry) addAgents(count int) {
	for n := range count {
		settings := hostSettings(n + 1)
		f.serve("agents", "compute", f.command("serve", "compute", "--set", settings[0], "--set", settings[1]))
	}
	f.awaitHosts(count)
}

func (f *ferry) addAgentBatch(first, last int) {
	self, err := os.Executable()
	require.NoError(f.t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), fmt.Sprint(agentBatchVariable, "=", first, " ", last))
	f.serve("agents", "compute", cmd)
	f.awaitHosts(last)
}

func (f *ferry) awaitHosts(count int) {
	apitest.Until(f.t, "the hosts are up", func() bool {
		time.Sleep(500 * time.Millisecond)
		return f.servicesUp() == count
	})
}

// requireClean checks that no step has failed, and that the doctor finds nothing.
func (f *ferry) requireClean() {
	f.t.Helper()
	read := f.db.Read(f.t.Context())
	failed, err := db.All[operationdb.Step](read.Where("undoing OR error LIKE '{%'").Limit(3))
	require.NoError(f.t, err)
	require.Empty(f.t, failed)
	began := time.Now()
	diagnosis := f.admin.Post("/ferry/v1/doctor", "{}").Want(http.StatusOK).Part("diagnosis")
	require.Equal(f.t, "[]", diagnosis.Text("findings"))
	f.t.Logf("the doctor finds nothing on %s hosts and %s servers, in %.1f s",
		diagnosis.Text("hosts"), diagnosis.Text("servers"), time.Since(began).Seconds())
}
