package store

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const (
	maxPillarTarget = 4 << 10
	maxPillarValue  = 16 << 10
)

// Pillar lists the entries in the order in which they apply.
func (s *Store) Pillar(ctx context.Context) ([]fleetdb.Pillar, error) {
	return db.All[fleetdb.Pillar](s.db.Read(ctx).Order("id"))
}

// SetPillar gives a value to the minions of a compound target. It overrides any value that was set earlier
// for the same key.
func (s *Store) SetPillar(ctx context.Context, by cloud.Caller, entry fleetdb.Pillar) error {
	t, err := target.Parse(target.Compound, entry.Target)
	err = cmp.Or(err,
		cloud.CheckText("the target", entry.Target, maxPillarTarget),
		checkKey("a pillar key", entry.Name),
		cloud.CheckText("the value", entry.Value, maxPillarValue))
	if err != nil {
		return err
	}
	if t.Uses(target.Grain) || t.Uses(target.Pillar) {
		return fault.New(
			fault.Invalid,
			"Pillar cannot be given by grains, which any minion can claim, or by pillar. Use names, labels, zones or aggregates.",
		)
	}
	return s.write(ctx, func(c *change) error {
		row := fleetdb.Pillar{Target: entry.Target, Name: entry.Name, Value: entry.Value}
		return cmp.Or(c.tx.Where("target = ? AND name = ?", row.Target, row.Name).Delete(&fleetdb.Pillar{}).Error,
			c.tx.Create(&row).Error, c.changeRoster(), c.record(by, "pillar", row.Name, "set", "for "+row.Target))
	})
}

// UnsetPillar removes what SetPillar set for the same target and key.
func (s *Store) UnsetPillar(ctx context.Context, by cloud.Caller, expression, name string) error {
	return s.write(ctx, func(c *change) error {
		entry, err := db.One[fleetdb.Pillar](c.tx.Where("target = ? AND name = ?", expression, name),
			fault.New(fault.NotFound, "No pillar key %.200q is set for the target %.200q; see `ferry pillar list`.",
				name, expression))
		if err != nil {
			return err
		}
		return cmp.Or(c.tx.Delete(&entry).Error, c.changeRoster(), c.record(by, "pillar", name, "unset", "for "+expression))
	})
}

func (s *Store) addPillar(ctx context.Context, roster *Roster) error {
	var machines []*target.Minion
	for i := range roster.Minions {
		machines = append(machines, &roster.Minions[i].Minion)
	}
	for i := range roster.unenrolled {
		machines = append(machines, &roster.unenrolled[i].Minion)
	}
	entries, err := s.Pillar(ctx)
	for _, entry := range entries {
		t, err := target.Parse(target.Compound, entry.Target)
		if err != nil {
			return err
		}
		for _, m := range machines {
			if t.Matches(m) {
				if m.Pillar == nil {
					m.Pillar = map[string]string{}
				}
				m.Pillar[entry.Name] = entry.Value
			}
		}
	}
	return err
}
