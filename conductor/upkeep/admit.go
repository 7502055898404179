package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// askedAtOnce bounds the questions that a plan has out with agents.
const askedAtOnce = 16

// draft is an upkeep that has been checked and planned, but not stored.
type draft struct {
	terms cloud.UpkeepTerms
	turns []db.Turn
	*itinerary
}

func (d *draft) hosts() (names []string) {
	for _, turn := range d.turns {
		names = append(names, turn.Host)
	}
	return names
}

// Start admits an upkeep.
func (s *Service) Start(ctx context.Context, request wire.UpkeepRequest) (string, error) {
	u := db.Upkeep{UUID: uuid.NewString(), RequestID: requestid.From(ctx), Caller: request.Caller, State: cloud.UpkeepRunning}
	if earlier, err := db.One[db.Upkeep](s.db.Read(ctx).Where("request_id = ?", u.RequestID), nil); err != nil || earlier.ID != 0 {
		return earlier.UUID, err
	}
	d, err := s.draft(ctx, request.Terms)
	if err != nil {
		return "", err
	} else if refusal := d.refusal(); refusal != "" {
		return "", fault.New(fault.Conflict, "%s", refusal)
	}
	var op db.Operation
	err = s.db.Tx(ctx, func(tx *gorm.DB) (err error) {
		u.ID, u.Terms = 0, d.terms
		if err := cmp.Or(s.requireFree(tx, 0, d.hosts()), tx.Create(&u).Error); err != nil {
			return err
		}
		for i := range d.turns {
			d.turns[i].UpkeepID = u.ID
		}
		op, err = s.begin(tx, &u, request.Caller, stint{})
		return errors.Join(err, tx.CreateInBatches(d.turns, insertBatch).Error, insertTrips(tx, u.ID, d.trips))
	})
	if err == nil {
		s.runner.Launch(op)
	}
	return u.UUID, err
}

// Plan is Start with nothing stored, and with estimates of as many moves as the agents can give in time.
func (s *Service) Plan(ctx context.Context, request wire.UpkeepRequest) (wire.UpkeepPlan, error) {
	d, err := s.draft(ctx, request.Terms)
	if err != nil {
		return wire.UpkeepPlan{}, err
	}
	plan := wire.UpkeepPlan{Hosts: d.hosts(), Refusal: d.refusal(), Terms: d.terms, Trips: make([]wire.PlannedTrip, len(d.trips))}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Bus.ResponseTimeout.Duration/3)
	defer cancel()
	var estimates errgroup.Group
	estimates.SetLimit(askedAtOnce)
	for i, t := range d.trips {
		told := &plan.Trips[i]
		*told = wire.PlannedTrip{Host: t.Host, ServerID: t.ServerID, Name: t.Name, Source: t.Source, Destination: t.Destination, Running: t.Running, Problem: t.Problem}
		if t.Phase == cloud.TripPlanned {
			estimates.Go(func() error {
				told.Bytes, told.Off, _ = s.moves.Estimate(ctx, d.servers[t.ServerID], t.Destination)
				return nil
			})
		}
	}
	return plan, estimates.Wait()
}

// refusal lets a drain begin without the servers that nothing could move. A maintenance would only stop at them.
func (d *draft) refusal() string {
	var reasons []string
	for _, trip := range d.trips {
		if trip.Phase == cloud.TripBlocked && !d.terms.Partial && (d.unplaced[trip.ServerID] || d.terms.Kind == cloud.Maintain) {
			reasons = append(reasons, fmt.Sprintf("%s on %s: %s", trip.Name, trip.Source, trip.Problem))
		}
	}
	if len(reasons) == 0 {
		return ""
	}
	return "Nothing was moved, since not every server can be; --partial goes on without these.\n" + some(reasons, "\n")
}

func some(items []string, separator string) string {
	const most = 10
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}

// requireFree makes admissions take turns by the fleet's one row, since a machine without an agent has none of its own.
func (s *Service) requireFree(tx *gorm.DB, except int64, names []string) error {
	if _, err := db.All[db.FleetCounter](db.Locked(tx)); err != nil {
		return err
	}
	return db.RequireNoUpkeep(tx.Where("upkeep_id <> ?", except), names...)
}

func (s *Service) draft(ctx context.Context, terms cloud.UpkeepTerms) (*draft, error) {
	d, names := &draft{terms: terms}, []string{terms.Target}
	err := pinScripts(s.db.Read(ctx), &d.terms)
	if err == nil && terms.Kind == cloud.Maintain {
		names, d.terms.LeftOut, err = s.match(ctx, terms)
	} else if err == nil {
		_, err = hosts.Get(s.db.Read(ctx), terms.Target)
	}
	if err != nil {
		return nil, err
	}
	known, err := hosts.Some(s.db.Read(ctx), names...)
	if err := cmp.Or(err, db.RequireNoUpkeep(s.db.Read(ctx), names...)); err != nil {
		return nil, err
	}
	byName := map[string]hosts.Host{}
	for _, host := range known {
		if byName[host.Name] = host; !host.Up() && (terms.Kind != cloud.Restore || terms.Return) {
			return nil, fault.New(fault.Conflict, "Host %s is down. Start its agent or, if it is dead, see `ferry server evacuate --help` and `ferry host remove --help`.", host.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(byName[a].Servers, byName[b].Servers), cmp.Compare(byName[a].Used.RAMMiB, byName[b].Used.RAMMiB), natural.Compare(a, b))
	})
	for i, name := range names {
		host, hasAgent := byName[name]
		d.turns = append(d.turns, db.Turn{Host: name, Position: i, Phase: cloud.TurnWaiting, HasAgent: hasAgent, StaysDisabled: staysDisabled(host.Host, terms.Kind)})
	}
	if terms.Kind == cloud.Restore {
		d.itinerary, err = s.planReturn(ctx, d.terms, nil)
	} else {
		d.itinerary, err = s.planDrain(ctx, d.terms, d.turns, nil, nil)
	}
	return d, err
}
