// Package planner places many servers together, on a fleet that changes as it goes. Like the
// pipeline it reads no database. Not for import by other programs.
package planner

import (
	"cmp"
	"context"
	"maps"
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
	// at says where each server of the plan is now, and groups where their groups' members are.
	at     map[string]string
	groups map[string]*cloud.Group
	hops   []wire.Assignment
}

// Plan gives the hops of a reshuffle, in their order. requests are its servers, with their hints resolved.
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
		return s.hops, err
	}
	for turn, host := range asked.Empty {
		if err := s.placeAll(on[host], "", slices.Concat(asked.Empty[turn+1:], asked.Later), on); err != nil {
			return nil, err
		}
		s.change(host, func(h *pipeline.Host) { h.Enabled = !slices.Contains(asked.StayDisabled, host) })
	}
	return s.hops, nil
}

func (s *planner) change(name string, edit func(*pipeline.Host)) {
	if host, known := s.fleet.Host(name); known {
		edit(&host)
		s.fleet = s.fleet.With(host)
	}
}

// placeAll frees the sources only at the end, since the moves may run side by side.
func (s *planner) placeAll(
	servers []*pipeline.Request, only string, avoid []string, on map[string][]*pipeline.Request,
) error {
	var moved []wire.Source
	for _, bundle := range bundles(servers) {
		to, err := s.place(bundle, only, avoid)
		if len(avoid) > 0 && fault.Is(err, fault.NoHost) {
			to, err = s.place(bundle, only, nil)
		}
		if err != nil && !fault.Is(err, fault.NoHost) {
			return err
		}
		for _, r := range bundle {
			hop := wire.Assignment{ServerID: r.ServerID, From: s.at[r.ServerID], To: to}
			if err != nil {
				hop.Refusal = fault.From(err).For(true)
			} else {
				moved, on[to] = append(moved, wire.Source{Host: hop.From, Held: r.Needs}), append(on[to], r)
				s.settle(r, to)
			}
			s.hops = append(s.hops, hop)
		}
	}
	for _, left := range moved {
		s.change(left.Host, func(h *pipeline.Host) { h.Used, h.Instances = h.Used.Minus(left.Held), h.Instances-1 })
	}
	return nil
}

// bundles puts each affinity group in one bundle. The largest come first, and those that follow another server last.
func bundles(servers []*pipeline.Request) [][]*pipeline.Request {
	type bundle struct {
		members []*pipeline.Request
		size    cloud.Resources
		follows int
	}
	var all []*bundle
	byGroup := map[string]*bundle{}
	for _, r := range servers {
		b := byGroup[r.Hints.Group]
		if b == nil || r.Group.Policy != cloud.Affinity {
			b = &bundle{}
			all, byGroup[r.Hints.Group] = append(all, b), b
		}
		b.members, b.size, b.follows = append(b.members,
			r), b.size.Plus(r.Needs), max(b.follows, min(len(r.Hints.SameHost), 1))
	}
	slices.SortStableFunc(all, func(a, b *bundle) int {
		return cmp.Or(a.follows-b.follows, cmp.Compare(b.size.RAMMiB, a.size.RAMMiB),
			cmp.Compare(b.size.VCPUs, a.size.VCPUs), cmp.Compare(b.size.DiskGiB, a.size.DiskGiB))
	})
	sorted := make([][]*pipeline.Request, len(all))
	for i, b := range all {
		sorted[i] = b.members
	}
	return sorted
}

// place finds the best host for a bundle's first server that also takes the others, and charges it.
func (s *planner) place(bundle []*pipeline.Request, only string, avoid []string) (string, error) {
	lead := s.current(bundle[0], only)
	group := s.groups[lead.Hints.Group]
	if group.Policy == cloud.Affinity && len(slices.Concat(slices.Collect(maps.Values(group.Members))...)) > len(bundle) {
		return "", fault.New(fault.NoHost, "Another member of its affinity group cannot move with it.")
	}
	for lead.IgnoreHosts = avoid; ; {
		best, err := s.pipeline.Decide(s.ctx, s.fleet, lead)
		if err != nil {
			return "", err
		}
		host, before := best[0].Host, s.fleet
		for i := 0; i < len(bundle) && err == nil; i++ {
			if i > 0 {
				_, err = s.pipeline.Decide(s.ctx, s.fleet, s.current(bundle[i], host))
			}
			s.change(host, func(h *pipeline.Host) { h.Used, h.Instances = h.Used.Plus(bundle[i].Needs), h.Instances+1 })
		}
		if !fault.Is(err, fault.NoHost) {
			return host, err
		}
		const reason = "cannot take the whole affinity group"
		s.fleet, lead.Denied = before, append(slices.Clip(lead.Denied),
			wire.Refusal{Host: host, Summary: reason, Reason: reason})
	}
}

// current is a request as it would be made once the hops so far have happened.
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

func (s *planner) settle(r *pipeline.Request, to string) {
	if members, from := s.groups[r.Hints.Group].Members, s.at[r.ServerID]; members != nil {
		members[from] = slices.DeleteFunc(members[from], func(id string) bool { return id == r.ServerID })
		if len(members[from]) == 0 {
			delete(members, from)
		}
		members[to] = append(members[to], r.ServerID)
	}
	s.at[r.ServerID] = to
}
