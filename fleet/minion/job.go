package minion

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
)

var (
	errCancelled = errors.New("it was cancelled")
	errTimedOut  = errors.New("it ran past its timeout")
)

// job is an order that is being carried out.
type job struct {
	*minion
	protocol.Order
	stdout, stderr capture
}

// handleOrder checks an order and starts its job. If the job is already known, the order can only cancel it.
func (m *minion) handleOrder(l *link, delivery protocol.Delivery) error {
	order, err := delivery.Open(l.key, m.name)
	if err != nil {
		m.log.Warn("refused an order", "reason", err)
		return err
	}
	if m.alive.Err() != nil {
		// The master sends the order again once the minion has restarted.
		return fault.New(fault.Unavailable, "the minion is stopping")
	}
	e := entry{
		Job:            order.Job,
		Expires:        order.Expires,
		Function:       order.Function,
		BootID:         m.bootID,
		RestartsMinion: restartsMinion(order),
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.journal.reserve(e) {
		stop := m.cancels[order.Job.ID]
		if stop != nil && order.Cancel {
			stop(errCancelled)
		}
		return nil
	}
	e.Outcome = m.refusal(l, order)
	if e.Outcome != nil {
		m.running.Go(func() { m.finish(e) })
		return nil
	}
	ctx, stop := context.WithCancelCause(m.alive)
	m.cancels[order.Job.ID] = stop
	m.running.Go(func() {
		e.Outcome = m.run(ctx, order, e)
		m.mu.Lock()
		delete(m.cancels, order.Job.ID)
		m.mu.Unlock()
		stop(nil)
		if e.Outcome != nil {
			m.finish(e)
		}
	})
	return nil
}

// refusal returns the outcome of an order that must not start, or nil if it may start.
func (m *minion) refusal(l *link, order protocol.Order) *execution.Outcome {
	err := protocol.CheckCall(order.Function, order.Args, m.cfg.Fleet.ScriptsOnly)
	switch {
	case order.Cancel:
		return &execution.Outcome{Status: execution.TargetCancelled, Reason: "it was cancelled before it started"}
	case l.now().After(order.Expires):
		return &execution.Outcome{
			Status: execution.TargetUndelivered, Reason: "the order reached the minion after its deadline",
		}
	case err != nil:
		return &execution.Outcome{Status: execution.TargetFailed, Reason: "the minion refused it: " + err.Error()}
	}
	return nil
}

// run runs a job and returns its outcome. It returns nil if the job reboots the host or restarts the minion,
// and the minion is now stopping. recoverJobs then reports the outcome at the next start.
func (m *minion) run(ctx context.Context, order protocol.Order, e entry) *execution.Outcome {
	if err := m.journal.put(e); err != nil {
		return &execution.Outcome{
			Status: execution.TargetFailed,
			Reason: "it was not started, because the minion cannot write its journal: " + err.Error(),
		}
	}
	m.log.Debug("starting a job", "job", order.Job.ID, "function", order.Function)
	ctx, cancel := context.WithTimeoutCause(ctx, order.Timeout, errTimedOut)
	defer cancel()
	j := &job{minion: m, Order: order}
	j.stdout.limit, j.stderr.limit = int(m.cfg.Minion.MaxOutput), int(m.cfg.Minion.MaxOutput)
	err := functions[order.Function](ctx, j)

	o := &execution.Outcome{Status: execution.TargetFailed}
	exit, exited := errors.AsType[exitError](err)
	cause := context.Cause(ctx)
	switch {
	case err == nil:
		o.Status, o.ExitCode = execution.TargetOK, new(0)
	case exited:
		o.ExitCode, o.Reason = &exit.code, exit.reason
	case errors.Is(cause, errTimedOut):
		o.Status, o.Reason = execution.TargetTimedOut, fmt.Sprintf("it had not ended after %s", order.Timeout)
	case errors.Is(cause, errCancelled):
		o.Status, o.Reason = execution.TargetCancelled, "it was cancelled while it ran"
	case cause != nil && (order.Function == protocol.SystemReboot || e.RestartsMinion):
		return nil
	case cause != nil:
		o.Status, o.Reason = execution.TargetUnknown, "the minion was stopped while it ran"
	default:
		o.Reason = err.Error()
	}
	o.Stdout, o.Stderr = j.stdout.from(0), j.stderr.from(0)
	o.Truncated = j.stdout.overflowed() || j.stderr.overflowed()
	return o
}

// finish sends a result to the master, and keeps it on disk until the master has stored it.
func (m *minion) finish(e entry) {
	if err := m.journal.put(e); err != nil {
		m.log.Warn("a result is kept only in memory", "job", e.Job.ID, "error", err)
	}
	request := protocol.Request{Result: &protocol.Result{Job: e.Job, Outcome: *e.Outcome}}
	if _, err := m.callMaster(m.alive, request); err != nil {
		if m.alive.Err() == nil {
			m.log.Warn("the master refused a result, which is offered again at the next start", "job", e.Job.ID, "error", err)
		}
		return
	}
	e.Outcome, e.Acknowledged = nil, true
	err := m.journal.put(e)
	l, linkErr := m.awaitLink(m.alive)
	if linkErr == nil && err == nil {
		err = m.journal.compact(l.now())
	}
	if err != nil {
		m.log.Warn("cannot write the journal", "error", err)
	}
}

// recoverJobs reports the jobs that the minion's previous run left unfinished. A job that was running is
// never started again.
func (m *minion) recoverJobs() {
	for _, e := range m.journal.unfinished() {
		rebooted := e.BootID != "" && m.bootID != "" && e.BootID != m.bootID
		switch {
		case e.Outcome != nil:
		case rebooted && e.Function == protocol.SystemReboot:
			e.Outcome = &execution.Outcome{Status: execution.TargetOK, ExitCode: new(0), Stdout: []byte("rebooted\n")}
		case e.RestartsMinion:
			e.Outcome = &execution.Outcome{Status: execution.TargetOK, ExitCode: new(0)}
		case rebooted:
			e.Outcome = &execution.Outcome{Status: execution.TargetUnknown, Reason: "the host rebooted while it ran"}
		default:
			// Processes left from the job are killed, because they would have no timeout and could overlap a retry.
			processTree{env: m.jobEnv(e.Job)}.kill()
			e.Outcome = &execution.Outcome{Status: execution.TargetUnknown, Reason: "the minion died while it ran"}
		}
		m.running.Go(func() { m.finish(e) })
	}
}
