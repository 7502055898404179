package volume

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
)

// DrainPlan places the volumes and snapshots of drained hosts one after another, and claims nothing.
type DrainPlan struct {
	// Later lists the hosts that are to be drained too. They are used only if no other will do.
	Later []string
	// planned has the GiB that each host is to get.
	planned map[string]int64
}

// Depart chooses another host in the zone of a volume's own. It never picks one of those that have failed it.
func (s *Service) Depart(
	read *gorm.DB, plan *DrainPlan, v *volumedb.Volume, zone string, failed []string,
) (host string, _ error) {
	rooms, err := s.candidates(read, v, zone, needs())
	if err != nil {
		return "", err
	}
	left := func(r room) int64 { return r.free() - plan.planned[r.Name] }
	rooms = slices.DeleteFunc(rooms, func(r room) bool { return left(r) < v.SizeGiB || slices.Contains(failed, r.Name) })
	if len(rooms) == 0 {
		return "", fault.New(fault.NoHost, "No other host in zone %s has room for its %d GiB beside the others that move.",
			zone, v.SizeGiB)
	}
	slices.SortStableFunc(rooms, func(a, b room) int { return cmp.Compare(left(b), left(a)) })
	host = rooms[max(0, slices.IndexFunc(rooms, func(r room) bool { return !slices.Contains(plan.Later, r.Name) }))].Name
	if plan.planned == nil {
		plan.planned = map[string]int64{}
	}
	plan.planned[host] += v.SizeGiB
	return host, nil
}
