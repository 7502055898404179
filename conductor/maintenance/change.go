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

// Change pauses, resumes or cancels a host operation. A running one first waits for its moves and its jobs to
// end, unless their host is down.
func (s *Service) Change(ctx context.Context, request wire.HostOperationChange) error {
	var op operationdb.Operation
	err := s.db.Tx(ctx, func(tx *gorm.DB) error {
		hostOp, err := hostops.Get(db.Locked(tx), request.ID)
		op = operationdb.Operation{}
		if err != nil {
			return err
		}
		repeated, err := db.Exists[operationdb.Operation](tx.Where("subject = ? AND request_id = ?",
			hostOp.UUID, requestid.From(ctx)))
		if repeated || err != nil {
			return err
		}
		const running, paused, cancelled = hostop.Running, hostop.Paused, hostop.Cancelled
		changesOptions := request.StopBy != nil || request.Script != "" || request.Check != "" || request.Life != nil
		current, wanted := hostOp.State, request.State
		switch {
		case current == running && changesOptions:
			return fault.New(fault.Conflict, "Operation %s is running, so its options cannot change. Pause it first.",
				hostOp.UUID)
		case current == wanted,
			current == hostop.Pausing && wanted == paused,
			current == hostop.Cancelling && wanted == cancelled:
			return nil
		case current == running && wanted == paused:
			hostOp.State = hostop.Pausing
		case wanted == cancelled && (current == running || current == hostop.Pausing):
			hostOp.State = hostop.Cancelling
		case wanted == cancelled && (current == paused || current == hostop.Failed):
			hostOp.State, err = cancelled, dropMoves(tx.Where("upkeep_id = ?", hostOp.ID))
		case wanted == running && (current == paused || current == hostop.Failed):
			op, err = s.resume(tx, &hostOp, request)
		default:
			return fault.New(fault.Conflict, "Operation %s is %s, so it cannot be made %s now.", hostOp.UUID, current, wanted)
		}
		if err != nil {
			return err
		}
		return db.Update(tx, &hostOp, "state", "terms", "outcome", "finished_at")
	})
	if err == nil && op.ID != 0 {
		s.runner.Launch(op)
	}
	return err
}

func (s *Service) resume(
	tx *gorm.DB, hostOp *hostdb.Operation, request wire.HostOperationChange,
) (op operationdb.Operation, err error) {
	left, err := db.All[hostdb.HostTask](unfinishedHostTasks(tx, hostOp.ID))
	last, lastErr := lastRunState(tx, hostOp)
	if err := cmp.Or(err, lastErr); err != nil {
		return op, err
	}
	var names []string
	for _, task := range left {
		names = append(names, task.Host)
	}
	if err := s.requireFree(tx, hostOp.ID, names); err != nil {
		return op, err
	}
	newScript, err := replaceScripts(tx, hostOp, request)
	next := runState{Failed: map[string]bool{}}
	for i := 0; i < len(left) && err == nil; i++ {
		task := &left[i]
		pastDrain, failed := last.Failed[task.Host]
		if failed || task.Problem != "" {
			next.Failed[task.Host] = pastDrain || task.Phase != hostop.HostDraining
		}
		err = rewind(tx, task, hostOp.Options.Kind, newScript)
	}
	if err != nil {
		return op, err
	}
	by := hostOp.Options.StopBy
	if request.StopBy != nil || by != nil && by.Before(time.Now()) {
		hostOp.Options.StopBy = request.StopBy
	}
	hostOp.State, hostOp.Outcome, hostOp.FinishedAt = hostop.Running, "", nil
	return s.begin(tx, hostOp, request.Caller, next)
}

func lastRunState(tx *gorm.DB, hostOp *hostdb.Operation) (last runState, err error) {
	op, err := db.One[operationdb.Operation](tx.Where("subject = ?", hostOp.UUID).Order("id DESC"), nil)
	if err != nil || op.ID == 0 {
		return last, err
	}
	err = json.Unmarshal([]byte(op.Data), &last)
	return last, err
}

// replaceScripts puts the request's scripts in the options, and checks that the catalogue still has the
// others. It reports whether the main script's text has changed.
func replaceScripts(
	tx *gorm.DB, hostOp *hostdb.Operation, request wire.HostOperationChange,
) (newScript bool, err error) {
	asked := hostop.Options{Script: request.Script, Check: request.Check}
	var changes []string
	if request.Life != nil {
		asked.Life, hostOp.Options.Life = *request.Life, *request.Life
	}
	if err := pinScripts(tx, &asked); err != nil {
		return false, err
	}
	for _, p := range purposes {
		newRef, newDigest := p.fieldsIn(&asked)
		err := p.verify(tx, &hostOp.Options, hostOp.CreatedAt)
		_, isStale := errors.AsType[staleScriptError](err)
		if err != nil && (!isStale || *newRef == "") {
			return false, err
		}
		ref, digest := p.fieldsIn(&hostOp.Options)
		if *newRef != "" {
			newScript = newScript || p == purposeScript && (isStale || *digest != *newDigest)
			*ref, *digest = *newRef, *newDigest
			changes = append(changes, fmt.Sprintf("%s %s, SHA-256 %s", p, *ref, *digest))
		}
	}
	if changes == nil {
		return false, nil
	}
	return newScript, audit.Record(tx, request.Caller, "operation.correct", hostOp.UUID, strings.Join(changes, "; "))
}

// rewind sets a host back to the last phase that checks its state, since anything may have happened while the
// operation was stopped. With a new script the host starts again from its drain, because the old script may
// be why it failed.
func rewind(tx *gorm.DB, task *hostdb.HostTask, kind hostop.Kind, newScript bool) error {
	present, err := db.Exists[hostdb.Host](tx.Where("name = ?", task.Host))
	if err == nil && !task.HasAgent {
		present, err = db.Exists[fleetdb.Key](tx.Where("name = ?", task.Host))
	}
	was := task.Phase
	switch {
	case err != nil:
	case !present:
		task.Phase = hostop.HostRemoved
		err = dropMoves(tx.Where("upkeep_id = ? AND host = ?", task.HostOperationID, task.Host))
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
