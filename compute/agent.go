// Package compute is the agent on each host. It carries out conductors' tasks on the host's guests and disks,
// keeps its own journal, and has no access to the database. This package connects the agent's parts, which
// are its subpackages, and sends its heartbeats. Not for import by other programs.
package compute

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/compute/console"
	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/health"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/migrate"
	"github.com/ferry/ferry/compute/standby"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/compute/volume"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/ovs"
	"github.com/ferry/ferry/virt/transfer"
)

// freshFindingsWait is how long the doctor waits for new findings before it takes the last ones.
const freshFindingsWait = 3 * time.Second

type agent struct {
	cfg      config.Config
	node     *rpc.Node
	log      *slog.Logger
	identity identity
	// address is where other agents reach this one's transfer port.
	address string

	health   *health.Checker
	consoles *console.Consoles
	guests   *guest.Host
	moves    *migrate.Service
	standbys *standby.Service
	volumes  *volume.Service
	tasks    *tasks.Runner
	workers  sync.WaitGroup
}

// Run runs the agent of one host until ctx ends. Guests keep running afterwards. It closes the node, so that
// no handler outlives it.
func Run(ctx context.Context, cfg config.Config, driver virt.Driver, node *rpc.Node, log *slog.Logger) error {
	ctx, stop := context.WithCancel(ctx)
	a := &agent{
		cfg: cfg, node: node, log: log,
		health:   health.New(ctx, driver.Checks, cfg.Compute.Host, log),
		consoles: console.New(ctx, driver.Hypervisor, log),
	}
	statePath, unlock, err := lockState(cfg.Compute.StatePath)
	defer func() {
		stop()
		node.Close()
		a.wait()
		unlock()
	}()
	var listener net.Listener
	if err == nil {
		listener, err = a.open(ctx, driver, statePath)
	}
	if errors.Is(err, fs.ErrPermission) {
		a.health.CheckAll() // It logs what to do about the permissions.
	}
	if err != nil {
		return err
	}
	keepRunning := func(loop func()) { a.workers.Go(func() { panics.Restart(ctx, log, loop) }) }
	keepRunning(func() { a.health.Run(ctx, cfg.Compute.ReportInterval.Duration) })
	a.workers.Go(func() { a.moves.Receiver.Serve(ctx, listener) })
	// The agent registers before it listens. If its host name is refused, it then cannot have taken any tasks
	// that were meant for the host which owns that name.
	if err := a.register(ctx); err != nil {
		return err
	}
	a.addHandlers()
	if err := node.Serve(ctx, wire.AgentQueue(cfg.Compute.Host)); err != nil {
		return err
	}
	monitor.Of(ctx).Started()
	log.Info("the agent is ready", "transfer", a.address)
	keepRunning(func() { a.guests.Store.RunEviction(ctx) })
	keepRunning(func() { a.guests.RunTPMSaver(ctx) })
	keepRunning(func() { a.standbys.Run(ctx) })
	if driver.Pool != nil {
		keepRunning(func() { a.volumes.RunRecorder(ctx, cfg.Compute.ReportInterval.Duration) })
		keepRunning(func() { a.volumes.RunEviction(ctx, cfg.Compute.UnusedBaseAge.Duration) })
	}
	keepRunning(func() {
		for ok := true; ok; ok = backoff.Sleep(ctx, cfg.Compute.ReportInterval.Duration) == nil {
			a.guests.ReleaseRestraints(ctx)
			a.guests.ReplugDevices(ctx)
			a.guests.SettleRetypes(ctx)
		}
	})
	beats := wakeup.New()
	defer close(beats)
	keepRunning(func() {
		for range beats {
			a.guests.ResumeAfterIOError(ctx)
		}
	})
	panics.Restart(ctx, log, func() { a.runHeartbeats(ctx, beats) })
	return nil
}

func (a *agent) wait() {
	a.workers.Wait()
	a.consoles.Wait()
	if a.tasks != nil {
		a.tasks.Wait()
		a.standbys.Wait()
	}
}

func lockState(path string) (resolved string, unlock func(), err error) {
	resolved, err = disks.RealDir(path)
	if err != nil {
		return "", func() {}, err
	}
	lock := flock.New(filepath.Join(resolved, "lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		err = fmt.Errorf("another agent is using %s", path)
	}
	return resolved, func() { _ = lock.Close() }, err
}

// open reads the host's state, makes the agent's parts, and returns the listener for transfers.
func (a *agent) open(ctx context.Context, driver virt.Driver, statePath string) (net.Listener, error) {
	cfg := a.cfg
	bootID, err := os.ReadFile(cfg.Compute.BootIDFile)
	if err != nil {
		return nil, fmt.Errorf("compute.boot_id_file: %w", err)
	}
	records, err := journal.Open(filepath.Join(statePath, "journal"))
	if err != nil {
		return nil, err
	}
	stall := cfg.Transfer.StallTimeout.Duration
	store, storeErr := disks.Open(cfg, statePath, driver.Disks, records, a.log)
	receiver, receiverErr := transfer.NewServer(filepath.Join(statePath, "transfer.pem"), stall, a.log)
	if err := errors.Join(storeErr, receiverErr); err != nil {
		return nil, err
	}
	listener, err := a.listen(ctx, filepath.Join(statePath, "host.json"))
	if err != nil {
		return nil, err
	}
	simulated := cfg.Compute.Driver == config.DriverSim
	a.guests = guest.NewHost(guest.Options{
		Hypervisor: driver.Hypervisor, Journal: records, Store: store, Health: a.health, RevokeTicket: receiver.Revoke,
		BootID: strings.TrimSpace(string(bootID)), StatePath: statePath, Simulated: simulated, Log: a.log,
		LiveResize: cfg.LiveResize, Pool: driver.Pool,
	})
	sender := transfer.NewSender(int64(cfg.Transfer.Bandwidth), stall)
	a.standbys = standby.New(standby.Options{
		Host: cfg.Compute.Host, Address: a.address, Guests: a.guests, Sender: sender, Receiver: receiver, Node: a.node,
		Interval: cfg.Replication.Interval.Duration, StallTimeout: stall, Log: a.log,
	})
	a.moves = &migrate.Service{
		Guests: a.guests, Standbys: a.standbys, Store: store, Sender: sender,
		Receiver: receiver, Address: a.address, Precopy: cfg.Transfer.Precopy, Live: cfg.LiveMigration, Log: a.log,
	}
	if !simulated {
		a.moves.Switch = ovs.Switch{RunDir: cfg.Libvirt.OVSRunDir}
	}
	a.moves.ReopenTickets()
	options := tasks.Options{
		Host: cfg.Compute.Host, Journal: records, Node: a.node, Log: a.log, OutageLimit: cfg.Libvirt.Timeout.Duration,
		Hold: a.hold,
	}
	if simulated {
		options.Delay = cfg.Sim.StepDelay.Duration
	}
	a.tasks = tasks.NewRunner(ctx, options, slices.Concat(a.guests.Handlers(), a.moves.Handlers(), a.standbys.Handlers(),
		a.snapshotHandlers(), a.backupHandlers(), a.imageHandlers(), a.rebuildHandlers(), a.volumeHandlers()))
	a.guests.Capabilities = a.tasks.Capabilities()
	return listener, nil
}

func (a *agent) addHandlers() {
	rpc.HandleAction(a.node, wire.RunTask, a.tasks.Receive)
	rpc.Handle(a.node, wire.ConsoleLog, a.guests.ConsoleLog)
	rpc.Handle(a.node, wire.InspectGuest, a.guests.InspectGuest)
	rpc.Handle(a.node, wire.ProbeLife, a.guests.ProbeLife)
	rpc.Handle(a.node, wire.DescribeCopy, a.guests.DescribeCopy)
	rpc.Handle(a.node, wire.ListForeignDomains, a.guests.ListForeignDomains)
	rpc.Handle(a.node, wire.CheckLiveResize, a.guests.CheckLiveResize)
	rpc.Handle(a.node, wire.CountWrites, a.guests.CountWrites)
	rpc.Handle(a.node, wire.MeasureSnapshot, a.guests.MeasureSnapshot)
	rpc.Handle(a.node, wire.MeasureCopy, a.moves.MeasureCopy)
	rpc.Handle(a.node, wire.FindFiles, a.moves.FindFiles)
	rpc.Handle(a.node, wire.FindDisks, a.moves.FindDisks)
	rpc.Handle(a.node, wire.FindMigrationBlockers, a.moves.FindMigrationBlockers)
	rpc.Handle(a.node, wire.MeasureMigration, a.moves.MeasureMigration)
	rpc.Handle(a.node, wire.WatchMigration, a.moves.WatchMigration)
	rpc.HandleAction(a.node, wire.PauseForMigration, a.moves.PauseForMigration)
	rpc.HandleAction(a.node, wire.CheckStandbys, a.standbys.Check)
	rpc.Handle(a.node, wire.DescribeStandby, a.standbys.Describe)
	rpc.Handle(a.node, wire.UseConsole, a.consoles.Use)
	rpc.Handle(a.node, wire.GetInventory, a.getInventory)
	rpc.Handle(a.node, wire.HostUptime, hostUptime)
	a.addFailoverHandlers()
	a.addVolumeHandlers()
}

// getInventory adds the findings of the host's own checks to its inventory.
func (a *agent) getInventory(ctx context.Context, _ wire.None) (wire.Inventory, error) {
	checked := make(chan struct{})
	a.workers.Go(func() {
		defer close(checked)
		a.health.CheckAll()
	})
	select {
	case <-checked:
	case <-time.After(freshFindingsWait):
	}
	inventory, err := a.guests.Inventory(ctx)
	a.standbys.OmitWorkingFiles(&inventory)
	inventory.Findings = a.health.Findings()
	return inventory, err
}
