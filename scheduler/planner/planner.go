// Package planner plans the moves of many servers together, updating its copy of the fleet after each one.
// Like the pipeline, it reads no database. Not for import by other programs.
package planner

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

type planner struct {
	ctx      context.Context
	pipeline *pipeline.Pipeline
	fleet    *pipeline.Fleet
	// at maps each server to its host at this point of the plan. groups tracks their groups' members likewise.
	at          map[string]string
	groups      map[string]*cloud.Group
	assignments []wire.Assignment
}

// Plan returns the moves that empty or fill the hosts, in order. requests holds the batch's servers, with
// their hints resolved.
func Plan(
	ctx context.Context, p *pipeline.Pipeline, fleet *pipeline.Fleet,
	asked wire.BatchPlacement, requests []pipeline.Request,
) ([]wire.Assignment, error) {
	s := &planner{ctx: ctx, pipeline: p, fleet: fleet, at: map[string]string{}, groups: map[string]*cloud.Group{}}
	on := map[string][]*pipeline.Request{}
	var all []*pipeline.Request
	for i := range requests {
		r := &requests[i]
		s.at[r.ServerID], s.groups[r.Hints.Group] = r.Source.Host, &r.Group
		on[r.Source.Host], all = append(on[r.Source.Host], r), append(all, r)
	}
	if asked.Fill != "" {
		s.change(asked.Fill, func(h *pipeline.Host) { h.Enabled = true })
		err := s.placeAll(all, asked.Fill, nil, on)
		return s.assignments, err
	}
	for i, host := range asked.Empty {
		if err := s.placeAll(on[host], "", slices.Concat(asked.Empty[i+1:], asked.Later), on); err != nil {
			return nil, err
		}
		s.change(host, func(h *pipeline.Host) { h.Enabled = !slices.Contains(asked.StayDisabled, host) })
	}
	return s.assignments, nil
}

func (s *planner) change(name string, edit func(*pipeline.Host)) {
	if host, known := s.fleet.Host(name); known {
		edit(&host)
		s.fleet = s.fleet.With(host)
	}
}

// placeAll finds a destination for each server. If only is set, it is the only host allowed. The hosts in
// avoid are used only when no other fits. The sources' resources are freed only at the end, because the moves
// may run concurrently.
func (s *planner) placeAll(
	servers []*pipeline.Request, only string, avoid []string, on map[string][]*pipeline.Request,
) error {
	var moved []wire.Source
	for _, moveGroup := range moveGroups(servers) {
		to, err := s.place(moveGroup, only, avoid)
		if len(avoid) > 0 && fault.Is(err, fault.NoHost) {
			to, err = s.place(moveGroup, only, nil)
		}
		if err != nil && !fault.Is(err, fault.NoHost) {
			return err
		}
		for _, r := range moveGroup {
			assignment := wire.Assignment{ServerID: r.ServerID, From: s.at[r.ServerID], To: to}
			if err != nil {
				assignment.Refusal = fault.From(err).For(true)
			} else {
				left := wire.Source{Host: assignment.From, Held: r.Needs}
				if r.Standby != nil && r.Standby.Host == to {
					// The copy that it leaves becomes its standby, and keeps its room.
					r.Standby, left.Held = &wire.StandbyPlace{Host: left.Host, Held: r.Needs, Whole: true}, cloud.Resources{}
				}
				moved = append(moved, left)
				on[to] = append(on[to], r)
				s.recordMove(r, to)
			}
			s.assignments = append(s.assignments, assignment)
		}
	}
	for _, left := range moved {
		s.change(left.Host, func(h *pipeline.Host) { h.Used, h.Instances = h.Used.Minus(left.Held), h.Instances-1 })
	}
	return nil
}

// moveGroups groups the servers that must move together: each affinity group is one move group, and any other
// server is alone in its own. The largest come first, but those with a same_host hint come last.
func moveGroups(servers []*pipeline.Request) [][]*pipeline.Request {
	type moveGroup struct {
		members []*pipeline.Request
		size    cloud.Resources
		follows int
	}
	var all []*moveGroup
	byGroup := map[string]*moveGroup{}
	for _, r := range servers {
		b := byGroup[r.Hints.Group]
		if b == nil || r.Group.Policy != cloud.Affinity {
			b = &moveGroup{}
			all, byGroup[r.Hints.Group] = append(all, b), b
		}
		b.members = append(b.members, r)
		b.size = b.size.Plus(r.Needs)
		b.follows = max(b.follows, min(len(r.Hints.SameHost), 1))
	}
	slices.SortStableFunc(all, func(a, b *moveGroup) int {
		return cmp.Or(a.follows-b.follows, cmp.Compare(b.size.RAMMiB, a.size.RAMMiB),
			cmp.Compare(b.size.VCPUs, a.size.VCPUs), cmp.Compare(b.size.DiskGiB, a.size.DiskGiB))
	})
	sorted := make([][]*pipeline.Request, len(all))
	for i, b := range all {
		sorted[i] = b.members
	}
	return sorted
}

// place finds the best host for a move group's first server that also has room for the others, and adds their
// usage to that host.
func (s *planner) place(moveGroup []*pipeline.Request, only string, avoid []string) (string, error) {
	only, err := s.hostOfTheRest(moveGroup, only)
	if err != nil {
		return "", err
	}
	first := s.current(moveGroup[0], only)
	first.IgnoreHosts = avoid
	for {
		best, err := s.pipeline.Decide(s.ctx, s.fleet, first)
		if err != nil {
			return "", err
		}
		host, before := best[0].Host, s.fleet
		for i := 0; i < len(moveGroup) && err == nil; i++ {
			if i > 0 {
				_, err = s.pipeline.Decide(s.ctx, s.fleet, s.current(moveGroup[i], host))
			}
			s.change(host, func(h *pipeline.Host) {
				var held cloud.Resources
				if standby := moveGroup[i].Standby; standby != nil && standby.Host == host {
					held = standby.Held
				}
				h.Used = h.Used.Plus(moveGroup[i].Needs.Max(held).Minus(held))
				h.Instances++
			})
		}
		if !fault.Is(err, fault.NoHost) {
			return host, err
		}
		const reason = "cannot take the whole affinity group"
		s.fleet = before
		first.Denied = append(slices.Clip(first.Denied), wire.Refusal{Host: host, Summary: reason, Reason: reason})
	}
}

// hostOfTheRest narrows only to the host of an affinity group's other members, if it has any. A live migration
// cannot be reverted, so a group that has arrived in part must follow those that have.
func (s *planner) hostOfTheRest(moveGroup []*pipeline.Request, only string) (string, error) {
	group := s.groups[moveGroup[0].Hints.Group]
	if group.Policy != cloud.Affinity {
		return only, nil
	}
	staying := func(id string) bool {
		return !slices.ContainsFunc(moveGroup, func(r *pipeline.Request) bool { return r.ServerID == id })
	}
	for host, members := range group.Members {
		if !slices.ContainsFunc(members, staying) {
			continue
		} else if host == s.at[moveGroup[0].ServerID] || cmp.Or(only, host) != host {
			return "", fault.New(fault.NoHost, "Another member of its affinity group cannot move with it.")
		}
		only = host
	}
	return only, nil
}

// current returns the request as it would be made after the moves that are planned so far.
func (s *planner) current(r *pipeline.Request, only string) *pipeline.Request {
	now := *r
	now.Host, now.Source = only, &wire.Source{Host: s.at[r.ServerID], Held: r.Needs, Stay: wire.StayNever}
	now.Group = *s.groups[r.Hints.Group]
	if now.Group.Policy == cloud.Affinity {
		now.Group.Members = nil
	}
	now.SameHosts = append(s.hostsOf(r.Hints.SameHost), r.SameHosts...)
	now.DifferentHosts = append(s.hostsOf(r.Hints.DifferentHost), r.DifferentHosts...)
	return &now
}

func (s *planner) hostsOf(serverIDs []string) (hosts []string) {
	for _, id := range serverIDs {
		if host, inPlan := s.at[id]; inPlan {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (s *planner) recordMove(r *pipeline.Request, to string) {
	members, from := s.groups[r.Hints.Group].Members, s.at[r.ServerID]
	if members != nil {
		members[from] = slices.DeleteFunc(members[from], func(id string) bool { return id == r.ServerID })
		if len(members[from]) == 0 {
			delete(members, from)
		}
		members[to] = append(members[to], r.ServerID)
	}
	standbys := s.groups[r.Hints.Group].Standbys
	for i := range standbys {
		if standbys[i].ServerID == r.ServerID && r.Standby != nil {
			standbys[i].Host, standbys[i].GuestHost = r.Standby.Host, to
		}
	}
	s.at[r.ServerID] = to
}
