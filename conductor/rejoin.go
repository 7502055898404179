package conductor

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/wire"
)

// lowestFences tells a starting agent which tasks are void. A task that was given up while its host was away
// has not been overtaken there by a later one, and might still be on its way.
func lowestFences(read *gorm.DB, request wire.RejoinRequest) (wire.RejoinReply, error) {
	answer := wire.RejoinReply{Fences: map[string]wire.Fence{}}
	// The servers are read first, so an operation that is missed here is later than their floors.
	servers, err := db.All[serverdb.Server](read.Select("id", "generation").Where("id IN ?", request.Servers))
	if err != nil {
		return answer, err
	}
	generations := map[string]int64{}
	for _, server := range servers {
		generations[server.ID] = server.Generation
		answer.Fences[server.ID] = wire.Fence{Generation: server.Generation + 1}
	}
	unfinished, err := db.All[operationdb.Operation](read.Select("subject", "generation", "epoch", "sequence").
		Where("subject IN ? AND state IN ?", request.Servers, operationdb.Unfinished))
	for _, op := range unfinished {
		if op.Generation == generations[op.Subject] {
			answer.Fences[op.Subject] = wire.Fence{Generation: op.Generation, Epoch: op.Epoch, Sequence: op.Sequence}
		}
	}
	return answer, err
}
