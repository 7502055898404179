package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud/execution"
)

// Unreachable is a machine that has no accepted key.
type Unreachable struct {
	target.Minion
	// Key is the state of the machine's key, or "" if no minion has presented a key under its name.
	Key execution.KeyState
}

// Reach is every machine that a target matches, whether or not a job can be sent to it.
type Reach struct {
	Minions []Minion
	// Hosts are the matching hypervisors that have no accepted key. Others are the matching machines that have
	// no accepted key and are not hypervisors.
	Hosts, Others []Unreachable
	// Unknown names the hypervisors that have never reported their grains, if the target asks about grains.
	Unknown []string
}

// Reach lists the machines that a target matches, including those that have no accepted key.
func (s *Store) Reach(ctx context.Context, kind target.Kind, expression string) (reach Reach, err error) {
	roster, err := s.Roster(ctx, "")
	t, parseErr := target.Parse(cmp.Or(kind, target.Glob), expression)
	keys, keysErr := db.All[fleetdb.Key](s.db.Read(ctx).
		Where("state <> ? AND name NOT IN (SELECT name FROM hosts)", execution.KeyAccepted).Order("name, state DESC"))
	if err := cmp.Or(err, parseErr, keysErr); err != nil {
		return reach, err
	}
	for _, host := range roster.unenrolled {
		if t.Matches(&host.Minion) {
			reach.Hosts = append(reach.Hosts, host)
		} else if t.Uses(target.Grain) && len(host.Grains) == 0 {
			reach.Unknown = append(reach.Unknown, host.Name)
		}
	}
	for _, key := range slices.CompactFunc(keys, func(a, b fleetdb.Key) bool { return a.Name == b.Name }) {
		machine := Unreachable{target.Minion{Name: key.Name, Labels: key.Labels, Grains: key.Grains}, key.State}
		if roster.Find(key.Name) == nil && t.Matches(&machine.Minion) {
			reach.Others = append(reach.Others, machine)
		}
	}
	reach.Minions, _, err = roster.match(kind, expression)
	return reach, err
}

// addRefusedKeys lets a target find a host by the labels and grains that it had before its key was rejected.
func (s *Store) addRefusedKeys(ctx context.Context, roster *Roster) error {
	if len(roster.unenrolled) == 0 {
		return nil
	}
	keys, err := db.All[fleetdb.Key](s.db.Read(ctx).
		Where("state <> ? AND name IN (SELECT name FROM hosts)", execution.KeyAccepted).Order("state"))
	byName := map[string]fleetdb.Key{}
	for _, key := range keys { // A rejected key sorts last and wins, because only it can have been a minion.
		byName[key.Name] = key
	}
	for i := range roster.unenrolled {
		host := &roster.unenrolled[i]
		key := byName[host.Name]
		host.Key, host.Labels, host.Grains = key.State, key.Labels, key.Grains
	}
	return err
}
