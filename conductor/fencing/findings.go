package fencing

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/wire"
)

// freshChecksWait is how long the doctor waits for new checks before it takes the last ones.
const freshChecksWait = 3 * time.Second

// Findings reports the hosts that failover could not fence, the devices that have failed their check, and the
// hosts that are fenced.
func (s *Service) Findings(ctx context.Context) (findings []wire.Finding, err error) {
	add := func(problem bool, host, detail, remedy string) {
		findings = append(findings, wire.Finding{
			Kind: "fence", Problem: problem, Host: host, Detail: detail, Remedy: remedy,
		})
	}
	configured, err := s.devices.Hosts()
	if err != nil {
		add(true, "", err.Error(), "let the conductors' account read fencing.devices_path")
		return findings, nil
	} else if len(configured) > 0 {
		s.refreshChecks(ctx)
	}
	read := s.db.Read(ctx)
	all, hostsErr := db.All[hostdb.Host](read.Select("name", "fence_id").Order("name"))
	failing, err := db.All[fencedb.FenceCheck](read.Where("failing"))
	for _, host := range all {
		if s.cfg.Failover.Enabled && !configured[host.Name] {
			add(true, host.Name, "failover is enabled, but the host has no fence device, so its servers would wait",
				"describe its device in "+s.devices.Path(host.Name)+" on every conductor")
		}
		if host.FenceID != 0 {
			add(false, host.Name, "the host is fenced", "power it on; it is back in service once its agent reports")
		}
	}
	for _, check := range failing {
		if !configured[check.Host] {
			err = cmp.Or(err, s.forget(ctx, check.Host))
			continue
		}
		for _, d := range check.Devices {
			if d.Problem != "" {
				add(true, check.Host, fmt.Sprintf("the fence device %s failed its check at %s: %s",
					d.Name, check.CheckedAt.UTC().Format(time.RFC3339), d.Problem),
					"repair the device or its file, then run `ferry host check-fence "+check.Host+"`")
			}
		}
	}
	return findings, cmp.Or(hostsErr, err)
}

func (s *Service) refreshChecks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, freshChecksWait)
	defer cancel()
	done := make(chan struct{})
	select {
	case s.asked <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}
