package compute

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/space"
)

// register sends the first heartbeat, for as long as the hypervisor or the conductor is out of reach.
func (a *agent) register(ctx context.Context) error {
	for delay := (backoff.Delay{Min: 100 * time.Millisecond, Max: 2 * time.Second}); ; {
		err := a.rejoin(ctx)
		if !fault.Is(err, fault.Unavailable) {
			return err
		}
		if delay.Wait(ctx) != nil {
			return ctx.Err()
		}
		a.log.Info("waiting to register", "reason", err)
	}
}

// A full report is sent for some beats after anything has happened, since the conductor passes over
// servers that are busy, and now and then as a safety net.
const (
	fullAfterChange = 2
	fullEvery       = 12
)

// keepReporting sends heartbeats. A host whose hypervisor does not answer sends none, and so goes down.
func (a *agent) keepReporting(ctx context.Context, beats wakeup.Signal) {
	var last wire.HostReport
	var quiet int
	// The first goes at once: the conductor can ask about guests only now that the agent listens.
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = a.cfg.Compute.ReportInterval.Duration {
		beats.Send()
		report, err := a.describe(ctx)
		if last.FreeDiskBytes = report.FreeDiskBytes; a.worked.Swap(false) || !reflect.DeepEqual(report, last) {
			quiet = 0
		}
		if err == nil {
			err = a.beat(ctx, report, quiet < fullAfterChange || quiet%fullEvery == 0)
		}
		if last, quiet = report, quiet+1; err != nil && ctx.Err() == nil {
			quiet = 0
			a.log.Warn("a heartbeat failed", "error", err)
		}
		monitor.Of(ctx).Note("heartbeat", err)
	}
}

func (a *agent) beat(ctx context.Context, report wire.HostReport, full bool) (err error) {
	// A heartbeat that is lost must not hold up the next ones.
	ctx, cancel := context.WithTimeout(ctx, max(a.cfg.Compute.ReportInterval.Duration, 2*time.Second))
	defer cancel()
	if full {
		_, err = rpc.Call(ctx, a.node, wire.ConductorQueue, wire.ReportHost, report)
	} else {
		err = rpc.Cast(ctx, a.node, wire.ConductorQueue, wire.Heartbeat, wire.HostHeartbeat{Name: report.Name, UUID: report.UUID})
	}
	if err != nil {
		return fmt.Errorf("report to the conductor: %w", err)
	}
	return nil
}

func (a *agent) describe(ctx context.Context) (report wire.HostReport, err error) {
	host, err := a.describeHypervisor(ctx, virt.Prompt)
	if err != nil {
		return report, err
	}
	guests, err := a.Hypervisor.Overview(ctx)
	if err != nil {
		return report, err
	}
	free, total, err := space.Measure(a.instances)
	if err != nil {
		return report, err
	}
	offered := a.cfg.Compute
	host.Facts.Ratios, host.Facts.Reserved, host.Facts.Unfit = offered.Ratios(), offered.Reserved(), a.unfit()
	if host.Facts.Bases, err = a.bases.Digests(); err != nil {
		a.log.Warn("cannot list the base images", "error", err)
	}
	metrics.FreeDiskBytes.WithLabelValues(a.identity.Name).Set(float64(free))
	report = wire.HostReport{
		Name: a.identity.Name, UUID: a.identity.UUID, Facts: host.Facts, FreeDiskBytes: free,
		Total: cloud.Resources{
			VCPUs:   cmp.Or(offered.VCPUs, host.VCPUs),
			RAMMiB:  cmp.Or(offered.MemoryMB, host.RAMMiB),
			DiskGiB: cmp.Or(offered.DiskGB, total/cloud.GiB),
		},
	}
	report.IP, _, _ = net.SplitHostPort(a.address)
	for _, guest := range guests {
		report.Foreign = report.Foreign.Plus(guest.Uses)
		if guest.Copy != "" && guest.Running {
			report.Running = append(report.Running, guest.ID)
			if err := a.server(guest.ID).noteRunning(guest.Copy); err != nil {
				a.log.Warn("cannot record that a guest runs", "server", guest.ID, "error", err)
			}
		}
	}
	slices.Sort(report.Running)
	return report, nil
}

// noteRunning records a guest that runs in this boot, though it was not started here in it.
func (s *server) noteRunning(copyID string) error {
	if c, known := s.findCopy(copyID); known && c.BootID != s.bootID {
		return s.updateCopy(&c, func(c *diskCopy) { c.BootID = s.bootID })
	}
	return nil
}
