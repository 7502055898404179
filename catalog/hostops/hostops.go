// Package hostops reads host operations: drains, restores and maintenances. Not for import by other programs.
package hostops

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Get finds an upkeep by its id.
func Get(query *gorm.DB, id string) (hostdb.Operation, error) {
	return db.One[hostdb.Operation](query.Where("uuid = ?", id),
		fault.New(fault.NotFound, "Operation %.40s could not be found; see `ferry operation list`.", id))
}

// HostTasks lists an upkeep's hosts, in their order.
func HostTasks(read *gorm.DB, upkeepID int64) ([]hostdb.HostTask, error) {
	return db.All[hostdb.HostTask](read.Where("upkeep_id = ?", upkeepID).Order("position"))
}

// MoveOf finds a trip's move and the operation that makes it. Both are zero if it has not been admitted.
func MoveOf(read *gorm.DB, trip *hostdb.ServerMove) (serverdb.Move, operationdb.Operation, error) {
	op, err := db.One[operationdb.Operation](read.Omit("data").
		Where("subject = ? AND request_id = ? AND kind = ?", trip.ServerID, trip.RequestID, operation.Migrate.Kind), nil)
	if err != nil || op.ID == 0 {
		return serverdb.Move{}, op, err
	}
	move, err := db.One[serverdb.Move](read.Where("server_id = ? AND operation_id = ?", trip.ServerID, op.ID),
		db.ErrNoRow)
	return move, op, err
}
