package compute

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
	// libvirtGrace is how long a hypervisor that starts with the agent may take before it is a finding.
	libvirtGrace = 15 * time.Second
	checkupEvery = 5 * time.Minute
	// freshPatience is how long the doctor waits for new findings before it takes the last ones.
	freshPatience = 3 * time.Second
)

// checkup holds the last findings of the checks that `ferry doctor host` also runs.
type checkup struct {
	first    sync.Once
	mu       sync.Mutex
	findings []virt.Finding
	at       time.Time
}

// keepChecking repeats the checks seldom, but at each heartbeat while there is a problem, so that a mended host is soon used again.
func (a *agent) keepChecking(ctx context.Context) {
	if a.Checks == nil {
		return
	}
	for began := time.Now(); backoff.Sleep(ctx, a.cfg.Compute.ReportInterval.Duration) == nil; {
		findings, at := a.lastFindings()
		troubled := slices.ContainsFunc(findings, func(f virt.Finding) bool { return f.Level == virt.LevelProblem })
		if at.IsZero() && time.Since(began) > libvirtGrace || !at.IsZero() && (troubled || time.Since(at) > checkupEvery) {
			a.checkHost(ctx)
		}
	}
}

func (a *agent) checkHost(ctx context.Context) {
	if a.Checks == nil {
		return
	}
	if findings := a.Checks.CheckAll(ctx); ctx.Err() == nil {
		a.noteFindings(ctx, findings, true)
	}
}

func (a *agent) lastFindings() ([]virt.Finding, time.Time) {
	a.checkup.mu.Lock()
	defer a.checkup.mu.Unlock()
	return a.checkup.findings, a.checkup.at
}

// noteFindings logs what has changed. A detail may hold a figure that drifts, so it goes by the remedy.
func (a *agent) noteFindings(ctx context.Context, findings []virt.Finding, all bool) {
	c := &a.checkup
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := map[string]float64{}
	for _, f := range findings {
		level, count := slog.LevelInfo, 0.0
		if f.Level == virt.LevelProblem {
			level, count = slog.LevelWarn, 1
		}
		problems[f.Check] += count
		if !slices.ContainsFunc(c.findings, func(old virt.Finding) bool {
			return old.Check == f.Check && old.Level == f.Level && old.Remedy == f.Remedy
		}) {
			a.log.Log(ctx, level, "checked the host", "check", f.Check, "outcome", f.Level, "detail", f.Detail, "remedy", f.Remedy)
		}
	}
	for check, count := range problems {
		metrics.HostProblems.WithLabelValues(a.cfg.Compute.Host, check).Set(count)
	}
	if c.findings = findings; all {
		c.at = time.Now()
	}
}

// unfit says why no guest could start here, or is "". The first call, which follows the hypervisor's
// first answer, runs the checks, so that the host never registers as fit when it is not.
func (a *agent) unfit() string {
	a.checkup.first.Do(func() { a.checkHost(a.alive) })
	findings, _ := a.lastFindings()
	var reasons []string
	for _, f := range findings {
		if f.StopsGuests {
			reasons = append(reasons, f.Detail+" ("+f.Remedy+")")
		}
	}
	return strings.Join(reasons, "; ")
}

// requireFit looks afresh at the directories, since the last findings may be minutes old.
func (a *agent) requireFit(ctx context.Context) error {
	if a.Checks == nil {
		return nil
	}
	a.noteFindings(ctx, a.Checks.CheckDisks(ctx), false)
	if reason := a.unfit(); reason != "" {
		return fault.New(fault.Refused, "the host cannot start guests").WithDetail("the host cannot start guests: %s", reason)
	}
	return nil
}

// takeStockAndCheck adds the host's own findings to its stock.
func (a *agent) takeStockAndCheck(ctx context.Context, none wire.None) (wire.Inventory, error) {
	checked := make(chan struct{})
	a.workers.Go(func() {
		defer close(checked)
		a.checkHost(a.alive)
	})
	select {
	case <-checked:
	case <-time.After(freshPatience):
	}
	stock, err := a.takeStock(ctx, none)
	// A host that shares the directory may be in the middle of its own check.
	stock.Entries = slices.DeleteFunc(stock.Entries, func(e wire.InventoryEntry) bool { return strings.HasPrefix(e.Name, virt.ProbePrefix) })
	findings, _ := a.lastFindings()
	for _, f := range findings {
		if f.StopsGuests {
			f.Detail += "; no guest is sent to this host until that is mended"
		}
		if f.Level != virt.LevelOK {
			stock.Findings = append(stock.Findings, wire.Finding{Problem: f.Level == virt.LevelProblem, Detail: f.Check + ": " + f.Detail, Remedy: f.Remedy})
		}
	}
	return stock, err
}
