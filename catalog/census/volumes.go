package census

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/metrics"
)

// countVolumes always shows the statuses in which a volume stays, so that an alert on them has a series.
func countVolumes(read *gorm.DB) error {
	counted, err := db.All[struct {
		Backend, Status string
		Count, Size     float64
	}](read.Table("volumes").Select("backend, status, COUNT(*) AS count, SUM(size_gib) AS size").Group("backend, status"))
	if err != nil {
		return err
	}
	metrics.Volumes.Reset()
	metrics.VolumeGiB.Reset()
	for _, backend := range []cloud.Backend{cloud.LocalBackend, cloud.RBDBackend} {
		for _, status := range []cloud.VolumeStatus{cloud.VolumeAvailable, cloud.VolumeInUse, cloud.VolumeError} {
			metrics.Volumes.WithLabelValues(string(backend), string(status))
			metrics.VolumeGiB.WithLabelValues(string(backend), string(status))
		}
	}
	for _, row := range counted {
		metrics.Volumes.WithLabelValues(row.Backend, row.Status).Set(row.Count)
		metrics.VolumeGiB.WithLabelValues(row.Backend, row.Status).Set(row.Size)
	}
	return nil
}
