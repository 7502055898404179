package ferry

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

func viewPlannedTrips(read *gorm.DB, trips []wire.PlannedTrip) ([]client.HostMove, error) {
	moves := rest.Map(trips, func(t *wire.PlannedTrip) client.HostMove {
		phase := cloud.TripPlanned
		if t.Problem != "" {
			phase = cloud.TripBlocked
		}
		return client.HostMove{
			Host: t.Host, ServerID: t.ServerID, Name: t.Name, Source: t.Source, Destination: t.Destination, Restarts: t.Running,
			Phase: string(phase), Problem: t.Problem, Bytes: t.Bytes, OffSeconds: t.Off.Seconds(),
		}
	})
	return moves, addServers(read, moves)
}

// viewTrips lists an upkeep's moves in the order of its turns.
func viewTrips(r *rest.Request, read *gorm.DB, upkeepID int64) ([]client.HostMove, error) {
	type movedTrip struct {
		db.Trip
		MoveUUID      string
		MoveOperation int64
		WasRunning    bool
		Figures       db.MoveFigures `gorm:"serializer:json"`
	}
	trips, err := db.All[movedTrip](read.Table("trips").Where("trips.upkeep_id = ?", upkeepID).Order("turns.position, trips.id").
		Select("trips.*, COALESCE(moves.uuid, '') AS move_uuid, COALESCE(moves.operation_id, 0) AS move_operation, " +
			"COALESCE(moves.was_running, trips.running) AS was_running, COALESCE(moves.figures, '{}') AS figures").
		Joins("JOIN turns ON turns.upkeep_id = trips.upkeep_id AND turns.host = trips.host").
		Joins("LEFT JOIN operations ON operations.subject = trips.server_id AND operations.request_id = trips.request_id AND operations.kind = 'move'").
		Joins("LEFT JOIN moves ON moves.server_id = trips.server_id AND moves.operation_id = operations.id"))
	moves := dropSuperseded(rest.Map(trips, func(t *movedTrip) client.HostMove {
		move := client.HostMove{
			Host: t.Host, ServerID: t.ServerID, Name: t.Name, Source: t.Source, Destination: t.Destination, Restarts: t.WasRunning,
			Phase: string(t.Phase), Problem: t.Problem, MoveID: t.MoveUUID, Bytes: t.Figures.BytesSent, OffSeconds: t.Figures.Off.Seconds(),
		}
		if t.Phase == cloud.TripMoving && err == nil {
			move.Step, err = openStep(r, read, t.MoveOperation)
		}
		return move
	}))
	return moves, cmp.Or(err, addServers(read, moves))
}

func openStep(r *rest.Request, read *gorm.DB, operationID int64) (*client.Step, error) {
	step, err := db.One[db.Step](read.Where("operation_id = ? AND finished_at IS NULL", operationID), nil)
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
			stays := earlier.Phase == string(cloud.TripFailed) || earlier.Phase == string(cloud.TripBlocked)
			begun := move.Phase != string(cloud.TripPlanned) && move.Phase != string(cloud.TripBlocked)
			if stays && (begun || earlier.Host == move.Host) {
				if move.EarlierFailure = earlier.EarlierFailure; earlier.Phase == string(cloud.TripFailed) {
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
		servers, err := db.All[db.Server](read.Select("id", "project_id", "vm_state", "running").Where("id IN ?", ids))
		if err != nil {
			return err
		}
		now := map[string]db.Server{}
		for _, server := range servers {
			now[server.ID] = server
		}
		for i := range batch {
			move, server := &batch[i], now[batch[i].ServerID]
			if move.ProjectID, move.Power = server.ProjectID, power[move.Restarts]; move.Phase != string(cloud.TripBlocked) {
				continue
			}
			switch move.Restarts = false; server.VMState {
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
