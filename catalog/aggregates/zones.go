package aggregates

import (
	"cmp"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/fault"
)

func lockHost(tx *gorm.DB, name string) (hostdb.Host, error) {
	return db.One[hostdb.Host](db.Locked(tx).Where("name = ?", name),
		fault.New(fault.NotFound, "Compute host %s could not be found.", name))
}

// updateZone stores the zone that a host's aggregates now name. It refuses to change the zone of a host that
// has claims, so that no server changes zone. The ledger locks the same host row, so no claim can be added
// between the check and the change.
func (c *Catalog) updateZone(tx *gorm.DB, name string) error {
	host, err := lockHost(tx, name)
	if err != nil {
		return err
	}
	ofHost := tx.Where("id IN (SELECT aggregate_id FROM aggregate_hosts WHERE host = ?)", name)
	memberships, err := db.All[catalogdb.Aggregate](ofHost.Order("id"))
	if err != nil {
		return err
	}
	var zone string
	for _, a := range memberships {
		named := a.Metadata[ZoneKey]
		if zone != "" && named != "" && named != zone {
			return fault.New(fault.Conflict, "Host %s cannot be in both zone %s and zone %s.", name, zone, named)
		}
		zone = cmp.Or(zone, named)
	}
	from, to := host.ZoneOr(c.defaultZone), cmp.Or(zone, c.defaultZone)
	if from != to {
		occupied, err := db.Exists[ledger.Claim](tx.Where("host = ?", name))
		if err != nil {
			return err
		}
		if occupied {
			return fault.New(fault.Conflict,
				"Host %s has servers in zone %s, so it cannot move to zone %s. Migrate them away first.", name, from, to)
		}
	}
	host.Zone = zone
	return errors.Join(db.Update(tx, &host, "zone"), hostdb.NoteChange(tx, name))
}
