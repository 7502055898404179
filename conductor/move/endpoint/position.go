package endpoint

import (
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Position says which copy of a server an evacuation starts from, whatever operation the server is in the
// middle of.
type Position struct {
	// Guest is the copy that has the newest writes, and Running is whether it should run.
	Guest   Endpoint
	Running bool
	// DeadHost names the host that must be dead for the server to need an evacuation.
	DeadHost string

	Op operationdb.Operation
	// Move is the server's open move, if any. Other is that move's other copy, and Closed is the status with
	// which an evacuation would end the move.
	Move        serverdb.Move
	Other       Endpoint
	FinalStatus cloud.MoveStatus
	// Third is the further copy of a revert that keeps the guest's writes. It is on the host of Guest or of Other.
	Third Endpoint
}

// Returning gives the copy that a revert makes on the old host in order to keep the guest's writes. It has the old
// flavor, but the disks cannot shrink again.
func Returning(older, newer Endpoint, base cloud.Base, generation int64) Endpoint {
	flavor := older.Flavor
	if newer.Flavor.RootBytes(base) > flavor.RootBytes(base) {
		flavor.RootGiB = newer.Flavor.RootGiB
	}
	flavor.EphemeralGiB = newer.Flavor.EphemeralGiB
	return Endpoint{Host: older.Host, Copy: vm.CopyID(generation, 1), Flavor: flavor, Holds: flavor.Needs(base)}
}

// ReturningVolumes is Returning for a revert that keeps only the writes to volumes, so the disks have their old sizes.
func ReturningVolumes(older Endpoint, generation int64) Endpoint {
	older.Copy = vm.CopyID(generation, 1)
	return older
}

// OfMove gives a move's two endpoints. Those of a live resize that has arrived differ only in their flavors.
func OfMove(m serverdb.Move, base cloud.Base) (older, newer Endpoint) {
	if m.IsLiveResize() && !slices.Contains(cloud.MovesUnderWay, m.Status) {
		m.Source, m.OldCopy = m.Destination, m.NewCopy
	}
	return Endpoint{Host: m.Source, Copy: m.OldCopy, Flavor: m.OldFlavor, Holds: m.OldFlavor.Needs(base)},
		Endpoint{Host: m.Destination, Copy: m.NewCopy, Flavor: m.NewFlavor, Holds: m.NewFlavor.Needs(base)}
}

// Stacked reports whether the open move's new copy is layers over the old one.
func (pos *Position) Stacked() bool {
	return pos.Move.Shared || pos.Move.Source == pos.Move.Destination
}

// SameAs reports whether a plan made for one position still holds for the other.
func (pos *Position) SameAs(other Position) bool {
	return pos.Guest.Copy == other.Guest.Copy && pos.DeadHost == other.DeadHost && pos.Running == other.Running
}

// PositionOf finds a server's position. It applies lock to the query for the server's operation, so passing
// db.Locked keeps that operation from taking another step meanwhile.
func PositionOf(tx *gorm.DB, lock func(*gorm.DB) *gorm.DB, server *serverdb.Server) (pos Position, err error) {
	pos.Guest = Endpoint{
		Host: server.Host, Copy: server.Copy, Flavor: server.Flavor, Holds: server.Flavor.Needs(server.Image.Base),
	}
	pos.Running, pos.DeadHost = server.Running || server.PausedState != "", server.Host
	pos.Op, err = db.One[operationdb.Operation](lock(tx).Omit("data").Where("id = ?", server.OperationID), nil)
	if err != nil {
		return pos, err
	}
	m, err := db.One[serverdb.Move](tx.Where("server_id = ?", server.ID).Order("id DESC"), nil)
	if err != nil || m.ID == 0 || slices.Contains(cloud.MovesEnded, m.Status) {
		return pos, err
	}
	pos.Move = m
	older, newer := OfMove(m, server.Image.Base)
	onOld := func(closed cloud.MoveStatus) {
		pos.Guest, pos.Other, pos.DeadHost, pos.FinalStatus, pos.Running = older, newer, older.Host, closed, m.WasRunning
	}
	onNew := func() {
		pos.Guest, pos.Other, pos.DeadHost, pos.FinalStatus = newer, older, newer.Host, cloud.Confirmed
	}
	doing := func(step string) bool { return pos.Op.State == operationdb.Doing && pos.Op.Step == step }
	switch {
	case pos.Op.Kind == operation.RevertKeepingWrites.Kind, pos.Op.Kind == operation.RevertKeepingVolumes.Kind:
		onNew()
		pos.Third = Returning(older, newer, server.Image.Base, pos.Op.Generation)
		onlyVolumes := pos.Op.Kind == operation.RevertKeepingVolumes.Kind
		if onlyVolumes {
			pos.Third = ReturningVolumes(older, pos.Op.Generation)
		}
		// Stacked copies use the same layers, so the guest's writes are the same on either. But if only the volumes
		// are kept, the third copy has a root disk of its own from the moment that it may have started.
		if server.Copy == pos.Third.Copy || onlyVolumes && pos.Stacked() && doing(operation.StepFinishResize) {
			pos.Guest, pos.Other, pos.Third = pos.Third, newer, older
			pos.DeadHost, pos.FinalStatus = older.Host, cloud.Reverted
		} else if doing(operation.StepFinishResize) && older.Host != newer.Host {
			return pos, mayBeStarting(server, pos.Op, older.Host)
		}
	case m.Kind == cloud.Evacuation && server.Copy == m.NewCopy:
		pos.FinalStatus = cloud.MoveDone
	// A live migration is past these steps, either way, only once the destination has answered or is written off.
	case pos.Op.Step == operation.StepLiveMigrate, pos.Op.Step == operation.StepFinishMigration:
		return pos, mayBeStarting(server, pos.Op, m.Destination)
	case m.IsLiveResize() && server.Copy == m.NewCopy:
		pos.FinalStatus = cloud.Confirmed
		if older.Copy != newer.Copy {
			pos.Other = older
		}
		if m.Status == cloud.Reverting {
			pos.Guest, pos.FinalStatus = older, cloud.Reverted
		} else if slices.Contains(cloud.MovesUnderWay, m.Status) {
			pos.FinalStatus = cloud.MoveCancelled
		}
	case m.Kind == cloud.LiveMigration && server.Copy == m.NewCopy:
		pos.Other, pos.FinalStatus = older, cloud.LiveCompleted
	case m.Kind == cloud.Evacuation, doing(operation.StepFinishResize) && !pos.Stacked():
		return pos, mayBeStarting(server, pos.Op, m.Destination)
	case doing(operation.StepFinishRevert) && !pos.Stacked():
		return pos, mayBeStarting(server, pos.Op, m.Source)
	// Once the old copy may have run again, the layers over it are worthless.
	case m.Status == cloud.Reverting && (server.Copy == m.OldCopy || doing(operation.StepFinishRevert)):
		onOld(cloud.Reverted)
	case !slices.Contains(cloud.MovesUnderWay, m.Status),
		doing(operation.StepFinishResize), doing(operation.StepKeepCPU), doing(operation.StepAfterScript):
		onNew()
	// The destination was written off, and the source has neither kept the newer layers nor started again.
	case pos.Stacked() && pos.Op.Step == operation.StepFinishResize &&
		pos.Op.Failure != nil && MayHaveRunOnNew(pos.Op.Failure):
		onNew()
		pos.DeadHost = older.Host
	default:
		onOld(cloud.MoveCancelled)
	}
	return pos, nil
}

// DropThird schedules the removal of Third, if there is one. It is kept only if it may have writes of its own.
func (pos *Position) DropThird(req *admission.Request, cleanups *cleanup.Service) error {
	if pos.Third.Copy == "" {
		return nil
	}
	retire := wire.RetireArgs{DiscardArgs: pos.Third.DiscardArgs(), Keep: wire.KeepIfItRan}
	if pos.Stacked() || pos.FinalStatus == cloud.Reverted {
		retire.Shared, retire.Keep = true, wire.KeepNever
	}
	return cleanups.Schedule(req.Tx, req.NewOperation(), cleanup.Task{Host: pos.Third.Host, RetireArgs: retire})
}

func mayBeStarting(server *serverdb.Server, op operationdb.Operation, host string) error {
	return fault.New(fault.Conflict,
		"Cannot 'evacuate' instance %s during its %s, for which %s may have started the guest. "+
			"If that host is dead too, run `ferry host force-down %[3]s`. Either way the %[2]s then goes on: ask again if it still waits.",
		server.ID, op.Action, host)
}

// MayHaveRunOnNew reports whether a move was undone without its destination confirming that the guest never
// ran there. Cancelled counts too, because an earlier release let a cancel replace the cause.
func MayHaveRunOnNew(failure *operationdb.Failure) bool {
	return failure.Step == operation.StepFinishResize &&
		(failure.Cause.Kind == fault.WrittenOff || failure.Cause.Kind == fault.Cancelled)
}
