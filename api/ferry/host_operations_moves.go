package ferry

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const lostMemory = "its live migration lost its memory; see `ferry move show`"

func viewPlannedMoves(read *gorm.DB, serverMoves []wire.PlannedMove) ([]client.HostMove, error) {
	moves := rest.Map(serverMoves, func(m *wire.PlannedMove) client.HostMove {
		phase := hostop.MovePlanned
		if m.Problem != "" {
			phase = hostop.MoveBlocked
		}
		return client.HostMove{
			Kind:          string(m.Kind),
			Host:          m.Host,
			ServerID:      m.ServerID,
			Name:          m.Name,
			Source:        m.Source,
			Destination:   m.Destination,
			Restarts:      m.Running,
			Phase:         string(phase),
			Problem:       m.Problem,
			Bytes:         m.Bytes,
			OffSeconds:    m.Off.Seconds(),
			Live:          m.Live,
			RestartReason: m.RestartReason,
			PauseSeconds:  m.Pause.Seconds(),
		}
	})
	return moves, addOwners(read, moves)
}

// viewServerMoves lists a host operation's server moves in the order of its host tasks. The tables trips and
// turns hold the server moves and the host tasks.
func viewServerMoves(r *rest.Request, read *gorm.DB, hostOperationID int64) ([]client.HostMove, error) {
	type serverMoveRow struct {
		hostdb.ServerMove
		MoveUUID      string
		MoveOperation int64
		WasRunning    bool
		Figures       serverdb.MoveFigures `gorm:"serializer:json"`
	}
	serverMoves, err := db.All[serverMoveRow](read.Table("trips").
		Where("trips.upkeep_id = ?", hostOperationID).Order("turns.position, trips.id").
		Select("trips.*, COALESCE(moves.uuid, '') AS move_uuid, COALESCE(moves.operation_id, 0) AS move_operation, "+
			"COALESCE(moves.was_running, trips.running) AS was_running, COALESCE(moves.figures, '{}') AS figures").
		Joins("JOIN turns ON turns.upkeep_id = trips.upkeep_id AND turns.host = trips.host").
		Joins("LEFT JOIN operations ON operations.subject = trips.server_id AND operations.request_id = trips.request_id AND operations.kind IN ?",
			hostops.MoveKinds).
		Joins("LEFT JOIN moves ON moves.server_id = trips.server_id AND moves.operation_id = operations.id"))
	moves := dropSuperseded(rest.Map(serverMoves, func(m *serverMoveRow) client.HostMove {
		move := client.HostMove{
			Kind:          string(m.Kind),
			Host:          m.Host,
			ServerID:      m.ServerID,
			Name:          m.Name,
			Source:        m.Source,
			Destination:   m.Destination,
			Restarts:      m.WasRunning,
			Phase:         string(m.Phase),
			Problem:       m.Problem,
			MoveID:        m.MoveUUID,
			Bytes:         m.Figures.BytesSent,
			OffSeconds:    m.Figures.Off.Seconds(),
			Live:          m.Live,
			RestartReason: m.RestartReason,
			PauseSeconds:  m.Figures.Pause.Seconds(),
		}
		if m.Figures.Restarted {
			move.Live, move.RestartReason = false, lostMemory
		}
		if m.Kind != "" && m.RequestID != "" && err == nil {
			m.MoveOperation, move.Bytes, err = volumeProgress(read, &m.ServerMove)
		}
		if m.Phase == hostop.MoveMoving && err == nil {
			move.Step, err = currentStep(r, read, m.MoveOperation)
		}
		return move
	}))
	return moves, cmp.Or(err, addOwners(read, moves))
}

func currentStep(r *rest.Request, read *gorm.DB, operationID int64) (*client.Step, error) {
	step, err := db.One[operationdb.Step](read.Where("operation_id = ? AND finished_at IS NULL", operationID), nil)
	if step.ID == 0 {
		return nil, err
	}
	return new(viewStep(r, &step)), nil
}

// volumeProgress returns the operation that moves a volume, and the bytes that it has sent.
func volumeProgress(read *gorm.DB, planned *hostdb.ServerMove) (operationID, bytes int64, _ error) {
	op, opErr := hostops.VolumeMoveOf(read, planned)
	step, err := db.One[operationdb.Step](read.Where("operation_id = ? AND NOT undoing", op.ID).Order("id DESC"), nil)
	return op.ID, step.BytesDone, cmp.Or(opErr, err)
}

// addOwners fills in what the moves have from their servers and their volumes, and gives a volume's id its own field.
func addOwners(read *gorm.DB, moves []client.HostMove) error {
	err := addServers(read, moves)
	for i := 0; i < len(moves) && err == nil; i++ {
		if move := &moves[i]; move.Kind != "" {
			var v volumedb.Volume
			if v, err = volumedb.Find(read.Select("id", "project_id"), move.ServerID); fault.Is(err, fault.NotFound) {
				err = nil
			}
			move.VolumeID, move.ServerID, move.ProjectID, move.Power = move.ServerID, "", v.ProjectID, ""
		}
	}
	return err
}

// dropSuperseded lists a server a second time only if it really moves a second time. A new attempt replaces a
// failed or blocked one. A move that is planned for a later host is left out, unless the server's earlier
// move takes it to that host.
func dropSuperseded(moves []client.HostMove) []client.HostMove {
	kept, latest := moves[:0], map[string]int{}
	for _, move := range moves {
		if at, listed := latest[move.ServerID]; listed {
			earlier := &kept[at]
			stuck := earlier.Phase == string(hostop.MoveFailed) || earlier.Phase == string(hostop.MoveBlocked)
			begun := move.Phase != string(hostop.MovePlanned) && move.Phase != string(hostop.MoveBlocked)
			if stuck && (begun || earlier.Host == move.Host) {
				move.EarlierFailure = earlier.EarlierFailure
				if earlier.Phase == string(hostop.MoveFailed) {
					move.EarlierFailure = earlier.Problem
				}
				*earlier = move
				continue
			} else if !begun && earlier.Host != move.Host && (stuck || earlier.Destination != move.Source) {
				continue
			}
		}
		latest[move.ServerID], kept = len(kept), append(kept, move)
	}
	return kept
}

// addServers fills in each move's project and power state. On entry, Restarts must say whether the guest
// runs. A blocked or a live move restarts nothing, so it shows the server's current power state.
func addServers(read *gorm.DB, moves []client.HostMove) error {
	power := map[bool]string{true: "running", false: "stopped"}
	for batch := range slices.Chunk(moves, 500) {
		ids := rest.Map(batch, func(move *client.HostMove) string { return move.ServerID })
		servers, err := db.All[serverdb.Server](read.Select("id", "project_id", "vm_state", "running").
			Where("id IN ?", ids))
		if err != nil {
			return err
		}
		byID := map[string]serverdb.Server{}
		for _, server := range servers {
			byID[server.ID] = server
		}
		for i := range batch {
			move, server := &batch[i], byID[batch[i].ServerID]
			move.ProjectID, move.Power = server.ProjectID, power[move.Restarts]
			if move.Phase != string(hostop.MoveBlocked) && !move.Live {
				continue
			}
			move.Restarts, move.RestartReason = false, ""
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
