package move

import (
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// position is where a server stands, whatever it is in the middle of, for an evacuation to start from.
type position struct {
	// guest is the copy that has the newest writes, and running whether it should run.
	guest   endpoint
	running bool
	// dead is the host that has to be, or else the server needs no evacuation.
	dead string

	op operationdb.Operation
	// move is the one that is open, if any. It has the other copy, and would end with the status closed.
	move   serverdb.Move
	other  endpoint
	closed cloud.MoveStatus
}

func endpointsOf(m serverdb.Move, base cloud.Base) (older, newer endpoint) {
	return endpoint{Host: m.Source, Copy: m.OldCopy, Flavor: m.OldFlavor, Holds: m.OldFlavor.Needs(base)},
		endpoint{Host: m.Destination, Copy: m.NewCopy, Flavor: m.NewFlavor, Holds: m.NewFlavor.Needs(base)}
}

func (st *position) stacked() bool { return st.move.Shared || st.move.Source == st.move.Destination }

func (st *position) sameAs(other position) bool {
	return st.guest.Copy == other.guest.Copy && st.dead == other.dead && st.running == other.running
}

// positionOf locks the server's operation, if query is locked, so that it takes no further step meanwhile.
func positionOf(tx *gorm.DB, lock func(*gorm.DB) *gorm.DB, server *serverdb.Server) (st position, err error) {
	st.guest = endpoint{Host: server.Host, Copy: server.Copy, Flavor: server.Flavor, Holds: server.Flavor.Needs(server.Image.Base)}
	st.running, st.dead = server.Running || server.PausedState != "", server.Host
	if st.op, err = db.One[operationdb.Operation](lock(tx).Omit("data").Where("id = ?", server.OperationID), nil); err != nil {
		return st, err
	}
	m, err := db.One[serverdb.Move](tx.Where("server_id = ?", server.ID).Order("id DESC"), nil)
	if err != nil || m.ID == 0 || slices.Contains(cloud.MovesEnded, m.Status) {
		return st, err
	}
	st.move = m
	older, newer := endpointsOf(m, server.Image.Base)
	onOld := func(closed cloud.MoveStatus) {
		st.guest, st.other, st.dead, st.closed, st.running = older, newer, older.Host, closed, m.WasRunning
	}
	onNew := func() { st.guest, st.other, st.dead, st.closed = newer, older, newer.Host, cloud.Confirmed }
	doing := func(step string) bool { return st.op.State == operationdb.Doing && st.op.Step == step }
	switch {
	case m.Kind == cloud.Evacuation && server.Copy == m.NewCopy:
		st.closed = cloud.MoveDone
	case m.Kind == cloud.Evacuation, doing(operation.StepFinishResize) && !st.stacked():
		return st, mayBeStarting(server, st.op, m.Destination)
	case doing(operation.StepFinishRevert) && !st.stacked():
		return st, mayBeStarting(server, st.op, m.Source)
	// Once the old copy may have run again, the layers over it are worthless.
	case m.Status == cloud.Reverting && (server.Copy == m.OldCopy || doing(operation.StepFinishRevert)):
		onOld(cloud.Reverted)
	case !slices.Contains(cloud.MovesUnderWay, m.Status), doing(operation.StepFinishResize), doing(operation.StepAfterScript):
		onNew()
	// The destination was written off, and the source has neither kept the newer layers nor started again.
	case st.stacked() && st.op.Step == operation.StepFinishResize && st.op.Failure != nil && mayHaveRunOnNew(st.op.Failure):
		onNew()
		st.dead = older.Host
	default:
		onOld(cloud.MoveCancelled)
	}
	return st, nil
}

func mayBeStarting(server *serverdb.Server, op operationdb.Operation, host string) error {
	return fault.New(fault.Conflict, "Cannot 'evacuate' instance %s during its %s, for which %s may have started the guest. "+
		"If that host is dead too, run `ferry host force-down %[3]s`. Either way the %[2]s then goes on: ask again if it still waits.", server.ID, op.Action, host)
}

// mayHaveRunOnNew reports whether a move was turned back without its destination's word that the guest
// never ran there. An earlier release let a cancel replace the cause.
func mayHaveRunOnNew(failure *operationdb.Failure) bool {
	return failure.Step == operation.StepFinishResize && (failure.Cause.Kind == fault.WrittenOff || failure.Cause.Kind == fault.Cancelled)
}
