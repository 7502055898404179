package move

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// queueSweep is how soon a slot that another conductor has freed is noticed.
const queueSweep = 500 * time.Millisecond

// fullHost is why a move stays in the queue.
type fullHost string

func (h fullHost) Error() string { return string(h) + " has no free slot" }

// takeSlots waits, with no deadline, for a slot on both hosts. It takes both or neither, so opposite
// moves cannot each hold one.
func (s *Service) takeSlots(ctx context.Context, run *moveRun) error {
	for {
		freed := s.Runner.NextEnd()
		err := run.Update(ctx, s.trySlots)
		full, queued := errors.AsType[fullHost](err)
		if !queued {
			return err
		}
		run.Report(ctx, wire.Progress{}, fault.New(fault.Conflict, "queued behind other moves").
			WithDetail("queued: %s (resize.max_concurrent_moves is %d)", full, s.cfg.Resize.MaxConcurrent))
		select {
		case <-freed:
		case <-time.After(queueSweep):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// trySlots counts older moves that are still queued as if they held their slots, so that none starves.
func (s *Service) trySlots(tx *gorm.DB, run *moveRun) error {
	m := &run.State
	hosts, err := db.All[db.Host](db.Locked(tx).Select("name").Where("name IN ?", []string{m.Old.Host, m.New.Host}).Order("name"))
	if err != nil {
		return err
	}
	for _, host := range hosts {
		var ahead int64
		err := tx.Model(&db.Move{}).Where("status IN ? AND source <> destination AND ? IN (source, destination)", cloud.MovesUnderWay, host.Name).
			Where("kind <> ?", cloud.Evacuation).
			Where("id < ? OR has_slots AND id <> ?", m.MoveID, m.MoveID).Count(&ahead).Error
		if err != nil {
			return err
		}
		if ahead >= int64(s.cfg.Resize.MaxConcurrent) {
			return fullHost(host.Name)
		}
	}
	return db.Update(tx, &db.Move{ID: m.MoveID, HasSlots: true}, "has_slots")
}
