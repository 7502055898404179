package failover

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/failovers"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// patience is how long after the fence a refusal that may pass counts as work under way. It outlasts the lease
	// of an NFS server.
	patience = 3 * time.Minute
	// retryPause is the pause before such a refusal is tried again.
	retryPause = time.Second
	// maxAttempts limits the evacuations of one server, each of which leaves a record.
	maxAttempts = 3
)

// systemCaller is the caller of an automatic failover.
var systemCaller = cloud.Caller{Roles: []string{cloud.RoleAdmin}}

// evacuator is one conductor's work on the servers of one failover.
type evacuator struct {
	*Service
	run      *failoverRun
	failover failoverdb.Failover
	// refusals has the last refusal of each server that waits.
	refusals map[string]refusal
}

type refusal struct {
	retryAt time.Time
	mayPass bool
}

// evacuateAll goes over the host's servers until none is left or the host is back. It follows the servers that
// wait only while failover is enabled and armed, since nobody would otherwise expect them to start later.
func (s *Service) evacuateAll(ctx context.Context, run *failoverRun) error {
	f, err := failoverdb.Get(s.db.Read(ctx), run.Subject())
	if err != nil {
		return err
	}
	e := &evacuator{Service: s, run: run, failover: f, refusals: map[string]refusal{}}
	for {
		ended, pause := s.runner.NextEnd(), retryPause/4
		over, err := e.goOverServers(ctx)
		if err != nil || over {
			return err
		}
		if e.failover.State == failoverdb.Waiting {
			ended, pause = nil, s.downTime/4
		}
		select {
		case <-ended:
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// goOverServers tries each server that is due, and reports whether the failover is over.
func (e *evacuator) goOverServers(ctx context.Context) (over bool, err error) {
	read, state := e.db.Read(ctx), &e.run.State
	host, err := hosts.Get(read, e.failover.Host)
	if fault.Is(err, fault.NotFound) { // Only a host with no servers can be removed.
		host, err = hostdb.Host{Name: e.failover.Host}, nil
	}
	residents, listErr := serversOn(read, host)
	if err := cmp.Or(err, listErr); err != nil {
		return false, err
	}
	rows, err := e.updateRows(ctx, residents)
	if err != nil || len(residents) == 0 {
		return err == nil, err
	}
	if !state.isOff(e.failover, host) {
		state.Outcome = "the host came back, or is no longer known to be off"
		return true, nil
	}
	disarming, err := failoverdb.Disarmed(read)
	armed := e.cfg.Failover.Enabled && disarming.ID == 0
	if err != nil {
		return false, err
	} else if e.failover.State == failoverdb.Waiting && !armed {
		state.Outcome = someLeft
		return true, nil
	}
	busy := false
	for _, server := range residents {
		row := rows[server.ID]
		if row.State == failoverdb.ServerWaiting && row.Attempts < maxAttempts &&
			time.Now().After(e.refusals[server.ID].retryAt) {
			if err := e.evacuate(ctx, server, row); err != nil {
				return false, err
			}
		}
		busy = busy || row.State != failoverdb.ServerWaiting || e.refusals[server.ID].mayPass
	}
	if e.failover.State == failoverdb.Waiting || busy && time.Since(*e.failover.FencedAt) < patience {
		return false, nil
	}
	return e.settle(ctx, armed, len(residents))
}

const someLeft = "not every server could be started on another host"

// settle ends the failover, or has it wait.
func (e *evacuator) settle(ctx context.Context, armed bool, left int) (over bool, err error) {
	e.log.ErrorContext(ctx, "servers of a dead host cannot start elsewhere; see `ferry failover show`",
		"host", e.failover.Host, "servers", left, "failover", e.failover.UUID)
	if !armed {
		e.run.State.Outcome = someLeft
		return true, nil
	}
	e.failover.State = failoverdb.Waiting
	return false, e.run.Update(ctx, func(tx *gorm.DB, run *failoverRun) error {
		// The operator accepted the lags of the plan, and not that of a standby which turns up later.
		run.State.AcceptLag = false
		return db.Update(tx, &e.failover, "state")
	})
}

// updateRows records what has become of each server since the last time, and returns the rows of the residents.
func (e *evacuator) updateRows(ctx context.Context, residents []resident) (map[string]*failoverdb.Server, error) {
	stored, err := failovers.Servers(e.db.Read(ctx), e.failover)
	if err != nil {
		return nil, err
	}
	rows, before := map[string]*failoverdb.Server{}, map[string]failoverdb.ServerState{}
	for _, server := range residents {
		rows[server.ID] = &failoverdb.Server{
			FailoverID: e.failover.ID, ServerID: server.ID, Name: server.Name, Priority: server.priority,
			State: failoverdb.ServerWaiting,
		}
	}
	var changed []failoverdb.Server
	for _, server := range stored {
		row := server.Server
		before[row.ServerID] = server.Stored
		switch resides := rows[row.ServerID] != nil; {
		case resides && row.State == failoverdb.ServerLeft: // The undo of a move has brought it back.
			rows[row.ServerID], row.State = &row, failoverdb.ServerWaiting
		case resides:
			rows[row.ServerID] = &row
		case row.State == failoverdb.ServerWaiting:
			row.State, row.Problem = failoverdb.ServerLeft, ""
		case row.State == failoverdb.ServerStarting: // It runs, and only the merge of its layers is left.
			row.State = failoverdb.ServerEvacuated
		}
		if row.State != server.Stored {
			changed = append(changed, row)
		}
	}
	for id, row := range rows {
		if before[id] == "" {
			changed = append(changed, *row)
		}
	}
	return rows, e.save(ctx, changed...)
}

func (e *evacuator) save(ctx context.Context, rows ...failoverdb.Server) error {
	if len(rows) == 0 {
		return nil
	}
	return e.run.Update(ctx, func(tx *gorm.DB, _ *failoverRun) (err error) {
		for _, row := range rows {
			err = cmp.Or(err, row.Save(tx))
		}
		return err
	})
}

// evacuate admits one server's evacuation, or records why it waits. Admissions are made one by one, so that
// room goes to the servers of the highest priority. The guests then start side by side.
func (e *evacuator) evacuate(ctx context.Context, server resident, row *failoverdb.Server) error {
	request := wire.EvacuationRequest{
		ServerRequest: wire.ServerRequest{Caller: e.failover.Caller, ServerID: server.ID},
		AcceptLag:     e.run.State.AcceptLag,
	}
	started := *row
	started.State, started.Attempts, started.Problem = failoverdb.ServerStarting, row.Attempts+1, ""
	err := e.evacuations.EvacuateAnd(requestid.With(ctx, requestid.New()), request, func(req *admission.Request) error {
		started.OperationID = req.Operation.ID
		return started.Save(req.Tx)
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		*row, e.refusals[server.ID] = started, refusal{time.Now().Add(retryPause), started.Attempts < maxAttempts}
		return nil
	}
	next := refusal{time.Now().Add(e.downTime), evacuation.MayPass(err)}
	if next.mayPass {
		next.retryAt = time.Now().Add(retryPause)
	}
	e.refusals[server.ID] = next
	problem := wire.Truncate(err.Error())
	if problem == row.Problem {
		return nil
	}
	// Only the problem is written, since an admission whose outcome was lost may have changed the rest.
	return e.run.Update(ctx, func(tx *gorm.DB, _ *failoverRun) error {
		row.Problem = problem
		return db.Update(tx, row, "problem")
	})
}
