package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
)

// drain returns nil only once both the ledger and the host's own agent say that it is empty.
func (w *worker) drain(ctx context.Context, turn *db.Turn) error {
	if err := w.setDisabled(ctx, turn.Host, true); err != nil {
		return err
	}
	err := w.moveAll(ctx, turn, func(failed []db.Trip) (*itinerary, error) {
		if err := w.requireMeans(ctx, turn); err != nil {
			return nil, err
		}
		if err := w.awaitQuiet(ctx, turn); err != nil {
			return nil, err
		}
		later, err := w.laterHosts(ctx, turn)
		if err != nil {
			return nil, err
		}
		return w.planDrain(ctx, w.terms, []db.Turn{*turn}, later, failed)
	})
	if err != nil {
		return err
	}
	return w.proveEmpty(ctx, turn)
}

// requireMeans keeps guests from being restarted for a turn that could not go on.
func (w *worker) requireMeans(ctx context.Context, turn *db.Turn) error {
	_, err := requireHost(w.db.Read(ctx), turn.Host)
	if err := cmp.Or(err, w.requireScripts(w.db.Read(ctx))); err != nil || w.terms.Kind != cloud.Maintain {
		return err
	}
	status, err := w.jobs.Status(ctx, turn.Host)
	if err == nil && status == "" {
		err = fault.New(fault.Conflict, "it no longer has a minion with an accepted key; see `ferry key list`")
	}
	return err
}

// awaitQuiet waits for what others have asked of the host's servers, and confirms their moves if the terms say so.
func (w *worker) awaitQuiet(ctx context.Context, turn *db.Turn) error {
	read := w.db.Read(ctx)
	asked, v := map[int64]bool{}, w.vigil(turn.Host)
	return w.until(ctx, func() (bool, error) {
		if err := w.mayGoOn(read); err != nil {
			return false, err
		}
		undecided, err := db.All[db.Move](read.Where("status = ? AND ? IN (source, destination)", cloud.MoveFinished, turn.Host))
		for _, m := range undecided {
			if w.terms.ConfirmPending && err == nil {
				if asked[m.ID] {
					return false, fault.New(fault.Conflict, "move %s could not be confirmed; see `ferry move show %[1]s`", m.UUID)
				}
				asked[m.ID], err = true, w.moves.ConfirmMove(requestid.With(ctx, requestid.New()), w.upkeep.Caller, m)
			}
		}
		busy, busyErr := db.One[db.Server](read.Select("id", "name").Where("operation_id <> 0").Where(
			"id IN (SELECT server_id FROM claims WHERE host = ?) OR id IN (SELECT server_id FROM moves WHERE status IN ? AND ? IN (source, destination))",
			turn.Host, []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}, turn.Host), nil)
		if err := cmp.Or(err, busyErr); err != nil {
			return false, err
		} else if busy.ID == "" {
			return v.whileDown(ctx, "its agent", turn.Host)
		}
		return false, v.overServer(ctx, busy, "waiting for the operation on "+busy.Name+" to end")
	})
}

// proveEmpty waits for clean-ups that are still on their way. Quarantined disks may stay: no server needs them.
func (w *worker) proveEmpty(ctx context.Context, turn *db.Turn) error {
	read, began, v := w.db.Read(ctx), time.Now(), w.vigil(turn.Host)
	return w.until(ctx, func() (bool, error) {
		var left []string
		claimsErr := read.Model(&db.Claim{}).Where("host = ?", turn.Host).Pluck("server_id", &left).Error
		var busy []string
		busyErr := read.Model(&db.Operation{}).Where("state IN ?", db.Unfinished).Pluck("subject", &busy).Error
		stock, err := w.awaitStock(ctx, turn)
		if err := cmp.Or(claimsErr, busyErr, err); err != nil {
			return false, err
		}
		for _, domain := range stock.Domains {
			if left = append(left, domain.ID); domain.Copy == "" {
				return false, fault.New(fault.Conflict, "it has the domain %s. %s", domain.ID, notFerrys(turn.Host))
			}
		}
		for _, c := range stock.Copies {
			if !c.Quarantined {
				left = append(left, c.ServerID)
			}
		}
		if at := slices.IndexFunc(left, func(id string) bool { return !slices.Contains(busy, id) }); at >= 0 {
			return false, fault.New(fault.Conflict, "it still has something of server %s; run `ferry doctor`", left[at])
		} else if len(left) == 0 {
			return true, nil
		} else if time.Since(began) > w.patience() {
			return false, fault.New(fault.Conflict, "server %s has not been cleared away within %s; run `ferry doctor`", left[0], w.patience())
		}
		return false, cmp.Or(v.say(ctx, "waiting for server "+left[0]+" to be cleared away"), w.mayGoOn(read))
	})
}

// moveAll plans and moves in rounds, so a server whose destination fails it is offered another. It fails if any is left.
func (w *worker) moveAll(ctx context.Context, turn *db.Turn, plan func(failed []db.Trip) (*itinerary, error)) error {
	trips := func(tx *gorm.DB, phases ...cloud.TripPhase) *gorm.DB {
		return tx.Where("upkeep_id = ? AND host = ? AND phase IN ?", turn.UpkeepID, turn.Host, phases).Order("id")
	}
	read := w.db.Read(ctx)
	round, err := db.All[db.Trip](trips(read, cloud.TripsUnderWay...))
	for err == nil {
		if err := w.runRound(ctx, round); err != nil {
			return err
		}
		failed, err := db.All[db.Trip](trips(read, cloud.TripFailed).Where("operation_id = ?", w.op.ID))
		if err := cmp.Or(err, w.mayGoOn(read)); err != nil {
			return err
		}
		if at := slices.IndexFunc(failed, func(t db.Trip) bool { return !t.Retry }); at >= 0 && w.terms.Kind == cloud.Maintain {
			return stuck(failed[at:][:1])
		}
		it, err := plan(failed)
		if err != nil {
			return err
		}
		blocked := slices.DeleteFunc(slices.Clone(it.trips), func(t db.Trip) bool { return t.Phase != cloud.TripBlocked })
		err = w.save(ctx, func(tx *gorm.DB) error {
			// One that has failed for good is on show already.
			shown := slices.DeleteFunc(slices.Clone(it.trips), func(t db.Trip) bool {
				return slices.ContainsFunc(failed, func(f db.Trip) bool { return f.ServerID == t.ServerID && f.Problem == t.Problem })
			})
			return errors.Join(trips(tx, cloud.TripPlanned, cloud.TripBlocked).Delete(&db.Trip{}).Error, insertTrips(tx, turn.UpkeepID, shown))
		})
		if err != nil {
			return err
		}
		// A maintenance cannot go on with this host, so it restarts no guest for nothing.
		if len(blocked) == len(it.trips) || len(blocked) > 0 && w.terms.Kind == cloud.Maintain && !w.terms.Partial {
			return stuck(blocked)
		}
		if round, err = db.All[db.Trip](trips(read, cloud.TripPlanned)); err != nil {
			return err
		}
	}
	return err
}

func stuck(trips []db.Trip) error {
	if len(trips) == 0 {
		return nil
	}
	var reasons []string
	for _, trip := range trips {
		reasons = append(reasons, trip.Name+" has not moved. "+trip.Problem)
	}
	return fault.New(fault.Conflict, "%s", some(reasons, "\n"))
}

// runRound moves the servers that follow others once those have gone.
func (w *worker) runRound(ctx context.Context, trips []db.Trip) error {
	var waves [2][]*party
	together := map[string]*party{}
	for _, trip := range trips {
		p := together[trip.Together]
		if wave := map[bool]int{true: 1}[trip.Follows]; p == nil || trip.Together == "" {
			p = &party{vigil: w.vigil(trip.Host)}
			together[trip.Together], waves[wave] = p, append(waves[wave], p)
		}
		p.trips = append(p.trips, trip)
	}
	for _, wave := range waves {
		all, ctx := errgroup.WithContext(ctx)
		all.SetLimit(w.terms.Parallel)
		verdicts := make([]error, len(wave))
		for i, p := range wave {
			all.Go(func() error {
				err := panics.Catch(ctx, w.log, func() error { return p.travel(ctx) })
				if isVerdict(err) { // the others must not be cut short
					verdicts[i], err = err, nil
				}
				return err
			})
		}
		if err := cmp.Or(all.Wait(), cmp.Or(verdicts...)); err != nil {
			return err
		}
	}
	return nil
}
