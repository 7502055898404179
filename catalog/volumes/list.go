package volumes

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Filter narrows a list of volumes or of snapshots. Its zero fields match all that the caller may see.
type Filter[Row any] struct {
	// Equal holds the values that columns must have. Its keys are not escaped.
	Equal map[string]string
	// Keep is a filter that runs in Go rather than in SQL.
	Keep func(*Row) bool
}

// List returns the first part of a page of volumes, newest first unless the page has its own sorting. If more is
// true, the page continues after the last row returned. The rows share decoded JSON, so the caller must not change
// them.
func List(
	ctx context.Context, database *db.DB, caller cloud.Caller, f Filter[volumedb.Volume], page db.Page,
) (_ []volumedb.Volume, more bool, _ error) {
	return scan(ctx, database, caller, f, func(v *volumedb.Volume) *volumedb.Stored { return &v.Stored }).Part(page)
}

// ListSnapshots is like List, for snapshots.
func ListSnapshots(
	ctx context.Context, database *db.DB, caller cloud.Caller, f Filter[volumedb.Snapshot], page db.Page,
) (_ []volumedb.Snapshot, more bool, _ error) {
	return scan(ctx, database, caller, f, func(s *volumedb.Snapshot) *volumedb.Stored { return &s.Stored }).Part(page)
}

func scan[Row any](
	ctx context.Context, database *db.DB, caller cloud.Caller, f Filter[Row], stored func(*Row) *volumedb.Stored,
) db.Scan[Row] {
	scope := func() *gorm.DB { return visible(database.Read(ctx), caller) }
	return db.Scan[Row]{
		Query: func() *gorm.DB {
			query := scope()
			for _, column := range slices.Sorted(maps.Keys(f.Equal)) {
				query = query.Where(column+" = ?", f.Equal[column])
			}
			return query
		},
		Scope:  scope,
		Order:  db.Order{By: "ordinal", Marker: "id", Descending: true},
		Marker: func(row *Row) string { return stored(row).ID },
		Keep:   f.Keep,
		Weight: func(row *Row) int {
			return cloud.SizeOfPairs(stored(row).Metadata) + cloud.SizeOfPairs(stored(row).ImageMetadata)
		},
	}
}

// Each visits the volumes that the caller may see, in one project or, if projectID is "", in all.
func Each(query *gorm.DB, caller cloud.Caller, projectID string, visit func(*volumedb.Volume)) error {
	query = visible(query, caller).Where(&volumedb.Volume{Stored: volumedb.Stored{ProjectID: projectID}})
	return db.Each(query.Order("ordinal DESC"), func(v *volumedb.Volume) bool {
		visit(v)
		return true
	})
}

// Failed lists the volumes and snapshots of a project whose latest operation failed, the latest first.
func Failed(query *gorm.DB, kind Kind, projectID string) ([]volumedb.Stored, error) {
	const most = 1000
	return db.All[volumedb.Stored](query.Table(kind.table).Select("id, fault, updated_at").
		Where("project_id = ? AND fault IS NOT NULL AND fault NOT IN ('', 'null')", projectID).
		Order("updated_at DESC").Limit(most))
}

// Operation finds what one request began for a volume or a snapshot, which may be gone by now. The operation's
// subject may also be what it is made from, or the server of either.
func Operation(query *gorm.DB, caller cloud.Caller, id, requestID string) (operationdb.Operation, error) {
	volume, volumeErr := db.One[volumedb.Volume](query.Where("id = ?", id), nil)
	snapshot, snapshotErr := db.One[volumedb.Snapshot](query.Where("id IN ?", []string{id, volume.SnapshotID}), nil)
	source, err := db.One[volumedb.Volume](query.Where("id IN ?", []string{volume.SourceID, snapshot.VolumeID}), nil)
	if err := cmp.Or(volumeErr, snapshotErr, err); err != nil {
		return operationdb.Operation{}, err
	}
	subjects := []string{id, volume.ServerID, snapshot.ID, source.ID, source.ServerID}
	return db.One[operationdb.Operation](
		visible(query, caller).Omit("data").Where("subject IN ? AND request_id = ?", subjects, requestID).Order("id"),
		fault.New(fault.NotFound, "Volume %s has no operation with the request id %s.", id, requestID))
}

// Holding is what one project has on a host.
type Holding struct {
	ProjectID          string
	Volumes, Snapshots int64
	VolumeGiB          int64 `gorm:"column:volume_gib"`
	SnapshotGiB        int64 `gorm:"column:snapshot_gib"`
}

// OnHost adds up the local volumes and snapshots on a host, those among its servers' files included.
func OnHost(query *gorm.DB, host string) (held []Holding, err error) {
	err = query.Raw(`SELECT project_id, CAST(SUM(volume) AS SIGNED) AS volumes,
		CAST(SUM(1 - volume) AS SIGNED) AS snapshots, CAST(SUM(volume * size_gib) AS SIGNED) AS volume_gib,
		CAST(SUM((1 - volume) * size_gib) AS SIGNED) AS snapshot_gib
		FROM (SELECT project_id, size_gib, 1 AS volume FROM volumes WHERE backend = @local AND
				(host = @host OR host = '' AND server_id IN (SELECT id FROM servers WHERE servers.host = @host))
			UNION ALL SELECT project_id, size_gib, 0 FROM volume_snapshots WHERE backend = @local AND host = @host) held
		GROUP BY project_id ORDER BY project_id`,
		sql.Named("host", host), sql.Named("local", cloud.LocalBackend)).Scan(&held).Error
	return held, err
}
