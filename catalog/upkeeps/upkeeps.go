// Package upkeeps reads drains, restores and maintenances. Not for import by other programs.
package upkeeps

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

// Get finds an upkeep by its id.
func Get(query *gorm.DB, id string) (db.Upkeep, error) {
	return db.One[db.Upkeep](query.Where("uuid = ?", id), fault.New(fault.NotFound, "Operation %.40s could not be found; see `ferry operation list`.", id))
}

// Turns lists an upkeep's hosts, in their order.
func Turns(read *gorm.DB, upkeepID int64) ([]db.Turn, error) {
	return db.All[db.Turn](read.Where("upkeep_id = ?", upkeepID).Order("position"))
}

// MoveOf finds a trip's move and the operation that makes it. Both are zero if it has not been admitted.
func MoveOf(read *gorm.DB, trip *db.Trip) (db.Move, db.Operation, error) {
	op, err := db.One[db.Operation](read.Omit("data").Where("subject = ? AND request_id = ? AND kind = 'move'", trip.ServerID, trip.RequestID), nil)
	if err != nil || op.ID == 0 {
		return db.Move{}, op, err
	}
	move, err := db.One[db.Move](read.Where("server_id = ? AND operation_id = ?", trip.ServerID, op.ID), db.ErrNoRow)
	return move, op, err
}
