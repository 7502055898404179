package census

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/internal/metrics"
)

func countStandbys(read *gorm.DB) error {
	all, err := standbys.List(read)
	if err != nil {
		return err
	}
	byState := map[standbys.State]float64{}
	var longest time.Duration
	metrics.StandbyLag.Reset()
	for _, status := range all {
		byState[status.State()]++
		if status.State() == standbys.Whole {
			metrics.StandbyLag.WithLabelValues(status.Server.ID, status.Standby.Host).Set(status.Lag().Seconds())
			longest = max(longest, status.Lag())
		}
	}
	metrics.LongestStandbyLag.WithLabelValues().Set(longest.Seconds())
	for _, state := range []standbys.State{standbys.Waiting, standbys.Copying, standbys.Whole, standbys.Failed} {
		metrics.Standbys.WithLabelValues(string(state)).Set(byState[state])
	}
	return nil
}
