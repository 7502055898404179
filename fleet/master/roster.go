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
	// always, as the revision wanted, has the roster read whatever the master holds.
	always = math.MaxInt64
)

// savedRoster lets a master that starts during an outage know its minions.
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

// reloadRoster reads the roster unless the master holds the revision wanted, and cuts the keys that are gone.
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
	if err := cmp.Or(m.saveRoster(roster), m.saveScripts(ctx, central, roster.Scripts)); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot keep the copy of the roster that an outage would need", "error", err)
	}
	return nil
}

// accepts needs m.mu held.
func (m *master) accepts(key store.KeyRef) bool {
	minion := m.roster.Find(key.Name)
	return minion != nil && minion.Fingerprint == key.Fingerprint
}

func (m *master) saveRoster(roster store.Roster) error {
	encoded, err := json.Marshal(savedRoster{rosterVersion, m.cfg.Fleet.Cluster, roster})
	digest := protocol.Digest(encoded)
	if err != nil || digest == m.saved {
		return err
	}
	err = durable.WriteFile(m.path("roster.json"), encoded, 0o600)
	if err == nil {
		m.saved = digest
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
		if _, missing := os.Stat(path); missing != nil {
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

// script returns the content of a digest that a job names.
func (m *master) script(digest string) ([]byte, error) {
	if body, err := os.ReadFile(m.path("scripts", digest)); err == nil && protocol.Digest(body) == digest {
		return body, nil
	}
	central, err := m.cloud()
	if err != nil {
		return nil, err
	}
	return central.ScriptBody(m.alive, digest)
}
