package compute

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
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

// keepReporting sends heartbeats. A host whose hypervisor does not answer sends none, and so goes down.
func (a *agent) keepReporting(ctx context.Context) {
	// The first goes at once: the conductor can ask about guests only now that the agent listens.
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = a.cfg.Compute.ReportInterval.Duration {
		if err := a.report(ctx); err != nil && ctx.Err() == nil {
			a.log.Warn("a heartbeat failed", "error", err)
		}
	}
}

func (a *agent) report(ctx context.Context) error {
	host, err := a.Hypervisor.Describe(ctx)
	if err != nil {
		return err
	}
	guests, err := a.Hypervisor.List(ctx)
	if err != nil {
		return err
	}
	free, total, err := diskSpace(a.instances)
	if err != nil {
		return err
	}
	offered := a.cfg.Compute
	host.Facts.Ratios, host.Facts.Reserved = offered.Ratios(), offered.Reserved()
	if host.Facts.Bases, err = a.bases.Digests(); err != nil {
		a.log.Warn("cannot list the base images", "error", err)
	}
	report := wire.HostReport{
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
	// A heartbeat that is lost must not hold up the next ones.
	ctx, cancel := context.WithTimeout(ctx, max(offered.ReportInterval.Duration, 2*time.Second))
	defer cancel()
	if _, err := rpc.Call(ctx, a.node, wire.ConductorQueue, wire.ReportHost, report); err != nil {
		return fmt.Errorf("report to the conductor: %w", err)
	}
	return nil
}

// noteRunning records a guest that runs in this boot, though it was not started here in it.
func (s *server) noteRunning(copyID string) error {
	if c, known := s.findCopy(copyID); known && c.BootID != s.bootID {
		return s.updateCopy(&c, func(c *diskCopy) { c.BootID = s.bootID })
	}
	return nil
}
