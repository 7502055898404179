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
	// reloadAge is how often every host is read again, in case the database was changed outside Ferry.
	reloadAge = 10 * time.Minute
	// maxReread is the number of changed hosts beyond which it is cheaper to read every host.
	maxReread = 5000
)

// view keeps a fleet as current as the database, by reading only the hosts that have changed.
type view struct {
	db       *db.DB
	pipeline *pipeline.Pipeline
	// begun counts the refreshes that have begun.
	begun atomic.Int64

	// lock guards the fields below. It is a channel because a wait for a mutex cannot be cancelled.
	lock chan struct{}
	// latest is the number of the refresh that gave fleet.
	latest   int64
	fleet    *pipeline.Fleet
	loadedAt time.Time
	feed     hostdb.Feed
	// stale holds the hosts to read again. It is kept when a refresh fails, so the next one reads them.
	stale map[string]bool
	// silent and busy change without a call to hostdb.NoteChange, so every refresh queries them. Both are
	// small.
	silent map[string]bool
	busy   map[string]int64
}

func newView(database *db.DB, p *pipeline.Pipeline) *view {
	return &view{db: database, pipeline: p, lock: make(chan struct{}, 1), stale: map[string]bool{}}
}

// current returns a fleet that includes every change committed before the call. The hosts in reread are read
// again even if no change was noted for them. Calls that wait at the same time share one refresh.
func (v *view) current(ctx context.Context, reread ...string) (*pipeline.Fleet, error) {
	arrived := v.begun.Load()
	select {
	case v.lock <- struct{}{}:
		defer func() { <-v.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if v.latest > arrived && len(reread) == 0 {
		return v.fleet, nil
	}
	v.mark(reread)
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
	changed, complete, err := v.feed.Next(read)
	if err != nil {
		return err
	}
	v.mark(changed)
	if !complete {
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
	v.fleet = v.fleet.Without(slices.Collect(maps.Keys(gone))...).With(v.toPipelineHosts(rows)...)
	return nil
}

func (v *view) reload(ctx context.Context) (err error) {
	v.loadedAt = time.Time{} // If this reload fails, the next refresh must reload too.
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
	v.fleet, v.loadedAt = v.pipeline.NewFleet(v.toPipelineHosts(rows)), time.Now()
	return nil
}

// toPipelineHosts converts rows to the pipeline's hosts, and adds those without a heartbeat to v.silent.
func (v *view) toPipelineHosts(rows []hostRow) []pipeline.Host {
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

// withTraits adds to a host's offers the traits that it reports, and those that operators have given it or
// its aggregates.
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
