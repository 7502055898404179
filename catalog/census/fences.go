package census

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/metrics"
)

func countFenceChecks(read *gorm.DB) error {
	for state, failing := range map[string]bool{"ok": false, "failing": true} {
		var count int64
		if err := read.Table("fence_checks").Where("failing = ?", failing).Count(&count).Error; err != nil {
			return err
		}
		metrics.FenceChecks.WithLabelValues(state).Set(float64(count))
	}
	return nil
}
