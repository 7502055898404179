package ovn

import (
	"context"
	"slices"

	"gorm.io/gorm"
)

// simulate stands in for a pass in a cloud of simulated hosts, where a port is up as soon as it is known.
func (s *Service) simulate(ctx context.Context, asked []request) {
	changes, err := readChanges(s.db.Read(ctx))
	for batch := range slices.Chunk(changes, idsPerQuery) {
		var ids []string
		for _, change := range batch {
			ids = append(ids, change.ID)
		}
		err = s.db.Tx(ctx, func(tx *gorm.DB) error {
			if err := tx.Exec("UPDATE ports SET up = ? WHERE id IN ? OR device_id IN ?", true, ids, ids).Error; err != nil {
				return err
			}
			return deleteChanges(tx, batch)
		})
		if err != nil {
			break
		}
	}
	if ctx.Err() != nil {
		err = errHandedOver
	}
	for _, r := range asked {
		r.answer <- answer{err: err}
	}
}
