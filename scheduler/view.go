package scheduler

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/scheduler/pipeline"
)

const (
	// reloadAge is the safety net for a change that was made behind Ferry's back.
	reloadAge = 10 * time.Minute
	// Past maxReread changed hosts it is cheaper to read them all.
	maxReread = 5000
)

// view keeps a fleet as current as the database, by reading only the hosts that have changed.
type view struct {
	db       *db.DB
	pipeline *pipeline.Pipeline
	// begun counts the refreshes that have begun.
	begun atomic.Int64

	// turn guards the rest. Unlike a mutex, it can be waited for with a deadline.
	turn chan struct{}
	// latest is the number of the refresh that gave fleet.
	latest   int64
	fleet    *pipeline.Fleet
	loadedAt time.Time
	feed     hostdb.Feed
	// stale holds the hosts to read again. It outlasts a refresh that fails.
	stale map[string]bool
	// No transaction marks these as they change, so each refresh asks for them; they are few.
	silent map[string]bool
	busy   map[string]int64
}

func newView(database *db.DB, p *pipeline.Pipeline) *view {
	return &view{db: database, pipeline: p, turn: make(chan struct{}, 1), stale: map[string]bool{}}
}

// current returns a fleet that has every change committed before the call, with the suspect hosts
// read afresh. Calls that wait together share one refresh.
func (v *view) current(ctx context.Context, suspect ...string) (*pipeline.Fleet, error) {
	arrived := v.begun.Load()
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if v.latest > arrived && len(suspect) == 0 {
		return v.fleet, nil
	}
	v.mark(suspect)
	number := v.begun.Add(1)
	if err := v.refresh(ctx); err != nil {
		return nil, err
	}
	v.latest = number
	clear(v.stale)
	return v.fleet, nil
}

func (v *view) mark(names []string) {
	for _, name := range names {
		v.stale[name] = true
	}
}

func (v *view) refresh(ctx context.Context) error {
	if time.Since(v.loadedAt) > reloadAge {
		return v.reload(ctx)
	}
	read := v.db.Read(ctx)
	changed, whole, err := v.feed.Next(read)
	if err != nil {
		return err
	}
	if v.mark(changed); !whole {
		return v.reload(ctx)
	}
	silent, err := silentHosts(read)
	if err != nil {
		return err
	}
	busy, err := busyHosts(read)
	if err != nil {
		return err
	}
	v.mark(differing(v.silent, silent))
	v.mark(differing(v.busy, busy))
	v.busy = busy
	switch {
	case len(v.stale) == 0:
		return nil
	case len(v.stale) > maxReread:
		return v.reload(ctx)
	}
	names := slices.Collect(maps.Keys(v.stale))
	rows, err := readSome(read, names)
	if err != nil {
		return err
	}
	gone := maps.Clone(v.stale)
	for _, name := range names {
		delete(v.silent, name)
	}
	for _, row := range rows {
		delete(gone, row.Name)
	}
	v.fleet = v.fleet.Without(slices.Collect(maps.Keys(gone))...).With(v.adopt(rows)...)
	return nil
}

func (v *view) reload(ctx context.Context) (err error) {
	v.loadedAt = time.Time{} // if this fails, the next refresh starts afresh too
	read := v.db.Read(ctx)
	if err := v.feed.Restart(read); err != nil {
		return err
	}
	v.busy, err = busyHosts(read)
	if err != nil {
		return err
	}
	rows, err := readAll(ctx, v.db)
	if err != nil {
		return err
	}
	v.silent = map[string]bool{}
	v.fleet, v.loadedAt = v.pipeline.NewFleet(v.adopt(rows)), time.Now()
	return nil
}

// adopt turns rows into the pipeline's hosts, and notes which were read as silent.
func (v *view) adopt(rows []hostRow) []pipeline.Host {
	hosts := make([]pipeline.Host, len(rows))
	for i, row := range rows {
		if !row.Alive {
			v.silent[row.Name] = true
		}
		row.Facts.Offers = withTraits(row)
		hosts[i] = pipeline.Host{
			Name: row.Name, Zone: row.Zone, Up: row.Up(), Enabled: !row.Disabled, Total: row.Total, Used: row.Used,
			Instances: row.Servers, IOOps: v.busy[row.Name], Facts: row.Facts, Aggregates: row.aggregates,
		}
	}
	return hosts
}

// withTraits adds to a host's offers the traits that it reports, and those that operators have given it or its aggregates.
func withTraits(row hostRow) []hosttrait.Trait {
	traits := row.AllTraits()
	for _, a := range row.aggregates {
		traits = append(traits, hostfacts.RequiredTraits(a.Metadata)...)
	}
	return hosttrait.Set(append(hosttrait.Placement.All(traits), row.Facts.Offers...))
}

// differing lists the keys under which two maps differ. Neither holds a zero value.
func differing[V comparable](before, after map[string]V) (keys []string) {
	for _, side := range []map[string]V{before, after} {
		for key := range side {
			if before[key] != after[key] {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
