package master

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/durable"
)

const (
	rosterVersion = 1
	// forceReload is higher than any real revision, so asking for it makes reloadRoster read the roster again.
	forceReload = math.MaxInt64
)

// savedRoster is the roster on disk. It lets a master recognise its minions if it starts while the database
// is down.
type savedRoster struct {
	Version int          `json:"version"`
	Cluster string       `json:"cluster"`
	Roster  store.Roster `json:"roster"`
}

func (m *master) path(parts ...string) string {
	return filepath.Join(m.cfg.Master.StatePath, filepath.Join(parts...))
}

func (m *master) restoreRoster() error {
	saved, err := durable.ReadJSON[savedRoster](m.path("roster.json"))
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		m.log.Warn("the master's copy of the roster is lost, so minions must wait for the database", "error", err)
	case saved.Version > rosterVersion:
		return fmt.Errorf("%s has version %d and this release knows only %d: upgrade Ferry",
			m.path("roster.json"), saved.Version, rosterVersion)
	case saved.Cluster == m.cfg.Fleet.Cluster:
		m.roster = &saved.Roster
		m.roster.Revision = -1
	}
	return os.MkdirAll(m.path("scripts"), 0o700)
}

func (m *master) currentRoster() *store.Roster {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.roster
}

// refreshRoster returns once the master knows every change that had been made when it was called.
func (m *master) refreshRoster(ctx context.Context, central *store.Store) error {
	revision, err := central.RosterRevision(ctx)
	if err != nil {
		return err
	}
	return m.reloadRoster(ctx, central, revision)
}

// reloadRoster reads the roster, unless the master already has the wanted revision or a later one. It
// disconnects the minions whose keys are no longer accepted.
func (m *master) reloadRoster(ctx context.Context, central *store.Store, wanted int64) error {
	m.reloading.Lock()
	defer m.reloading.Unlock()
	if m.currentRoster().Revision >= wanted {
		return nil
	}
	roster, err := central.Roster(ctx, m.cfg.Fleet.Cluster)
	if err != nil {
		return err
	}
	var gone []*link
	m.mu.Lock()
	m.roster = &roster
	for _, l := range m.links {
		if !m.accepts(l.KeyRef) {
			gone = append(gone, l)
		}
	}
	m.mu.Unlock()
	for _, l := range gone {
		m.log.Info("cut off a minion whose key is no longer accepted", "minion", l.Name)
		m.detach(l)
	}
	err = cmp.Or(m.saveRoster(roster), m.saveScripts(ctx, central, roster.Scripts))
	if err != nil && ctx.Err() == nil {
		m.log.Warn("cannot keep the copy of the roster that an outage would need", "error", err)
	}
	return nil
}

// accepts reports whether the roster has the key. The caller must hold m.mu.
func (m *master) accepts(key store.KeyRef) bool {
	minion := m.roster.Find(key.Name)
	return minion != nil && minion.Fingerprint == key.Fingerprint
}

func (m *master) saveRoster(roster store.Roster) error {
	encoded, err := json.Marshal(savedRoster{rosterVersion, m.cfg.Fleet.Cluster, roster})
	digest := protocol.Digest(encoded)
	if err != nil || digest == m.savedDigest {
		return err
	}
	err = durable.WriteFile(m.path("roster.json"), encoded, 0o600)
	if err == nil {
		m.savedDigest = digest
	}
	return err
}

func (m *master) saveScripts(ctx context.Context, central *store.Store, scripts []store.ScriptVersion) error {
	files, err := os.ReadDir(m.path("scripts"))
	for _, file := range files {
		if !slices.ContainsFunc(scripts, func(s store.ScriptVersion) bool { return s.Digest == file.Name() }) {
			err = errors.Join(err, os.Remove(m.path("scripts", file.Name())))
		}
	}
	for _, script := range scripts {
		path := m.path("scripts", script.Digest)
		if _, statErr := os.Stat(path); statErr != nil {
			body, err := central.ScriptBody(ctx, script.Digest)
			if err == nil {
				err = durable.WriteFile(path, body, 0o600)
			}
			if err != nil {
				return err
			}
		}
	}
	return err
}

// script returns the script that has a digest, from the master's disk or else from the database.
func (m *master) script(digest string) ([]byte, error) {
	body, err := os.ReadFile(m.path("scripts", digest))
	if err == nil && protocol.Digest(body) == digest {
		return body, nil
	}
	central, err := m.centralStore()
	if err != nil {
		return nil, err
	}
	return central.ScriptBody(m.alive, digest)
}
