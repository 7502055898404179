// Package volumes reads volumes, their snapshots and their types as far as a caller may see them, and makes the
// changes to them that need no workflow. Not for import by other programs.
package volumes

import (
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("project_id = ?", caller.ProjectID)
}

// Get finds a volume. Another project's is reported as not found.
func Get(query *gorm.DB, caller cloud.Caller, id string) (volumedb.Volume, error) {
	return db.One[volumedb.Volume](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Volume %s could not be found.", id))
}

// GetSnapshot finds a snapshot of a volume. Another project's is reported as not found.
func GetSnapshot(query *gorm.DB, caller cloud.Caller, id string) (volumedb.Snapshot, error) {
	return db.One[volumedb.Snapshot](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Snapshot %s could not be found.", id))
}

// OfServers returns the volumes of some servers, in the order of their devices, with only their ids and attachments.
func OfServers(query *gorm.DB, serverIDs ...string) (map[string][]volumedb.Volume, error) {
	rows, err := db.All[volumedb.Volume](query.Where("server_id IN ?", serverIDs).
		Select("id, server_id, attachment_id, disk, device, tag, delete_on_termination").Order("LENGTH(device), device"))
	byServer := map[string][]volumedb.Volume{}
	for _, row := range rows {
		byServer[row.ServerID] = append(byServer[row.ServerID], row)
	}
	return byServer, err
}

// Hosts maps the ids of local volumes to the hosts that hold them. One that lies among its server's files is on
// that server's host.
func Hosts(query *gorm.DB, volumes []volumedb.Volume) (map[string]string, error) {
	hosts, carried := map[string]string{}, map[string][]string{}
	for _, v := range volumes {
		hosts[v.ID] = v.Host
		if v.Backend == cloud.LocalBackend && v.Host == "" && v.ServerID != "" {
			carried[v.ServerID] = append(carried[v.ServerID], v.ID)
		}
	}
	if len(carried) == 0 {
		return hosts, nil
	}
	servers, err := db.All[serverdb.Server](query.Select("id, host").Where("id IN ?", slices.Collect(maps.Keys(carried))))
	for _, server := range servers {
		for _, id := range carried[server.ID] {
			hosts[id] = server.Host
		}
	}
	return hosts, err
}
