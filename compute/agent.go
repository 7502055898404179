// Package compute is the agent on each host. It carries out a conductor's tasks on the host's guests
// and disks, keeps its own journal, and has no access to the database. Not for import by other programs.
package compute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/space"
	"github.com/ferry/ferry/virt/transfer"
)

type agent struct {
	cfg  config.Config
	node *rpc.Node
	log  *slog.Logger
	virt.Driver

	identity identity
	bootID   string
	// instances holds the instance directories.
	instances string
	// mayBeShared is whether other hosts may see those, and so take a server's disks over.
	mayBeShared bool
	space       space.Reservations
	journal     *journal
	processor   processor
	bases       *bases.Cache
	images      *http.Client
	sender      *transfer.Sender
	receiver    *transfer.Server
	// address is where other agents reach the receiver.
	address string
	// lastStart is how long the latest start of a guest took.
	lastStart atomic.Int64
	// worked is whether a task has ended since the last heartbeat.
	worked atomic.Bool
	// newTPM rings when a copy with a TPM is added.
	newTPM wakeup.Signal
	// checkup is what the checks of the host last found.
	checkup checkup

	// alive ends when the agent stops; workers are what it then waits for.
	alive   context.Context
	workers sync.WaitGroup

	mu      sync.Mutex
	servers map[string]*server
}

// Run is the agent of one host until ctx ends. Guests keep running afterwards. It closes the node, so that no handler outlives it.
func Run(ctx context.Context, cfg config.Config, driver virt.Driver, node *rpc.Node, log *slog.Logger) error {
	ctx, stop := context.WithCancel(ctx)
	a := &agent{cfg: cfg, node: node, log: log, Driver: driver, alive: ctx, newTPM: wakeup.New(), servers: map[string]*server{}}
	statePath, unlock, err := lockState(cfg.Compute.StatePath)
	defer func() {
		stop()
		node.Close()
		a.workers.Wait()
		unlock()
	}()
	var listener net.Listener
	if err == nil {
		listener, err = a.open(ctx, statePath)
	}
	if errors.Is(err, fs.ErrPermission) {
		a.checkHost(ctx) // its findings say what to do
	}
	if err != nil {
		return err
	}
	a.workers.Go(func() { panics.Restart(ctx, log, func() { a.keepChecking(ctx) }) })
	a.workers.Go(func() { a.receiver.Serve(ctx, listener) })
	// A host that is refused must not take the tasks of the one whose name it has.
	if err := a.register(ctx); err != nil {
		return err
	}
	rpc.HandleAction(node, wire.RunTask, a.takeTask)
	rpc.Handle(node, wire.ConsoleLog, a.consoleLog)
	rpc.Handle(node, wire.InspectGuest, a.inspectGuest)
	rpc.Handle(node, wire.ProbeLife, a.probeLife)
	rpc.Handle(node, wire.MeasureCopy, a.measureCopy)
	rpc.Handle(node, wire.FindFiles, a.findFiles)
	rpc.Handle(node, wire.GetInventory, a.takeStockAndCheck)
	rpc.Handle(node, wire.DescribeCopy, a.describeCopy)
	rpc.Handle(node, wire.ListForeignDomains, a.surveyDomains)
	rpc.Handle(node, wire.FindDisks, a.findDisks)
	rpc.Handle(node, wire.UseConsole, a.useConsole)
	rpc.Handle(node, wire.HostUptime, hostUptime)
	if err := node.Serve(ctx, wire.AgentQueue(cfg.Compute.Host)); err != nil {
		return err
	}
	monitor.Of(ctx).Started()
	log.Info("the agent is ready", "transfer", a.address)
	a.workers.Go(func() { panics.Restart(ctx, log, func() { a.keepEvicting(ctx) }) })
	a.workers.Go(func() { panics.Restart(ctx, log, func() { a.keepSavingTPMs(ctx) }) })
	beats := wakeup.New()
	defer close(beats)
	a.workers.Go(func() { panics.Restart(ctx, log, func() { a.keepResuming(ctx, beats) }) })
	panics.Restart(ctx, log, func() { a.keepReporting(ctx, beats) })
	return nil
}

// realDir makes a directory and returns its real path, which is how libvirt and QEMU will name its files.
func realDir(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o711)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func lockState(path string) (resolved string, unlock func(), err error) {
	if resolved, err = realDir(path); err != nil {
		return "", func() {}, err
	}
	lock := flock.New(filepath.Join(resolved, "lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		err = fmt.Errorf("another agent is using %s", path)
	}
	return resolved, func() { _ = lock.Close() }, err
}

func (a *agent) open(ctx context.Context, statePath string) (_ net.Listener, err error) {
	bootID, err := os.ReadFile(a.cfg.Compute.BootIDFile)
	if err != nil {
		return nil, fmt.Errorf("compute.boot_id_file: %w", err)
	}
	a.bootID = strings.TrimSpace(string(bootID))
	a.processor.path = filepath.Join(statePath, "cpu-features.json")
	if a.instances, err = realDir(cmp.Or(a.cfg.Compute.InstancesPath, filepath.Join(statePath, "instances"))); err != nil {
		return nil, err
	}
	a.mayBeShared = a.cfg.Compute.InstancesPath != "" || !space.IsLocal(a.instances)
	a.space.Dirs = []string{a.instances, filepath.Join(statePath, "bases")}
	transport, err := certs.Transport(a.cfg.Images.CAFile)
	if err != nil {
		return nil, fmt.Errorf("images.cafile: %w", err)
	}
	a.images = &http.Client{Transport: transport}
	stall := a.cfg.Transfer.StallTimeout.Duration
	a.sender = transfer.NewSender(int64(a.cfg.Transfer.Bandwidth), stall)
	var basesErr, journalErr, receiverErr error
	a.bases, basesErr = bases.Open(filepath.Join(statePath, "bases"))
	a.journal, journalErr = openJournal(filepath.Join(statePath, "journal"))
	a.receiver, receiverErr = transfer.NewServer(filepath.Join(statePath, "transfer.pem"), stall, a.log)
	if err := errors.Join(basesErr, journalErr, receiverErr); err != nil {
		return nil, err
	}
	records, err := a.journal.readAll()
	if err != nil {
		return nil, err
	}
	for id, r := range records {
		s := a.server(id)
		s.record = r
		for _, c := range r.Copies {
			s.admit(c)
		}
	}
	return a.listen(ctx, filepath.Join(statePath, "host.json"))
}

func (a *agent) server(id string) *server {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, ok := a.servers[id]
	if !ok {
		s = &server{agent: a, id: id}
		a.servers[id] = s
	}
	return s
}

func (a *agent) knownServers() []*server {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.servers))
}
