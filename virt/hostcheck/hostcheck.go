// Package hostcheck finds what would keep a libvirt host from running guests, or from running them
// safely. It serves both `ferry doctor host` and the agent. Not for import by other programs.
package hostcheck

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// Patience is the usual wait for one check. A libvirt that has just started first probes QEMU, for seconds.
const Patience = 30 * time.Second

// host is what the checks look at.
type host struct {
	cfg config.Config
	// system means that the daemon is the machine's own, so the machine's files say how it is set up.
	system bool
	// daemon is nil if libvirt has not answered.
	daemon *hostinfo.Daemon
	kernel
}

type check struct {
	name string
	run  func(host) []virt.Finding
	// disks marks the checks that CheckDisks repeats.
	disks bool
	// ifSilent is the remedy for a check that does not end.
	ifSilent string
}

const (
	deadMount  = "look for a mount that does not answer under compute.state_path and compute.instances_path"
	overloaded = "look at the host's load and at the kernel's log"
)

// checks follow that of libvirt, whose answer most of them need. Scripts and alerts read their names, so none ever changes.
var checks = []check{
	{name: "kvm", run: host.kvm, ifSilent: overloaded},
	{name: "programs", run: host.programs, disks: true, ifSilent: "look for a mount that does not answer on the PATH"},
	{name: "confinement", run: host.confinement, ifSilent: deadMount},
	{name: "qemu-account", run: host.qemuAccount, disks: true, ifSilent: deadMount},
	{name: "ownership", run: host.ownership, disks: true, ifSilent: deadMount},
	{name: "space", run: host.space, disks: true, ifSilent: deadMount},
	{name: "bridges", run: host.bridges, ifSilent: overloaded},
	{name: "clock", run: host.clock, ifSilent: overloaded},
	{name: "libvirt-guests", run: host.libvirtGuests, ifSilent: overloaded},
}

// Checker implements virt.HostChecker.
type Checker struct {
	patience time.Duration
	// A call into a dead mount cannot be interrupted, so a check that is still running is joined and not begun again.
	running singleflight.Group

	mu   sync.Mutex
	host host
	// last has the findings of libvirt's check, then those of the others in their order.
	last [][]virt.Finding
}

// New returns a checker that gives each check this long.
func New(cfg config.Config, patience time.Duration) *Checker {
	return &Checker{
		patience: patience, last: make([][]virt.Finding, 1+len(checks)),
		host: host{cfg: cfg, system: connection.IsSystemDaemon(cfg.Libvirt.ConnectionURI), kernel: realKernel()},
	}
}

// CheckAll implements virt.HostChecker. It takes at most twice the patience.
func (c *Checker) CheckAll(ctx context.Context) []virt.Finding {
	daemon, finding := c.askLibvirt(ctx)
	if ctx.Err() == nil {
		c.mu.Lock()
		c.host.daemon, c.last[0] = daemon, named("libvirt", finding)
		c.mu.Unlock()
	}
	return c.run(ctx, func(check) bool { return true })
}

// CheckDisks implements virt.HostChecker.
func (c *Checker) CheckDisks(ctx context.Context) []virt.Finding {
	return c.run(ctx, func(k check) bool { return k.disks })
}

func (c *Checker) run(ctx context.Context, wanted func(check) bool) []virt.Finding {
	c.mu.Lock()
	h := c.host
	c.mu.Unlock()
	var all sync.WaitGroup
	for i, k := range checks {
		if !wanted(k) {
			continue
		}
		all.Go(func() {
			found, ended := bounded(ctx, c, k.name, func() []virt.Finding { return named(k.name, k.run(h)) })
			if !ended {
				found = named(k.name, problem(k.ifSilent, "the check did not end in %s", c.patience))
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if ctx.Err() == nil {
				c.last[1+i] = found
			}
		})
	}
	all.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(c.last...)
}

func bounded[T any](ctx context.Context, c *Checker, name string, run func() T) (result T, ended bool) {
	select {
	case done := <-c.running.DoChan(name, func() (any, error) { return run(), nil }):
		return done.Val.(T), true
	case <-time.After(c.patience):
	case <-ctx.Done():
	}
	return result, false
}

func named(check string, findings []virt.Finding) []virt.Finding {
	for i := range findings {
		findings[i].Check = check
	}
	return findings
}

func finding(level virt.Level, remedy, format string, args ...any) []virt.Finding {
	return []virt.Finding{{Level: level, Detail: fmt.Sprintf(format, args...), Remedy: remedy}}
}

func ok(format string, args ...any) []virt.Finding { return finding(virt.LevelOK, "", format, args...) }

func note(remedy, format string, args ...any) []virt.Finding {
	return finding(virt.LevelNote, remedy, format, args...)
}

func problem(remedy, format string, args ...any) []virt.Finding {
	return finding(virt.LevelProblem, remedy, format, args...)
}

// fatal is a problem with which no guest could start. It takes the host out of use, so it is only for what is certain.
func fatal(remedy, format string, args ...any) []virt.Finding {
	found := problem(remedy, format, args...)
	found[0].StopsGuests = true
	return found
}

func needsLibvirt() []virt.Finding {
	return note("mend libvirt, and check again", "not checked, since libvirt does not answer")
}

// directories returns where the base images and the guests' disks are. For one that the agent is yet
// to make, it returns the nearest above it that exists.
func (h host) directories() []string {
	state := h.cfg.Compute.StatePath
	return slices.Compact([]string{
		nearest(filepath.Join(state, "bases")),
		nearest(cmp.Or(h.cfg.Compute.InstancesPath, filepath.Join(state, "instances"))),
	})
}

func nearest(path string) string {
	path, _ = filepath.Abs(path)
	for path != filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
		path = filepath.Dir(path)
	}
	return path
}

// read returns the text of one of the machine's files, or "" if it cannot be read.
func (h host) read(path string) string {
	data, _ := os.ReadFile(filepath.Join(h.root, path))
	return strings.TrimSpace(string(data))
}
