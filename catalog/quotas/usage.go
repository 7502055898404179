package quotas

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
)

// Usage is what a holder's servers take. It is counted, never stored, so it cannot drift.
type Usage struct {
	// InUse goes by the flavors that the servers have now. Reserved is what undecided moves may add
	// to that, whether they are confirmed or reverted.
	InUse, Reserved Amounts
}

// Total is what counts against a limit.
func (u Usage) Total(r Resource) int64 { return u.InUse[r] + u.Reserved[r] }

var decidedMoves = []cloud.MoveStatus{cloud.Confirmed, cloud.Reverted, cloud.MoveFailed, cloud.MoveCancelled}

// Count adds up a holder's servers. It is one statement, so a move that lands meanwhile is seen whole or not at all.
func Count(query *gorm.DB, h Holder) (Usage, error) {
	type sizes struct {
		Flavor    cloud.Flavor `gorm:"serializer:json"`
		OldFlavor cloud.Flavor `gorm:"serializer:json"`
		NewFlavor cloud.Flavor `gorm:"serializer:json"`
	}
	query = query.Table("servers").Select("servers.flavor, moves.old_flavor, moves.new_flavor").
		Joins("LEFT JOIN moves ON moves.server_id = servers.id AND moves.status NOT IN ?", decidedMoves).
		Where("servers.project_id = ? AND servers.vm_state <> ? AND servers.task_state <> ?", h.ProjectID, cloud.Deleted, cloud.Deleting)
	if h.UserID != "" {
		query = query.Where("servers.user_id = ?", h.UserID)
	}
	rows, err := db.All[sizes](query)
	usage := Usage{InUse: Amounts{Instances: int64(len(rows))}, Reserved: Amounts{}}
	for _, s := range rows {
		usage.InUse[Cores] += s.Flavor.VCPUs
		usage.InUse[RAM] += s.Flavor.RAMMiB
		usage.Reserved[Cores] += max(s.Flavor.VCPUs, s.OldFlavor.VCPUs, s.NewFlavor.VCPUs) - s.Flavor.VCPUs
		usage.Reserved[RAM] += max(s.Flavor.RAMMiB, s.OldFlavor.RAMMiB, s.NewFlavor.RAMMiB) - s.Flavor.RAMMiB
	}
	return usage, err
}
