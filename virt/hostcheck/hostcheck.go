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

// DefaultTimeout is the default timeout of one check. It is long because a libvirt that has just started spends
// some seconds probing QEMU.
const DefaultTimeout = 30 * time.Second

// host is what the checks look at.
type host struct {
	cfg config.Config
	// system is true for the machine's own libvirt daemon, whose setup can be read from the machine's files.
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
	// timeoutRemedy is the advice for a check that times out.
	timeoutRemedy string
}

const (
	deadMount  = "look for a mount that does not answer under compute.state_path and compute.instances_path"
	overloaded = "look at the host's load and at the kernel's log"
)

// checks run after the check of libvirt, because most of them need its answer. Scripts and alerts read their
// names, so the names must not change.
var checks = []check{
	{name: "kvm", run: host.kvm, timeoutRemedy: overloaded},
	{
		name: "programs", run: host.programs, disks: true,
		timeoutRemedy: "look for a mount that does not answer on the PATH",
	},
	{name: "confinement", run: host.confinement, timeoutRemedy: deadMount},
	{name: "qemu-account", run: host.qemuAccount, disks: true, timeoutRemedy: deadMount},
	{name: "ownership", run: host.ownership, disks: true, timeoutRemedy: deadMount},
	{name: "space", run: host.space, disks: true, timeoutRemedy: deadMount},
	{name: "bridges", run: host.bridges, timeoutRemedy: overloaded},
	{name: "clock", run: host.clock, timeoutRemedy: overloaded},
	{name: "libvirt-guests", run: host.libvirtGuests, timeoutRemedy: overloaded},
	{name: "ceph", run: host.ceph, timeoutRemedy: overloaded},
	{name: "ovn", run: host.ovn, timeoutRemedy: overloaded},
}

// Checker implements virt.HostChecker.
type Checker struct {
	timeout time.Duration
	// running lets a caller wait for a check that is still under way rather than start it again, because a call
	// into a dead mount cannot be interrupted.
	running singleflight.Group

	mu   sync.Mutex
	host host
	// last has the findings of libvirt's check, then those of the others in their order.
	last [][]virt.Finding
}

// New returns a checker that gives each check the timeout.
func New(cfg config.Config, timeout time.Duration) *Checker {
	return &Checker{
		timeout: timeout, last: make([][]virt.Finding, 1+len(checks)),
		host: host{cfg: cfg, system: connection.IsSystemDaemon(cfg.Libvirt.ConnectionURI), kernel: realKernel()},
	}
}

// CheckAll implements virt.HostChecker. It takes at most twice the timeout.
func (c *Checker) CheckAll(ctx context.Context) []virt.Finding {
	daemon, finding := c.askLibvirt(ctx)
	if ctx.Err() == nil {
		c.mu.Lock()
		c.host.daemon, c.last[0] = daemon, withCheckName("libvirt", finding)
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
			found, ended := runWithTimeout(ctx, c, k.name, func() []virt.Finding { return withCheckName(k.name, k.run(h)) })
			if !ended {
				found = withCheckName(k.name, problem(k.timeoutRemedy, "the check did not end in %s", c.timeout))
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

func runWithTimeout[T any](ctx context.Context, c *Checker, name string, run func() T) (result T, ended bool) {
	select {
	case done := <-c.running.DoChan(name, func() (any, error) { return run(), nil }):
		return done.Val.(T), true
	case <-time.After(c.timeout):
	case <-ctx.Done():
	}
	return result, false
}

func withCheckName(check string, findings []virt.Finding) []virt.Finding {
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

// fatal reports a problem with which no guest could start. It takes the host out of use, so use it only when
// that is certain.
func fatal(remedy, format string, args ...any) []virt.Finding {
	found := problem(remedy, format, args...)
	found[0].StopsGuests = true
	return found
}

func needsLibvirt() []virt.Finding {
	return note("mend libvirt, and check again", "not checked, since libvirt does not answer")
}

// directories returns the directories of the base images and of the guests' disks. If the agent has not
// created one yet, its nearest existing parent is returned instead.
func (h host) directories() []string {
	state := h.cfg.Compute.StatePath
	return slices.Compact([]string{
		nearestExisting(filepath.Join(state, "bases")),
		nearestExisting(cmp.Or(h.cfg.Compute.InstancesPath, filepath.Join(state, "instances"))),
	})
}

func nearestExisting(path string) string {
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
