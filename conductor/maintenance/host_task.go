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

// stage is one phase of a host task. It is skipped if do is nil.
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
	options := w.options
	return []stage{
		when(task.HasAgent && options.Kind != hostop.Restore, hostop.HostDraining, w.drain),
		when(options.Script != "", hostop.HostScript, w.runScript(purposeScript)),
		when(task.HasAgent && options.Reboot, hostop.HostVerifying, w.drain),
		when(options.Reboot, hostop.HostRebooting, w.reboot),
		when(options.Kind == hostop.Maintain, hostop.HostChecking, w.check),
		when(task.HasAgent && options.Kind != hostop.Drain, hostop.HostRestoring, w.restore),
		{hostop.HostDone, func(context.Context, *hostdb.HostTask) error { return nil }},
	}
}

// runHostTask runs a host's stages from its stored phase on. A refusal is recorded as the task's problem. Any
// other error is returned, and makes the step run again.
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
				err = w.requireRunning(w.db.Read(ctx))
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
			// This write may fail too, since the database may be the cause of the error.
			_ = w.setWaiting(ctx, task.Host, "will try again: "+fault.From(err).For(true))
			return err
		}
	}
	return nil
}

// setWaiting shows what a host task waits for.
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
	began, wait := time.Now(), w.newWait(task.Host)
	err = w.waitUntil(ctx, func() (bool, error) {
		host, err := requireHost(w.db.Read(ctx), task.Host)
		if err != nil {
			return false, err
		}
		askCtx, cancel := context.WithTimeout(ctx, w.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		inventory, err = agents.Ask(askCtx, w.agents, task.Host, wire.GetInventory, wire.None{})
		if err == nil && host.Up() {
			return true, wait.setWaiting(ctx, "")
		} else if time.Since(began) > w.hostTimeout() {
			return false, fault.New(fault.Conflict, "its agent or its hypervisor has not answered for %s. %s",
				w.hostTimeout(), deadHostAdvice(task.Host))
		}
		return false, cmp.Or(wait.setWaiting(ctx, "waiting for its agent"), w.requireRunning(w.db.Read(ctx)))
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

// ownReason matches the reason with which a host operation disables a host. Any other reason is an
// operator's.
var ownReason = regexp.MustCompile(`^ferry operation [0-9a-f-]{36} \((drain|maintain)\)$`)

// staysDisabled reports whether a host operation must leave a disabled host as it is. An operator's reason
// always stays. A drain is an operator's wish too, so a maintenance enables only a host that a maintenance
// has disabled.
func staysDisabled(host hostdb.Host, by hostop.Kind) bool {
	own := ownReason.FindStringSubmatch(host.DisabledReason)
	return host.Disabled && (own == nil || by == hostop.Maintain && own[1] == string(hostop.Drain))
}

// setDisabled reads the host's row again, since an operator may have changed it after the plan was made.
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

// enableForRestore enables the host in the transaction that starts its task. It thus runs only once, and a
// resume or a takeover cannot enable a host that was disabled again later.
func (w *worker) enableForRestore(tx *gorm.DB, name string) error {
	if w.options.Kind != hostop.Restore {
		return nil
	}
	host, err := hosts.Get(db.Locked(tx), name)
	if fault.Is(err, fault.NotFound) {
		// The host task reports that the host has been removed.
		return nil
	} else if err != nil {
		return err
	}
	return storeDisabled(tx, hostdb.Host{ID: host.ID, Name: name})
}

func storeDisabled(tx *gorm.DB, host hostdb.Host) error {
	return errors.Join(db.Update(tx, &host, "disabled", "disabled_reason"), hostdb.NoteChange(tx, host.Name))
}
