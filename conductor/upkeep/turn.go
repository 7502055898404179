package upkeep

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// stage is one phase of a turn. A nil do skips it.
type stage struct {
	phase cloud.TurnPhase
	do    func(context.Context, *db.Turn) error
}

func (w *worker) stages(turn *db.Turn) []stage {
	when := func(wanted bool, phase cloud.TurnPhase, do func(context.Context, *db.Turn) error) stage {
		if !wanted {
			do = nil
		}
		return stage{phase, do}
	}
	t := w.terms
	return []stage{
		when(turn.HasAgent && t.Kind != cloud.Restore, cloud.TurnDraining, w.drain),
		when(t.Script != "", cloud.TurnScript, w.runScript(purposeScript)),
		when(turn.HasAgent && t.Reboot, cloud.TurnVerifying, w.drain),
		when(t.Reboot, cloud.TurnRebooting, w.reboot),
		when(t.Kind == cloud.Maintain, cloud.TurnChecking, w.check),
		when(turn.HasAgent && t.Kind != cloud.Drain, cloud.TurnRestoring, w.restore),
		{cloud.TurnDone, func(context.Context, *db.Turn) error { return nil }},
	}
}

// takeTurn records a verdict as the turn's problem. Its own error makes the step run again.
func (w *worker) takeTurn(ctx context.Context, turn *db.Turn) (err error) {
	reached := false
	for _, stage := range w.stages(turn) {
		if reached = reached || stage.phase == turn.Phase; !reached || stage.do == nil {
			continue
		}
		if stage.phase != turn.Phase {
			turn.Phase, turn.Waiting = stage.phase, ""
			err = w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, turn, "phase", "waiting") })
			if err == nil && stage.phase != cloud.TurnDone {
				err = w.mayGoOn(w.db.Read(ctx))
			}
		}
		if err == nil {
			err = stage.do(ctx, turn)
		}
		if isVerdict(err) {
			turn.Problem, turn.Waiting = fault.From(err).For(true), ""
			return w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, turn, "problem", "waiting") })
		} else if errors.Is(err, errHalted) {
			return nil
		} else if err != nil {
			_ = w.say(ctx, turn.Host, "will try again: "+fault.From(err).For(true)) // the database may be the trouble
			return err
		}
	}
	return nil
}

// say shows what a turn waits for.
func (w *worker) say(ctx context.Context, host, waiting string) error {
	return w.save(ctx, func(tx *gorm.DB) error {
		return db.Update(tx, &db.Turn{UpkeepID: w.upkeep.ID, Host: host, Waiting: waiting}, "waiting")
	})
}

func (w *worker) check(ctx context.Context, turn *db.Turn) error {
	if turn.HasAgent {
		if _, err := w.awaitStock(ctx, turn); err != nil {
			return err
		}
	}
	if w.terms.Check == "" {
		return nil
	}
	return w.runScript(purposeCheck)(ctx, turn)
}

// awaitStock waits until a host is up, and its agent and its hypervisor answer.
func (w *worker) awaitStock(ctx context.Context, turn *db.Turn) (stock wire.Stock, err error) {
	began, v := time.Now(), w.vigil(turn.Host)
	err = w.until(ctx, func() (bool, error) {
		host, err := requireHost(w.db.Read(ctx), turn.Host)
		if err != nil {
			return false, err
		}
		asking, cancel := context.WithTimeout(ctx, w.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		if stock, err = agents.Ask(asking, w.agents, turn.Host, wire.TakeStock, wire.None{}); err == nil && host.Up() {
			return true, v.say(ctx, "")
		} else if time.Since(began) > w.patience() {
			return false, fault.New(fault.Conflict, "its agent or its hypervisor has not answered for %s. %s", w.patience(), ifDead(turn.Host))
		}
		return false, cmp.Or(v.say(ctx, "waiting for its agent"), w.mayGoOn(w.db.Read(ctx)))
	})
	return stock, err
}

func (w *worker) restore(ctx context.Context, turn *db.Turn) error {
	if w.terms.Kind == cloud.Maintain {
		return w.setDisabled(ctx, turn.Host, false)
	}
	return w.moveAll(ctx, turn, func(failed []db.Trip) (*itinerary, error) {
		read := w.db.Read(ctx)
		host, err := presentHost(read, turn.Host)
		if err == nil && host.Disabled {
			err = fault.New(fault.Conflict, "it has been disabled since the restore began (%s). Enable it, or cancel the operation.", cmp.Or(host.DisabledReason, "no reason given"))
		} else if err == nil && w.terms.Return {
			_, err = requireHost(read, turn.Host)
			err = cmp.Or(err, w.requireScripts(read))
		}
		if err != nil {
			return nil, err
		}
		return w.planReturn(ctx, w.terms, failed)
	})
}
