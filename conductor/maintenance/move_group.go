package maintenance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// moveGroup is one server, or an affinity group whose members all arrive or all go back. Only a member that has
// moved live stays where it has arrived. The group's server moves change phase together.
type moveGroup struct {
	*hostWait
	moves []hostdb.ServerMove
}

// groupBusy holds a move group back while another member of its anti-affinity group may be off.
type groupBusy struct{ member serverdb.Server }

func (groupBusy) Error() string { return "another member of the anti-affinity group may be off" }

// run takes the group through its phases. If it fails because a host is down, the server moves stay under
// way, and a resume continues them.
func (g *moveGroup) run(ctx context.Context) (err error) {
	phases := map[hostop.MovePhase]func(context.Context) error{
		hostop.MovePlanned:      g.begin,
		hostop.MoveMoving:       g.move,
		hostop.MoveAwaitingLife: g.checkLife,
		hostop.MoveConfirming:   g.decide,
		hostop.MoveReverting:    g.decide,
	}
	if g.moves[0].Kind != "" {
		phases = map[hostop.MovePhase]func(context.Context) error{
			hostop.MovePlanned: g.moveVolume, hostop.MoveMoving: g.moveVolume,
		}
	}
	for next := phases[g.moves[0].Phase]; next != nil && err == nil; next = phases[g.moves[0].Phase] {
		err = next(ctx)
	}
	if errors.Is(err, errStopRequested) {
		// Returning the error would cancel the other groups.
		return nil
	}
	return err
}

// enter stores the server moves in the given phase, or in their own phases if that is "". precondition, if
// set, runs first in the same transaction. If anything fails, the group is unchanged.
func (g *moveGroup) enter(ctx context.Context, phase hostop.MovePhase, precondition func(*gorm.DB) error) error {
	next := slices.Clone(g.moves)
	err := g.save(ctx, func(tx *gorm.DB) (err error) {
		if precondition != nil {
			err = precondition(tx)
		}
		for i := 0; i < len(next) && err == nil; i++ {
			next[i].Phase = cmp.Or(phase, next[i].Phase)
			err = db.Update(tx, &next[i], "phase", "destination", "operation_id", "request_id", "retry", "problem")
		}
		return err
	})
	if err == nil {
		g.moves = next
	}
	return err
}

// begin stores the request id before the move is requested, so that the move is admitted only once.
func (g *moveGroup) begin(ctx context.Context) error {
	request := requestid.New()
	for i := range g.moves {
		g.moves[i].RequestID, g.moves[i].OperationID = request, g.op.ID
	}
	return g.waitUntil(ctx, func() (bool, error) {
		working, err := g.withBackgroundWork(ctx)
		if err != nil {
			return false, err
		} else if working.ID != "" {
			return false, cmp.Or(g.requireRunning(g.db.Read(ctx)),
				g.checkServer(ctx, working, "waiting for the operation on "+working.Name+" to end"))
		}
		err = g.enter(ctx, hostop.MoveMoving, g.mayBegin)
		if busy, isBusy := errors.AsType[groupBusy](err); isBusy {
			return false, g.checkServer(ctx, busy.member,
				g.moves[0].Name+" waits for "+busy.member.Name+", of its anti-affinity group")
		}
		return true, cmp.Or(err, g.setWaiting(ctx, ""))
	})
}

// withBackgroundWork returns one of the group's servers that has work in the background, such as a backup that
// began after the plan was made. Its move would be refused.
func (g *moveGroup) withBackgroundWork(ctx context.Context) (serverdb.Server, error) {
	read, ids := g.db.Read(ctx), make([]string, len(g.moves))
	for i, serverMove := range g.moves {
		ids[i] = serverMove.ServerID
	}
	return db.One[serverdb.Server](read.Select("id", "name").
		Where("id IN ? AND id IN (?)", ids, admission.Background(read).Select("subject")), nil)
}

func (g *moveGroup) mayBegin(tx *gorm.DB) error {
	lead := &g.moves[0]
	failed, err := db.Exists[hostdb.ServerMove](
		tx.Where("upkeep_id = ? AND host = ? AND operation_id = ? AND phase = ? AND NOT retry",
			lead.HostOperationID, lead.Host, g.op.ID, hostop.MoveFailed),
	)
	if failed && g.options.Kind == hostop.Maintain {
		return errStopRequested
	}
	err = cmp.Or(err, g.requireRunning(tx))
	if err != nil || lead.AntiAffinityGroup == "" {
		return err
	}
	_, lockErr := db.One[serverdb.ServerGroup](db.Locked(tx).Where("id = ?", lead.AntiAffinityGroup), nil)
	moving, movesErr := db.One[serverdb.Server](tx.Table("trips").Select("server_id AS id, name").
		Where("apart = ? AND phase IN ?", lead.AntiAffinityGroup, hostop.MovesUnderWay).
		Where("upkeep_id IN (SELECT id FROM upkeeps WHERE finished_at IS NULL)"), nil)
	busy, err := db.One[serverdb.Server](serverdb.Members(tx, lead.AntiAffinityGroup).
		Select("servers.id, servers.name").Where("servers.operation_id <> 0"), nil)
	for _, member := range []serverdb.Server{moving, busy} {
		if member.ID != "" {
			return groupBusy{member}
		}
	}
	return cmp.Or(lockErr, movesErr, err)
}

// setProblem gives the problem to the server move at an index, or to all if that is negative. The others are
// told why they do not move either.
func (g *moveGroup) setProblem(at int, problem string, retry bool) {
	for i := range g.moves {
		g.moves[i].Retry = retry
		if i == at || at < 0 {
			g.moves[i].Problem = problem
		} else {
			g.moves[i].Problem = "It stays with " + g.moves[at].Name + ", of its affinity group."
		}
	}
}

func (g *moveGroup) admit(ctx context.Context) error {
	lead, read := &g.moves[0], g.db.Read(ctx)
	move, _, err := hostops.MoveOf(read, lead)
	if err != nil || move.ID != 0 {
		return err
	}
	live := map[string]bool{}
	for _, serverMove := range g.moves {
		// The server may have been locked, tagged or moved since the plan was made.
		server, err := db.One[serverdb.Server](read.Where("id = ?", serverMove.ServerID), db.ErrNoRow)
		if err != nil {
			return err
		}
		problem := obstacle(&server, g.options)
		if problem != "" || server.Host != serverMove.Source {
			return fault.New(fault.Conflict, "%s", cmp.Or(problem, "It had left already."))
		}
		live[serverMove.ServerID] = serverMove.Live
	}
	return g.mover.Migrate(requestid.With(ctx, lead.RequestID),
		g.hostOp.Caller, live, lead.AffinityGroup, lead.Destination)
}

func (g *moveGroup) move(ctx context.Context) error {
	if err := g.admit(ctx); isRefusal(err) {
		for i := range g.moves {
			if !fault.Is(err, fault.NoHost) {
				// The destination is not at fault, so the next round must not rule it out.
				g.moves[i].Destination = ""
			}
		}
		// Nothing has happened to the guest, so the next round may plan it afresh.
		return g.enterWithProblem(ctx, hostop.MoveFailed, -1, fault.From(err).For(true), true)
	} else if err != nil {
		return err
	}
	read, cancelled := g.db.Read(ctx), false
	for i := range g.moves {
		var move serverdb.Move
		var op operationdb.Operation
		err := g.waitUntil(ctx, func() (bool, error) {
			state, err := g.state(read)
			if state == hostop.Cancelling && !cancelled {
				cancelled, err = true, g.cancelMoves(ctx)
			}
			if err == nil {
				move, op, err = hostops.MoveOf(read, &g.moves[i])
			}
			if err != nil || op.FinishedAt != nil {
				return true, cmp.Or(err, g.setWaiting(ctx, ""))
			}
			return false, g.checkMove(ctx, g.moves[i].Name, move)
		})
		if err != nil {
			return err
		} else if op.State != operationdb.Done {
			// If this attempt got as far as stopping the guest, a retry would restart it a second time.
			stopped, err := db.Exists[operationdb.Step](read.Where("operation_id = ? AND name = ?",
				op.ID, operation.StepResizeInstance))
			if err != nil {
				return err
			}
			// A live migration's step runs on the source, even if it is the destination that refuses.
			otherHostMayDo := op.Failure.Host != move.Source || g.moves[i].Live && op.Failure.Cause.Kind == fault.Refused
			retry := move.Status == cloud.MoveFailed && !stopped && !move.Figures.Restarted && otherHostMayDo
			g.setProblem(i, "Its move failed at "+op.Failure.For(true)+".", retry)
		}
	}
	if g.moves[0].Problem != "" {
		return g.enter(ctx, hostop.MoveReverting, nil)
	}
	return g.enter(ctx, hostop.MoveAwaitingLife, nil)
}

func (g *moveGroup) enterWithProblem(
	ctx context.Context, phase hostop.MovePhase, at int, problem string, retry bool,
) error {
	g.setProblem(at, problem, retry)
	return g.enter(ctx, phase, nil)
}

// cancelMoves cancels the group's moves. One that has gone too far to be cancelled ends like any other move.
func (g *moveGroup) cancelMoves(ctx context.Context) error {
	for i := range g.moves {
		move, _, err := hostops.MoveOf(g.db.Read(ctx), &g.moves[i])
		if err == nil {
			err = g.mover.Cancel(ctx, wire.CancelRequest{Caller: g.hostOp.Caller, MoveID: move.UUID})
		}
		if err != nil && !isRefusal(err) {
			return err
		}
	}
	return nil
}

// decide confirms or reverts each move, and waits for the result. The server's owner may have confirmed or
// reverted it first.
func (g *moveGroup) decide(ctx context.Context) error {
	ended := slices.Clone(g.moves)
	for i := range ended {
		serverMove := &ended[i]
		status, err := g.awaitDecision(ctx, serverMove)
		_, hostDown := errors.AsType[hostDownError](err)
		switch {
		case isRefusal(err) && !hostDown:
			serverMove.Retry = false
			serverMove.Problem = strings.TrimSpace(serverMove.Problem +
				" Its move is left for you to confirm or revert: " + fault.From(err).For(true))
		case err != nil:
			return err
		case status == cloud.Confirmed, status == cloud.LiveCompleted:
			serverMove.Phase, serverMove.Problem = hostop.MoveDone, ""
			continue
		}
		serverMove.Phase = hostop.MoveFailed
		serverMove.Problem = cmp.Or(serverMove.Problem, "Somebody else reverted its move.")
	}
	g.moves = ended
	return g.enter(ctx, "", nil)
}

func (g *moveGroup) awaitDecision(
	ctx context.Context, serverMove *hostdb.ServerMove,
) (status cloud.MoveStatus, err error) {
	decide, tries, began := g.mover.ConfirmMove, 0, time.Now()
	if serverMove.Phase == hostop.MoveReverting {
		decide = g.mover.RevertAndQuarantine
	}
	err = g.waitUntil(ctx, func() (bool, error) {
		move, _, err := hostops.MoveOf(g.db.Read(ctx), serverMove)
		status = move.Status
		if err == nil && (status == cloud.Confirming || status == cloud.Reverting) {
			return false, g.checkMove(ctx, serverMove.Name, move)
		} else if err != nil || status != cloud.MoveFinished {
			return true, cmp.Or(err, g.setWaiting(ctx, ""))
		} else if tries == maxTries {
			return false, fault.New(fault.Conflict, "see `ferry move show %s`", move.UUID)
		}
		err = decide(requestid.With(ctx, requestid.New()), g.hostOp.Caller, move)
		if err == nil {
			tries++
		} else if isRefusal(err) {
			downErr := g.checkMove(ctx, serverMove.Name, move)
			if downErr != nil || g.waitsForHost() {
				return false, downErr
			} else if time.Since(began) < g.hostTimeout() && g.requireRunning(g.db.Read(ctx)) == nil {
				// The server may only be busy for a moment, so the decision is tried again.
				err = nil
			}
		}
		return false, err
	})
	return status, err
}
