package conductor

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/wire"
)

// floors tells a starting agent which tasks are void. A task that was given up while its host was away
// has not been overtaken there by a later one, and might still be on its way.
func floors(read *gorm.DB, request wire.Return) (wire.Floors, error) {
	answer := wire.Floors{Fences: map[string]wire.Fence{}}
	// The servers are read first, so an operation that is missed here is later than their floors.
	servers, err := db.All[db.Server](read.Select("id", "generation").Where("id IN ?", request.Servers))
	if err != nil {
		return answer, err
	}
	generations := map[string]int64{}
	for _, server := range servers {
		generations[server.ID] = server.Generation
		answer.Fences[server.ID] = wire.Fence{Generation: server.Generation + 1}
	}
	unfinished, err := db.All[db.Operation](read.Select("subject", "generation", "epoch", "sequence").
		Where("subject IN ? AND state IN ?", request.Servers, db.Unfinished))
	for _, op := range unfinished {
		if op.Generation == generations[op.Subject] {
			answer.Fences[op.Subject] = wire.Fence{Generation: op.Generation, Epoch: op.Epoch, Sequence: op.Sequence}
		}
	}
	return answer, err
}
