package maintenance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
)

// drain returns nil only once both the ledger and the host's own agent say that it is empty.
func (w *worker) drain(ctx context.Context, task *hostdb.HostTask) error {
	if err := w.setDisabled(ctx, task.Host, true); err != nil {
		return err
	}
	err := w.moveAll(ctx, task, func(failed []hostdb.ServerMove) (*movePlan, error) {
		if err := w.requirePrerequisites(ctx, task); err != nil {
			return nil, err
		}
		if err := w.awaitIdleServers(ctx, task); err != nil {
			return nil, err
		}
		if err := w.awaitIdleVolumes(ctx, task); err != nil {
			return nil, err
		}
		later, err := w.laterHosts(ctx, task)
		if err != nil {
			return nil, err
		}
		return w.planDrain(ctx, w.options, []hostdb.HostTask{*task}, later, failed)
	})
	if err != nil {
		return err
	}
	if err := w.verifyEmpty(ctx, task); err != nil || w.options.Kind != hostop.Drain {
		return err
	}
	return w.moveStandbysOff(ctx, task)
}

// requirePrerequisites checks what the later phases need, so that no guest is restarted for a host task that
// could not finish.
func (w *worker) requirePrerequisites(ctx context.Context, task *hostdb.HostTask) error {
	_, err := requireHost(w.db.Read(ctx), task.Host)
	err = cmp.Or(err, w.requireScripts(w.db.Read(ctx)))
	if err != nil || w.options.Kind != hostop.Maintain {
		return err
	}
	status, err := w.jobs.MinionStatus(ctx, task.Host)
	if err == nil && status == "" {
		err = fault.New(fault.Conflict, "it no longer has a minion with an accepted key; see `ferry key list`")
	}
	return err
}

// awaitIdleServers waits until no operation is running on the host's servers. It confirms their pending moves
// if the options say so.
func (w *worker) awaitIdleServers(ctx context.Context, task *hostdb.HostTask) error {
	read := w.db.Read(ctx)
	asked, wait := map[int64]bool{}, w.newWait(task.Host)
	return w.waitUntil(ctx, func() (bool, error) {
		if err := w.requireRunning(read); err != nil {
			return false, err
		}
		undecided, err := db.All[serverdb.Move](read.Where("status = ? AND ? IN (source, destination)",
			cloud.MoveFinished, task.Host))
		for _, m := range undecided {
			// A live resize leaves nothing on its source.
			if w.options.ConfirmPending && err == nil && (!m.IsLiveResize() || m.Destination == task.Host) {
				if asked[m.ID] {
					return false, fault.New(fault.Conflict, "move %s could not be confirmed; see `ferry move show %[1]s`", m.UUID)
				}
				asked[m.ID], err = true, w.mover.ConfirmMove(requestid.With(ctx, requestid.New()), w.hostOp.Caller, m)
			}
		}
		background := admission.Background(read).Select("subject")
		busy, busyErr := db.One[serverdb.Server](read.Select("id", "name").
			Where("operation_id <> 0 OR id IN (?)", background).Where(
			"id IN (SELECT server_id FROM claims WHERE host = ? AND purpose <> ?) OR "+
				"id IN (SELECT server_id FROM moves WHERE status IN ? AND ? IN (source, destination))",
			task.Host, ledger.Standby, []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}, task.Host),
			nil)
		if err := cmp.Or(err, busyErr); err != nil {
			return false, err
		} else if busy.ID == "" {
			return wait.checkHostsUp(ctx, "its agent", task.Host)
		}
		return false, wait.checkServer(ctx, busy, "waiting for the operation on "+busy.Name+" to end")
	})
}

// verifyEmpty checks that the host has no claim, domain or copy left, and waits for cleanups that are still
// running. Quarantined disks and standbys may stay, since no guest runs on them.
func (w *worker) verifyEmpty(ctx context.Context, task *hostdb.HostTask) error {
	read, began, wait := w.db.Read(ctx), time.Now(), w.newWait(task.Host)
	return w.waitUntil(ctx, func() (bool, error) {
		var left []string
		nouns := map[string]string{}
		claimsErr := read.Model(&ledger.Claim{}).Where("host = ? AND purpose <> ?", task.Host, ledger.Standby).
			Pluck("server_id", &left).Error
		var busy []string
		busyErr := read.Model(&operationdb.Operation{}).
			Where("state IN ?", operationdb.Unfinished).Pluck("subject", &busy).Error
		inventory, err := w.awaitInventory(ctx, task)
		if err := cmp.Or(claimsErr, busyErr, err, requireNoneLeftBehind(read, task.Host)); err != nil {
			return false, err
		}
		for _, domain := range inventory.Domains {
			left = append(left, domain.ID)
			if domain.Copy == "" {
				return false, fault.New(fault.Conflict, "it has the domain %s. %s", domain.ID, foreignDomainAdvice(task.Host))
			}
		}
		for _, c := range inventory.Copies {
			if !c.Quarantined && !c.Standby {
				left = append(left, c.ServerID)
			}
			if c.Volume {
				nouns[c.ServerID] = "volume"
			}
		}
		named := func(id string) string { return cmp.Or(nouns[id], "server") + " " + id }
		at := slices.IndexFunc(left, func(id string) bool { return !slices.Contains(busy, id) })
		if at >= 0 {
			return false, fault.New(fault.Conflict, "it still has something of %s; run `ferry doctor`", named(left[at]))
		} else if len(left) == 0 {
			return true, nil
		} else if time.Since(began) > w.hostTimeout() {
			return false, fault.New(fault.Conflict, "%s has not been cleared away within %s; run `ferry doctor`",
				named(left[0]), w.hostTimeout())
		}
		return false, cmp.Or(wait.setWaiting(ctx, "waiting for "+named(left[0])+" to be cleared away"),
			w.requireRunning(read))
	})
}

// moveAll plans and moves in rounds, so that a server whose destination fails is offered another. It fails if
// any server is left.
func (w *worker) moveAll(
	ctx context.Context, task *hostdb.HostTask, makePlan func(failed []hostdb.ServerMove) (*movePlan, error),
) error {
	serverMoves := func(tx *gorm.DB, phases ...hostop.MovePhase) *gorm.DB {
		return tx.Where("upkeep_id = ? AND host = ? AND phase IN ?", task.HostOperationID, task.Host, phases).Order("id")
	}
	read := w.db.Read(ctx)
	round, err := db.All[hostdb.ServerMove](serverMoves(read, hostop.MovesUnderWay...))
	for err == nil {
		if err := w.runRound(ctx, round); err != nil {
			return err
		}
		failed, err := db.All[hostdb.ServerMove](serverMoves(read, hostop.MoveFailed).Where("operation_id = ?", w.op.ID))
		if err := cmp.Or(err, w.requireRunning(read)); err != nil {
			return err
		}
		at := slices.IndexFunc(failed, func(m hostdb.ServerMove) bool { return !m.Retry })
		if at >= 0 && w.options.Kind == hostop.Maintain {
			return unmovedError(failed[at:][:1])
		}
		plan, err := makePlan(failed)
		if err != nil {
			return err
		}
		blocked := slices.DeleteFunc(slices.Clone(plan.moves), func(m hostdb.ServerMove) bool {
			return m.Phase != hostop.MoveBlocked
		})
		err = w.save(ctx, func(tx *gorm.DB) error {
			// A move that has failed for good already has a row with this problem, so it gets no second one.
			shown := slices.DeleteFunc(slices.Clone(plan.moves), func(m hostdb.ServerMove) bool {
				return slices.ContainsFunc(failed, func(f hostdb.ServerMove) bool {
					return f.ServerID == m.ServerID && f.Problem == m.Problem
				})
			})
			return errors.Join(serverMoves(tx, hostop.MovePlanned, hostop.MoveBlocked).
				Delete(&hostdb.ServerMove{}).Error, insertMoves(tx, task.HostOperationID, shown))
		})
		if err != nil {
			return err
		}
		// One blocked server stops a maintenance of this host, so the other guests are not restarted in vain.
		if len(blocked) == len(plan.moves) || len(blocked) > 0 && w.options.Kind == hostop.Maintain && !w.options.Partial {
			return unmovedError(blocked)
		}
		round, err = db.All[hostdb.ServerMove](serverMoves(read, hostop.MovePlanned))
		if err != nil {
			return err
		}
	}
	return err
}

func unmovedError(serverMoves []hostdb.ServerMove) error {
	if len(serverMoves) == 0 {
		return nil
	}
	var reasons []string
	for _, serverMove := range serverMoves {
		reasons = append(reasons, serverMove.Name+" has not moved. "+serverMove.Problem)
	}
	return fault.New(fault.Conflict, "%s", joinFirst(reasons, "\n"))
}

// runRound moves the servers in two waves. Those with a same_host hint go in the second, after the servers
// that they follow. Volumes go in a third, so that they take no room that was planned for a server.
func (w *worker) runRound(ctx context.Context, serverMoves []hostdb.ServerMove) error {
	var waves [3][]*moveGroup
	byAffinityGroup := map[string]*moveGroup{}
	for _, serverMove := range serverMoves {
		group := byAffinityGroup[serverMove.AffinityGroup]
		wave := map[bool]int{true: 1}[serverMove.Follows]
		if serverMove.Kind != "" {
			wave = 2
		}
		if group == nil || serverMove.AffinityGroup == "" {
			group = &moveGroup{hostWait: w.newWait(serverMove.Host)}
			byAffinityGroup[serverMove.AffinityGroup], waves[wave] = group, append(waves[wave], group)
		}
		group.moves = append(group.moves, serverMove)
	}
	for _, wave := range waves {
		all, ctx := errgroup.WithContext(ctx)
		all.SetLimit(w.options.Parallel)
		refusals := make([]error, len(wave))
		for i, group := range wave {
			all.Go(func() error {
				err := panics.Catch(ctx, w.log, func() error { return group.run(ctx) })
				if isRefusal(err) {
					// Returning the refusal now would cancel the other groups.
					refusals[i], err = err, nil
				}
				return err
			})
		}
		if err := cmp.Or(all.Wait(), cmp.Or(refusals...)); err != nil {
			return err
		}
	}
	return nil
}
