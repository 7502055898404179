// Package store keeps the fleet's keys, scripts, pillar, jobs and events, and the rules for changing
// them. The API, the conductors and the masters share it. Not for import by other programs.
package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
)

// Store is the fleet's part of a database.
type Store struct {
	db          *db.DB
	cfg         config.Fleet
	defaultZone string
	// localRoster is set for a master's own database, which holds nothing but jobs.
	localRoster func() Roster
	notifier    notifier

	mu         sync.Mutex
	queue      []*batchedWrite
	committing bool
}

// New returns the store in the cloud's database. Until Attach is called, it learns of other processes'
// changes only by polling.
func New(database *db.DB, cfg config.Config) *Store {
	return &Store{
		db:          database,
		cfg:         cfg.Fleet,
		defaultZone: cfg.Scheduler.DefaultZone,
		notifier:    notifier{db: database, next: make(chan struct{})},
	}
}

// NewLocal returns the store of the jobs that a master takes through its socket.
func NewLocal(database *db.DB, cfg config.Config, roster func() Roster) *Store {
	s := New(database, cfg)
	s.localRoster = roster
	return s
}

// counters is the row of fleet_counters, with the database's clock.
type counters struct{ Revision, Roster, Now int64 }

var errNoCounters = errors.New("the table fleet_counters has lost its row")

func readCounters(query *gorm.DB) (counters, error) {
	return db.One[counters](query.Table("fleet_counters").Select("revision, roster, "+db.Clock(query)+" AS now"),
		errNoCounters)
}

// change is a write transaction. It holds the lock on the row of fleet_counters, so only one runs at a time.
type change struct {
	tx *gorm.DB
	counters
	events []fleetdb.Event
	// jobs caches the jobs read so far. jobsToAdvance has the ids of the jobs in which a target has ended.
	jobs          map[string]*fleetdb.Job
	jobsToAdvance map[string]bool
	updates       map[int64]targetUpdate
	// clusters lists the clusters whose masters have something new to do.
	clusters map[string]bool
}

func (s *Store) write(ctx context.Context, fn func(*change) error) error {
	var c *change
	err := s.db.Tx(ctx, func(tx *gorm.DB) (err error) {
		c = &change{
			tx:            tx,
			jobs:          map[string]*fleetdb.Job{},
			jobsToAdvance: map[string]bool{},
			updates:       map[int64]targetUpdate{},
			clusters:      map[string]bool{},
		}
		c.counters, err = readCounters(db.Locked(tx))
		if err != nil {
			return err
		}
		c.Revision++
		if err := fn(c); err != nil {
			return err
		}
		return c.close()
	})
	if err == nil {
		s.notifier.notify(c.clusters)
	}
	return err
}

func (c *change) close() error {
	for _, update := range c.updates {
		if err := cmp.Or(c.writeClaims(update), c.writeResults(update)); err != nil {
			return err
		}
	}
	for id := range c.jobsToAdvance {
		if err := c.advanceJob(id); err != nil {
			return err
		}
	}
	if err := insertAll(c.tx, c.events); err != nil {
		return err
	}
	return db.Update(c.tx, &fleetdb.Counter{ID: 1, Revision: c.Revision, Roster: c.Roster}, "revision", "roster")
}

// insertAll is gorm's CreateInBatches without its savepoint. Batches are smaller on SQLite, whose driver
// takes quadratic time to bind a statement's values.
func insertAll[Row any](tx *gorm.DB, rows []Row) error {
	size := 200
	if tx.Name() == "sqlite" {
		size = 25
	}
	for batch := range slices.Chunk(rows, size) {
		if err := tx.Session(&gorm.Session{}).Create(&batch).Error; err != nil {
			return err
		}
	}
	return nil
}

// changeRoster makes every master read the keys, labels, pillar and scripts again.
func (c *change) changeRoster() error {
	c.Roster = c.Revision
	masters, err := db.All[fleetdb.Master](c.tx)
	for _, master := range masters {
		c.clusters[master.Cluster] = true
	}
	return err
}

// announce publishes an event. Its tag is the parts joined by slashes.
func (c *change) announce(user, detail string, parts ...string) {
	c.events = append(c.events, fleetdb.Event{
		Tag: strings.Join(parts, "/"), UserName: user, Detail: detail, CreatedAt: db.Now(),
	})
}

// record audits and announces somebody's change to a key, a minion, a script or the pillar.
func (c *change) record(by cloud.Caller, kind, name, verb, detail string) error {
	c.announce(by.UserName, detail, kind, name, verb)
	return audit.Record(c.tx, by, kind+"."+verb, name, detail)
}
