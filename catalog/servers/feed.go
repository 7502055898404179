package servers

import (
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
)

const (
	feedBatch = 500
	// commitSlack is longer than any transaction. Ids are allocated in order, but may be committed out of
	// order.
	commitSlack = 30 * time.Second
)

// Feed follows the operations on the servers that a caller may see.
type Feed struct {
	caller   cloud.Caller
	serverID string
	// Every operation up to floor is either in open, or has been returned as finished.
	floor int64
	open  map[int64]bool
	// finished holds the creation times of the operations above floor that have finished.
	finished map[int64]time.Time
}

// NewFeed returns a feed that starts with the operations after cursor or, if cursor is negative, with those
// under way. If serverID is set, the feed follows only that server.
func NewFeed(query *gorm.DB, caller cloud.Caller, serverID string, cursor int64) (*Feed, error) {
	f := &Feed{caller: caller, serverID: serverID, floor: cursor, open: map[int64]bool{}, finished: map[int64]time.Time{}}
	if cursor >= 0 {
		return f, nil
	}
	old, err := db.One[operationdb.Operation](query.Select("id").
		Where("created_at < ?", db.Now().Add(-commitSlack)).Order("id DESC"), nil)
	if err != nil {
		return nil, err
	}
	f.floor = old.ID
	present, err := db.All[operationdb.Operation](f.scope(query).Select("id", "created_at", "finished_at").
		Where("id > ? OR state IN ?", f.floor, operationdb.Unfinished))
	f.record(present)
	return f, err
}

func (f *Feed) scope(query *gorm.DB) *gorm.DB {
	query = query.Where("action <> ''").Where(&operationdb.Operation{Subject: f.serverID})
	if f.caller.Admin() {
		return query.Where("subject IN (SELECT id FROM servers)")
	}
	return query.Where("subject IN (SELECT id FROM servers WHERE project_id = ?)", f.caller.ProjectID)
}

// Next returns the operations that are under way, and those that have finished since the last call.
func (f *Feed) Next(query *gorm.DB) ([]operationdb.Operation, error) {
	// The 0 keeps a list from being empty, which SQL would take for NULL.
	open := append(slices.Collect(maps.Keys(f.open)), 0)
	finished := append(slices.Collect(maps.Keys(f.finished)), 0)
	ops, err := db.All[operationdb.Operation](f.scope(query).Omit("data").
		Where("id IN ? OR id > ? AND id NOT IN ?", open, f.floor, finished).
		Order("id").Limit(len(open) + feedBatch))
	f.record(ops)
	return ops, err
}

func (f *Feed) record(ops []operationdb.Operation) {
	for _, op := range ops {
		f.open[op.ID] = true
		if op.FinishedAt != nil {
			delete(f.open, op.ID)
			f.finished[op.ID] = op.CreatedAt
		}
	}
	for id, created := range f.finished {
		if time.Since(created) > commitSlack {
			f.floor = max(f.floor, id)
		}
	}
	maps.DeleteFunc(f.finished, func(id int64, _ time.Time) bool { return id <= f.floor })
}

// Cursor returns a position from which a new feed misses nothing that this one has yet to return. The new
// feed may repeat some operations.
func (f *Feed) Cursor() int64 {
	cursor := f.floor
	for id := range f.open {
		cursor = min(cursor, id-1)
	}
	return cursor
}
