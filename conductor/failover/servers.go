package failover

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
)

// resident is a server that has to leave a dead host.
type resident struct {
	serverdb.Server
	priority int
	// stuck means that its disks are local and it has no standby, so that it is not expected to start elsewhere.
	stuck bool
}

// serversOn lists a host's servers in the order in which they are evacuated. A build, a delete and an unshelve do
// without the host, so those servers are left out.
func serversOn(read *gorm.DB, host hostdb.Host) ([]resident, error) {
	servers, err := db.All[serverdb.Server](
		read.Select("id", "name", "flavor", "metadata", "running", "vm_state", "operation_id").
			Where("host = ? AND vm_state NOT IN ? AND task_state <> ?",
				host.Name, []cloud.VMState{cloud.Deleted, cloud.Building}, cloud.Deleting).Order("ordinal"))
	var protected []string
	protectedErr := read.Model(&standbydb.Standby{}).
		Where("state = ? AND server_id IN (SELECT id FROM servers WHERE host = ?)", standbydb.Kept, host.Name).
		Pluck("server_id", &protected).Error
	var residents []resident
	for _, server := range servers {
		if !server.VMState.IsShelved() {
			residents = append(residents, resident{
				Server: server, priority: demand.FailoverPriority(server.Metadata, server.Flavor.ExtraSpecs),
				stuck: host.Facts.LocalDisks && !allInCeph(server.Flavor) && !slices.Contains(protected, server.ID),
			})
		}
	}
	// The search for a stuck server's disks asks every host, which must not hold the others up.
	slices.SortStableFunc(residents, func(a, b resident) int {
		return cmp.Or(falseFirst(a.stuck, b.stuck), cmp.Compare(b.priority, a.priority), falseFirst(!a.Running, !b.Running))
	})
	return residents, cmp.Or(err, protectedErr)
}

func allInCeph(flavor cloud.Flavor) bool {
	return flavor.RootOnVolume && flavor.VolumeGiB == 0 && flavor.EphemeralGiB == 0
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
