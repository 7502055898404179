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

// bench runs a workflow of the steps a, b and c, whose state lists the steps that have succeeded.
type bench struct {
	t  *testing.T
	db *db.DB

	mu     sync.Mutex
	calls  []string
	fences []wire.Fence
	// script holds what the next calls of each name do in place of succeeding.
	script map[string][]func() error
}

func newBench(t *testing.T, script map[string][]func() error) *bench {
	t.Parallel()
	database, err := db.Open(t.Context(), "sqlite://"+filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(t.Context(), database)
	require.NoError(t, err)
	return &bench{t: t, db: database, script: script}
}

func (b *bench) call(name string) func(context.Context, *runner.Run[[]string]) error {
	return func(_ context.Context, run *runner.Run[[]string]) error {
		b.mu.Lock()
		b.calls, b.fences = append(b.calls, name), append(b.fences, run.Fence())
		scripted := b.script[name]
		if len(scripted) > 0 {
			b.script[name] = scripted[1:]
		}
		b.mu.Unlock()
		if len(scripted) > 0 {
			return scripted[0]()
		}
		run.State = append(run.State, name)
		return nil
	}
}

func (b *bench) newRunner() (*runner.Runner, *runner.Workflow[[]string]) {
	w := &runner.Workflow[[]string]{Kind: "test", CancelBefore: "c"}
	for _, name := range []string{"a", "b", "c"} {
		w.Steps = append(w.Steps, runner.Step[[]string]{
			Name: name, Do: b.call(name), Undo: b.call("-" + name), Decided: name == "c",
		})
	}
	r := runner.New(b.db, slog.New(slog.DiscardHandler))
	return r, runner.Register(r, w)
}

func (b *bench) serve(r *runner.Runner) {
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(b.t.Context()) })
	b.t.Cleanup(serving.Wait)
}

func (b *bench) start(r *runner.Runner, w *runner.Workflow[[]string]) (op operationdb.Operation) {
	require.NoError(b.t, b.db.Tx(b.t.Context(), func(tx *gorm.DB) (err error) {
		op, err = runner.Start(tx, r, w, operationdb.Operation{}, nil)
		return err
	}))
	r.Launch(op)
	return op
}

func (b *bench) ends(state operationdb.State, calls string) (op operationdb.Operation) {
	require.Eventually(b.t, func() bool {
		op, _ = db.One[operationdb.Operation](b.db.Read(b.t.Context()), nil)
		return op.FinishedAt != nil
	}, time.Minute, 10*time.Millisecond)
	b.mu.Lock()
	defer b.mu.Unlock()
	assert.Equal(b.t, state, op.State)
	assert.Equal(b.t, calls, strings.Join(b.calls, " "))
	for i := 1; i < len(b.fences); i++ {
		assert.True(b.t, b.fences[i-1].Before(b.fences[i]), "fences only rise: %v", b.fences)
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
			b := newBench(t, test.script)
			r, w := b.newRunner()
			b.serve(r)
			b.start(r, w)
			if op := b.ends(test.state, calls); test.state == operationdb.Undone {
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
	b := newBench(t, map[string][]func() error{"b": {call}, "c": {resumed}})
	frozen, w := b.newRunner() // it is never served, so it never renews
	b.start(frozen, w)
	<-reached
	second, _ := b.newRunner()
	b.serve(second)
	<-resumedReached

	close(release)
	stopped, cancel := context.WithCancel(t.Context())
	time.AfterFunc(200*time.Millisecond, cancel)
	<-stopped.Done()
	frozen.Serve(stopped) // waits for its run to end
	close(resumedRelease)
	op := b.ends(operationdb.Done, "a b b c c")
	assert.JSONEq(t, `["a", "b", "c"]`, op.Data, "the state came through the database")
	assert.EqualValues(t, 2, op.Epoch)
}

func TestCancelIsRefusedFromItsStepOn(t *testing.T) {
	for step, calls := range map[string]string{"b": "a b -b -a", "c": "a b c c"} {
		t.Run(step, func(t *testing.T) {
			call, reached, release := hang()
			b := newBench(t, map[string][]func() error{step: {call}})
			first, w := b.newRunner()
			second, _ := b.newRunner()
			b.serve(first)
			b.serve(second)
			op := b.start(first, w)
			<-reached
			err := second.Cancel(t.Context(), op.ID, fault.New(fault.Cancelled, "no"), func(*gorm.DB) error { return nil })
			close(release)
			if slices.Contains(strings.Fields(calls), "-a") {
				require.NoError(t, err)
				b.ends(operationdb.Undone, calls)
			} else {
				require.ErrorIs(t, err, runner.ErrTooLate)
				b.ends(operationdb.Done, calls)
			}
		})
	}
}
