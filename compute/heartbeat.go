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
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/space"
)

// The first few heartbeats after a change are full reports, because the conductor skips servers that are busy
// and may miss the change in a single report. A full report also goes out now and then, as a safety net.
const (
	fullAfterChange = 2
	fullEvery       = 12
)

// runHeartbeats sends heartbeats until ctx ends, and signals beats before each one. A host whose hypervisor
// does not answer sends no heartbeat, and so counts as down.
func (a *agent) runHeartbeats(ctx context.Context, beats wakeup.Signal) {
	var last wire.HostReport
	var unchanged int
	// The first heartbeat goes out at once. The conductor could not ask about guests when the agent registered,
	// because the agent was not listening yet.
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = a.cfg.Compute.ReportInterval.Duration {
		beats.Send()
		report, err := a.describe(ctx)
		last.FreeDiskBytes = report.FreeDiskBytes // Free space always drifts, so it does not count as a change.
		if a.tasks.TakeTaskEnded() || !reflect.DeepEqual(report, last) {
			unchanged = 0
		}
		if err == nil {
			err = a.sendHeartbeat(ctx, report, unchanged < fullAfterChange || unchanged%fullEvery == 0)
		}
		last, unchanged = report, unchanged+1
		if err != nil && ctx.Err() == nil {
			unchanged = 0
			a.log.Warn("a heartbeat failed", "error", err)
		}
		monitor.Of(ctx).SetStatus("heartbeat", err)
	}
}

func (a *agent) sendHeartbeat(ctx context.Context, report wire.HostReport, full bool) (err error) {
	// A heartbeat that is lost must not hold up the next ones.
	ctx, cancel := context.WithTimeout(ctx, max(a.cfg.Compute.ReportInterval.Duration, 2*time.Second))
	defer cancel()
	if full {
		_, err = rpc.Call(ctx, a.node, wire.ConductorQueue, wire.ReportHost, report)
	} else {
		err = rpc.Cast(ctx, a.node, wire.ConductorQueue, wire.Heartbeat,
			wire.HostHeartbeat{Name: report.Name, UUID: report.UUID})
	}
	if err != nil {
		return fmt.Errorf("report to the conductor: %w", err)
	}
	return nil
}

func (a *agent) describe(ctx context.Context) (report wire.HostReport, err error) {
	host, err := a.guests.Describe(ctx, virt.AllowCached)
	if err != nil {
		return report, err
	}
	domains, err := a.guests.Hypervisor.Overview(ctx)
	if err != nil {
		return report, err
	}
	free, total, err := space.Measure(a.guests.Store.Instances)
	if err != nil {
		return report, err
	}
	offered := a.cfg.Compute
	host.Facts.Ratios, host.Facts.Reserved, host.Facts.Unfit = offered.Ratios(), offered.Reserved(), a.health.Unfit()
	host.Facts.LocalDisks = !a.guests.Store.MayBeShared
	host.Facts.TransferAddress, host.Facts.TransferKey = a.address, a.moves.Receiver.Fingerprint
	host.Facts.Bases, err = a.guests.Store.Bases.Digests()
	if err != nil {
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
	for _, domain := range domains {
		report.Foreign = report.Foreign.Plus(domain.Uses)
		if domain.Copy != "" && domain.Running {
			report.Running = append(report.Running, domain.ID)
			if err := a.guests.Guest(domain.ID).NoteRunning(domain.Copy); err != nil {
				a.log.Warn("cannot record that a guest runs", "server", domain.ID, "error", err)
			}
		}
	}
	slices.Sort(report.Running)
	return report, nil
}
