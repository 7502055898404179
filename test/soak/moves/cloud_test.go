//go:build soak

// These tests move servers without pause, on real processes over MariaDB and RabbitMQ. Meanwhile processes
// are killed, stopped and cut off, and the hosts' disks fill up. docs/failures.md gives the method.
package moves_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/invariant"
	"github.com/ferry/ferry/test/services"
)

// TestMain keeps the hosts' small filesystems out of the machine's own mounts.
func TestMain(m *testing.M) { os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNS)) }

const ferry = "../../../bin/ferry"

type cloud struct {
	t        *testing.T
	dir      string
	real     bool
	names    []string
	database *services.MariaDB
	broker   *services.RabbitMQ
	// Every role reaches the database and the broker through these.
	proxies []*services.Proxy
	// apis are two API processes, and admin is logged in to the first.
	apis  []*client.Client
	admin apitest.User
	invariant.Cloud
}

func (c *cloud) path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

func startCloud(t *testing.T, driver string, hosts int, settings ...string) *cloud {
	c := &cloud{
		t:        t,
		dir:      services.TempDir(t),
		real:     driver == config.DriverLibvirt,
		database: services.StartMariaDB(t),
		broker:   services.StartRabbitMQ(t),
	}
	c.proxies = []*services.Proxy{services.StartProxy(t, c.database.Address), services.StartProxy(t, c.broker.Address)}
	for i := range hosts {
		c.names = append(c.names, fmt.Sprint("host", i+1))
		c.mountDisk(c.names[i])
	}
	logPath := filepath.Join(cmp.Or(os.Getenv("LOGS"), c.dir), driver+".log")
	log, err := os.Create(logPath)
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })

	url, listen := c.database.NewDatabase(t), "127.0.0.1:"+services.FreePort(t)
	args := []string{
		"dev", "--split", "--dir", c.dir, "--listen", listen, "--driver", driver, "--hosts", fmt.Sprint(len(c.names)),
		"--db", strings.Replace(url, c.database.Address, c.proxies[0].Address, 1),
		"--bus", "amqp://guest:guest@" + c.proxies[1].Address + "/",
	}
	for _, setting := range append(settings, "conductor.service_down_time=20s", "resize.allow_downsize=true") {
		args = append(args, "--set", setting)
	}
	cmd := exec.Command(ferry, args...)
	cmd.Stdout, cmd.Stderr = log, log
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(2*time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool { _, err := os.Stat(c.path("openrc")); return err == nil })

	second := "127.0.0.1:" + services.FreePort(t)
	for _, role := range []string{"conductor", "scheduler", "api"} {
		c.keepRunning(role+"-2", log, "serve", role, "--config", c.path("run", role+".toml"), "--set", "api.listen="+second)
	}
	password, err := os.ReadFile(c.path("admin-password"))
	require.NoError(t, err)
	for _, address := range []string{listen, second} {
		apitest.Until(t, "the API listens", func() bool { return services.Listens(address) })
		api, err := client.Login(t.Context(), client.Credentials{
			AuthURL: "http://" + address + "/identity", Username: "admin", Password: string(password), ProjectName: "admin",
		})
		require.NoError(t, err)
		c.apis = append(c.apis, api)
	}
	c.admin = apitest.Login(t, "http://"+listen, "admin", string(password))
	c.watch(url)
	return c
}

// mountDisk gives a host a filesystem that can be filled. A simulated hypervisor's own state lies outside it.
func (c *cloud) mountDisk(host string) {
	state, hypervisor := c.path("hosts", host, "state"), c.path("hosts", host, "sim")
	require.NoError(c.t, errors.Join(os.MkdirAll(state, 0o700), os.Mkdir(hypervisor, 0o700)))
	require.NoError(c.t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=512m"))
	c.t.Cleanup(func() { assert.NoError(c.t, unix.Unmount(state, unix.MNT_DETACH)) })
	require.NoError(c.t, os.Symlink(hypervisor, filepath.Join(state, "sim")))
}

// keepRunning runs a second instance of a role and restarts it when it dies, as `ferry dev` does for the
// first.
func (c *cloud) keepRunning(name string, log io.Writer, args ...string) {
	var supervising sync.WaitGroup
	c.t.Cleanup(supervising.Wait)
	supervising.Go(func() {
		for ctx := c.t.Context(); backoff.Sleep(ctx, 200*time.Millisecond) == nil; {
			cmd := exec.Command(ferry, args...)
			cmd.Stderr = log
			child, err := process.Start(cmd)
			if !assert.NoError(c.t, err) {
				return
			}
			assert.NoError(c.t, durable.WriteFile(c.path("run", name+".pid"), fmt.Append(nil, child.PID()), 0o600))
			select {
			case <-child.Done():
			case <-ctx.Done():
				_ = child.Stop(10 * time.Second)
			}
		}
	})
}

// watch connects the invariant checker directly to the database and the hypervisors, bypassing the proxies.
func (c *cloud) watch(databaseURL string) {
	var err error
	c.DB, err = db.Open(c.t.Context(), databaseURL)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = c.DB.Close() })
	for _, host := range c.names {
		cfg, err := config.Load(c.path("run", host+".toml"))
		require.NoError(c.t, err)
		driver, err := serve.OpenDriver(cfg)
		require.NoError(c.t, err)
		c.t.Cleanup(func() { _ = driver.Hypervisor.Close() })
		c.Hosts = append(c.Hosts, invariant.Host{Compute: cfg.Compute, Driver: driver})
	}
	c.Events = func() ([]invariant.Event, error) { return invariant.SimulatedEvents(c.Hosts) }
	if c.real {
		c.Events = c.watchQEMU()
	}
}
