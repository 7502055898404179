package backupstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const (
	backupsFolder = "backups"
	serversFolder = "servers"

	maxManifestSize = 4 << 20
	maxDiskSize     = 64 << 40
	maxDisks        = 256
)

// These patterns keep what is read from a store, or given to it, from naming anything but its own objects.
const (
	idPattern  = `[0-9a-fA-F-]{36}`
	runPattern = idPattern + `\.[0-9a-f]{12}`
)

var (
	validID     = regexp.MustCompile(`^` + idPattern + `$`)
	validRun    = regexp.MustCompile(`^` + runPattern + `$`)
	leadingRun  = regexp.MustCompile(`^` + runPattern)
	validName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)
	validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Manifest describes a backup. It is written last, so a backup exists exactly while its manifest does.
type Manifest struct {
	ID string `json:"id"`
	// Run starts the names of the objects that this attempt at the backup wrote. It is the id and a nonce.
	Run string `json:"run"`
	// Parent is the backup that this one shares blocks with. It is not needed for a restore.
	Parent      string                 `json:"parent,omitempty"`
	Description wire.BackupDescription `json:"description"`
	Result      wire.BackupResult      `json:"result"`
	Machine     vm.Machine             `json:"machine"`
	Disks       []Disk                 `json:"disks"`
	// Files are the auxiliary files, such as the UEFI variables, named by their roles. They are stored as disks are.
	Files []Disk `json:"files,omitempty"`
}

// Disk is a disk or an auxiliary file in a backup.
type Disk struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	// Maps lists the regions that differ from the base, or from zeros for any disk but the root.
	Maps []MapRef `json:"maps,omitempty"`
}

// MapRef stands for the map of one region.
type MapRef struct {
	Region int64  `json:"region"`
	SHA256 string `json:"sha256"`
	// Blocks counts the blocks that the map takes from packs.
	Blocks int64 `json:"blocks"`
}

// kind tells disks from auxiliary files, and starts the names of their folders.
type kind string

const (
	diskKind kind = "disk"
	fileKind kind = "file"
)

func (m *Manifest) all(k kind) *[]Disk {
	if k == fileKind {
		return &m.Files
	}
	return &m.Disks
}

func (m *Manifest) find(k kind, name string) (Disk, bool) {
	disks := *m.all(k)
	if at := slices.IndexFunc(disks, func(d Disk) bool { return d.Name == name }); at >= 0 {
		return disks[at], true
	}
	return Disk{}, false
}

// folder holds the maps and the packs of one region, for all of a server's backups.
func (m *Manifest) folder(k kind, name string, region int64) string {
	return fmt.Sprintf("%s/%s/%s-%s.%d", serversFolder, m.Description.ServerID, k, name, region)
}

func (m *Manifest) validate() error {
	base := m.Machine.Base
	switch {
	case !validID.MatchString(m.ID) || !validID.MatchString(m.Description.ServerID):
		return errors.New("the ids of a backup and of its server must be UUIDs")
	case !validRun.MatchString(m.Run) || backupOf(m.Run) != m.ID:
		return errors.New("its run is not its own")
	case base.SHA256 != "" && (!validDigest.MatchString(base.SHA256) || base.Size < 0 || base.Size > maxDiskSize ||
		base.Format != cloud.Qcow2 && base.Format != cloud.Raw):
		return errors.New("its base is not valid")
	case len(m.Disks)+len(m.Files) > maxDisks:
		return fmt.Errorf("it has more than %d disks and files", maxDisks)
	}
	for _, disk := range slices.Concat(m.Disks, m.Files) {
		if err := disk.validate(); err != nil {
			return err
		}
	}
	return nil
}

func (d Disk) validate() error {
	if !validName.MatchString(d.Name) || d.Bytes < 0 || d.Bytes > maxDiskSize {
		return fmt.Errorf("the disk %.64q must have a plain name and at most %d TiB", d.Name, maxDiskSize>>40)
	}
	next := int64(0)
	for _, ref := range d.Maps {
		if ref.Region < next || ref.Region >= regionsIn(d.Bytes) || ref.Blocks < 0 || ref.Blocks > regionBlocks {
			return fmt.Errorf("a map of the disk %s is out of place", d.Name)
		}
		next = ref.Region + 1
	}
	return nil
}

// envelope is a manifest with its checksum.
type envelope struct {
	SHA256   string          `json:"sha256"`
	Manifest json.RawMessage `json:"manifest"`
}

func manifestKey(id string) string { return backupsFolder + "/" + id + ".json" }

func backupOf(run string) string {
	id, _, _ := strings.Cut(run, ".")
	return id
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func nonce() string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}

func (c *session) writeManifest(ctx context.Context, m *Manifest) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope{digest(body), body})
	if err != nil {
		return err
	} else if len(data) > maxManifestSize {
		return fault.New(fault.TooLarge, "the server's description takes more than %d MiB", maxManifestSize>>20)
	}
	if _, err := c.put(ctx, manifestKey(m.ID), data, nil); err != nil {
		return err
	}
	return c.flush(ctx, backupsFolder)
}

func (c *session) readManifest(ctx context.Context, id string) (m Manifest, err error) {
	key, notFound := manifestKey(id), fault.New(fault.NotFound, "the backup store has no backup %.64s", id)
	if !validID.MatchString(id) {
		return m, notFound
	}
	data, err := c.get(ctx, key, maxManifestSize, nil)
	if piece, bad := errors.AsType[badPiece](err); bad && piece.problem == isMissing {
		return m, notFound
	} else if bad {
		return m, damaged(id, 1, err)
	} else if err != nil {
		return m, err
	}
	var e envelope
	if json.Unmarshal(data, &e) != nil || digest(e.Manifest) != e.SHA256 || json.Unmarshal(e.Manifest, &m) != nil ||
		m.ID != id {
		return Manifest{}, damaged(id, 1, corrupt(key))
	}
	if err := m.validate(); err != nil {
		return Manifest{}, damaged(id, 1, badPiece{key, "cannot be used: " + err.Error()})
	}
	return m, nil
}

func (c *session) listBackups(ctx context.Context) (ids []string, err error) {
	entries, err := c.list(ctx, backupsFolder)
	for _, e := range entries {
		if id, is := strings.CutSuffix(e.name, ".json"); is && validID.MatchString(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// List returns the ids of all backups, and reads no manifest. A store that has not been made yet has none.
func (s *Store) List(ctx context.Context) ([]string, error) {
	c, err := s.open(ctx)
	if s.neverMade(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return c.listBackups(ctx)
}

// Read returns a backup's manifest, or a fault.NotFound.
func (s *Store) Read(ctx context.Context, id string) (Manifest, error) {
	c, err := s.open(ctx)
	if err != nil {
		return Manifest{}, err
	}
	return c.readManifest(ctx, id)
}

// Delete removes a backup that may be gone already, and keeps an unfinished one of that id from finishing. It writes
// nothing, so it works on a full store. Collect then frees the space.
func (s *Store) Delete(ctx context.Context, id string) error {
	c, err := s.open(ctx)
	if s.neverMade(err) || !validID.MatchString(id) {
		return nil
	} else if err != nil {
		return err
	}
	if err := c.breakLocks(ctx, id); err != nil {
		return err
	}
	return c.remove(ctx, manifestKey(id))
}
