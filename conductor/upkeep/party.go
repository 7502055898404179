package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// party is one server, or an affinity group, whose members all arrive or all go back. Its trips change phase together.
type party struct {
	*vigil
	trips []db.Trip
}

// groupBusy holds a party back while another member of its anti-affinity group may be off.
type groupBusy struct{ member db.Server }

func (groupBusy) Error() string { return "another member of the anti-affinity group may be off" }

// travel leaves the trips under way if it fails for a host that is down. A resume takes them up again.
func (p *party) travel(ctx context.Context) (err error) {
	phases := map[cloud.TripPhase]func(context.Context) error{
		cloud.TripPlanned: p.setOff, cloud.TripMoving: p.move, cloud.TripWatching: p.watch, cloud.TripConfirming: p.decide, cloud.TripReverting: p.decide,
	}
	for next := phases[p.trips[0].Phase]; next != nil && err == nil; next = phases[p.trips[0].Phase] {
		err = next(ctx)
	}
	if errors.Is(err, errHalted) { // the others must not be cut short
		return nil
	}
	return err
}

// enter stores the trips, in a phase unless that is "". The party is as it was if that fails.
func (p *party) enter(ctx context.Context, phase cloud.TripPhase, provided func(*gorm.DB) error) error {
	next := slices.Clone(p.trips)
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
		p.trips = next
	}
	return err
}

// setOff stores the id under which the move will be asked for, so that it is admitted only once.
func (p *party) setOff(ctx context.Context) error {
	request := requestid.New()
	for i := range p.trips {
		p.trips[i].RequestID, p.trips[i].OperationID = request, p.op.ID
	}
	return p.until(ctx, func() (bool, error) {
		err := p.enter(ctx, cloud.TripMoving, p.maySetOff)
		if busy, is := errors.AsType[groupBusy](err); is {
			return false, p.overServer(ctx, busy.member, p.trips[0].Name+" waits for "+busy.member.Name+", of its anti-affinity group")
		}
		return true, cmp.Or(err, p.say(ctx, ""))
	})
}

func (p *party) maySetOff(tx *gorm.DB) error {
	lead := &p.trips[0]
	failed, err := db.Exists[db.Trip](tx.Where("upkeep_id = ? AND host = ? AND operation_id = ? AND phase = ? AND NOT retry", lead.UpkeepID, lead.Host, p.op.ID, cloud.TripFailed))
	if failed && p.terms.Kind == cloud.Maintain {
		return errHalted
	}
	if err := cmp.Or(err, p.mayGoOn(tx)); err != nil || lead.Apart == "" {
		return err
	}
	_, lockErr := db.One[db.ServerGroup](db.Locked(tx).Where("id = ?", lead.Apart), nil)
	travelling, tripsErr := db.One[db.Server](tx.Table("trips").Select("server_id AS id, name").Where("apart = ? AND phase IN ?", lead.Apart, cloud.TripsUnderWay).
		Where("upkeep_id IN (SELECT id FROM upkeeps WHERE finished_at IS NULL)"), nil)
	busy, err := db.One[db.Server](db.Members(tx, lead.Apart).Select("servers.id, servers.name").Where("servers.operation_id <> 0"), nil)
	for _, member := range []db.Server{travelling, busy} {
		if member.ID != "" {
			return groupBusy{member}
		}
	}
	return cmp.Or(lockErr, tripsErr, err)
}

// blame gives the problem to one trip, and tells the others why they do not move either.
func (p *party) blame(at int, problem string, retry bool) {
	for i := range p.trips {
		if p.trips[i].Retry = retry; i == at || at < 0 {
			p.trips[i].Problem = problem
		} else {
			p.trips[i].Problem = "It stays with " + p.trips[at].Name + ", of its affinity group."
		}
	}
}

func (p *party) admit(ctx context.Context) error {
	lead, read := &p.trips[0], p.db.Read(ctx)
	if move, _, err := upkeeps.MoveOf(read, lead); err != nil || move.ID != 0 {
		return err
	}
	var ids []string
	for _, trip := range p.trips { // it may have been locked, tagged or moved since the plan
		server, err := db.One[db.Server](read.Where("id = ?", trip.ServerID), db.ErrNoRow)
		if err != nil {
			return err
		} else if problem := obstacle(&server, p.terms); problem != "" || server.Host != trip.Source {
			return fault.New(fault.Conflict, "%s", cmp.Or(problem, "It had left already."))
		}
		ids = append(ids, trip.ServerID)
	}
	return p.moves.Migrate(requestid.With(ctx, lead.RequestID), p.upkeep.Caller, ids, lead.Together, lead.Destination)
}

func (p *party) move(ctx context.Context) error {
	if err := p.admit(ctx); isVerdict(err) {
		for i := range p.trips {
			if !fault.Is(err, fault.NoHost) { // the destination is not to blame
				p.trips[i].Destination = ""
			}
		}
		// Nothing has happened to the guest, so the next round may plan it afresh.
		return p.enterAfter(ctx, cloud.TripFailed, -1, fault.From(err).For(true), true)
	} else if err != nil {
		return err
	}
	read, cancelled := p.db.Read(ctx), false
	for i := range p.trips {
		var move db.Move
		var op db.Operation
		err := p.until(ctx, func() (bool, error) {
			state, err := p.state(read)
			if state == cloud.UpkeepCancelling && !cancelled {
				cancelled, err = true, p.cancelMoves(ctx)
			}
			if err == nil {
				move, op, err = upkeeps.MoveOf(read, &p.trips[i])
			}
			if err != nil || op.FinishedAt != nil {
				return true, cmp.Or(err, p.say(ctx, ""))
			}
			return false, p.overMove(ctx, p.trips[i].Name, move)
		})
		if err != nil {
			return err
		} else if op.State != db.Done {
			// Another try would restart the guest again if this one came as far as stopping it.
			stopped, err := db.Exists[db.Step](read.Where("operation_id = ? AND name = 'resize_instance'", op.ID))
			if err != nil {
				return err
			}
			retry := move.Status == cloud.MoveFailed && !stopped && op.Failure.Host != move.Source
			p.blame(i, "Its move failed at "+op.Failure.For(true)+".", retry)
		}
	}
	if p.trips[0].Problem != "" {
		return p.enter(ctx, cloud.TripReverting, nil)
	}
	return p.enter(ctx, cloud.TripWatching, nil)
}

func (p *party) enterAfter(ctx context.Context, phase cloud.TripPhase, at int, problem string, retry bool) error {
	p.blame(at, problem, retry)
	return p.enter(ctx, phase, nil)
}

// cancelMoves leaves those alone that have gone too far. They end as any other.
func (p *party) cancelMoves(ctx context.Context) error {
	for i := range p.trips {
		move, _, err := upkeeps.MoveOf(p.db.Read(ctx), &p.trips[i])
		if err == nil {
			err = p.moves.Cancel(ctx, wire.CancelRequest{Caller: p.upkeep.Caller, MoveID: move.UUID})
		}
		if err != nil && !isVerdict(err) {
			return err
		}
	}
	return nil
}

// decide sees each move to its end. Its owner may have decided it first, either way.
func (p *party) decide(ctx context.Context) error {
	ended := slices.Clone(p.trips)
	for i := range ended {
		trip := &ended[i]
		status, err := p.settle(ctx, trip)
		switch _, isAway := errors.AsType[away](err); {
		case isVerdict(err) && !isAway:
			trip.Retry, trip.Problem = false, strings.TrimSpace(trip.Problem+" Its move is left for you to confirm or revert: "+fault.From(err).For(true))
		case err != nil:
			return err
		case status == cloud.Confirmed:
			trip.Phase, trip.Problem = cloud.TripDone, ""
			continue
		}
		trip.Phase, trip.Problem = cloud.TripFailed, cmp.Or(trip.Problem, "Somebody else reverted its move.")
	}
	p.trips = ended
	return p.enter(ctx, "", nil)
}

func (p *party) settle(ctx context.Context, trip *db.Trip) (status cloud.MoveStatus, err error) {
	decide, tries, began := p.moves.ConfirmMove, 0, time.Now()
	if trip.Phase == cloud.TripReverting {
		decide = p.moves.RevertKeeping
	}
	err = p.until(ctx, func() (bool, error) {
		move, _, err := upkeeps.MoveOf(p.db.Read(ctx), trip)
		if status = move.Status; err == nil && (status == cloud.Confirming || status == cloud.Reverting) {
			return false, p.overMove(ctx, trip.Name, move)
		} else if err != nil || status != cloud.MoveFinished {
			return true, cmp.Or(err, p.say(ctx, ""))
		} else if tries == maxTries {
			return false, fault.New(fault.Conflict, "see `ferry move show %s`", move.UUID)
		}
		if err = decide(requestid.With(ctx, requestid.New()), p.upkeep.Caller, move); err == nil {
			tries++
		} else if isVerdict(err) {
			if awayErr := p.overMove(ctx, trip.Name, move); awayErr != nil || p.waitsForHost() {
				return false, awayErr
			} else if time.Since(began) < p.patience() && p.mayGoOn(p.db.Read(ctx)) == nil { // the server may be busy for a moment
				err = nil
			}
		}
		return false, err
	})
	return status, err
}
