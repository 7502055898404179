// Package failovers reads failovers and their servers, and arms and disarms failover. Not for import by other
// programs.
package failovers

import (
	"cmp"
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Server is a server in a failover, brought up to date with its latest evacuation.
type Server struct {
	failoverdb.Server
	// Stored is the state that its row has.
	Stored failoverdb.ServerState
	// Move is its latest evacuation, or the zero Move.
	Move serverdb.Move
}

// List returns a page of failovers, newest first. host may be "".
func List(read *gorm.DB, host string, page db.Page) ([]failoverdb.Failover, error) {
	return db.Paged[failoverdb.Failover](read.Where(&failoverdb.Failover{Host: host}), read, page,
		db.Order{By: "id", Marker: "uuid", Descending: true})
}

// Servers lists a failover's servers. An evacuation may outlast its failover, so the outcome is read from the
// evacuation's own record.
func Servers(read *gorm.DB, f failoverdb.Failover) ([]Server, error) {
	rows, rowsErr := failoverdb.ServersOf(read, f.ID)
	started := read.Model(&failoverdb.Server{}).Select("operation_id").Where("failover_id = ?", f.ID)
	moves, movesErr := db.All[serverdb.Move](read.Where("server_id IN (?) AND operation_id IN (?)",
		read.Model(&failoverdb.Server{}).Select("server_id").Where("failover_id = ?", f.ID), started))
	// The operations are read last, so that a move which has failed has its cause.
	ops, err := db.All[operationdb.Operation](read.Select("id", "failure").Where("id IN (?)", started))
	moveOf, failureOf := map[int64]serverdb.Move{}, map[int64]*operationdb.Failure{}
	for _, move := range moves {
		moveOf[move.OperationID] = move
	}
	for _, op := range ops {
		failureOf[op.ID] = op.Failure
	}
	servers := make([]Server, len(rows))
	for i, row := range rows {
		servers[i] = Server{Server: row, Stored: row.State, Move: moveOf[row.OperationID]}
		if row.State == failoverdb.ServerStarting {
			servers[i].follow(failureOf[row.OperationID])
		}
	}
	return servers, cmp.Or(rowsErr, movesErr, err)
}

func (s *Server) follow(failure *operationdb.Failure) {
	switch {
	case s.Move.Status == cloud.MoveDone:
		s.State = failoverdb.ServerEvacuated
	case slices.Contains(cloud.MovesEnded, s.Move.Status):
		s.State, s.Problem = failoverdb.ServerWaiting, "its evacuation failed"
		if failure != nil {
			s.Problem += " at " + failure.For(true)
		}
	}
}

// SetArmed lets automatic failovers begin, or keeps them from it.
func SetArmed(ctx context.Context, database *db.DB, caller cloud.Caller, armed bool, reason string) error {
	if err := cloud.CheckText("reason", reason, cloud.MaxNameLength); err != nil {
		return err
	} else if armed && reason != "" {
		return fault.New(fault.Invalid, "A reason is only for disarming.")
	}
	return database.Tx(ctx, func(tx *gorm.DB) error {
		if armed {
			return failoverdb.Arm(tx)
		}
		return failoverdb.Disarm(tx, caller.Name(), reason)
	})
}
