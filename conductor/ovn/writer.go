package ovn

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

const changesPerBatch = 500

func (s *Service) write(ctx context.Context, _ networkdb.Writer) {
	var answer chan error
	for {
		err := s.simulate(ctx)
		if answer != nil {
			answer <- err
			answer = nil
		}
		select {
		case <-ctx.Done():
			return
		case asked := <-s.requests:
			answer = asked.answer
		case <-s.changed:
		case <-time.After(sweepInterval):
		}
	}
}

func (s *Service) simulate(ctx context.Context) error {
	for {
		changes, err := db.All[networkdb.Change](s.db.Read(ctx).Order("ordinal").Limit(changesPerBatch))
		if err != nil || len(changes) == 0 {
			return err
		}
		var ids []string
		var ordinals []int64
		for _, change := range changes {
			ids, ordinals = append(ids, change.ID), append(ordinals, change.Ordinal)
		}
		err = s.db.Tx(ctx, func(tx *gorm.DB) error {
			err := tx.Table("ports").Where("id IN ? OR device_id IN ?", ids, ids).Update("up", true).Error
			if err != nil {
				return err
			}
			return tx.Delete(&networkdb.Change{}, ordinals).Error
		})
		if err != nil || len(changes) < changesPerBatch {
			return err
		}
	}
}
