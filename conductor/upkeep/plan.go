package upkeep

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
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	insertBatch = 50
	// maxTries is how many destinations one server is offered.
	maxTries = 3
)

// itinerary is a plan: trips that are planned, and those that are blocked.
type itinerary struct {
	trips   []db.Trip
	servers map[string]*db.Server
	// blocked holds the servers that cannot move, and unplaced those that could but have nowhere to go.
	blocked, unplaced map[string]bool
	// drafts holds each movable server's trip without its ends, and asked their placements.
	drafts map[string]db.Trip
	asked  wire.Reshuffle
}

func newItinerary() *itinerary {
	return &itinerary{servers: map[string]*db.Server{}, blocked: map[string]bool{}, unplaced: map[string]bool{}, drafts: map[string]db.Trip{}}
}

// block lists a server once, although one that awaits a decision is in the way of two hosts.
func (it *itinerary) block(trip db.Trip) {
	if trip.Phase = cloud.TripBlocked; !it.blocked[trip.ServerID] {
		it.trips, it.blocked[trip.ServerID] = append(it.trips, trip), true
	}
}

func insertTrips(tx *gorm.DB, upkeepID int64, trips []db.Trip) error {
	rows := slices.Clone(trips)
	for i := range rows {
		rows[i].UpkeepID = upkeepID
	}
	return tx.CreateInBatches(rows, insertBatch).Error
}

// obstacle says why a server cannot be moved, and what to do; or "".
func obstacle(server *db.Server, terms cloud.UpkeepTerms) string {
	switch {
	case slices.Contains(server.Tags, cloud.DoNotMove):
		return "It has the tag " + cloud.DoNotMove + ". Remove that, or move it yourself."
	case server.LockedBy != "":
		return fmt.Sprintf("It is locked by its %s. Have it unlocked.", server.LockedBy)
	case server.VMState == cloud.Resized && !terms.ConfirmPending:
		return "Its last move awaits a decision. Confirm or revert that, or give --confirm-pending."
	case server.VMState == cloud.Paused, server.VMState == cloud.Suspended:
		return fmt.Sprintf("It is %s, and a move would lose its memory. Have it resumed or stopped.", server.VMState)
	case server.Status() == "ERROR":
		return "It is in ERROR. Run `ferry doctor`, then reboot it or delete it."
	}
	return ""
}

// planDrain places the servers of the turns' hosts, in that order. failed holds the trips not to repeat.
func (s *Service) planDrain(ctx context.Context, terms cloud.UpkeepTerms, turns []db.Turn, later []string, failed []db.Trip) (*itinerary, error) {
	it, read := newItinerary(), s.db.Read(ctx)
	it.asked.Later = later
	for _, turn := range turns {
		if !turn.HasAgent {
			continue
		}
		if it.asked.Empty = append(it.asked.Empty, turn.Host); turn.StaysDisabled {
			it.asked.StayShut = append(it.asked.StayShut, turn.Host)
		}
		host, hostErr := hosts.Get(read, turn.Host)
		claimants, err := db.All[db.Server](read.Where("id IN (SELECT server_id FROM claims WHERE host = ?) AND vm_state <> ?", turn.Host, cloud.Deleted).Order("ordinal"))
		if err := cmp.Or(hostErr, err, s.listForeign(ctx, it, host)); err != nil {
			return nil, err
		}
		for i := range claimants {
			server := &claimants[i]
			pending := server.VMState == cloud.Resized && !terms.ConfirmPending
			if server.Host != turn.Host && !pending || server.VMState == cloud.Building {
				continue // it is on its way in or out, which the drain waits for
			}
			if err := it.add(read, server, turn.Host, host.ZoneOr(s.cfg.Scheduler.DefaultZone), terms, failed); err != nil {
				return nil, err
			}
		}
	}
	return it, s.place(ctx, it)
}

// listForeign asks only a host that has reported such guests. The proof that a host is empty asks every one.
func (s *Service) listForeign(ctx context.Context, it *itinerary, host db.Host) error {
	if host.Foreign == (cloud.Resources{}) {
		return nil
	}
	domains, err := agents.Ask(ctx, s.agents, host.Name, wire.SurveyDomains, wire.None{})
	for _, d := range domains {
		it.block(db.Trip{Host: host.Name, ServerID: d.ID, Name: d.Name, Source: host.Name, Running: d.Running, Problem: notFerrys(host.Name)})
	}
	return err
}

func notFerrys(host string) string {
	return "It is not Ferry's. Adopt it with `ferry host adopt " + host + "`, or remove it."
}

// planReturn places the servers that have left a host since it was last refilled, and are still where they were sent.
func (s *Service) planReturn(ctx context.Context, terms cloud.UpkeepTerms, failed []db.Trip) (*itinerary, error) {
	it, read, host := newItinerary(), s.db.Read(ctx), terms.Target
	if !terms.Return {
		return it, nil
	}
	it.asked.Fill = host
	away, err := db.All[db.Server](read.Where("vm_state <> ? AND host <> ?", cloud.Deleted, host).Order("ordinal").Where(`EXISTS (
		SELECT 1 FROM trips JOIN operations ON operations.request_id = trips.request_id AND operations.subject = trips.server_id
		JOIN moves ON moves.operation_id = operations.id
		WHERE trips.server_id = servers.id AND trips.host = ? AND trips.source = trips.host AND trips.phase = ?
		AND NOT EXISTS (SELECT 1 FROM moves later WHERE later.server_id = servers.id AND later.id > moves.id AND later.status = ? AND later.source <> later.destination))`,
		host, cloud.TripDone, cloud.Confirmed))
	for i := 0; i < len(away) && err == nil; i++ {
		err = it.add(read, &away[i], host, away[i].RequestedZone, terms, failed)
	}
	return it, cmp.Or(err, s.place(ctx, it))
}

func (it *itinerary) add(read *gorm.DB, server *db.Server, host, zone string, terms cloud.UpkeepTerms, failed []db.Trip) error {
	request, err := placement.ForMove(read, server, server.Flavor)
	machine, machineErr := db.MachineOf(read, server, server.Flavor)
	request.Zone, request.Source = zone, &wire.Source{Host: server.Host}
	request.Require(machine)
	problem := obstacle(server, terms)
	for _, trip := range failed {
		if trip.ServerID != server.ID {
			continue
		}
		if request.Denied = append(request.Denied, wire.Refusal{Host: trip.Destination, Summary: "has failed it", Reason: trip.Problem}); !trip.Retry || len(request.Denied) == maxTries {
			problem = trip.Problem
		}
	}
	if problem != "" {
		it.block(db.Trip{Host: host, ServerID: server.ID, Name: server.Name, Source: server.Host, Running: server.Running, Problem: problem})
		return cmp.Or(err, machineErr)
	}
	trip := db.Trip{ServerID: server.ID, Name: server.Name, Running: server.Running, Follows: len(request.Hints.SameHost) > 0}
	var group db.ServerGroup
	if request.Hints.Group != "" && err == nil {
		group, err = db.One[db.ServerGroup](read.Where("id = ?", request.Hints.Group), nil)
	}
	if group.Policy == cloud.Affinity {
		trip.Together = group.ID
	} else if strings.HasSuffix(string(group.Policy), string(cloud.AntiAffinity)) {
		trip.Apart = group.ID
	}
	it.servers[server.ID], it.drafts[server.ID], it.asked.Servers = server, trip, append(it.asked.Servers, request)
	return cmp.Or(err, machineErr)
}

func (s *Service) place(ctx context.Context, it *itinerary) error {
	if len(it.asked.Servers) == 0 {
		return nil
	}
	hops, err := rpc.Call(ctx, s.node, wire.SchedulerQueue, wire.PlanMoves, it.asked)
	for _, hop := range hops {
		trip := it.drafts[hop.ServerID]
		trip.Host, trip.Source, trip.Destination, trip.Phase = cmp.Or(it.asked.Fill, hop.From), hop.From, hop.To, cloud.TripPlanned
		if hop.Refusal != "" {
			trip.Phase, trip.Problem, it.unplaced[hop.ServerID] = cloud.TripBlocked, hop.Refusal, true
		}
		it.trips = append(it.trips, trip)
	}
	return err
}
