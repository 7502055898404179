package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	insertBatch = 50
	// maxTries is how many destinations one server is offered.
	maxTries = 3
)

// movePlan holds the server moves that are planned, and those that are blocked.
type movePlan struct {
	moves   []hostdb.ServerMove
	servers map[string]*serverdb.Server
	// blocked holds the servers that cannot move, and unplaced those that could but have nowhere to go.
	blocked, unplaced map[string]bool
	// drafts holds each movable server's move, without its source and destination. request asks the scheduler
	// to place them.
	drafts  map[string]hostdb.ServerMove
	request wire.BatchPlacement
	// coldRequests holds what a live move would ask of the scheduler if it were cold.
	coldRequests map[string]wire.Placement
	// volumes places the volumes and the snapshots that move by themselves, and volumeBytes has their sizes.
	volumes     volume.DrainPlan
	volumeBytes map[string]int64
}

func newMovePlan() *movePlan {
	return &movePlan{
		servers:      map[string]*serverdb.Server{},
		blocked:      map[string]bool{},
		unplaced:     map[string]bool{},
		drafts:       map[string]hostdb.ServerMove{},
		coldRequests: map[string]wire.Placement{},
		volumeBytes:  map[string]int64{},
	}
}

// block lists a server once, although one that awaits a decision is in the way of two hosts.
func (plan *movePlan) block(serverMove hostdb.ServerMove) {
	serverMove.Phase = hostop.MoveBlocked
	if !plan.blocked[serverMove.ServerID] {
		plan.moves, plan.blocked[serverMove.ServerID] = append(plan.moves, serverMove), true
	}
}

func insertMoves(tx *gorm.DB, hostOpID int64, serverMoves []hostdb.ServerMove) error {
	rows := slices.Clone(serverMoves)
	for i := range rows {
		rows[i].HostOperationID = hostOpID
	}
	return tx.CreateInBatches(rows, insertBatch).Error
}

// obstacle says why a server cannot be moved, and what to do about it. It returns "" if the server can move.
func obstacle(server *serverdb.Server, options hostop.Options) string {
	switch {
	case slices.Contains(server.Tags, hostop.DoNotMove):
		return "It has the tag " + hostop.DoNotMove + ". Remove that, or move it yourself."
	case server.LockedBy != "":
		return fmt.Sprintf("It is locked by its %s. Have it unlocked.", server.LockedBy)
	case server.VMState == cloud.Resized && !options.ConfirmPending:
		return "Its last move awaits a decision. Confirm or revert that, or give --confirm-pending."
	case server.VMState == cloud.Suspended:
		return "It is suspended, and a move would lose its memory. Have it resumed or stopped."
	case server.VMState == cloud.Rescued:
		return "It is being rescued, and cannot move meanwhile. Have it unrescued."
	case server.VMState == cloud.Shelved:
		return "It is shelved. Run `ferry server offload`, which frees the host."
	case server.Status() == "ERROR":
		return "It is in ERROR. Run `ferry doctor`, then reboot it or delete it."
	}
	return ""
}

// planDrain places the servers and the volumes of the tasks' hosts, in the order of the tasks. later names hosts that
// will be drained afterwards, and failed holds the server moves that must not be repeated.
func (s *Service) planDrain(
	ctx context.Context, options hostop.Options, tasks []hostdb.HostTask, later []string, failed []hostdb.ServerMove,
) (*movePlan, error) {
	plan, read := newMovePlan(), s.db.Read(ctx)
	plan.request.Later = later
	var leaving []candidate
	var drained []hostdb.Host
	for _, task := range tasks {
		if !task.HasAgent {
			continue
		}
		plan.request.Empty = append(plan.request.Empty, task.Host)
		if task.StaysDisabled {
			plan.request.StayDisabled = append(plan.request.StayDisabled, task.Host)
		}
		host, hostErr := hosts.Get(read, task.Host)
		claimants, err := db.All[serverdb.Server](
			read.Where("id IN (SELECT server_id FROM claims WHERE host = ? AND purpose = ?) AND vm_state <> ?",
				task.Host, ledger.Guest, cloud.Deleted).Order("ordinal"),
		)
		if err := cmp.Or(hostErr, err, s.listForeign(ctx, plan, host)); err != nil {
			return nil, err
		}
		drained = append(drained, host)
		for i := range claimants {
			server := &claimants[i]
			pending := server.VMState == cloud.Resized && !options.ConfirmPending
			if server.Host != task.Host && !pending || server.VMState == cloud.Building {
				// The server is arriving or leaving, and the drain waits for that.
				continue
			}
			leaving = append(leaving, candidate{server, task.Host, host.ZoneOr(s.cfg.Scheduler.DefaultZone)})
		}
	}
	err := s.planMoves(ctx, plan, leaving, options, failed)
	plan.volumes.Later = slices.Concat(later, plan.request.Empty)
	for i := 0; i < len(drained) && err == nil; i++ {
		err = s.planVolumes(read, plan, drained[i], failed)
	}
	return plan, err
}

// candidate is a server that the task for a host would move, and the zone that it must stay in.
type candidate struct {
	*serverdb.Server
	taskHost, zone string
}

func (s *Service) planMoves(
	ctx context.Context, plan *movePlan, candidates []candidate, options hostop.Options, failed []hostdb.ServerMove,
) error {
	var servers []*serverdb.Server
	for _, c := range candidates {
		servers = append(servers, c.Server)
	}
	notLive, err := s.whyNotLive(ctx, options.Mode, servers)
	for i := 0; i < len(candidates) && err == nil; i++ {
		err = plan.add(s.db.Read(ctx), candidates[i], notLive[candidates[i].ID], options, failed)
	}
	if err != nil {
		return err
	}
	return s.place(ctx, plan, options.Mode)
}

// listForeign lists the domains that are not Ferry's as blocked. It asks only a host that has reported such
// domains, since verifyEmpty asks every host later.
func (s *Service) listForeign(ctx context.Context, plan *movePlan, host hostdb.Host) error {
	if host.Foreign == (cloud.Resources{}) {
		return nil
	}
	domains, err := agents.Ask(ctx, s.agents, host.Name, wire.ListForeignDomains, wire.None{})
	for _, d := range domains {
		plan.block(hostdb.ServerMove{
			Host:     host.Name,
			ServerID: d.ID,
			Name:     d.Name,
			Source:   host.Name,
			Running:  d.Running,
			Problem:  foreignDomainAdvice(host.Name),
		})
	}
	return err
}

func foreignDomainAdvice(host string) string {
	return "It is not Ferry's. Adopt it with `ferry host adopt " + host + "`, or remove it."
}

// planReturn places the servers that have left a host since it was last refilled, and are still where they
// were sent.
func (s *Service) planReturn(
	ctx context.Context, options hostop.Options, failed []hostdb.ServerMove,
) (*movePlan, error) {
	plan, read, host := newMovePlan(), s.db.Read(ctx), options.Target
	if !options.Return {
		return plan, nil
	}
	plan.request.Fill = host
	away, err := db.All[serverdb.Server](read.Where("vm_state <> ? AND host <> ?", cloud.Deleted, host).
		Order("ordinal").Where(`EXISTS (
		SELECT 1 FROM trips JOIN operations ON operations.request_id = trips.request_id AND operations.subject = trips.server_id
		JOIN moves ON moves.operation_id = operations.id
		WHERE trips.server_id = servers.id AND trips.host = ? AND trips.source = trips.host AND trips.phase = ?
		AND NOT EXISTS (SELECT 1 FROM moves later WHERE later.server_id = servers.id AND later.id > moves.id AND later.status IN ? AND later.source <> later.destination))`,
		host, hostop.MoveDone, []cloud.MoveStatus{cloud.Confirmed, cloud.LiveCompleted}))
	if err != nil {
		return nil, err
	}
	var returning []candidate
	for i := range away {
		returning = append(returning, candidate{&away[i], host, away[i].RequestedZone})
	}
	return plan, s.planMoves(ctx, plan, returning, options, failed)
}

// add drafts a server's move, or blocks it. whyNotLive is "" if the server is stopped or can move live.
func (plan *movePlan) add(
	read *gorm.DB, c candidate, whyNotLive string, options hostop.Options, failed []hostdb.ServerMove,
) error {
	server := c.Server
	request, err := placement.ForMove(read, server, server.Flavor)
	machine, machineErr := serverdb.MachineOf(read, server, server.Flavor)
	request.Zone, request.Source = c.zone, &wire.Source{Host: server.Host}
	request.Require(machine)
	problem := obstacle(server, options)
	if problem == "" && whyNotLive != "" {
		problem = restartObstacle(server, options.Mode, whyNotLive)
	}
	for _, serverMove := range failed {
		if serverMove.ServerID != server.ID {
			continue
		}
		request.Denied = append(request.Denied, wire.Refusal{
			Host: serverMove.Destination, Summary: "has failed it", Reason: serverMove.Problem,
		})
		if !serverMove.Retry || len(request.Denied) == maxTries {
			problem = serverMove.Problem
		}
	}
	if problem != "" {
		plan.block(hostdb.ServerMove{
			Host:     c.taskHost,
			ServerID: server.ID,
			Name:     server.Name,
			Source:   server.Host,
			Running:  server.Running,
			Problem:  problem,
		})
		return cmp.Or(err, machineErr)
	}
	serverMove := hostdb.ServerMove{
		ServerID: server.ID, Name: server.Name, Running: server.Running, Follows: len(request.Hints.SameHost) > 0,
		Live: server.Running && whyNotLive == "", RestartReason: fmt.Sprintf("%.*s", maxRestartReason, whyNotLive),
	}
	if serverMove.Live {
		plan.coldRequests[server.ID] = request
		request.RequireLive(machine)
	}
	var group serverdb.ServerGroup
	if request.Hints.Group != "" && err == nil {
		group, err = db.One[serverdb.ServerGroup](read.Where("id = ?", request.Hints.Group), nil)
	}
	if group.Policy == cloud.Affinity {
		serverMove.AffinityGroup = group.ID
	} else if strings.HasSuffix(string(group.Policy), string(cloud.AntiAffinity)) {
		serverMove.AntiAffinityGroup = group.ID
	}
	plan.servers[server.ID], plan.drafts[server.ID] = server, serverMove
	plan.request.Servers = append(plan.request.Servers, request)
	return cmp.Or(err, machineErr)
}

func (s *Service) place(ctx context.Context, plan *movePlan, mode hostop.Mode) error {
	if len(plan.request.Servers) == 0 {
		return nil
	}
	assignments, err := rpc.Call(ctx, s.node, wire.SchedulerQueue, wire.PlanMoves, plan.request)
	if err == nil && plan.fallBackToCold(assignments, mode) {
		assignments, err = rpc.Call(ctx, s.node, wire.SchedulerQueue, wire.PlanMoves, plan.request)
	}
	for _, assignment := range assignments {
		serverMove := plan.drafts[assignment.ServerID]
		serverMove.Host = cmp.Or(plan.request.Fill, assignment.From)
		serverMove.Source, serverMove.Destination = assignment.From, assignment.To
		serverMove.Phase = hostop.MovePlanned
		if assignment.Refusal != "" {
			serverMove.Phase, serverMove.Problem = hostop.MoveBlocked, assignment.Refusal
			plan.unplaced[assignment.ServerID] = true
		}
		plan.moves = append(plan.moves, serverMove)
	}
	return err
}
