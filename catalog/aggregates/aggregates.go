// Package aggregates stores host aggregates, which also decide each host's availability zone. Not for import
// by other programs.
package aggregates

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// ZoneKey is the metadata key that puts an aggregate's hosts in a zone.
const ZoneKey = cloud.ZoneKey

// Aggregate is an aggregate and its hosts.
type Aggregate struct {
	catalogdb.Aggregate
	Hosts []string
}

// Catalog holds aggregates.
type Catalog struct {
	db          *db.DB
	defaultZone string
}

// New returns the catalogue.
func New(database *db.DB, defaultZone string) *Catalog { return &Catalog{database, defaultZone} }

func nameTaken(name string) error {
	return fault.New(fault.Conflict, "Aggregate %s already exists.", name)
}

// Create adds an aggregate. If zone is not nil, the aggregate's hosts will be in that zone.
func (c *Catalog) Create(ctx context.Context, name string, zone *string) (Aggregate, error) {
	a := catalogdb.Aggregate{UUID: uuid.NewString(), Name: name}
	err := cmp.Or(cloud.CheckName("name", name), applyMetadata(&a, map[string]*string{ZoneKey: zone}))
	if err != nil {
		return Aggregate{}, err
	}
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		a.ID = 0
		return db.Insert(tx, &a, nameTaken(name))
	})
	return Aggregate{Aggregate: a}, err
}

// applyMetadata sets keys, and removes those whose value is nil.
func applyMetadata(a *catalogdb.Aggregate, changes map[string]*string) error {
	if a.Metadata == nil {
		a.Metadata = map[string]string{}
	}
	for key, value := range changes {
		if value == nil {
			delete(a.Metadata, key)
			continue
		}
		if cloud.IsSetting(key) {
			if _, err := cloud.ParseSetting(key, *value); err != nil {
				return err
			}
		}
		a.Metadata[key] = *value
	}
	if zone, inZone := a.Metadata[ZoneKey]; inZone {
		if strings.Contains(zone, ":") {
			return fault.New(fault.Invalid, "availability_zone must not hold a colon")
		}
		if err := cloud.CheckName(ZoneKey, zone); err != nil {
			return err
		}
	}
	return cloud.CheckPairs("metadata", a.Metadata)
}

// List returns every aggregate.
func (c *Catalog) List(ctx context.Context) ([]Aggregate, error) {
	rows, err := db.All[catalogdb.Aggregate](c.db.Read(ctx).Order("id"))
	if err != nil {
		return nil, err
	}
	members, err := db.All[catalogdb.AggregateHost](c.db.Read(ctx).Order("host"))
	hosts := map[int64][]string{}
	for _, member := range members {
		hosts[member.AggregateID] = append(hosts[member.AggregateID], member.Host)
	}
	list := make([]Aggregate, len(rows))
	for i, row := range rows {
		list[i] = Aggregate{row, hosts[row.ID]}
	}
	return list, err
}

// Get finds an aggregate by its id.
func (c *Catalog) Get(ctx context.Context, id string) (Aggregate, error) {
	return get(c.db.Read(ctx), c.db.Read(ctx), id)
}

func get(query, tx *gorm.DB, id string) (a Aggregate, err error) {
	number, _ := strconv.ParseInt(id, 10, 64) // no aggregate has id 0
	a.Aggregate, err = db.One[catalogdb.Aggregate](query.Where("id = ?", number),
		fault.New(fault.NotFound, "Aggregate %s could not be found.", id))
	if err == nil {
		err = tx.Model(&catalogdb.AggregateHost{}).Where("aggregate_id = ?", a.ID).
			Order("host").Pluck("host", &a.Hosts).Error
	}
	return a, err
}

// change runs fn on a locked aggregate, then updates the zone of every host that was or is in it.
func (c *Catalog) change(ctx context.Context, id string, fn func(*gorm.DB, *Aggregate) error) (a Aggregate, err error) {
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		a, err = get(db.Locked(tx), tx, id)
		if err != nil {
			return err
		}
		before := slices.Clone(a.Hosts)
		if err := fn(tx, &a); err != nil {
			return err
		}
		for _, host := range slices.Compact(slices.Sorted(slices.Values(append(before, a.Hosts...)))) {
			if err := c.updateZone(tx, host); err != nil {
				return err
			}
		}
		return nil
	})
	return a, err
}

// Update changes an aggregate's metadata, and renames it if name is not nil.
func (c *Catalog) Update(ctx context.Context, id string, name *string, metadata map[string]*string) (Aggregate, error) {
	return c.change(ctx, id, func(tx *gorm.DB, a *Aggregate) error {
		if name != nil {
			a.Name = *name
		}
		if err := cmp.Or(cloud.CheckName("name", a.Name), applyMetadata(&a.Aggregate, metadata)); err != nil {
			return err
		}
		a.ChangedAt = new(db.Now())
		return db.OnDuplicate(db.Update(tx, &a.Aggregate, "name", "metadata", "changed_at"), nameTaken(a.Name))
	})
}

// Delete removes an empty aggregate.
func (c *Catalog) Delete(ctx context.Context, id string) error {
	_, err := c.change(ctx, id, func(tx *gorm.DB, a *Aggregate) error {
		if len(a.Hosts) > 0 {
			return fault.New(fault.Invalid, "Aggregate %s still has hosts; remove them first.", a.Name)
		}
		return tx.Delete(&a.Aggregate).Error
	})
	return err
}

// AddHost puts a host in an aggregate.
func (c *Catalog) AddHost(ctx context.Context, id, host string) (Aggregate, error) {
	return c.change(ctx, id, func(tx *gorm.DB, a *Aggregate) error {
		if _, err := lockHost(tx, host); err != nil {
			return err
		}
		a.Hosts = append(a.Hosts, host)
		return db.Insert(tx, &catalogdb.AggregateHost{AggregateID: a.ID, Host: host},
			fault.New(fault.Conflict, "Aggregate %s already has host %s.", a.Name, host))
	})
}

// RemoveHost takes a host out of an aggregate.
func (c *Catalog) RemoveHost(ctx context.Context, id, host string) (Aggregate, error) {
	return c.change(ctx, id, func(tx *gorm.DB, a *Aggregate) error {
		at := slices.Index(a.Hosts, host)
		if at < 0 {
			return fault.New(fault.NotFound, "Aggregate %s has no host %s.", a.Name, host)
		}
		a.Hosts = slices.Delete(a.Hosts, at, at+1)
		return tx.Delete(&catalogdb.AggregateHost{AggregateID: a.ID, Host: host}).Error
	})
}
