package fencing

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/fencing/device"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// checksAtOnce is how many hosts a conductor checks at a time by itself.
	checksAtOnce = 4
	// checksForDoctor is how many hosts are checked afresh for one run of the doctor.
	checksForDoctor = 16
)

// Check asks each of a host's devices for its status, which changes nothing on the device.
func (s *Service) Check(ctx context.Context, r wire.HostFenceRequest) ([]wire.DeviceCheck, error) {
	if !r.Caller.Admin() {
		return nil, fault.New(fault.Forbidden, "Only an administrator may check a fence device.")
	}
	if _, err := hosts.Get(s.db.Read(ctx), r.Host); err != nil {
		return nil, err
	}
	// The reply must be in time even if a device never answers.
	return s.check(ctx, r.Host, s.cfg.Bus.ResponseTimeout.Duration*4/5)
}

// check stores its result for the doctor and the metrics.
func (s *Service) check(ctx context.Context, host string, limit time.Duration) ([]wire.DeviceCheck, error) {
	devices, err := s.devices.Of(host)
	if errors.Is(err, device.ErrNone) {
		return nil, s.forget(ctx, host)
	}
	results := make([]wire.DeviceCheck, len(devices))
	if err != nil {
		results = []wire.DeviceCheck{{Name: host + ".toml", Problem: err.Error()}}
	}
	var all sync.WaitGroup
	for i, d := range devices {
		d.Timeout = min(d.Timeout, limit)
		all.Go(func() { results[i] = s.checkDevice(ctx, host, d) })
	}
	all.Wait()
	return results, s.db.Write(ctx, func(tx *gorm.DB) error {
		return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&fencedb.FenceCheck{
			Host: host, Devices: results, CheckedAt: db.Now(),
			Failing: slices.ContainsFunc(results, func(r wire.DeviceCheck) bool { return r.Problem != "" }),
		}).Error
	})
}

func (s *Service) checkDevice(ctx context.Context, host string, d device.Device) wire.DeviceCheck {
	result := wire.DeviceCheck{Name: d.Name, Agent: d.Agent, Power: "on"}
	on, err := d.IsOn(ctx)
	switch {
	case err != nil:
		result.Power, result.Problem = "", err.Error()
	case !on:
		result.Power = "off"
		if s.answers(ctx, host) {
			result.Problem = "it says that the power is off, but the host's agent answers; it may be another machine's"
		}
	}
	if result.Problem == "" && d.Exposed {
		result.Problem = "its file holds a secret, and every account may read it: run `chmod o-r` on it"
	}
	return result
}

func (s *Service) forget(ctx context.Context, host string) error {
	return s.db.Write(ctx, func(tx *gorm.DB) error { return tx.Delete(&fencedb.FenceCheck{Host: host}).Error })
}

// RunChecks checks every device once in fencing.check_interval, and some when the doctor asks, until ctx
// ends. A host that another conductor has checked meanwhile is left out.
func (s *Service) RunChecks(ctx context.Context) {
	interval := s.cfg.Fencing.CheckInterval.Duration
	ticks := time.Tick(interval / 10) // It never ticks if the interval is 0.
	for {
		var err error
		select {
		case <-ticks:
			err = s.checkOldest(ctx, db.Now().Add(-interval), -1)
		case done := <-s.asked:
			err = s.checkOldest(ctx, db.Now(), checksForDoctor)
			close(done)
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot check the fence devices", "error", err)
		}
	}
}

// checkOldest checks the hosts whose last check was before cutoff, the oldest first. A negative limit is none.
func (s *Service) checkOldest(ctx context.Context, cutoff time.Time, limit int) error {
	configured, err := s.devices.Hosts()
	if err != nil || len(configured) == 0 {
		return err
	}
	due, err := db.All[hostdb.Host](s.db.Read(ctx).Select("name").
		Joins("LEFT JOIN fence_checks ON fence_checks.host = hosts.name").
		Where("checked_at IS NULL OR checked_at < ?", cutoff).Order("checked_at"))
	var all errgroup.Group
	all.SetLimit(checksAtOnce)
	for _, host := range due {
		if configured[host.Name] && limit != 0 && ctx.Err() == nil {
			limit--
			all.Go(func() error {
				_, err := s.check(ctx, host.Name, s.cfg.Fencing.Timeout.Duration)
				return err
			})
		}
	}
	return errors.Join(err, all.Wait())
}
