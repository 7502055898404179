package master

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/store"
)

// localDatabase is the master's own SQLite database. It keeps the local jobs, which are those that came
// through the master's Unix socket. It has the cloud's schema, so the same rules and the same dispatcher
// serve both.
const localDatabase = "local.db"

// restoreLocal resumes the local jobs, if there have ever been any.
func (m *master) restoreLocal() error {
	if _, err := os.Stat(m.path(localDatabase)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := m.localStore()
	return err
}

func (m *master) localStore() (*store.Store, error) {
	m.opening.Lock()
	defer m.opening.Unlock()
	if err := m.alive.Err(); err != nil {
		return nil, err
	}
	if d := m.local.Load(); d != nil {
		return d.store, nil
	}
	database, err := db.Open(m.alive, "sqlite://"+m.path(localDatabase))
	if err != nil {
		return nil, err
	}
	if _, err := schema.Migrate(m.alive, database); err != nil {
		return nil, errors.Join(err, database.Close())
	}
	d := newDispatcher(m, store.NewLocal(database, m.cfg, m.liveRoster), true)
	m.localDB = database
	m.local.Store(d)
	m.running.Go(func() { _ = d.run(m.alive) })
	return d.store, nil
}

// liveRoster returns the roster, with each minion's status and grains taken from its present connection.
func (m *master) liveRoster() store.Roster {
	m.mu.Lock()
	defer m.mu.Unlock()
	roster := store.Roster{Minions: slices.Clone(m.roster.Minions), Scripts: m.roster.Scripts}
	for i := range roster.Minions {
		minion := &roster.Minions[i]
		minion.Status = store.Offline
		l := m.links[minion.Name]
		if l != nil && l.grains != nil {
			minion.Status, minion.Grains = store.Online, l.grains
		}
	}
	return roster
}

func (m *master) recordLocal(ctx context.Context, central *store.Store) error {
	if local := m.local.Load(); local != nil {
		return local.store.CopyJobsTo(ctx, central)
	}
	return nil
}
