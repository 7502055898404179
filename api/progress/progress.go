// Package progress asks a host how far a live migration has come, for both of the APIs that show it. Not for
// import by other programs.
package progress

import (
	"context"
	"time"

	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const progressTimeout = time.Second

// OfMigration asks the source how far a live migration has come. The progress is zero for any other move, and
// if the source does not answer at once.
func OfMigration(ctx context.Context, node *rpc.Node, move serverdb.Move) wire.MigrationProgress {
	if !move.SendsMemory() {
		return wire.MigrationProgress{}
	}
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	progress, _ := rpc.Call(ctx, node, wire.AgentQueue(move.Source), wire.WatchMigration,
		wire.GuestQuery{ServerID: move.ServerID})
	return progress
}
