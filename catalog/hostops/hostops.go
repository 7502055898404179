// Package hostops reads host operations: drains, restores and maintenances. Not for import by other programs.
package hostops

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Get finds a host operation by its UUID.
func Get(query *gorm.DB, id string) (hostdb.Operation, error) {
	return db.One[hostdb.Operation](query.Where("uuid = ?", id),
		fault.New(fault.NotFound, "Operation %.40s could not be found; see `ferry operation list`.", id))
}

// HostTasks returns a host operation's tasks, one for each host, in their planned order.
func HostTasks(read *gorm.DB, hostOperationID int64) ([]hostdb.HostTask, error) {
	return db.All[hostdb.HostTask](read.Where("upkeep_id = ?", hostOperationID).Order("position"))
}

// MoveKinds lists the kinds of operation with which a host operation moves a server.
var MoveKinds = []string{operation.Migrate.Kind, operation.LiveMigrate.Kind}

// MoveOf returns the move that was started for a planned server move, and the operation that runs it. Both
// are zero if the move has not been admitted.
func MoveOf(read *gorm.DB, serverMove *hostdb.ServerMove) (serverdb.Move, operationdb.Operation, error) {
	op, err := db.One[operationdb.Operation](read.Omit("data").
		Where("subject = ? AND request_id = ? AND kind IN ?",
			serverMove.ServerID, serverMove.RequestID, MoveKinds), nil)
	if err != nil || op.ID == 0 {
		return serverdb.Move{}, op, err
	}
	move, err := db.One[serverdb.Move](read.Where("server_id = ? AND operation_id = ?", serverMove.ServerID, op.ID),
		db.ErrNoRow)
	return move, op, err
}

// VolumeMoveOf returns the operation that was started for the planned move of a volume or a snapshot, which is zero if
// that has not been admitted. Its subject is the volume, or the offloaded server that has it.
func VolumeMoveOf(read *gorm.DB, planned *hostdb.ServerMove) (operationdb.Operation, error) {
	var servers []string
	err := read.Model(&volumedb.Volume{}).Where("id = ?", planned.ServerID).Pluck("server_id", &servers).Error
	op, opErr := db.One[operationdb.Operation](read.Omit("data").Where("subject IN ? AND request_id = ? AND kind = ?",
		append(servers, planned.ServerID), planned.RequestID, operation.MoveVolume.Kind), nil)
	return op, cmp.Or(err, opErr)
}
