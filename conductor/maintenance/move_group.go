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

// moveGroup is one server, or an affinity group, whose members all arrive or all go back. Its trips change phase together.
type moveGroup struct {
	*hostWait
	moves []hostdb.ServerMove
}

// groupBusy holds a party back while another member of its anti-affinity group may be off.
type groupBusy struct{ member serverdb.Server }

func (groupBusy) Error() string { return "another member of the anti-affinity group may be off" }

// run leaves the trips under way if it fails for a host that is down. A resume takes them up again.
func (p *moveGroup) run(ctx context.Context) (err error) {
	phases := map[hostop.MovePhase]func(context.Context) error{
		hostop.MovePlanned:      p.begin,
		hostop.MoveMoving:       p.move,
		hostop.MoveAwaitingLife: p.watch,
		hostop.MoveConfirming:   p.decide,
		hostop.MoveReverting:    p.decide,
	}
	for next := phases[p.moves[0].Phase]; next != nil && err == nil; next = phases[p.moves[0].Phase] {
		err = next(ctx)
	}
	if errors.Is(err, errStopRequested) { // the others must not be cut short
		return nil
	}
	return err
}

// enter stores the trips, in a phase unless that is "". The party is as it was if that fails.
func (p *moveGroup) enter(ctx context.Context, phase hostop.MovePhase, provided func(*gorm.DB) error) error {
	next := slices.Clone(p.moves)
	err := p.save(ctx, func(tx *gorm.DB) (err error) {
		if provided != nil {
			err = provided(tx)
		}
		for i := 0; i < len(next) && err == nil; i++ {
			next[i].Phase = cmp.Or(phase, next[i].Phase)
			err = db.Update(tx, &next[i], "phase", "destination", "operation_id", "request_id", "retry", "problem")
		}
		return err
	})
	if err == nil {
		p.moves = next
	}
	return err
}

// begin stores the id under which the move will be asked for, so that it is admitted only once.
func (p *moveGroup) begin(ctx context.Context) error {
	request := requestid.New()
	for i := range p.moves {
		p.moves[i].RequestID, p.moves[i].OperationID = request, p.op.ID
	}
	return p.until(ctx, func() (bool, error) {
		err := p.enter(ctx, hostop.MoveMoving, p.mayBegin)
		if busy, is := errors.AsType[groupBusy](err); is {
			return false, p.checkServer(ctx, busy.member,
				p.moves[0].Name+" waits for "+busy.member.Name+", of its anti-affinity group")
		}
		return true, cmp.Or(err, p.setWaiting(ctx, ""))
	})
}

func (p *moveGroup) mayBegin(tx *gorm.DB) error {
	lead := &p.moves[0]
	failed, err := db.Exists[hostdb.ServerMove](
		tx.Where("upkeep_id = ? AND host = ? AND operation_id = ? AND phase = ? AND NOT retry",
			lead.HostOperationID, lead.Host, p.op.ID, hostop.MoveFailed),
	)
	if failed && p.options.Kind == hostop.Maintain {
		return errStopRequested
	}
	if err := cmp.Or(err, p.mayGoOn(tx)); err != nil || lead.AntiAffinityGroup == "" {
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

// setProblem gives the problem to one trip, and tells the others why they do not move either.
func (p *moveGroup) setProblem(at int, problem string, retry bool) {
	for i := range p.moves {
		p.moves[i].Retry = retry
		if i == at || at < 0 {
			p.moves[i].Problem = problem
		} else {
			p.moves[i].Problem = "It stays with " + p.moves[at].Name + ", of its affinity group."
		}
	}
}

func (p *moveGroup) admit(ctx context.Context) error {
	lead, read := &p.moves[0], p.db.Read(ctx)
	if move, _, err := hostops.MoveOf(read, lead); err != nil || move.ID != 0 {
		return err
	}
	var ids []string
	for _, serverMove := range p.moves { // it may have been locked, tagged or moved since the plan
		server, err := db.One[serverdb.Server](read.Where("id = ?", serverMove.ServerID), db.ErrNoRow)
		if err != nil {
			return err
		} else if problem := obstacle(&server, p.options); problem != "" || server.Host != serverMove.Source {
			return fault.New(fault.Conflict, "%s", cmp.Or(problem, "It had left already."))
		}
		ids = append(ids, serverMove.ServerID)
	}
	return p.mover.Migrate(requestid.With(ctx, lead.RequestID),
		p.hostOp.Caller, ids, lead.AffinityGroup, lead.Destination)
}

func (p *moveGroup) move(ctx context.Context) error {
	if err := p.admit(ctx); isRefusal(err) {
		for i := range p.moves {
			if !fault.Is(err, fault.NoHost) { // the destination is not to blame
				p.moves[i].Destination = ""
			}
		}
		// Nothing has happened to the guest, so the next round may plan it afresh.
		return p.enterAfter(ctx, hostop.MoveFailed, -1, fault.From(err).For(true), true)
	} else if err != nil {
		return err
	}
	read, cancelled := p.db.Read(ctx), false
	for i := range p.moves {
		var move serverdb.Move
		var op operationdb.Operation
		err := p.until(ctx, func() (bool, error) {
			state, err := p.state(read)
			if state == hostop.Cancelling && !cancelled {
				cancelled, err = true, p.cancelMoves(ctx)
			}
			if err == nil {
				move, op, err = hostops.MoveOf(read, &p.moves[i])
			}
			if err != nil || op.FinishedAt != nil {
				return true, cmp.Or(err, p.setWaiting(ctx, ""))
			}
			return false, p.checkMove(ctx, p.moves[i].Name, move)
		})
		if err != nil {
			return err
		} else if op.State != operationdb.Done {
			// Another try would restart the guest again if this one came as far as stopping it.
			stopped, err := db.Exists[operationdb.Step](read.Where("operation_id = ? AND name = ?",
				op.ID, operation.StepResizeInstance))
			if err != nil {
				return err
			}
			retry := move.Status == cloud.MoveFailed && !stopped && op.Failure.Host != move.Source
			p.setProblem(i, "Its move failed at "+op.Failure.For(true)+".", retry)
		}
	}
	if p.moves[0].Problem != "" {
		return p.enter(ctx, hostop.MoveReverting, nil)
	}
	return p.enter(ctx, hostop.MoveAwaitingLife, nil)
}

func (p *moveGroup) enterAfter(ctx context.Context, phase hostop.MovePhase, at int, problem string, retry bool) error {
	p.setProblem(at, problem, retry)
	return p.enter(ctx, phase, nil)
}

// cancelMoves leaves those alone that have gone too far. They end as any other.
func (p *moveGroup) cancelMoves(ctx context.Context) error {
	for i := range p.moves {
		move, _, err := hostops.MoveOf(p.db.Read(ctx), &p.moves[i])
		if err == nil {
			err = p.mover.Cancel(ctx, wire.CancelRequest{Caller: p.hostOp.Caller, MoveID: move.UUID})
		}
		if err != nil && !isRefusal(err) {
			return err
		}
	}
	return nil
}

// decide sees each move to its end. Its owner may have decided it first, either way.
func (p *moveGroup) decide(ctx context.Context) error {
	ended := slices.Clone(p.moves)
	for i := range ended {
		serverMove := &ended[i]
		status, err := p.awaitDecision(ctx, serverMove)
		switch _, isAway := errors.AsType[hostDownError](err); {
		case isRefusal(err) && !isAway:
			serverMove.Retry, serverMove.Problem = false, strings.TrimSpace(serverMove.Problem+
				" Its move is left for you to confirm or revert: "+fault.From(err).For(true))
		case err != nil:
			return err
		case status == cloud.Confirmed:
			serverMove.Phase, serverMove.Problem = hostop.MoveDone, ""
			continue
		}
		serverMove.Phase, serverMove.Problem = hostop.MoveFailed, cmp.Or(serverMove.Problem,
			"Somebody else reverted its move.")
	}
	p.moves = ended
	return p.enter(ctx, "", nil)
}

func (p *moveGroup) awaitDecision(
	ctx context.Context, serverMove *hostdb.ServerMove,
) (status cloud.MoveStatus, err error) {
	decide, tries, began := p.mover.ConfirmMove, 0, time.Now()
	if serverMove.Phase == hostop.MoveReverting {
		decide = p.mover.RevertKeeping
	}
	err = p.until(ctx, func() (bool, error) {
		move, _, err := hostops.MoveOf(p.db.Read(ctx), serverMove)
		status = move.Status
		if err == nil && (status == cloud.Confirming || status == cloud.Reverting) {
			return false, p.checkMove(ctx, serverMove.Name, move)
		} else if err != nil || status != cloud.MoveFinished {
			return true, cmp.Or(err, p.setWaiting(ctx, ""))
		} else if tries == maxTries {
			return false, fault.New(fault.Conflict, "see `ferry move show %s`", move.UUID)
		}
		err = decide(requestid.With(ctx, requestid.New()), p.hostOp.Caller, move)
		if err == nil {
			tries++
		} else if isRefusal(err) {
			awayErr := p.checkMove(ctx, serverMove.Name, move)
			if awayErr != nil || p.waitsForHost() {
				return false, awayErr
			} else if time.Since(began) < p.hostTimeout() &&
				p.mayGoOn(p.db.Read(ctx)) == nil { // the server may be busy for a moment
				err = nil
			}
		}
		return false, err
	})
	return status, err
}
