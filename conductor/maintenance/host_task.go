package maintenance

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// stage is one phase of a turn. A nil do skips it.
type stage struct {
	phase hostop.HostPhase
	do    func(context.Context, *hostdb.HostTask) error
}

func (w *worker) stages(task *hostdb.HostTask) []stage {
	when := func(wanted bool, phase hostop.HostPhase, do func(context.Context, *hostdb.HostTask) error) stage {
		if !wanted {
			do = nil
		}
		return stage{phase, do}
	}
	t := w.options
	return []stage{
		when(task.HasAgent && t.Kind != hostop.Restore, hostop.HostDraining, w.drain),
		when(t.Script != "", hostop.HostScript, w.runScript(purposeScript)),
		when(task.HasAgent && t.Reboot, hostop.HostVerifying, w.drain),
		when(t.Reboot, hostop.HostRebooting, w.reboot),
		when(t.Kind == hostop.Maintain, hostop.HostChecking, w.check),
		when(task.HasAgent && t.Kind != hostop.Drain, hostop.HostRestoring, w.restore),
		{hostop.HostDone, func(context.Context, *hostdb.HostTask) error { return nil }},
	}
}

// runHostTask records a verdict as the turn's problem. Its own error makes the step run again.
func (w *worker) runHostTask(ctx context.Context, task *hostdb.HostTask) (err error) {
	reached := false
	for _, stage := range w.stages(task) {
		reached = reached || stage.phase == task.Phase
		if !reached || stage.do == nil {
			continue
		}
		if stage.phase != task.Phase {
			task.Phase, task.Waiting = stage.phase, ""
			err = w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, task, "phase", "waiting") })
			if err == nil && stage.phase != hostop.HostDone {
				err = w.mayGoOn(w.db.Read(ctx))
			}
		}
		if err == nil {
			err = stage.do(ctx, task)
		}
		if isRefusal(err) {
			task.Problem, task.Waiting = fault.From(err).For(true), ""
			return w.save(ctx, func(tx *gorm.DB) error { return db.Update(tx, task, "problem", "waiting") })
		} else if errors.Is(err, errStopRequested) {
			return nil
		} else if err != nil {
			_ = w.setWaiting(ctx, task.Host, "will try again: "+fault.From(err).For(true)) // the database may be the trouble
			return err
		}
	}
	return nil
}

// setWaiting shows what a turn waits for.
func (w *worker) setWaiting(ctx context.Context, host, waiting string) error {
	return w.save(ctx, func(tx *gorm.DB) error {
		return db.Update(tx, &hostdb.HostTask{HostOperationID: w.hostOp.ID, Host: host, Waiting: waiting}, "waiting")
	})
}

func (w *worker) check(ctx context.Context, task *hostdb.HostTask) error {
	if task.HasAgent {
		if _, err := w.awaitInventory(ctx, task); err != nil {
			return err
		}
	}
	if w.options.Check == "" {
		return nil
	}
	return w.runScript(purposeCheck)(ctx, task)
}

// awaitInventory waits until a host is up, and its agent and its hypervisor answer.
func (w *worker) awaitInventory(ctx context.Context, task *hostdb.HostTask) (inventory wire.Inventory, err error) {
	began, v := time.Now(), w.newWait(task.Host)
	err = w.until(ctx, func() (bool, error) {
		host, err := requireHost(w.db.Read(ctx), task.Host)
		if err != nil {
			return false, err
		}
		asking, cancel := context.WithTimeout(ctx, w.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		inventory, err = agents.Ask(asking, w.agents, task.Host, wire.GetInventory, wire.None{})
		if err == nil && host.Up() {
			return true, v.setWaiting(ctx, "")
		} else if time.Since(began) > w.hostTimeout() {
			return false, fault.New(fault.Conflict, "its agent or its hypervisor has not answered for %s. %s",
				w.hostTimeout(), deadHostAdvice(task.Host))
		}
		return false, cmp.Or(v.setWaiting(ctx, "waiting for its agent"), w.mayGoOn(w.db.Read(ctx)))
	})
	return inventory, err
}

func (w *worker) restore(ctx context.Context, task *hostdb.HostTask) error {
	if w.options.Kind == hostop.Maintain {
		return w.setDisabled(ctx, task.Host, false)
	}
	return w.moveAll(ctx, task, func(failed []hostdb.ServerMove) (*movePlan, error) {
		read := w.db.Read(ctx)
		host, err := presentHost(read, task.Host)
		if err == nil && host.Disabled {
			err = fault.New(fault.Conflict,
				"it has been disabled since the restore began (%s). Enable it, or cancel the operation.",
				cmp.Or(host.DisabledReason, "no reason given"))
		} else if err == nil && w.options.Return {
			_, err = requireHost(read, task.Host)
			err = cmp.Or(err, w.requireScripts(read))
		}
		if err != nil {
			return nil, err
		}
		return w.planReturn(ctx, w.options, failed)
	})
}

// ownReason is how an upkeep marks a host that it has disabled. Any other reason is an operator's.
var ownReason = regexp.MustCompile(`^ferry operation [0-9a-f-]{36} \((drain|maintain)\)$`)

// staysDisabled reports whether an upkeep must leave a host as it is. A drain is an operator's wish
// too, so a maintenance lifts only what a maintenance has set.
func staysDisabled(host hostdb.Host, by hostop.Kind) bool {
	own := ownReason.FindStringSubmatch(host.DisabledReason)
	return host.Disabled && (own == nil || by == hostop.Maintain && own[1] == string(hostop.Drain))
}

// setDisabled goes by the host's row as it is now, whatever the plan found.
func (w *worker) setDisabled(ctx context.Context, name string, disabled bool) error {
	return w.save(ctx, func(tx *gorm.DB) error {
		host, err := presentHost(db.Locked(tx), name)
		if err != nil || staysDisabled(host, w.options.Kind) {
			return err
		}
		host.Disabled, host.DisabledReason = disabled, ""
		if disabled {
			host.DisabledReason = "ferry operation " + w.hostOp.UUID + " (" + string(w.options.Kind) + ")"
		}
		return storeDisabled(tx, host)
	})
}

// enableForRestore commits with the start of the turn, so that no resume or takeover undoes a later disabling.
func (w *worker) enableForRestore(tx *gorm.DB, name string) error {
	if w.options.Kind != hostop.Restore {
		return nil
	}
	host, err := hosts.Get(db.Locked(tx), name)
	if fault.Is(err, fault.NotFound) {
		return nil // the turn says so
	} else if err != nil {
		return err
	}
	return storeDisabled(tx, hostdb.Host{ID: host.ID, Name: name})
}

func storeDisabled(tx *gorm.DB, host hostdb.Host) error {
	return errors.Join(db.Update(tx, &host, "disabled", "disabled_reason"), hostdb.NoteChange(tx, host.Name))
}
