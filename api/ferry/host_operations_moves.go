package ferry

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
)

func viewPlannedMoves(read *gorm.DB, serverMoves []wire.PlannedMove) ([]client.HostMove, error) {
	moves := rest.Map(serverMoves, func(t *wire.PlannedMove) client.HostMove {
		phase := hostop.MovePlanned
		if t.Problem != "" {
			phase = hostop.MoveBlocked
		}
		return client.HostMove{
			Host:        t.Host,
			ServerID:    t.ServerID,
			Name:        t.Name,
			Source:      t.Source,
			Destination: t.Destination,
			Restarts:    t.Running,
			Phase:       string(phase),
			Problem:     t.Problem,
			Bytes:       t.Bytes,
			OffSeconds:  t.Off.Seconds(),
		}
	})
	return moves, addServers(read, moves)
}

// viewServerMoves lists an upkeep's moves in the order of its turns.
func viewServerMoves(r *rest.Request, read *gorm.DB, upkeepID int64) ([]client.HostMove, error) {
	type movedTrip struct {
		hostdb.ServerMove
		MoveUUID      string
		MoveOperation int64
		WasRunning    bool
		Figures       serverdb.MoveFigures `gorm:"serializer:json"`
	}
	serverMoves, err := db.All[movedTrip](read.Table("trips").
		Where("trips.upkeep_id = ?", upkeepID).Order("turns.position, trips.id").
		Select("trips.*, COALESCE(moves.uuid, '') AS move_uuid, COALESCE(moves.operation_id, 0) AS move_operation, " +
			"COALESCE(moves.was_running, trips.running) AS was_running, COALESCE(moves.figures, '{}') AS figures").
		Joins("JOIN turns ON turns.upkeep_id = trips.upkeep_id AND turns.host = trips.host").
		Joins("LEFT JOIN operations ON operations.subject = trips.server_id AND operations.request_id = trips.request_id AND operations.kind = 'move'").
		Joins("LEFT JOIN moves ON moves.server_id = trips.server_id AND moves.operation_id = operations.id"))
	moves := dropSuperseded(rest.Map(serverMoves, func(t *movedTrip) client.HostMove {
		move := client.HostMove{
			Host:        t.Host,
			ServerID:    t.ServerID,
			Name:        t.Name,
			Source:      t.Source,
			Destination: t.Destination,
			Restarts:    t.WasRunning,
			Phase:       string(t.Phase),
			Problem:     t.Problem,
			MoveID:      t.MoveUUID,
			Bytes:       t.Figures.BytesSent,
			OffSeconds:  t.Figures.Off.Seconds(),
		}
		if t.Phase == hostop.MoveMoving && err == nil {
			move.Step, err = openStep(r, read, t.MoveOperation)
		}
		return move
	}))
	return moves, cmp.Or(err, addServers(read, moves))
}

func openStep(r *rest.Request, read *gorm.DB, operationID int64) (*client.Step, error) {
	step, err := db.One[operationdb.Step](read.Where("operation_id = ? AND finished_at IS NULL", operationID), nil)
	if step.ID == 0 {
		return nil, err
	}
	return new(viewStep(r, &step)), nil
}

// dropSuperseded lists a server again only if it moves again. A new try replaces a failed one, and
// what was planned for a later turn is left out unless the server is on its way there.
func dropSuperseded(moves []client.HostMove) []client.HostMove {
	kept, latest := moves[:0], map[string]int{}
	for _, move := range moves {
		if at, listed := latest[move.ServerID]; listed {
			earlier := &kept[at]
			stays := earlier.Phase == string(hostop.MoveFailed) || earlier.Phase == string(hostop.MoveBlocked)
			begun := move.Phase != string(hostop.MovePlanned) && move.Phase != string(hostop.MoveBlocked)
			if stays && (begun || earlier.Host == move.Host) {
				move.EarlierFailure = earlier.EarlierFailure
				if earlier.Phase == string(hostop.MoveFailed) {
					move.EarlierFailure = earlier.Problem
				}
				*earlier = move
				continue
			} else if !begun && earlier.Host != move.Host && (stays || earlier.Destination != move.Source) {
				continue
			}
		}
		latest[move.ServerID], kept = len(kept), append(kept, move)
	}
	return kept
}

// addServers names each server's project and its power. It takes moves whose Restarts says whether the guest runs.
// One that is blocked is not restarted, and is shown as it is now.
func addServers(read *gorm.DB, moves []client.HostMove) error {
	power := map[bool]string{true: "running", false: "stopped"}
	for batch := range slices.Chunk(moves, 500) {
		ids := rest.Map(batch, func(move *client.HostMove) string { return move.ServerID })
		servers, err := db.All[serverdb.Server](read.Select("id", "project_id", "vm_state", "running").
			Where("id IN ?", ids))
		if err != nil {
			return err
		}
		now := map[string]serverdb.Server{}
		for _, server := range servers {
			now[server.ID] = server
		}
		for i := range batch {
			move, server := &batch[i], now[batch[i].ServerID]
			move.ProjectID, move.Power = server.ProjectID, power[move.Restarts]
			if move.Phase != string(hostop.MoveBlocked) {
				continue
			}
			move.Restarts = false
			switch server.VMState {
			case "", cloud.Deleted:
			case cloud.Paused, cloud.Suspended:
				move.Power = string(server.VMState)
			default:
				move.Power = power[server.Running]
			}
		}
	}
	return nil
}
