package servers

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func actionsOf(query *gorm.DB, serverID string) *gorm.DB {
	return query.Where("subject = ? AND action <> ''", serverID)
}

// Actions lists the operations on a server, newest first. Markers are request ids.
func Actions(
	ctx context.Context, database *db.DB, server serverdb.Server, changed Period, page db.Page,
) ([]operationdb.Operation, error) {
	query := changed.bound(actionsOf(database.Read(ctx).Omit("data"), server.ID), "COALESCE(finished_at, created_at)")
	return db.Paged[operationdb.Operation](query, actionsOf(database.Read(ctx), server.ID),
		page, db.Order{By: "id", Marker: "request_id", Descending: true})
}

// Action finds the operation that one request started on a server.
func Action(query *gorm.DB, server serverdb.Server, requestID string) (operationdb.Operation, error) {
	return db.One[operationdb.Operation](actionsOf(query, server.ID).Where("request_id = ?", requestID),
		fault.New(fault.NotFound, "Action for request_id %s on instance %s not found.", requestID, server.ID))
}

// Steps lists the steps of some operations, oldest first.
func Steps(query *gorm.DB, operationIDs ...int64) ([]operationdb.Step, error) {
	return db.All[operationdb.Step](query.Where("operation_id IN ?", operationIDs).Order("id"))
}

func visibleMoves(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("server_id IN (SELECT id FROM servers WHERE project_id = ?)", caller.ProjectID)
}

// GetMove finds a move by its UUID.
func GetMove(query *gorm.DB, caller cloud.Caller, id string) (serverdb.Move, error) {
	return db.One[serverdb.Move](visibleMoves(query, caller).Where("uuid = ?", id),
		fault.New(fault.NotFound, "Move %s could not be found.", id))
}

// MoveFilter narrows a list of moves. Its zero fields match all.
type MoveFilter struct {
	// Like holds the values that columns must have.
	Like serverdb.Move
	// Host may be the source or the destination.
	Host    string
	Changed Period
	db.Page
}

// Moves lists moves, newest first.
func Moves(ctx context.Context, database *db.DB, caller cloud.Caller, f MoveFilter) ([]serverdb.Move, error) {
	query := f.Changed.bound(visibleMoves(database.Read(ctx), caller), "updated_at").Where(&f.Like)
	if f.Host != "" {
		query = query.Where("source = ? OR destination = ?", f.Host, f.Host)
	}
	return db.Paged[serverdb.Move](query, visibleMoves(database.Read(ctx), caller),
		f.Page, db.Order{By: "id", Marker: "uuid", Descending: true})
}

// MoveOperations returns the operation that made a move, and then its latest confirm or revert.
func MoveOperations(query *gorm.DB, move serverdb.Move) ([]operationdb.Operation, error) {
	return db.All[operationdb.Operation](query.Where("id IN ?", []int64{move.OperationID, move.DecisionID}).Order("id"))
}

// Names maps the ids of servers, deleted ones too, to their names.
func Names(query *gorm.DB, ids []string) (map[string]string, error) {
	rows, err := db.All[serverdb.Server](query.Select("id", "name").Where("id IN ?", ids))
	names := make(map[string]string, len(rows))
	for _, row := range rows {
		names[row.ID] = row.Name
	}
	return names, err
}
