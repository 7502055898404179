// Package backupstore keeps backups in a directory or in S3. Agents write and restore them, and conductors list,
// verify and delete them. They coordinate only through the store. docs/backup-store.md describes the format.
// Not for import by other programs.
package backupstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const (
	formatVersion = 1
	markerKey     = "ferry-store.json"
)

// marker is the only object that is never encrypted.
type marker struct {
	Format int `json:"format"`
	// KeyCheck is an empty file, encrypted to the store's key. It is nil if the store has none.
	KeyCheck []byte `json:"key_check,omitempty"`
}

// Store is a backup store. It is safe for concurrent use, and a process should have only one, since it bounds the
// memory of all the backups and restores that run through it.
type Store struct {
	cfg       config.Backup
	transport func() (*http.Transport, error)
	buffers   bufferPool
	// seen means that this process has found the store. If it is then empty, it is no longer mounted.
	seen atomic.Bool
	// baseOf remembers the base of each backup that Collect has read.
	baseOf sync.Map
	// sweepFor is how long Collect may delete a base under one lock. A backup waits three times as long for it.
	sweepFor time.Duration
	// wrap lets a test come between the store and its backend.
	wrap func(backend) backend
}

// Open returns the store that the settings name. It reads nothing, so that a role starts while the store is away.
func Open(cfg config.Backup) *Store {
	return &Store{
		cfg:       cfg,
		transport: sync.OnceValues(func() (*http.Transport, error) { return certs.Transport(cfg.CAFile) }),
		buffers:   newBufferPool(),
		sweepFor:  20 * time.Second,
	}
}

// Configured reports whether backup.store is set.
func (s *Store) Configured() bool { return s.cfg.Store != "" }

// session is the store for the length of one call, with the key and the credentials that their files then held.
type session struct {
	*Store
	backend backend
	key     *key
}

var (
	errNotConfigured = fault.New(fault.Conflict, "there is no backup store: backup.store is not set")
	errNoStore       = errors.New("it has no " + markerKey)
)

// connect returns a session on a store that may not exist yet.
func (s *Store) connect() (c *session, err error) {
	if !s.Configured() {
		return nil, errNotConfigured
	}
	c = &session{Store: s, backend: directory(s.cfg.Store)}
	c.key, err = loadKey(s.cfg.KeyFile)
	if err != nil {
		return nil, fault.Hide(fault.Refused, "the key of the backup store cannot be read", err)
	}
	if _, _, isS3 := s.cfg.S3(); isS3 {
		c.backend, err = s.openBucket()
		if err != nil {
			return nil, fault.Hide(fault.Refused, "the settings of the backup store cannot be used", err)
		}
	}
	if s.wrap != nil {
		c.backend = s.wrap(c.backend)
	}
	return c, nil
}

// open returns a session on a store that exists, and whose format and key are right.
func (s *Store) open(ctx context.Context) (*session, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	return c, c.checkMarker(ctx)
}

// neverMade reports whether an error of open says only that no backup has been made yet.
func (s *Store) neverMade(err error) bool { return errors.Is(err, errNoStore) && !s.seen.Load() }

func (c *session) checkMarker(ctx context.Context) error {
	data, err := c.getRaw(ctx, markerKey, 64<<10, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; %s must be the same on controllers and hosts, and mounted: %w",
			fault.New(fault.Refused, "the backup store is not where it should be"), c.cfg.Store, errNoStore)
	} else if err != nil {
		return err
	}
	var found marker
	switch {
	case json.Unmarshal(data, &found) != nil || found.Format < 1:
		return fault.New(fault.Refused, "the backup store's %s is corrupt; remove it, and it is made again", markerKey)
	case found.Format != formatVersion:
		return fault.New(fault.Refused, "the backup store has format %d, and this release knows only format %d",
			found.Format, formatVersion)
	case found.KeyCheck != nil && c.key == nil:
		return fault.New(fault.Refused, "the backup store is encrypted, and backup.key_file is not set")
	case found.KeyCheck == nil && c.key != nil:
		return fault.New(fault.Refused,
			"the backup store is not encrypted, but backup.key_file is set; a key needs a new, empty store")
	case c.key != nil && !c.key.opens(found.KeyCheck):
		return fault.New(fault.Refused, "the backup store is encrypted to another key than that in backup.key_file")
	}
	c.seen.Store(true)
	return nil
}

// Check fails unless the store can be read and written. It makes the store if there is none. Nothing else does, so
// that a host which lacks the shared directory cannot keep backups on its own disk.
func (s *Store) Check(ctx context.Context) error {
	c, err := s.open(ctx)
	if errors.Is(err, errNoStore) {
		err = c.create(ctx, err)
	}
	if err != nil {
		return err
	}
	probe := locksFolder + "/check." + nonce()
	if err := c.putRaw(ctx, probe, []byte("check\n")); err != nil {
		return err
	}
	return c.remove(ctx, probe)
}

// create writes the marker. absent is the error to return if the store seems only to be out of reach.
func (c *session) create(ctx context.Context, absent error) error {
	ids, err := c.listBackups(ctx)
	if err != nil {
		return err
	} else if len(ids) == 0 && c.seen.Load() {
		return absent
	}
	// Backups that have lost their marker must not get one for another key.
	for _, id := range ids {
		if _, err = c.readManifest(ctx, id); !IsDamage(err) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("the store has lost its %s, and backup.key_file may be wrong: %w", markerKey, err)
	}
	made := marker{Format: formatVersion}
	if c.key != nil {
		if made.KeyCheck, err = c.key.encrypt(nil, nil); err != nil {
			return err
		}
	}
	data, err := json.Marshal(made)
	if err == nil {
		err = c.request(ctx, c.backend.create)
	}
	if err == nil {
		err = c.putRaw(ctx, markerKey, append(data, '\n'))
	}
	if err != nil {
		return err
	}
	c.seen.Store(true)
	return c.flush(ctx, ".")
}
