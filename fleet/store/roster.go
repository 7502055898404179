package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
)

// These statuses say whether a minion can be given a job now.
const (
	Online     = "online"
	Offline    = "offline"
	MasterDown = "master_down"
)

// Minion is an accepted key, with all that is known of its host. A master stores it as JSON.
type Minion struct {
	target.Minion
	Cluster     string     `json:"cluster"`
	Fingerprint string     `json:"fingerprint"`
	Status      string     `json:"-"`
	Conflict    string     `json:"-"`
	SeenAt      *time.Time `json:"-"`
}

// ScriptVersion names the content of one version of a script.
type ScriptVersion struct {
	Name    string `json:"name"`
	Version int64  `json:"version"`
	Digest  string `json:"digest"`
}

// Roster lists the minions and the scripts. A job's target and script are looked up in it.
type Roster struct {
	Revision int64 `json:"revision"`
	// Minions are sorted by name, and Scripts by name and version.
	Minions []Minion        `json:"minions"`
	Scripts []ScriptVersion `json:"scripts"`
	// unenrolled lists the hypervisors that have no entry in Minions.
	unenrolled []Unreachable
}

// Find returns the minion of a name, or nil.
func (r *Roster) Find(name string) *Minion {
	at, found := slices.BinarySearchFunc(r.Minions, name, func(m Minion, name string) int {
		return strings.Compare(m.Name, name)
	})
	if !found {
		return nil
	}
	return &r.Minions[at]
}

// Roster reads the roster of one cluster, or of all if that is "".
func (s *Store) Roster(ctx context.Context, cluster string) (Roster, error) {
	if s.localRoster != nil {
		return s.localRoster(), nil
	}
	read := func() *gorm.DB { return s.db.Read(ctx) }
	// The revision is read first, so that a change which commits during the other reads causes another reload.
	now, err := readCounters(read())
	if err != nil {
		return Roster{}, err
	}
	minions, minionsErr := s.readMinions(ctx, read().Where(&fleetdb.Key{Cluster: cluster}))
	scripts, scriptsErr := db.All[ScriptVersion](read().Model(&fleetdb.Script{}).Order("name, version"))
	roster := Roster{Revision: now.Roster, Scripts: scripts, Minions: minions}
	return roster, cmp.Or(minionsErr, scriptsErr, s.addZonesAndAggregates(ctx, &roster),
		s.addRefusedKeys(ctx, &roster), s.addPillar(ctx, &roster))
}

// MinionsNamed reads only the minions that have the given names, and leaves out their zones, aggregates and
// pillar.
func (s *Store) MinionsNamed(ctx context.Context, names []string) ([]Minion, error) {
	if s.localRoster != nil {
		return slices.DeleteFunc(slices.Clone(s.localRoster().Minions), func(m Minion) bool {
			return !slices.Contains(names, m.Name)
		}), nil
	}
	return s.readMinions(ctx, s.db.Read(ctx).Where("name IN ?", names))
}

func (s *Store) readMinions(ctx context.Context, query *gorm.DB) ([]Minion, error) {
	keys, keysErr := db.All[fleetdb.Key](query.Where(&fleetdb.Key{State: execution.KeyAccepted}).Order("name"))
	masters, mastersErr := s.Masters(ctx)
	minions := make([]Minion, len(keys))
	for i, key := range keys {
		status := Offline
		if !slices.ContainsFunc(masters, func(m fleetdb.Master) bool { return m.Cluster == key.Cluster && m.Alive }) {
			status = MasterDown
		} else if key.Connected {
			status = Online
		}
		minions[i] = Minion{
			Minion:  target.Minion{Name: key.Name, Labels: key.Labels, Grains: key.Grains},
			Cluster: key.Cluster, Fingerprint: key.Fingerprint, Status: status, Conflict: key.Conflict, SeenAt: key.SeenAt,
		}
	}
	return minions, cmp.Or(keysErr, mastersErr)
}

// addZonesAndAggregates gives each minion the zone and the aggregates of the host that has its name. It adds
// the hosts that have no minion to roster.unenrolled.
func (s *Store) addZonesAndAggregates(ctx context.Context, roster *Roster) error {
	type place struct{ Host, Zone, Aggregate string }
	places, err := db.All[place](s.db.Read(ctx).Table("hosts").
		Select("hosts.name AS host, hosts.zone, COALESCE(aggregates.name, '') AS aggregate").
		Joins("LEFT JOIN aggregate_hosts ON aggregate_hosts.host = hosts.name").
		Joins("LEFT JOIN aggregates ON aggregates.id = aggregate_hosts.aggregate_id").Order("hosts.name, aggregates.name"))
	for _, p := range places {
		var m *target.Minion
		if minion := roster.Find(p.Host); minion != nil {
			m = &minion.Minion
		} else {
			n := len(roster.unenrolled)
			if n == 0 || roster.unenrolled[n-1].Name != p.Host {
				roster.unenrolled = append(roster.unenrolled, Unreachable{Minion: target.Minion{Name: p.Host}})
			}
			m = &roster.unenrolled[len(roster.unenrolled)-1].Minion
		}
		m.Zone = cmp.Or(p.Zone, s.defaultZone)
		if p.Aggregate != "" {
			m.Aggregates = append(m.Aggregates, p.Aggregate)
		}
	}
	return err
}

// Minions lists the minions that a target matches.
func (s *Store) Minions(ctx context.Context, kind target.Kind, expression string) ([]Minion, error) {
	roster, err := s.Roster(ctx, "")
	if err != nil {
		return nil, err
	}
	minions, _, err := roster.match(kind, expression)
	return minions, err
}

func (r *Roster) match(kind target.Kind, expression string) (matched []Minion, skipped []string, err error) {
	t, err := target.Parse(cmp.Or(kind, target.Glob), expression)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range t.Named {
		if r.Find(name) == nil {
			return nil, nil, fault.New(fault.Invalid, "No minion with an accepted key is named %.200q; see `ferry key list`.",
				name)
		}
	}
	// An unknown grain is refused, because under `not` a misspelt one would match every minion.
	for _, key := range t.Grains {
		hasGrain := func(m Minion) bool {
			_, has := m.Grain(key)
			return has
		}
		if len(r.Minions) > 0 && !slices.ContainsFunc(r.Minions, hasGrain) {
			return nil, nil, fault.New(fault.Invalid, "No minion has the grain %.200q; see `ferry run '*' grains.items`.",
				key)
		}
	}
	for i := range r.Minions {
		if t.Matches(&r.Minions[i].Minion) {
			matched = append(matched, r.Minions[i])
		}
	}
	for _, host := range r.unenrolled {
		if t.Matches(&host.Minion) {
			skipped = append(skipped, host.Name)
		}
	}
	return matched, skipped, nil
}

// RosterRevision is the revision that Roster would now return.
func (s *Store) RosterRevision(ctx context.Context) (int64, error) {
	now, err := readCounters(s.db.Read(ctx))
	return now.Roster, err
}
