package scheduler

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

type hostRow struct {
	hosts.Host
	aggregates []pipeline.Aggregate
}

func readAll(ctx context.Context, database *db.DB) ([]hostRow, error) {
	list, err := hosts.List(ctx, database)
	if err != nil {
		return nil, err
	}
	return withAggregates(database.Read(ctx), list)
}

func readSome(read *gorm.DB, names []string) ([]hostRow, error) {
	list, err := hosts.ListByName(read, names...)
	if err != nil {
		return nil, err
	}
	return withAggregates(read.Where("aggregate_hosts.host IN ?", names), list)
}

func withAggregates(query *gorm.DB, list []hosts.Host) ([]hostRow, error) {
	type membership struct {
		Host, Name string
		Metadata   map[string]string `gorm:"serializer:json"`
	}
	memberships, err := db.All[membership](query.Table("aggregate_hosts").Select("host, name, metadata").
		Joins("JOIN aggregates ON aggregates.id = aggregate_hosts.aggregate_id").Order("aggregates.id"))
	byHost := map[string][]pipeline.Aggregate{}
	for _, m := range memberships {
		byHost[m.Host] = append(byHost[m.Host], pipeline.Aggregate{Name: m.Name, Metadata: m.Metadata})
	}
	rows := make([]hostRow, len(list))
	for i, host := range list {
		rows[i] = hostRow{host, byHost[host.Name]}
	}
	return rows, err
}

// silentHosts returns the hosts whose heartbeat has expired.
func silentHosts(read *gorm.DB) (map[string]bool, error) {
	var names []string
	err := read.Model(&hostdb.Host{}).Where("alive_until <= "+db.Clock(read)).Pluck("name", &names).Error
	silent := make(map[string]bool, len(names))
	for _, name := range names {
		silent[name] = true
	}
	return silent, err
}

var diskTasks = []cloud.TaskState{cloud.Spawning, cloud.ResizePrep, cloud.ResizeMigrating, cloud.ResizeFinish}

// busyHosts counts the builds and moves under way on each host that has any. A move counts on both of its
// hosts.
func busyHosts(read *gorm.DB) (map[string]int64, error) {
	rows, err := db.All[ledger.Usage](ledger.Guests(read).
		Table("claims").Select("host, COUNT(*) AS servers").Group("host").
		Where("server_id IN (SELECT id FROM servers WHERE task_state IN ?)", diskTasks))
	busy := make(map[string]int64, len(rows))
	for _, row := range rows {
		busy[row.Host] = row.Servers
	}
	return busy, err
}

// resolve turns a placement's hints into hosts. A hint that names a deleted server is ignored.
func resolve(read *gorm.DB, placement wire.Placement) (r pipeline.Request, err error) {
	r.Placement = placement
	r.ImageProperties, err = serverdb.Properties(read, r.PropertySet, r.ImageProperties)
	if err != nil {
		return r, err
	}
	r.Group, err = ledger.GroupClaims(read, read, r.Hints.Group)
	if err != nil {
		return r, err
	}
	sameHost, err := hintedServers(read, r.Hints.SameHost)
	if err != nil {
		return r, err
	}
	for _, server := range sameHost {
		r.SameHosts = append(r.SameHosts, server.Host) // A server without a host adds "", which matches no host.
	}
	differentHost, err := hintedServers(read, r.Hints.DifferentHost)
	if err != nil || len(differentHost) == 0 {
		return r, err
	}
	ids := make([]string, len(differentHost))
	for i, server := range differentHost {
		ids[i] = server.ID
	}
	err = ledger.Guests(read).Model(&ledger.Claim{}).Where("server_id IN ?", ids).
		Order("host").Pluck("host", &r.DifferentHosts).Error
	return r, err
}

// hintedServers reads the servers that a hint names. If one is still being scheduled, it returns Unavailable,
// so that the request waits until that server has a host.
func hintedServers(read *gorm.DB, ids []string) ([]serverdb.Server, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	servers, err := db.All[serverdb.Server](read.Select("id", "host", "task_state").
		Where("id IN ? AND vm_state <> ?", ids, cloud.Deleted).Order("id"))
	for _, server := range servers {
		if server.TaskState == cloud.Scheduling {
			return nil, fault.New(fault.Unavailable, "instance %s, which a scheduler hint names, is still being scheduled",
				server.ID)
		}
	}
	return servers, err
}
