package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
)

// sweep is how soon a change that another conductor made is noticed.
const sweep = 500 * time.Millisecond

// errHalted ends a turn where it stands, for a pause or a cancel.
var errHalted = errors.New("the operation is to stop")

// worker is an upkeep in one conductor's hands.
type worker struct {
	*Service
	upkeep db.Upkeep
	terms  cloud.UpkeepTerms
	op     db.Operation

	mu  sync.Mutex
	run *runner.Run[stint]
}

// patience is how long a minion or an agent may stay away, as it does when its host starts.
func (s *Service) patience() time.Duration { return s.cfg.Conductor.HostTimeout.Duration }

// save commits only while this conductor holds the lease.
func (w *worker) save(ctx context.Context, fn func(*gorm.DB) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.run.Update(ctx, func(tx *gorm.DB, _ *runner.Run[stint]) error { return fn(tx) })
}

func (w *worker) state(read *gorm.DB) (cloud.UpkeepState, error) {
	u, err := upkeeps.Get(read.Select("state"), w.upkeep.UUID)
	return u.State, err
}

func (w *worker) mayGoOn(read *gorm.DB) error {
	if state, err := w.state(read); err != nil || state == cloud.UpkeepRunning {
		return err
	}
	return errHalted
}

// until looks again whenever an operation ends.
func (w *worker) until(ctx context.Context, holds func() (bool, error)) error {
	for {
		ended := w.runner.NextEnd()
		if done, err := holds(); done || err != nil {
			return err
		}
		select {
		case <-ended:
		case <-time.After(sweep):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isVerdict tells a refusal, which fails a trip or a turn, from trouble that makes the step run again.
func isVerdict(err error) bool {
	return err != nil && slices.Contains([]fault.Kind{fault.Conflict, fault.Invalid, fault.NotFound, fault.NoHost, fault.Forbidden}, fault.From(err).Kind)
}

// work carries on with the hosts that were begun, and begins the others in their order.
func (s *Service) work(ctx context.Context, run *runner.Run[stint]) error {
	u, err := upkeeps.Get(s.db.Read(ctx), run.Subject())
	turns, turnsErr := upkeeps.Turns(s.db.Read(ctx), u.ID)
	if err := cmp.Or(err, turnsErr); err != nil {
		return err
	}
	w := &worker{Service: s, upkeep: u, terms: u.Terms, op: run.Operation, run: run}
	if passed, err := w.retryFailed(ctx, turns, run.State.Failed); !passed {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	ended, busy, late := make(chan struct{}, len(turns)), 0, false
	take := func(turn db.Turn) {
		busy++
		all.Go(func() error {
			defer func() { ended <- struct{}{} }()
			return panics.Catch(ctx, w.log, func() error { return w.takeTurn(ctx, &turn) })
		})
	}
	for _, turn := range turns {
		if turn.Phase != cloud.TurnWaiting && !over(turn) && turn.Problem == "" {
			take(turn)
		}
	}
	for i := 0; i < len(turns) && err == nil; {
		if turns[i].Phase != cloud.TurnWaiting {
			i++
			continue
		}
		var begun bool
		if busy < max(w.terms.MaxUnavailable, 1) {
			if late = w.terms.StopBy != nil && time.Now().After(*w.terms.StopBy); late {
				break
			}
			begun, err = w.beginTurn(ctx, &turns[i], busy > 0)
		}
		if begun {
			take(turns[i])
		} else if err == nil {
			<-ended
			busy--
		}
	}
	if errors.Is(err, errHalted) {
		err = nil
	}
	all.Go(func() error { return err })
	err = all.Wait()
	run.State.Late = late
	return err
}

func over(turn db.Turn) bool { return slices.Contains(cloud.TurnsOver, turn.Phase) }

// retryFailed takes the hosts that failed before a resume, and first those that the script or the reboot may have broken.
func (w *worker) retryFailed(ctx context.Context, turns []db.Turn, failed map[string]bool) (passed bool, err error) {
	for _, wave := range []bool{true, false} {
		inWave := func(turn db.Turn) bool {
			pastDrain, has := failed[turn.Host]
			return has && pastDrain == wave && !over(turn)
		}
		all, ctx := errgroup.WithContext(ctx)
		for i := range turns {
			if inWave(turns[i]) && turns[i].Problem == "" {
				all.Go(func() error {
					return panics.Catch(ctx, w.log, func() error { return w.takeTurn(ctx, &turns[i]) })
				})
			}
		}
		if err := all.Wait(); err != nil || slices.ContainsFunc(turns, inWave) {
			return false, err
		}
	}
	return true, nil
}

// beginTurn joins other turns only if that sends no server to a host which has yet to be done.
func (w *worker) beginTurn(ctx context.Context, turn *db.Turn, beside bool) (begun bool, err error) {
	if beside && turn.HasAgent {
		later, err := w.laterHosts(ctx, turn)
		if err != nil {
			return false, err
		}
		it, err := w.planDrain(ctx, w.terms, []db.Turn{*turn}, later, nil)
		if err != nil || slices.ContainsFunc(it.trips, func(t db.Trip) bool { return t.Destination == "" || slices.Contains(later, t.Destination) }) {
			return false, ctx.Err() // a host that cannot be planned begins alone, and its turn then says why
		}
	}
	err = w.save(ctx, func(tx *gorm.DB) error {
		if failed, err := db.Exists[db.Turn](tx.Where("upkeep_id = ? AND problem <> ''", turn.UpkeepID)); err != nil || failed {
			return cmp.Or(err, errHalted)
		}
		if err := cmp.Or(w.mayGoOn(tx), db.Update(tx, &db.Turn{UpkeepID: turn.UpkeepID, Host: turn.Host, Phase: cloud.TurnDraining}, "phase")); err != nil {
			return err
		}
		return w.enableForRestore(tx, turn.Host)
	})
	if err == nil {
		turn.Phase = cloud.TurnDraining
	}
	return err == nil, err
}

func (w *worker) laterHosts(ctx context.Context, turn *db.Turn) (names []string, err error) {
	err = unfinishedTurns(w.db.Read(ctx), turn.UpkeepID).Where("host <> ?", turn.Host).Pluck("host", &names).Error
	return names, err
}
