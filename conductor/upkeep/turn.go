package upkeep

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// reasonPrefix marks a host as disabled by an upkeep, rather than by an operator.
const reasonPrefix = "ferry operation "

func disabledByOperator(host db.Host) bool {
	return host.Disabled && !strings.HasPrefix(host.DisabledReason, reasonPrefix)
}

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
		when(t.Script != "", cloud.TurnScript, w.job("script", protocol.ScriptRun, t.Script)),
		when(turn.HasAgent && t.Reboot, cloud.TurnVerifying, w.drain),
		when(t.Reboot, cloud.TurnRebooting, w.job("reboot", protocol.SystemReboot)),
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
			turn.Problem = fault.From(err).For(true)
			return w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, turn, "problem") })
		} else if errors.Is(err, errHalted) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// say shows what a turn waits for.
func (w *worker) say(ctx context.Context, turn *db.Turn, waiting string) error {
	if turn.Waiting == waiting {
		return nil
	}
	turn.Waiting = waiting
	return w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, turn, "waiting") })
}

// job is never cut short by a pause or a cancel: half a patch is worse than a whole one.
func (w *worker) job(key, function string, args ...string) func(context.Context, *db.Turn) error {
	return func(ctx context.Context, turn *db.Turn) error {
		job := hostjobs.Job{Key: key + "/" + turn.Host, Host: turn.Host, Function: function, Args: args, Deadline: w.patience()}
		if function == protocol.SystemReboot {
			// The phase is stored first, so of two controllers that are to be rebooted at once, one sees the other.
			if made, err := w.jobs.Made(ctx, w.op, job.Key); err != nil {
				return err
			} else if err := requireOtherControllers(w.db.Read(ctx), turn.Host); err != nil && !made {
				return err
			}
		}
		_, err := w.jobs.Run(ctx, w.op, job)
		return err
	}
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
	return w.job("check", protocol.ScriptRun, w.terms.Check)(ctx, turn)
}

// awaitStock waits until a host is up, and its agent and its hypervisor answer.
func (w *worker) awaitStock(ctx context.Context, turn *db.Turn) (stock wire.Stock, err error) {
	began := time.Now()
	err = w.until(ctx, func() (bool, error) {
		host, err := hosts.Get(w.db.Read(ctx), turn.Host)
		if err != nil {
			return false, err
		}
		asking, cancel := context.WithTimeout(ctx, w.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		if stock, err = agents.Ask(asking, w.agents, turn.Host, wire.TakeStock, wire.None{}); err == nil && host.Up() {
			return true, w.say(ctx, turn, "")
		} else if time.Since(began) > w.patience() {
			return false, fault.New(fault.Conflict, "its agent or its hypervisor has not answered for %s", w.patience())
		}
		return false, cmp.Or(w.say(ctx, turn, "waiting for its agent"), w.mayGoOn(w.db.Read(ctx)))
	})
	return stock, err
}

// setDisabled keeps an operator's own reason.
func (w *worker) setDisabled(ctx context.Context, name string, disabled bool) error {
	return w.save(ctx, func(tx *gorm.DB) error {
		host, err := hosts.Get(db.Locked(tx), name)
		if err != nil || disabled && disabledByOperator(host) {
			return err
		}
		if host.Disabled, host.DisabledReason = disabled, ""; disabled {
			host.DisabledReason = reasonPrefix + w.upkeep.UUID + " (" + string(w.terms.Kind) + ")"
		}
		return errors.Join(db.Update(tx, &host, "disabled", "disabled_reason"), db.NoteHost(tx, name))
	})
}

func (w *worker) restore(ctx context.Context, turn *db.Turn) error {
	if turn.StaysDisabled && w.terms.Kind == cloud.Maintain {
		return nil
	}
	if err := w.setDisabled(ctx, turn.Host, false); err != nil || !w.terms.Return {
		return err
	}
	return w.moveAll(ctx, turn, func(failed []db.Trip) (*itinerary, error) { return w.planReturn(ctx, w.terms, failed) })
}
