package failover

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	// answerWait is how long the agent of a host whose heartbeat has not expired gets to show that it is up.
	answerWait = 2 * time.Second
	// plansAtOnce is how many servers are planned at a time.
	plansAtOnce = 8
)

// Evacuate starts the failover that an administrator has asked for, and returns its id. It takes the place of one
// that is under way.
func (s *Service) Evacuate(ctx context.Context, request wire.HostEvacuation) (string, error) {
	host, err := s.hostOf(ctx, request)
	if err != nil {
		return "", err
	}
	// A request that arrives twice has had its answer, whatever has become of the host since.
	f, err := db.One[failoverdb.Failover](
		s.db.Read(ctx).Where("host = ? AND request_id = ?", host.Name, requestid.From(ctx)), nil)
	if err != nil || f.ID != 0 {
		return f.UUID, err
	}
	answers := s.answers(ctx, host)
	var op operationdb.Operation
	err = s.db.Tx(ctx, func(tx *gorm.DB) error {
		lockErr := failoverdb.Lock(tx)
		host, hostErr := hosts.Get(db.Locked(tx), request.Host)
		earlier, err := failoverdb.Latest(tx, request.Host)
		if err := cmp.Or(lockErr, hostErr, err); err != nil {
			return err
		} else if earlier.ID != 0 && earlier.RequestID == requestid.From(ctx) {
			f = earlier
			return nil
		}
		if err := s.requireEvacuable(host, answers); err != nil {
			return err
		}
		if earlier.ID != 0 && earlier.FinishedAt == nil {
			const outcome = "a later evacuation of the host took its place"
			err := errors.Join(runner.Supersede(tx, earlier.OperationID, fault.New(fault.Cancelled, outcome)),
				finish(tx, earlier, failoverdb.Incomplete, outcome))
			if err != nil {
				return err
			}
		}
		f = failoverdb.Failover{Caller: request.Caller}
		op, err = s.begin(tx, host, &f, failoverState{
			AcceptLag: request.AcceptLag, OnWord: host.FenceID == 0 && host.ForcedDown && !host.Alive,
		})
		return err
	})
	if err == nil && op.ID != 0 {
		s.runner.Launch(op)
	}
	return f.UUID, err
}

func (s *Service) hostOf(ctx context.Context, request wire.HostEvacuation) (hostdb.Host, error) {
	if !request.Caller.Admin() {
		return hostdb.Host{}, fault.New(fault.Forbidden, "Only an administrator may evacuate a host.")
	}
	return hosts.Get(s.db.Read(ctx), request.Host)
}

// answers lets an operator act on a host that has only just died, and keeps a mistyped name from cutting the
// power of one that is well.
func (s *Service) answers(ctx context.Context, host hostdb.Host) bool {
	if !host.Alive {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	_, err := rpc.Call(ctx, s.node, wire.AgentQueue(host.Name), wire.HostUptime, wire.None{})
	return !fault.Is(err, fault.Unavailable)
}

func (s *Service) requireEvacuable(host hostdb.Host, answers bool) error {
	deviceErr := s.fences.RequireDevice(host.Name)
	switch {
	case answers:
		return fault.New(fault.Conflict,
			"Host %s is up, so its servers need no evacuation. `ferry host drain %[1]s` moves them with nothing lost.",
			host.Name)
	case host.ForcedDown && !host.Alive, deviceErr == nil:
		return nil
	case host.ForcedDown:
		return fault.New(fault.Conflict,
			"Host %s is forced down, but its agent has reported within conductor.service_down_time. "+
				"Make sure that it is powered off, and ask again after that time.", host.Name)
	}
	return fault.New(fault.Conflict,
		"Nothing proves that %s is off, and it cannot be fenced: %s. "+
			"Make sure that it is powered off, then run `ferry host force-down %[1]s`.",
		host.Name, strings.TrimSuffix(deviceErr.Error(), "."))
}

// Plan says what Evacuate would do, and changes nothing. Each server is planned as if it were the only one.
func (s *Service) Plan(ctx context.Context, request wire.HostEvacuation) (plan wire.HostEvacuationPlan, err error) {
	host, err := s.hostOf(ctx, request)
	if err != nil {
		return plan, err
	}
	plan.Fence = s.needsFence(host)
	if err := s.requireEvacuable(host, s.answers(ctx, host)); err != nil {
		plan.Refusal = err.Error()
	}
	stranded, err := serversOn(s.db.Read(ctx), host)
	plan.Servers = make([]wire.PlannedEvacuation, len(stranded))
	var all errgroup.Group
	all.SetLimit(plansAtOnce)
	for i, server := range stranded {
		all.Go(func() error {
			return panics.Catch(ctx, s.log, func() error {
				plan.Servers[i] = s.planServer(ctx, request, server)
				return nil
			})
		})
	}
	return plan, cmp.Or(err, all.Wait())
}

func (s *Service) planServer(ctx context.Context, request wire.HostEvacuation, server resident) wire.PlannedEvacuation {
	planned := wire.PlannedEvacuation{ServerID: server.ID, Name: server.Name, Priority: server.priority}
	start, err := s.evacuations.Plan(ctx, wire.EvacuationRequest{
		ServerRequest: wire.ServerRequest{Caller: request.Caller, ServerID: server.ID}, AcceptLag: request.AcceptLag,
	})
	if err != nil {
		planned.Problem = wire.Truncate(err.Error())
		return planned
	}
	planned.Destination, planned.FromCeph = start.Destination, start.FromCeph
	if recovery := start.Recovery; recovery != nil {
		planned.At, planned.LastHeard, planned.LostSnapshots = recovery.At, recovery.LastHeard, recovery.LostSnapshots
	}
	return planned
}
