package runner

import (
	"encoding/json"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
)

// errLeaseLost means that the operation's row has moved on without this run.
var errLeaseLost = errors.New("the operation has been taken over")

// load makes a run from an operation's row.
func (w *Workflow[S]) load(r *Runner, op operationdb.Operation) (*Run[S], error) {
	run := &Run[S]{Operation: op, runner: r, workflow: w}
	if w.index(op.Step) < 0 {
		return nil, fmt.Errorf("this release does not know step %q of %s", op.Step, w.Kind)
	}
	if op.State == operationdb.Undoing && (op.Failure == nil || op.Failure.Cause == nil) {
		return nil, broken{errors.New("it is being undone, and the cause cannot be read")}
	}
	if err := json.Unmarshal([]byte(op.Data), &run.State); err != nil {
		return nil, broken{fmt.Errorf("its data cannot be read: %w", err)}
	}
	return run, nil
}

// lock takes the operation's row, provided that nobody has changed it since this run last did.
func (run *Run[S]) lock(tx *gorm.DB) error {
	op := &run.Operation
	_, err := db.One[operationdb.Operation](db.Locked(tx).Select("id").
		Where("id = ? AND epoch = ? AND sequence = ?", op.ID, op.Epoch, op.Sequence), errLeaseLost)
	return err
}

// save writes the run to its row under the next sequence number, and renews its lease. Like lock, it fails
// with errLeaseLost if somebody else has changed the row.
func (run *Run[S]) save(tx *gorm.DB) error {
	op := &run.Operation
	data, err := json.Marshal(run.State)
	var failure *string
	if op.Failure != nil && err == nil {
		var encoded []byte
		encoded, err = json.Marshal(op.Failure)
		failure = new(string(encoded))
	}
	if err != nil {
		return err
	}
	op.Data = string(data)
	op.Sequence++
	result := tx.Exec(
		"UPDATE operations SET state = ?, step = ?, generation = ?, sequence = ?, data = ?, failure = ?, finished_at = ?, lease_until = ? "+
			"WHERE id = ? AND epoch = ? AND sequence = ?",
		op.State,
		op.Step,
		op.Generation,
		op.Sequence,
		op.Data,
		failure,
		op.FinishedAt,
		db.After(tx, leaseDuration),
		op.ID,
		op.Epoch,
		op.Sequence-1,
	)
	if result.Error == nil && result.RowsAffected == 0 {
		return errLeaseLost
	}
	return result.Error
}

// forward begins the first step at or after index that is not skipped. If there is none, it ends the
// operation.
func (run *Run[S]) forward(tx *gorm.DB, index int) error {
	run.Operation.State, run.Operation.Failure = operationdb.Doing, nil
	for _, step := range run.workflow.Steps[index:] {
		if !step.skipped(&run.State) {
			if err := run.enter(tx, &step); err != nil {
				return err
			}
			return run.hook(tx, step.Begin)
		}
	}
	run.end(operationdb.Done)
	return run.hook(tx, run.workflow.Done)
}

// backward begins the first undo at or before index. If there is none, it ends the operation, unless the
// workflow's Undone asks for the steps to start again.
func (run *Run[S]) backward(tx *gorm.DB, index int) error {
	run.Operation.State = operationdb.Undoing
	for ; index >= 0; index-- {
		if step := &run.workflow.Steps[index]; step.Undo != nil && !step.skipped(&run.State) {
			return run.enter(tx, step)
		}
	}
	if undone := run.workflow.Undone; undone != nil {
		if again, err := undone(tx, run); err != nil {
			return err
		} else if again {
			return run.forward(tx, 0)
		}
	}
	run.end(operationdb.Undone)
	return nil
}

// beginUndo fails the present step and begins its undo.
func (run *Run[S]) beginUndo(tx *gorm.DB, cause *fault.Error) error {
	index := run.workflow.index(run.Operation.Step)
	run.Operation.Failure = &operationdb.Failure{
		Step: run.Operation.Step, Host: run.workflow.Steps[index].host(&run.State), Cause: cause,
	}
	run.Operation.Failure.Cancelled = cause.Kind == fault.Cancelled
	if err := closeStep(tx, run.Operation.ID, cause); err != nil {
		return err
	}
	return run.backward(tx, index)
}

// advance closes the present step or undo and goes on in the same direction.
func (run *Run[S]) advance(tx *gorm.DB, toleratedErr *fault.Error) error {
	index := run.workflow.index(run.Operation.Step)
	closed := operationdb.Step{
		FinishedAt: new(db.Now()), Error: toleratedErr, BytesDone: run.progress.Done, BytesTotal: run.progress.Total,
	}
	err := updateOpenStep(tx, run.Operation.ID, closed, "finished_at", "error", "waiting", "bytes_done", "bytes_total")
	if err != nil {
		return err
	}
	if run.Operation.State == operationdb.Undoing {
		return run.backward(tx, index-1)
	}
	if err := run.hook(tx, run.workflow.Steps[index].End); err != nil {
		return err
	}
	return run.forward(tx, index+1)
}

func (run *Run[S]) enter(tx *gorm.DB, step *Step[S]) error {
	run.Operation.Step = step.Name
	return tx.Create(&operationdb.Step{
		OperationID: run.Operation.ID, Name: step.Name, Undoing: run.Operation.State == operationdb.Undoing,
		Host: step.host(&run.State), StartedAt: db.Now(),
	}).Error
}

func (run *Run[S]) end(state operationdb.State) {
	run.Operation.State, run.Operation.FinishedAt = state, new(db.Now())
}

func (run *Run[S]) hook(tx *gorm.DB, fn func(*gorm.DB, *Run[S]) error) error {
	if fn == nil {
		return nil
	}
	return fn(tx, run)
}

func closeStep(tx *gorm.DB, operationID int64, cause *fault.Error) error {
	return updateOpenStep(tx, operationID,
		operationdb.Step{FinishedAt: new(db.Now()), Error: cause}, "finished_at", "error", "waiting")
}

func updateOpenStep(tx *gorm.DB, operationID int64, values operationdb.Step, columns ...string) error {
	return tx.Model(&operationdb.Step{}).Where("operation_id = ? AND finished_at IS NULL", operationID).
		Select(columns).Updates(&values).Error
}
