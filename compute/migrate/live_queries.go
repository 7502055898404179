package migrate

import (
	"context"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/migrate/converge"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// FindMigrationBlockers leaves out a guest that is not running, or that is migrating already.
func (s *Service) FindMigrationBlockers(ctx context.Context, serverIDs []string) (map[string]string, error) {
	blockers := map[string]string{}
	for _, id := range serverIDs {
		domain, err := s.Guests.Hypervisor.Inspect(ctx, id)
		if err == nil && domain.Running {
			if c, _ := s.Guests.Journal.Entry(id).FindCopy(domain.Copy); !c.Live {
				release := s.Standbys.Hold(id, string(wire.FindMigrationBlockers)) // libvirt refuses during an export.
				err = s.Guests.Hypervisor.CheckMigration(ctx, id)
				release()
			}
		}
		if fault.Is(err, fault.Conflict) {
			blockers[id] = wire.Truncate(err.Error())
		} else if err != nil {
			return nil, err
		}
	}
	return blockers, nil
}

// MeasureMigration assumes that the destination starts a QEMU as quickly as this host does.
func (s *Service) MeasureMigration(ctx context.Context, query wire.MigrationQuery) (wire.MigrationEstimate, error) {
	load, err := s.Guests.Hypervisor.MeasureGuest(ctx, query.ServerID)
	if query.Shared {
		load.WriteRate = 0
	}
	// Beside that start, the snapshot and the clearing of the source each take about as long.
	const starts = 3
	return converge.Forecast{
		GuestLoad: load, DiskBytes: query.DiskBytes, LinkRate: s.Sender.Rate(), Setup: starts * s.Guests.StartTime(),
		Budget: s.Live.PauseBudget.Duration, Limit: s.Live.MaxPauseBudget.Duration,
	}.Estimate(), err
}

// WatchMigration answers from memory, so it never waits for the hypervisor.
func (s *Service) WatchMigration(_ context.Context, query wire.GuestQuery) (wire.MigrationProgress, error) {
	latest, _ := s.progress.Load(query.ServerID)
	progress, _ := latest.(wire.MigrationProgress)
	return progress, nil
}

// PauseForMigration journals the request, since the disks may be copied for hours before it takes effect.
func (s *Service) PauseForMigration(_ context.Context, request wire.PauseForMigrationRequest) error {
	entry := s.Guests.Journal.Entry(request.ServerID)
	c, err := entry.RequireCopy(request.Copy)
	if err != nil {
		return err
	}
	return entry.UpdateCopy(&c, func(c *journal.Copy) { c.PauseForMove = request.MoveID })
}
