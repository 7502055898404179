package move

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// queuePollInterval is how soon a slot that another conductor has freed is noticed.
const queuePollInterval = 500 * time.Millisecond

// hostFullError names the host that has no free slot, and so keeps a move in the queue.
type hostFullError string

func (h hostFullError) Error() string { return string(h) + " has no free slot" }

// queue waits, with no deadline, for a slot on both hosts. It takes both or neither, so opposite
// moves cannot each hold one.
func (s *Service) queue(ctx context.Context, run *moveRun) error {
	for {
		freed := s.Runner.NextEnd()
		err := run.Update(ctx, s.trySlots)
		full, queued := errors.AsType[hostFullError](err)
		if !queued {
			return err
		}
		run.Report(ctx, wire.Progress{}, fault.New(fault.Conflict, "queued behind other moves").
			WithDetail("queued: %s (resize.max_concurrent_moves is %d)", full, s.cfg.Resize.MaxConcurrent))
		select {
		case <-freed:
		case <-time.After(queuePollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Service) trySlots(tx *gorm.DB, run *moveRun) error {
	if err := s.findSlots(tx, &run.State); err != nil {
		return err
	}
	return db.Update(tx, &serverdb.Move{ID: run.State.MoveID, HasSlots: true}, "has_slots")
}

// findSlots locks both hosts, and fails with a hostFullError unless each has a free slot. It counts older
// moves that are still queued as if they held their slots, so that none starves.
func (s *Service) findSlots(tx *gorm.DB, m *moveState) error {
	hosts := []string{min(m.Old.Host, m.New.Host), max(m.Old.Host, m.New.Host)}
	if _, err := db.All[hostdb.Host](db.Locked(tx).Select("id").Where("name IN ?", hosts).Order("name")); err != nil {
		return err
	}
	// A move that is being admitted has no id yet, and counts as the newest.
	id := cmp.Or(m.MoveID, math.MaxInt64)
	ahead, err := db.All[serverdb.Move](tx.Select("source", "destination").
		Where("status IN ? AND source <> destination AND kind <> ? "+
			"AND (source IN ? OR destination IN ?) AND (id < ? OR has_slots AND id <> ?)",
			cloud.MovesUnderWay, cloud.Evacuation, hosts, hosts, id, id))
	taken := map[string]int{}
	for _, other := range ahead {
		taken[other.Source]++
		taken[other.Destination]++
	}
	for _, host := range hosts {
		if taken[host] >= s.cfg.Resize.MaxConcurrent {
			return hostFullError(host)
		}
	}
	return err
}
