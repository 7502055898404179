package maintenance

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
	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// Change pauses, resumes or cancels. A running upkeep first sees its moves and its commands to their ends, unless their host is down.
func (s *Service) Change(ctx context.Context, request wire.HostOperationChange) error {
	var op operationdb.Operation
	err := s.db.Tx(ctx, func(tx *gorm.DB) error {
		u, err := hostops.Get(db.Locked(tx), request.ID)
		op = (operationdb.Operation{})
		if err != nil {
			return err
		}
		if repeated, err := db.Exists[operationdb.Operation](tx.Where("subject = ? AND request_id = ?",
			u.UUID, requestid.From(ctx))); repeated || err != nil {
			return err
		}
		const running, paused, cancelled = hostop.Running, hostop.Paused, hostop.Cancelled
		changesTerms := request.StopBy != nil || request.Script != "" || request.Check != "" || request.Life != nil
		switch is, wanted := u.State, request.State; {
		case is == running && changesTerms:
			return fault.New(fault.Conflict, "Operation %s is running, so its terms cannot change. Pause it first.", u.UUID)
		case is == wanted, is == hostop.Pausing && wanted == paused, is == hostop.Cancelling && wanted == cancelled:
			return nil
		case is == running && wanted == paused:
			u.State = hostop.Pausing
		case wanted == cancelled && (is == running || is == hostop.Pausing):
			u.State = hostop.Cancelling
		case wanted == cancelled && (is == paused || is == hostop.Failed):
			u.State, err = cancelled, dropMoves(tx.Where("upkeep_id = ?", u.ID))
		case wanted == running && (is == paused || is == hostop.Failed):
			op, err = s.resume(tx, &u, request)
		default:
			return fault.New(fault.Conflict, "Operation %s is %s, so it cannot be made %s now.", u.UUID, is, wanted)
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

func (s *Service) resume(
	tx *gorm.DB, u *hostdb.Operation, request wire.HostOperationChange,
) (op operationdb.Operation, err error) {
	left, err := db.All[hostdb.HostTask](unfinishedHostTasks(tx, u.ID))
	last, lastErr := lastRunState(tx, u)
	if err := cmp.Or(err, lastErr); err != nil {
		return op, err
	}
	var names []string
	for _, task := range left {
		names = append(names, task.Host)
	}
	if err := s.requireFree(tx, u.ID, names); err != nil {
		return op, err
	}
	newScript, err := replaceScripts(tx, u, request)
	next := runState{Failed: map[string]bool{}}
	for i := 0; i < len(left) && err == nil; i++ {
		task := &left[i]
		if pastDrain, failed := last.Failed[task.Host]; failed || task.Problem != "" {
			next.Failed[task.Host] = pastDrain || task.Phase != hostop.HostDraining
		}
		err = rewind(tx, task, u.Options.Kind, newScript)
	}
	if err != nil {
		return op, err
	}
	by := u.Options.StopBy
	if request.StopBy != nil || by != nil && by.Before(time.Now()) {
		u.Options.StopBy = request.StopBy
	}
	u.State, u.Outcome, u.FinishedAt = hostop.Running, "", nil
	return s.begin(tx, u, request.Caller, next)
}

func lastRunState(tx *gorm.DB, u *hostdb.Operation) (last runState, err error) {
	op, err := db.One[operationdb.Operation](tx.Where("subject = ?", u.UUID).Order("id DESC"), nil)
	if err != nil || op.ID == 0 {
		return last, err
	}
	err = json.Unmarshal([]byte(op.Data), &last)
	return last, err
}

// replaceScripts puts the request's scripts in the terms, and makes sure of the others. It reports whether the main script's text has changed.
func replaceScripts(tx *gorm.DB, u *hostdb.Operation, request wire.HostOperationChange) (newScript bool, err error) {
	asked := hostop.Options{Script: request.Script, Check: request.Check}
	var changes []string
	if request.Life != nil {
		asked.Life, u.Options.Life = *request.Life, *request.Life
	}
	if err := pinScripts(tx, &asked); err != nil {
		return false, err
	}
	for _, p := range purposes {
		newRef, newDigest := p.in(&asked)
		err := p.confirm(tx, &u.Options, u.CreatedAt)
		_, isStale := errors.AsType[staleScriptError](err)
		if err != nil && (!isStale || *newRef == "") {
			return false, err
		} else if ref, digest := p.in(&u.Options); *newRef != "" {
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
func rewind(tx *gorm.DB, task *hostdb.HostTask, kind hostop.Kind, newScript bool) error {
	present, err := db.Exists[hostdb.Host](tx.Where("name = ?", task.Host))
	if err == nil && !task.HasAgent {
		present, err = db.Exists[fleetdb.Key](tx.Where("name = ?", task.Host))
	}
	switch was := task.Phase; {
	case err != nil:
	case !present:
		task.Phase, err = hostop.HostRemoved, dropMoves(tx.Where("upkeep_id = ? AND host = ?",
			task.HostOperationID, task.Host))
	case was == hostop.HostWaiting:
		return nil
	case was == hostop.HostScript, newScript:
		task.Phase = hostop.HostDraining
	case was == hostop.HostRebooting:
		task.Phase = hostop.HostVerifying
	case was == hostop.HostRestoring && kind == hostop.Maintain:
		task.Phase = hostop.HostChecking
	}
	task.Problem = ""
	return cmp.Or(err, db.Update(tx, task, "phase", "problem"))
}
