// Package serve wires each role to its database, transport and driver. Not for import by other programs.
package serve

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/ferry/ferry/api"
	"github.com/ferry/ferry/catalog/census"
	"github.com/ferry/ferry/compute"
	"github.com/ferry/ferry/conductor"
	"github.com/ferry/ferry/conductor/controllers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/minion"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler"
	"github.com/ferry/ferry/scheduler/plugin"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/hostcheck"
	"github.com/ferry/ferry/virt/libvirt"
	"github.com/ferry/ferry/virt/sim"
)

// Role is one of Ferry's services.
type Role string

// The roles.
const (
	API       Role = "api"
	Conductor Role = "conductor"
	Scheduler Role = "scheduler"
	Compute   Role = "compute"
	Master    Role = "master"
	Minion    Role = "minion"
)

// Backends are the services that a role depends on. An agent gets no database, and a minion uses none of
// them.
type Backends struct {
	DB        *db.DB
	Transport rpc.Transport
	Plugins   []plugin.Plugin
}

// Run runs the role until ctx ends, and then returns nil.
func (role Role) Run(ctx context.Context, cfg config.Config, backends Backends, log *slog.Logger) error {
	return role.monitored(ctx, cfg, func(ctx context.Context) error { return role.run(ctx, cfg, backends, log) })
}

// monitored starts the role's monitoring endpoint and then calls run. The endpoint comes first, so that it
// can report that the role is waiting for its backends.
func (role Role) monitored(ctx context.Context, cfg config.Config, run func(context.Context) error) error {
	ctx = monitor.With(ctx, string(role))
	stop, err := monitor.Of(ctx).Listen(ctx, cfg.Monitor.Addresses()[string(role)])
	if err != nil {
		return err
	}
	defer stop()
	if err := run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func watchBroker(ctx context.Context, transport rpc.Transport) {
	monitor.Of(ctx).AddCheck("broker", func(context.Context) error { return transport.Check() })
}

func (role Role) run(ctx context.Context, cfg config.Config, backends Backends, log *slog.Logger) error {
	switch role {
	case Minion:
		return minion.Run(ctx, cfg, log)
	case Master:
		return runMaster(ctx, cfg, log, func(context.Context) (*db.DB, error) { return backends.DB, nil },
			func(context.Context) (rpc.Transport, error) { return backends.Transport, nil })
	}
	backends.Transport = rpc.Through(cable.Of(ctx), backends.Transport)
	node, err := rpc.NewNode(ctx, backends.Transport, cfg.Bus.ResponseTimeout.Duration, log)
	if err != nil {
		return err
	}
	defer node.Close()
	watchBroker(ctx, backends.Transport)
	if role == API || role == Conductor {
		monitor.Of(ctx).OnScrape(func(ctx context.Context) error { return census.UpdateMetrics(ctx, backends.DB) })
	}
	if role != Compute {
		monitor.Of(ctx).AddCheck("database", backends.DB.Ping)
		announceCtx, stop := context.WithCancel(ctx)
		var announcer sync.WaitGroup
		defer announcer.Wait()
		defer stop()
		announcer.Go(func() { controllers.Announce(announceCtx, backends.DB, cfg.Compute.Host, string(role)) })
	}
	switch role {
	case API:
		return api.Run(ctx, cfg, backends.DB, node, log)
	case Conductor:
		return conductor.Run(ctx, cfg, backends.DB, node, log)
	case Scheduler:
		return scheduler.Run(ctx, cfg.Scheduler, backends.DB, node, log, backends.Plugins...)
	default:
		driver, err := OpenDriver(cfg)
		if err != nil {
			return err
		}
		return errors.Join(compute.Run(ctx, cfg, driver, node, log), driver.Hypervisor.Close())
	}
}

// OpenDriver returns the driver that compute.driver names.
func OpenDriver(cfg config.Config) (virt.Driver, error) {
	if cfg.Compute.Driver == config.DriverSim {
		return sim.NewWithCeph(cfg)
	}
	driver, err := libvirt.NewWithCeph(cfg.Libvirt, cfg.Ceph)
	driver.Checks = hostcheck.New(cfg, hostcheck.DefaultTimeout)
	return driver, err
}

// NewLogger logs lines of key=value, each with its request's id.
func NewLogger(w io.Writer, cfg config.Log) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cfg.Level)) // The settings have been validated.
	return slog.New(requestid.LogHandler{Handler: slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})})
}

// awaitDatabase waits for a database that is down, since services start in any order.
func awaitDatabase(ctx context.Context, cfg config.Database, log *slog.Logger) (*db.DB, error) {
	delay := backoff.Delay{Min: 200 * time.Millisecond, Max: 5 * time.Second}
	for {
		database, err := openDatabase(ctx, cfg)
		if !fault.Is(err, fault.Unavailable) {
			return database, err
		}
		monitor.Of(ctx).SetStatus("database", err)
		log.Warn("cannot reach the database", "error", err)
		if delay.Wait(ctx) != nil {
			return nil, err
		}
	}
}

// awaitBroker waits for a broker that is down, as awaitDatabase does for the database.
func awaitBroker(ctx context.Context, cfg config.Bus, log *slog.Logger) (rpc.Transport, error) {
	monitor.Of(ctx).SetStatus("broker", errors.New("not yet connected"))
	return rpc.DialRabbit(ctx, cfg, log)
}

func openDatabase(ctx context.Context, cfg config.Database) (*db.DB, error) {
	if cfg.Connection == "" {
		return nil, errors.New("database.connection is not set")
	}
	return db.Connect(ctx, cfg)
}
