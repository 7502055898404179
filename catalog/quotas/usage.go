package quotas

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
)

// Usage is what a holder's servers use. It is counted each time and never stored, so it cannot drift.
type Usage struct {
	// InUse is counted from the servers' present flavors. Reserved is the most that undecided moves may add to
	// that, whether they are confirmed or reverted.
	InUse, Reserved Amounts
}

// Total is what counts against a limit.
func (u Usage) Total(r Resource) int64 { return u.InUse[r] + u.Reserved[r] }

// Count adds up a holder's servers. It uses one statement, so it never sees half of a concurrent move.
func Count(query *gorm.DB, h Holder) (Usage, error) {
	type sums struct{ Servers, Cores, RAM, MostCores, MostRAM int64 }
	greatest := map[bool]string{true: "MAX", false: "GREATEST"}[query.Name() == "sqlite"]
	size := func(flavor, field string) string {
		return "COALESCE(JSON_EXTRACT(" + flavor + ", '$." + field + "') + 0, 0)"
	}
	total := func(field, name string) string {
		return fmt.Sprintf(
			"CAST(COALESCE(SUM(%s), 0) AS SIGNED) AS %s, CAST(COALESCE(SUM(%s(%[1]s, %[4]s, %[5]s)), 0) AS SIGNED) AS most_%[2]s",
			size("servers.flavor", field),
			name,
			greatest,
			size("moves.old_flavor", field),
			size("moves.new_flavor", field),
		)
	}
	s, err := db.One[sums](withOpenMoves(query, h).
		Select("COUNT(*) AS servers, "+total("vcpus", "cores")+", "+total("ram_mib", "ram")), nil)
	return Usage{
		InUse:    Amounts{Instances: s.Servers, Cores: s.Cores, RAM: s.RAM},
		Reserved: Amounts{Cores: s.MostCores - s.Cores, RAM: s.MostRAM - s.RAM},
	}, err
}

// withOpenMoves joins a holder's servers to their undecided moves. Only a server's latest move can be
// undecided, and the index finds that one quickly however long the server's history is.
func withOpenMoves(query *gorm.DB, h Holder) *gorm.DB {
	query = query.Table("servers").
		Joins("LEFT JOIN moves ON moves.id = (SELECT id FROM moves WHERE server_id = servers.id ORDER BY server_id DESC, id DESC LIMIT 1) AND moves.status NOT IN ?",
			cloud.MovesEnded).
		Where("servers.project_id = ? AND servers.vm_state <> ? AND servers.task_state <> ?",
			h.ProjectID, cloud.Deleted, cloud.Deleting)
	if h.UserID != "" {
		query = query.Where("servers.user_id = ?", h.UserID)
	}
	return query
}
