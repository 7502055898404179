// Package runner runs operations: stored lists of steps, each with an undo. It knows nothing of
// servers. Progress is in the database, under a lease, so any conductor can carry on where another
// stopped. Not for import by other programs.
package runner

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"
)

// Step is one step of a workflow whose state is S.
//
// Do and Undo may each run twice. An error of kind fault.Unavailable makes Do run again; any other
// turns the operation back, beginning with this step's own Undo, because a call that failed may
// still have taken effect. Undo is tried until it succeeds.
type Step[S any] struct {
	// Name is stored, so a released one never changes.
	Name string
	// Host names the host on which the step works, for the operation's history.
	Host func(*S) string
	// Skip leaves out both Do and Undo.
	Skip     func(*S) bool
	Do, Undo func(context.Context, *Run[S]) error
	// Begin and End run in the transactions that record the step's start and its success.
	Begin, End func(*gorm.DB, *Run[S]) error
	// Irreversible marks a step that cannot be undone: Do is tried until it succeeds.
	Irreversible bool
	// UndoOnlyIf, when set, allows the undo only after the errors that it accepts. Those must prove that the
	// step did nothing which an undo would lose. After any other error, Do runs again.
	UndoOnlyIf func(error) bool
}

// Workflow is a kind of operation. Its state S is stored as JSON after every step.
type Workflow[S any] struct {
	// Kind is stored, so a released one never changes.
	Kind  string
	Steps []Step[S]
	// CancelBefore names the first step during which Cancel is refused. If it is "", every step refuses it.
	CancelBefore string
	// Done runs in the transaction that ends a successful operation.
	Done func(*gorm.DB, *Run[S]) error
	// Undone runs in the transaction that follows the last undo. It may ask for the steps to start again.
	Undone func(*gorm.DB, *Run[S]) (again bool, err error)
	// Ended is called after the operation's end has been committed, whether done or undone. A crash can skip
	// the call, so it is only for the metrics.
	Ended func(*Run[S])
}

func (w *Workflow[S]) index(name string) int {
	return slices.IndexFunc(w.Steps, func(s Step[S]) bool { return s.Name == name })
}

func (s *Step[S]) skipped(state *S) bool { return s.Skip != nil && s.Skip(state) }

func (s *Step[S]) host(state *S) string {
	if s.Host == nil {
		return ""
	}
	return s.Host(state)
}

// ErrTookEffect is returned by the Undo of the step that failed, if it finds that the step has succeeded after
// all and cannot be taken back. The operation then goes on with the next step.
var ErrTookEffect = errors.New("the step had taken effect")

// tolerated is a failure that is recorded with its step, and does not stop the operation.
type tolerated struct{ error }

func (t tolerated) Unwrap() error { return t.error }

// Tolerate marks the error of a step that the operation can do without.
func Tolerate(err error) error {
	if err == nil {
		return nil
	}
	return tolerated{err}
}

func isTolerated(err error) bool {
	_, ok := errors.AsType[tolerated](err)
	return ok
}
