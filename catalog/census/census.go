// Package census counts what the database holds, for the metrics. Not for import by other programs.
package census

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
)

// UpdateMetrics sets the metrics that describe the whole cloud.
func UpdateMetrics(ctx context.Context, database *db.DB) (err error) {
	read := database.Read(ctx)
	hosts := func() *gorm.DB { return read.Table("hosts") }
	moves := func() *gorm.DB { return read.Table("moves") }
	alive := "alive_until > " + db.Clock(read)
	openSteps := func() *gorm.DB {
		return read.Table("operations").
			Joins("JOIN steps ON steps.operation_id = operations.id AND steps.finished_at IS NULL").
			Where("state IN ?", operationdb.Unfinished)
	}
	for gauge, query := range map[prometheus.Gauge]*gorm.DB{
		metrics.Hosts.WithLabelValues("up"):            hosts().Where(alive + " AND NOT forced_down AND NOT disabled"),
		metrics.Hosts.WithLabelValues("disabled"):      hosts().Where("disabled AND NOT forced_down"),
		metrics.Hosts.WithLabelValues("forced_down"):   hosts().Where("forced_down"),
		metrics.Hosts.WithLabelValues("down"):          hosts().Where("NOT (" + alive + " OR forced_down OR disabled)"),
		metrics.OVNWaiting.WithLabelValues():           read.Table("network_changes"),
		metrics.Snapshots.WithLabelValues():            read.Table("snapshots"),
		metrics.OpenMoves.WithLabelValues("under_way"): moves().Where("status IN ?", cloud.MovesUnderWay),
		metrics.OpenMoves.WithLabelValues("undecided"): moves().Where("status = ?", cloud.MoveFinished),
		metrics.QueueDepth.WithLabelValues("moves"):    openSteps().Where("kind = 'move' AND name = 'queue'"),
		metrics.QueueDepth.WithLabelValues("job_targets"): read.Table("fleet_targets").
			Where("status = ?", execution.TargetQueued),
		// A step that waits on a conflict is only queued, so it does not count as held up.
		metrics.HeldUp.WithLabelValues(): openSteps().
			Where("waiting LIKE ? AND waiting NOT LIKE ?", "{%", `{"kind":"`+fault.Conflict+`"%`),
	} {
		var count int64
		if err = query.Count(&count).Error; err != nil {
			return err
		}
		gauge.Set(float64(count))
	}
	return cmp.Or(countBackups(read), countStandbys(read), countFenceChecks(read), countFailovers(read),
		countVolumes(read))
}

func countBackups(read *gorm.DB) error {
	counted, countErr := db.All[struct {
		Status backupdb.Status
		Count  float64
	}](read.Table("backups").Select("status, COUNT(*) AS count").Group("status"))
	schedules, listErr := db.All[backupdb.Schedule](read.Select("id", "next_run_at"))
	health, err := backups.HealthOf(read, schedules...)
	if err := cmp.Or(countErr, listErr, err); err != nil {
		return err
	}
	byStatus, byState := map[backupdb.Status]float64{}, map[backups.State]float64{}
	for _, row := range counted {
		byStatus[row.Status] = row.Count
	}
	for _, h := range health {
		byState[h.State]++
	}
	for _, status := range backupdb.Statuses {
		metrics.BackupRecords.WithLabelValues(string(status)).Set(byStatus[status])
	}
	for _, state := range []backups.State{backups.OK, backups.Late, backups.Failing} {
		metrics.BackupSchedules.WithLabelValues(string(state)).Set(byState[state])
	}
	return nil
}
