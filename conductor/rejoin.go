package conductor

import (
	"maps"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// lowestFences tells a starting agent the lowest fence that is still valid for each of its servers. A task
// that was given up while the host was away may still be on its way there, and the agent has seen no later
// task that would make it refuse that one.
func lowestFences(read *gorm.DB, request wire.RejoinRequest) (wire.RejoinReply, error) {
	reply := wire.RejoinReply{Fences: map[string]wire.Fence{}, LaneFences: map[string]map[operation.Lane]wire.Fence{}}
	// The servers are read first, so that an operation which begins between the two reads is not fenced off.
	servers, err := db.All[serverdb.Server](read.Select("id", "generation").Where("id IN ?", request.Servers))
	if err != nil {
		return reply, err
	}
	generations := map[string]int64{}
	for _, server := range servers {
		generations[server.ID] = server.Generation
		reply.Fences[server.ID] = wire.Fence{Generation: server.Generation + 1}
	}
	if len(servers) < len(request.Servers) {
		ofVolumes, err := volume.LowestFences(read, request.Servers)
		if err != nil {
			return reply, err
		}
		maps.Copy(reply.Fences, ofVolumes)
	}
	unfinished, err := db.All[operationdb.Operation](read.Select("subject", "lane", "generation", "epoch", "sequence").
		Where("subject IN ? AND state IN ?", request.Servers, operationdb.Unfinished))
	for _, op := range unfinished {
		fence := wire.Fence{Generation: op.Generation, Epoch: op.Epoch, Sequence: op.Sequence}
		if op.Lane != operation.MainLane {
			if reply.LaneFences[op.Subject] == nil {
				reply.LaneFences[op.Subject] = map[operation.Lane]wire.Fence{}
			}
			reply.LaneFences[op.Subject][op.Lane] = fence
		} else if generation, isServer := generations[op.Subject]; isServer && op.Generation == generation {
			reply.Fences[op.Subject] = fence
		}
	}
	return reply, err
}
