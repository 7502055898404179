package upkeep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// Steer pauses, resumes or cancels. A running upkeep first sees its moves and its commands to their ends, unless their host is down.
func (s *Service) Steer(ctx context.Context, request wire.Steering) error {
	var op db.Operation
	err := s.db.Tx(ctx, func(tx *gorm.DB) error {
		u, err := upkeeps.Get(db.Locked(tx), request.ID)
		if op = (db.Operation{}); err != nil {
			return err
		}
		if repeated, err := db.Exists[db.Operation](tx.Where("subject = ? AND request_id = ?", u.UUID, requestid.From(ctx))); repeated || err != nil {
			return err
		}
		const running, paused, cancelled = cloud.UpkeepRunning, cloud.UpkeepPaused, cloud.UpkeepCancelled
		changesTerms := request.StopBy != nil || request.Script != "" || request.Check != "" || request.Life != nil
		switch is, wish := u.State, request.Wish; {
		case is == running && changesTerms:
			return fault.New(fault.Conflict, "Operation %s is running, so its terms cannot change. Pause it first.", u.UUID)
		case is == wish, is == cloud.UpkeepPausing && wish == paused, is == cloud.UpkeepCancelling && wish == cancelled:
			return nil
		case is == running && wish == paused:
			u.State = cloud.UpkeepPausing
		case wish == cancelled && (is == running || is == cloud.UpkeepPausing):
			u.State = cloud.UpkeepCancelling
		case wish == cancelled && (is == paused || is == cloud.UpkeepFailed):
			u.State, err = cancelled, dropTrips(tx.Where("upkeep_id = ?", u.ID))
		case wish == running && (is == paused || is == cloud.UpkeepFailed):
			op, err = s.resume(tx, &u, request)
		default:
			return fault.New(fault.Conflict, "Operation %s is %s, so it cannot be made %s now.", u.UUID, is, wish)
		}
		if err != nil {
			return err
		}
		return db.Update(tx, &u, "state", "terms", "outcome", "finished_at")
	})
	if err == nil && op.ID != 0 {
		s.runner.Launch(op)
	}
	return err
}

func (s *Service) resume(tx *gorm.DB, u *db.Upkeep, request wire.Steering) (op db.Operation, err error) {
	left, err := db.All[db.Turn](unfinishedTurns(tx, u.ID))
	last, lastErr := lastStint(tx, u)
	if err := cmp.Or(err, lastErr); err != nil {
		return op, err
	}
	var names []string
	for _, turn := range left {
		names = append(names, turn.Host)
	}
	if err := s.requireFree(tx, u.ID, names); err != nil {
		return op, err
	}
	newScript, err := correct(tx, u, request)
	next := stint{Failed: map[string]bool{}}
	for i := 0; i < len(left) && err == nil; i++ {
		turn := &left[i]
		if pastDrain, failed := last.Failed[turn.Host]; failed || turn.Problem != "" {
			next.Failed[turn.Host] = pastDrain || turn.Phase != cloud.TurnDraining
		}
		err = rewind(tx, turn, u.Terms.Kind, newScript)
	}
	if err != nil {
		return op, err
	}
	if by := u.Terms.StopBy; request.StopBy != nil || by != nil && by.Before(time.Now()) {
		u.Terms.StopBy = request.StopBy
	}
	u.State, u.Outcome, u.FinishedAt = cloud.UpkeepRunning, "", nil
	return s.begin(tx, u, request.Caller, next)
}

func lastStint(tx *gorm.DB, u *db.Upkeep) (last stint, err error) {
	op, err := db.One[db.Operation](tx.Where("subject = ?", u.UUID).Order("id DESC"), nil)
	if err != nil || op.ID == 0 {
		return last, err
	}
	err = json.Unmarshal([]byte(op.Data), &last)
	return last, err
}

// correct puts the request's scripts in the terms, and makes sure of the others. It reports whether the main script's text has changed.
func correct(tx *gorm.DB, u *db.Upkeep, request wire.Steering) (newScript bool, err error) {
	asked := cloud.UpkeepTerms{Script: request.Script, Check: request.Check}
	var changes []string
	if request.Life != nil {
		asked.Life, u.Terms.Life = *request.Life, *request.Life
	}
	if err := pinScripts(tx, &asked); err != nil {
		return false, err
	}
	for _, p := range purposes {
		newRef, newDigest := p.in(&asked)
		err := p.confirm(tx, &u.Terms, u.CreatedAt)
		if _, isStale := errors.AsType[stale](err); err != nil && (!isStale || *newRef == "") {
			return false, err
		} else if ref, digest := p.in(&u.Terms); *newRef != "" {
			newScript = newScript || p == purposeScript && (isStale || *digest != *newDigest)
			*ref, *digest = *newRef, *newDigest
			changes = append(changes, fmt.Sprintf("%s %s, SHA-256 %s", p, *ref, *digest))
		}
	}
	if changes == nil {
		return false, nil
	}
	return newScript, audit.Record(tx, request.Caller, "operation.correct", u.UUID, strings.Join(changes, "; "))
}

// rewind takes a host back to the last proof that it is empty, since anything may have happened meanwhile.
// With a new script it starts afresh, because the old one may be why it failed.
func rewind(tx *gorm.DB, turn *db.Turn, kind cloud.UpkeepKind, newScript bool) error {
	present, err := db.Exists[db.Host](tx.Where("name = ?", turn.Host))
	if err == nil && !turn.HasAgent {
		present, err = db.Exists[db.FleetKey](tx.Where("name = ?", turn.Host))
	}
	switch was := turn.Phase; {
	case err != nil:
	case !present:
		turn.Phase, err = cloud.TurnRemoved, dropTrips(tx.Where("upkeep_id = ? AND host = ?", turn.UpkeepID, turn.Host))
	case was == cloud.TurnWaiting:
		return nil
	case was == cloud.TurnScript, newScript:
		turn.Phase = cloud.TurnDraining
	case was == cloud.TurnRebooting:
		turn.Phase = cloud.TurnVerifying
	case was == cloud.TurnRestoring && kind == cloud.Maintain:
		turn.Phase = cloud.TurnChecking
	}
	turn.Problem = ""
	return cmp.Or(err, db.Update(tx, turn, "phase", "problem"))
}
