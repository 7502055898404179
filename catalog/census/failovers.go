package census

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/internal/metrics"
)

func countFailovers(read *gorm.DB) error {
	var waiting, disarmed int64
	err := cmp.Or(failoverdb.Stranded(read).Count(&waiting).Error,
		read.Model(&failoverdb.Disarming{}).Count(&disarmed).Error)
	if err == nil {
		metrics.FailoverWaiting.WithLabelValues().Set(float64(waiting))
		metrics.FailoverDisarmed.WithLabelValues().Set(float64(disarmed))
	}
	return err
}
