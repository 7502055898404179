package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/cli/dev/ovn"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler"
)

const brokerTimeout = 30 * time.Second

// cloud is a running `ferry dev`.
type cloud struct {
	options
	cfg config.Config
	url string
	// masterAddress is where minions reach the master.
	masterAddress string
	credentials   client.Credentials
	backends      serve.Backends
	logs          io.Writer
	log           *slog.Logger

	// ovn is nil unless the cloud runs an OVN of its own.
	ovn *ovn.Network

	// units holds the roles and the libvirt daemons, keyed by the names of their pid files.
	units map[string]*unit
	// machines holds the hosts by their names.
	machines map[string]*machine
	// failed receives the error of a role or a process that has ended and will not be restarted.
	failed chan error
	// abort ends the start. It must not be called once started is set.
	abort   context.CancelCauseFunc
	started atomic.Bool
	// teardown holds the cleanups, which stop runs in reverse order.
	teardown []func() error
}

// start returns once the cloud can take requests.
func start(ctx context.Context, o options, logs io.Writer) (*cloud, error) {
	c := &cloud{
		options:  o,
		logs:     logs,
		backends: serve.Backends{Plugins: o.plugins},
		units:    map[string]*unit{},
		machines: map[string]*machine{},
		failed:   make(chan error, 1),
	}
	ctx, c.abort = context.WithCancelCause(ctx)
	for _, step := range []func(context.Context) error{
		c.configure, c.checkOVN, c.lockDir, c.chooseNetworking, c.connect, c.startCeph, c.startOVN, c.launch,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, c.stop())
		}
	}
	c.started.Store(true)
	return c, nil
}

func (c *cloud) path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

func (c *cloud) onStop(fn func() error) { c.teardown = append(c.teardown, fn) }

func (c *cloud) fail(err error) {
	select {
	case c.failed <- err:
	default:
	}
}

func (c *cloud) wait(ctx context.Context) error {
	select {
	case err := <-c.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// stop ends the roles, then the guests, then the hypervisors.
func (c *cloud) stop() (err error) {
	for _, fn := range slices.Backward(c.teardown) {
		err = errors.Join(err, fn())
	}
	return err
}

// configure builds the settings that all roles share. It refuses bad flags before anything is written.
func (c *cloud) configure(ctx context.Context) (err error) {
	c.dir, err = c.stateDir()
	if err != nil {
		return err
	}
	cfg := config.Default()
	if err := cmp.Or(c.check(), c.applyHostSize(&cfg.Compute)); err != nil {
		return err
	}
	var apiAddress string
	cfg.API.Listen, apiAddress, err = resolveListenAddress(ctx, c.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	c.url = "http://" + apiAddress
	cfg.Database.Connection = cmp.Or(c.database, "sqlite://"+c.path("ferry.db"))
	_ = cfg.Bus.TransportURL.UnmarshalText([]byte(c.bus)) // The URLs are checked when they are dialled.
	cfg.Images.Path, cfg.Images.URL = c.path("images"), c.url+"/image"
	cfg.Backup.Store = c.path("backups")
	cfg.Fencing.DevicesPath, cfg.Fencing.AgentsPath = c.path("fence"), c.path("fence")
	cfg.Compute.Driver = c.driver
	cfg.Compute.ReportInterval.Duration, cfg.Conductor.ServiceDownTime.Duration = 2*time.Second, 10*time.Second
	cfg.Transfer.Listen, cfg.Master.Listen, cfg.Master.StatePath = "127.0.0.1:0", "127.0.0.1:0", c.path("master")
	cfg.Libvirt.OVSRunDir = "" // The machine's own switch belongs to none of these hosts.
	c.useNetwork(&cfg)
	if c.ceph {
		if err := c.useCeph(&cfg); err != nil {
			return err
		}
	}
	if err := cfg.Override(c.overridesFor("")...); err != nil {
		return fmt.Errorf("--set: %w", err)
	}
	if cfg.API.CertFile != "" {
		return errors.New("--set: `ferry dev` speaks plain HTTP; api.certfile is for `ferry serve api`")
	}
	for i := range c.hosts {
		if err := new(cfg).Override(c.overridesFor(hostName(i))...); err != nil {
			return fmt.Errorf("--set for %s: %w", hostName(i), err)
		}
	}
	cfg.Master.Listen, c.masterAddress, err = resolveListenAddress(ctx, cfg.Master.Listen)
	if err != nil {
		return fmt.Errorf("master.listen: %w", err)
	}
	c.cfg, c.log = cfg, serve.NewLogger(c.logs, cfg.Log)
	return scheduler.CheckConfig(cfg.Scheduler, c.plugins...)
}

// resolveListenAddress checks that an address is free, and picks a port if the given one is 0. It returns the
// address to listen on and the address that a client should dial.
func resolveListenAddress(ctx context.Context, address string) (listen, dialAddress string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", "", err
	}
	host, _, _ := net.SplitHostPort(address)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	listen = net.JoinHostPort(host, port)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return listen, net.JoinHostPort(host, port), listener.Close()
}

func (c *cloud) lockDir(context.Context) error {
	if err := os.MkdirAll(c.path("run"), 0o700); err != nil {
		return err
	}
	lock := flock.New(c.path("run", "lock"))
	held, err := lock.TryLock()
	if err != nil || !held {
		return cmp.Or(err, fmt.Errorf("another `ferry dev` is running in %s", c.dir))
	}
	c.onStop(lock.Close)
	driver, err := c.loadOrStore("driver", c.cfg.Compute.Driver)
	if err == nil && driver != c.cfg.Compute.Driver {
		err = fmt.Errorf("%s holds a cloud of the %s driver: give --driver %s, or another --dir", c.dir, driver, driver)
	}
	if err != nil {
		return err
	}
	// Scripts wait for openrc to learn that the cloud is ready, so the one from the last run must go.
	return errors.Join(durable.Remove(c.path("openrc")), durable.Remove(c.path("clouds.yaml")),
		durable.WriteFile(c.path("run", "master.address"), []byte(c.masterAddress+"\n"), 0o600))
}

// loadOrStore returns what an earlier start stored in the file called name. If there is no such file, it
// stores value and returns that.
func (c *cloud) loadOrStore(name, value string) (string, error) {
	if stored, err := os.ReadFile(c.path(name)); !errors.Is(err, os.ErrNotExist) {
		return string(stored), err
	}
	return value, durable.WriteFile(c.path(name), []byte(value), 0o600)
}

func (c *cloud) connect(ctx context.Context) (err error) {
	c.backends.DB, err = db.Connect(ctx, c.cfg.Database)
	if err != nil {
		return err
	}
	c.onStop(c.backends.DB.Close)
	if _, err := schema.Migrate(ctx, c.backends.DB); err != nil {
		return err
	}
	c.backends.Transport = rpc.InProcess()
	if len(c.cfg.Bus.TransportURL) > 0 {
		dialCtx, cancel := context.WithTimeout(ctx, brokerTimeout)
		defer cancel()
		c.backends.Transport, err = rpc.DialRabbit(dialCtx, c.cfg.Bus, c.log)
		if err != nil {
			return err
		}
	}
	c.onStop(c.backends.Transport.Close)
	return nil
}

func (c *cloud) launch(ctx context.Context) error {
	known, err := db.All[hostdb.Host](c.backends.DB.Read(ctx))
	if err != nil {
		return err
	}
	if err := c.writeFenceDevices(); err != nil {
		return err
	}
	hosts, err := c.prepareHosts(ctx)
	if err != nil {
		return err
	}
	minions, keys, err := c.configureMinions(ctx, hosts)
	if err != nil {
		return err
	}
	services := []service{
		{"master", serve.Master, c.cfg, nil}, {"conductor", serve.Conductor, c.cfg, nil},
		{"scheduler", serve.Scheduler, c.cfg, nil}, {"api", serve.API, c.cfg, nil},
	}
	for i, host := range hosts {
		services = append(services, service{host.Compute.Host, serve.Compute, host, c.machines[hostName(i)]})
	}
	for i, minion := range minions {
		services = append(services, service{minionName(minion.Minion.ID), serve.Minion, minion, c.machines[hostName(i)]})
	}
	minionsConnected := c.minionsConnected(ctx, keys)
	ready := c.run(services)
	err = cmp.Or(c.serveControl(), c.seedCatalog(ctx, len(known) == 0), c.grantFleetRole(ctx))
	if err != nil {
		return err
	}
	if err := c.awaitRoles(ctx, minionsConnected); err != nil {
		return err
	}
	ready()
	if err := c.assignZones(ctx, known); err != nil {
		return err
	}
	if err := c.seedNetworks(ctx); err != nil {
		return err
	}
	return c.writeCredentials()
}
