package store

import (
	"context"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/fault"
)

// MasterLease is how long a master counts as up after it has last renewed its lease.
const MasterLease = 10 * time.Second

func masters(query *gorm.DB) *gorm.DB {
	return query.Model(&fleetdb.Master{}).Select("*, alive_until > " + db.Clock(query) + " AS alive")
}

// Masters lists the master of each cluster.
func (s *Store) Masters(ctx context.Context) ([]fleetdb.Master, error) {
	return db.All[fleetdb.Master](masters(s.db.Read(ctx)).Order("cluster"))
}

// RenewLease takes or renews a master's lease on its cluster. It fails if another master of that cluster is up.
func (s *Store) RenewLease(ctx context.Context, cluster, fingerprint string, lease time.Duration) error {
	return s.db.Tx(ctx, func(tx *gorm.DB) error {
		now, err := readCounters(db.Locked(tx))
		if err != nil {
			return err
		}
		holder, err := db.One[fleetdb.Master](masters(tx).Where("cluster = ?", cluster), nil)
		if err != nil {
			return err
		}
		if holder.Alive && holder.Fingerprint != fingerprint {
			return fault.New(fault.Conflict,
				"cluster %s already has a master, with the key %s: stop that one, or set fleet.cluster",
				cluster, holder.Fingerprint)
		}
		master := fleetdb.Master{Cluster: cluster, Fingerprint: fingerprint, AliveUntil: now.Now + lease.Milliseconds()}
		return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&master).Error
	})
}

// Disconnect shows all of a cluster's minions as offline, as they are when its master starts.
func (s *Store) Disconnect(ctx context.Context, cluster string) error {
	return s.write(ctx, func(c *change) error {
		c.announce("", "", "master", cluster, "start")
		return c.tx.Model(&fleetdb.Key{}).Where("cluster = ? AND connected", cluster).Update("connected", false).Error
	})
}

// Presence says that a minion has connected, with its grains, or that it has disconnected.
type Presence struct {
	Name, Fingerprint, Address string
	Connected                  bool
	Grains                     map[string]string
}

// SetPresence records which minions have connected and disconnected.
func (s *Store) SetPresence(ctx context.Context, changes []Presence) error {
	return s.write(ctx, func(c *change) error {
		for _, p := range changes {
			key := fleetdb.Key{
				Name:        p.Name,
				Fingerprint: p.Fingerprint,
				Address:     p.Address,
				Connected:   p.Connected,
				Grains:      p.Grains,
				SeenAt:      new(db.Now()),
			}
			verb, columns := "lost", []string{"connected", "seen_at"}
			if p.Connected {
				verb, columns = "start", append(columns, "address", "grains")
			}
			if err := c.tx.Model(&key).Select(columns).Updates(&key).Error; err != nil {
				return err
			}
			c.announce("", p.Address, "minion", p.Name, verb)
		}
		return nil
	})
}

// ReportClone records that a second machine has a minion's key. The record stays until that key is deleted or
// accepted again.
func (s *Store) ReportClone(ctx context.Context, name, fingerprint, conflict string) error {
	return s.writeBatched(ctx, func(c *change) error {
		result := c.tx.Model(&fleetdb.Key{Name: name, Fingerprint: fingerprint}).
			Where("conflict = ''").Update("conflict", conflict)
		if result.Error != nil || result.RowsAffected == 0 {
			return result.Error
		}
		return c.record(asMinion(name), "key", name, "clone", conflict)
	})
}
