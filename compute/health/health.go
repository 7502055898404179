// Package health repeats the checks of `ferry doctor host` while an agent runs, and keeps their last
// findings. Not for import by other programs.
package health

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const (
	// libvirtGrace delays the first checks, so that a libvirtd which is starting together with the agent is not
	// reported as a problem.
	libvirtGrace  = 15 * time.Second
	checkInterval = 5 * time.Minute
)

// Checker checks one host.
type Checker struct {
	// checks is nil for a simulated host, which then has no findings.
	checks virt.HostChecker
	host   string
	log    *slog.Logger
	alive  context.Context
	first  sync.Once

	mu        sync.Mutex
	findings  []virt.Finding
	checkedAt time.Time
}

// New returns a checker that works until ctx ends.
func New(ctx context.Context, checks virt.HostChecker, host string, log *slog.Logger) *Checker {
	return &Checker{checks: checks, host: host, log: log, alive: ctx}
}

// Run repeats the checks every few minutes. While there is a problem it repeats them at each interval, so
// that a host which has been fixed is soon used again.
func (c *Checker) Run(ctx context.Context, interval time.Duration) {
	for began := time.Now(); c.checks != nil && backoff.Sleep(ctx, interval) == nil; {
		findings, at := c.last()
		due := time.Since(began) > libvirtGrace
		if !at.IsZero() {
			due = time.Since(at) > checkInterval || slices.ContainsFunc(findings, isProblem)
		}
		if due {
			c.CheckAll()
		}
	}
}

func isProblem(f virt.Finding) bool { return f.Level == virt.LevelProblem }

// CheckAll runs every check now.
func (c *Checker) CheckAll() {
	if c.checks == nil {
		return
	}
	findings := c.checks.CheckAll(c.alive)
	if c.alive.Err() == nil {
		c.record(findings, true)
	}
}

func (c *Checker) last() ([]virt.Finding, time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.findings, c.checkedAt
}

// record keeps the findings, and logs those that are new. It compares remedies rather than details, because a
// detail may hold a figure that drifts.
func (c *Checker) record(findings []virt.Finding, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := map[string]float64{}
	for _, f := range findings {
		level, count := slog.LevelInfo, 0.0
		if isProblem(f) {
			level, count = slog.LevelWarn, 1
		}
		problems[f.Check] += count
		same := func(old virt.Finding) bool {
			return old.Check == f.Check && old.Level == f.Level && old.Remedy == f.Remedy
		}
		if !slices.ContainsFunc(c.findings, same) {
			c.log.Log(c.alive, level, "checked the host", "check", f.Check,
				"outcome", f.Level, "detail", f.Detail, "remedy", f.Remedy)
		}
	}
	for check, count := range problems {
		metrics.HostProblems.WithLabelValues(c.host, check).Set(count)
	}
	c.findings = findings
	if all {
		c.checkedAt = time.Now()
	}
}

// Unfit says why no guest could start here, or returns "" if one could. Its first call runs the checks, so
// that a host never registers as fit when it is not. Make that call only after the hypervisor has answered.
func (c *Checker) Unfit() string {
	c.first.Do(c.CheckAll)
	findings, _ := c.last()
	var reasons []string
	for _, f := range findings {
		if f.StopsGuests {
			reasons = append(reasons, f.Detail+" ("+f.Remedy+")")
		}
	}
	return strings.Join(reasons, "; ")
}

// RequireFit refuses a new guest on a host that is unfit. It checks the directories again first, since the
// last findings may be minutes old.
func (c *Checker) RequireFit(ctx context.Context) error {
	if c.checks == nil {
		return nil
	}
	c.record(c.checks.CheckDisks(ctx), false)
	if reason := c.Unfit(); reason != "" {
		return fault.New(fault.Refused, "the host cannot start guests").
			WithDetail("the host cannot start guests: %s", reason)
	}
	return nil
}

// Findings gives the doctor the last findings that are not ok.
func (c *Checker) Findings() (found []wire.Finding) {
	findings, _ := c.last()
	for _, f := range findings {
		if f.StopsGuests {
			f.Detail += "; no guest is sent to this host until that is mended"
		}
		if f.Level != virt.LevelOK {
			found = append(found, wire.Finding{Problem: isProblem(f), Detail: f.Check + ": " + f.Detail, Remedy: f.Remedy})
		}
	}
	return found
}
