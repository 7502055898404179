package runner_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// fixture runs a workflow of the steps a, b and c, whose state lists the steps that have succeeded.
type fixture struct {
	t  *testing.T
	db *db.DB

	mu     sync.Mutex
	calls  []string
	fences []wire.Fence
	// script holds what the next calls of each name do in place of succeeding.
	script map[string][]func() error
}

func newFixture(t *testing.T, script map[string][]func() error) *fixture {
	t.Parallel()
	database, err := db.Open(t.Context(), "sqlite://"+filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(t.Context(), database)
	require.NoError(t, err)
	return &fixture{t: t, db: database, script: script}
}

func (f *fixture) call(name string) func(context.Context, *runner.Run[[]string]) error {
	return func(_ context.Context, run *runner.Run[[]string]) error {
		f.mu.Lock()
		f.calls, f.fences = append(f.calls, name), append(f.fences, run.Fence())
		scripted := f.script[name]
		if len(scripted) > 0 {
			f.script[name] = scripted[1:]
		}
		f.mu.Unlock()
		if len(scripted) > 0 {
			return scripted[0]()
		}
		run.State = append(run.State, name)
		return nil
	}
}

func (f *fixture) newRunner() (*runner.Runner, *runner.Workflow[[]string]) {
	w := &runner.Workflow[[]string]{Kind: "test", CancelBefore: "c"}
	for _, name := range []string{"a", "b", "c"} {
		w.Steps = append(w.Steps, runner.Step[[]string]{
			Name: name, Do: f.call(name), Undo: f.call("-" + name), Irreversible: name == "c",
		})
	}
	r := runner.New(f.db, slog.New(slog.DiscardHandler))
	return r, runner.Register(r, w)
}

func (f *fixture) serve(r *runner.Runner) {
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(f.t.Context()) })
	f.t.Cleanup(serving.Wait)
}

func (f *fixture) start(r *runner.Runner, w *runner.Workflow[[]string]) (op operationdb.Operation) {
	require.NoError(f.t, f.db.Tx(f.t.Context(), func(tx *gorm.DB) (err error) {
		op, err = runner.Start(tx, r, w, operationdb.Operation{}, nil)
		return err
	}))
	r.Launch(op)
	return op
}

func (f *fixture) requireEnd(state operationdb.State, calls string) (op operationdb.Operation) {
	require.Eventually(f.t, func() bool {
		op, _ = db.One[operationdb.Operation](f.db.Read(f.t.Context()), nil)
		return op.FinishedAt != nil
	}, time.Minute, 10*time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Equal(f.t, state, op.State)
	assert.Equal(f.t, calls, strings.Join(f.calls, " "))
	for i := 1; i < len(f.fences); i++ {
		assert.True(f.t, f.fences[i-1].Before(f.fences[i]), "fences only rise: %v", f.fences)
	}
	return op
}

func TestFailures(t *testing.T) {
	broken := func() error { return errors.New("broken") }
	unsure := func() error { return fault.New(fault.Unavailable, "unsure") }
	for calls, test := range map[string]struct {
		script map[string][]func() error
		state  operationdb.State
	}{
		"a b c": {
			map[string][]func() error{"b": {func() error { return runner.Tolerate(broken()) }}}, operationdb.Done,
		},
		"a b -b -a":       {map[string][]func() error{"b": {broken}}, operationdb.Undone},
		"a b -b -b -b -a": {map[string][]func() error{"b": {broken}, "-b": {broken, unsure}}, operationdb.Undone},
		"a a a b c":       {map[string][]func() error{"a": {unsure, unsure}}, operationdb.Done},
		"a b c c":         {map[string][]func() error{"c": {broken}}, operationdb.Done},
	} {
		t.Run(calls, func(t *testing.T) {
			f := newFixture(t, test.script)
			r, w := f.newRunner()
			f.serve(r)
			f.start(r, w)
			op := f.requireEnd(test.state, calls)
			if test.state == operationdb.Undone {
				assert.Equal(t, "b: an unexpected error occurred: broken", op.Failure.For(true))
			}
		})
	}
}

// hang returns a scripted call that lasts until release, whatever becomes of its context.
func hang() (call func() error, reached, release chan struct{}) {
	reached, release = make(chan struct{}), make(chan struct{})
	return func() error {
		close(reached)
		<-release
		return errors.New("too late")
	}, reached, release
}

func TestAnotherRunnerTakesOverALapsedLeaseAndTheFirstIsFencedOff(t *testing.T) {
	call, reached, release := hang()
	resumed, resumedReached, resumedRelease := hang()
	f := newFixture(t, map[string][]func() error{"b": {call}, "c": {resumed}})
	stalled, w := f.newRunner() // It is never served, so it never renews its lease.
	f.start(stalled, w)
	<-reached
	second, _ := f.newRunner()
	f.serve(second)
	<-resumedReached

	close(release)
	stopped, cancel := context.WithCancel(t.Context())
	time.AfterFunc(200*time.Millisecond, cancel)
	<-stopped.Done()
	stalled.Serve(stopped) // Serve returns once the first run has ended.
	close(resumedRelease)
	op := f.requireEnd(operationdb.Done, "a b b c c")
	assert.JSONEq(t, `["a", "b", "c"]`, op.Data, "the state came through the database")
	assert.EqualValues(t, 2, op.Epoch)
}

func TestCancelIsRefusedFromItsStepOn(t *testing.T) {
	for step, calls := range map[string]string{"b": "a b -b -a", "c": "a b c c"} {
		t.Run(step, func(t *testing.T) {
			call, reached, release := hang()
			f := newFixture(t, map[string][]func() error{step: {call}})
			first, w := f.newRunner()
			second, _ := f.newRunner()
			f.serve(first)
			f.serve(second)
			op := f.start(first, w)
			<-reached
			err := second.Cancel(t.Context(), op.ID, fault.New(fault.Cancelled, "no"), func(*gorm.DB) error { return nil })
			close(release)
			if slices.Contains(strings.Fields(calls), "-a") {
				require.NoError(t, err)
				f.requireEnd(operationdb.Undone, calls)
			} else {
				require.ErrorIs(t, err, runner.ErrTooLate)
				f.requireEnd(operationdb.Done, calls)
			}
		})
	}
}
