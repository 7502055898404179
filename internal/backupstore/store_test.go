package backupstore

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

func TestABackupReadsAndStoresOnlyWhatItMust(t *testing.T) {
	r := newRig(t, true)
	r.write(10, 30)
	r.write(130, 170)
	first, firstID := r.backup(), r.latest
	assert.Equal(t, "the server has no earlier backup", first.WhyFull)
	assert.EqualValues(t, 204*blockSize, first.BytesRead)
	assert.EqualValues(t, 200*blockSize, first.DataBytes, "the base's blocks are not stored again")
	again, err := r.tryBackup(r.store, firstID)
	require.NoError(t, err)
	assert.Equal(t, first, again)
	manifest, err := r.store.Read(r.ctx, firstID)
	require.NoError(t, err)
	assert.Empty(t, manifest.Machine.Seed.AdminPass)

	r.write(150, 2)
	r.write(regionBlocks, 1)
	second := r.backup()
	assert.True(t, second.Incremental)
	assert.EqualValues(t, 3*blockSize, second.BytesRead)
	assert.InDelta(t, 3*blockSize, second.BytesStored, 16<<10)

	r.changed = nil
	r.write(160, 1)
	third := r.backup()
	assert.Contains(t, third.WhyFull, "the changes to the disk root since the previous backup are not known")
	assert.EqualValues(t, 205*blockSize, third.BytesRead)
	assert.InDelta(t, blockSize, third.BytesStored, 16<<10)
	r.holds(r.latest, r.disk)

	r.serverID, r.disk = uuid.NewString(), baseDisk.clone()
	other := r.backup()
	assert.Equal(t, "the previous backup is of another server", other.WhyFull)
	assert.Zero(t, other.BytesStored, "the base is stored once")

	for key := range r.objects() {
		content, err := os.ReadFile(r.path(key))
		require.NoError(t, err)
		assert.Equal(t, key != markerKey, strings.HasPrefix(string(content), "age-encryption.org/v1\n"), key)
	}
}

// Each day leaves one block of that day's pack in use for ever, which is the worst case for packs.
func TestSpaceStaysBoundedUnderRetention(t *testing.T) {
	r := newRig(t, false)
	for day := range int64(30) {
		parent := r.latest
		r.write(100+day, packBlocks)
		result := r.backup()
		require.NoError(t, r.store.Delete(r.ctx, parent))
		r.collect()
		var total int64
		for _, size := range r.objects() {
			total += size
		}
		require.Less(t, total, 2*result.DataBytes+(spareBlocks+packBlocks+8)*blockSize, "day %d", day)
		require.Less(t, result.BytesStored, int64(packBlocks*blockSize*12/10), "day %d", day)
	}
	r.holds(r.latest, r.disk)
}

func TestMemoryDoesNotGrowWithTheDisk(t *testing.T) {
	r := newRig(t, true)
	r.disk.size = 1 << 40
	for region := int64(0); region < 256; region += 4 {
		r.write(region*regionBlocks+9, 1)
	}
	var most uint64
	watched := r.hooked(func(verb, key string) error {
		if verb == "put" && strings.HasSuffix(key, mapSuffix) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			most = max(most, stats.HeapAlloc)
		}
		return nil
	})
	_, err := r.tryBackup(watched, uuid.NewString())
	require.NoError(t, err)
	assert.Less(t, most, uint64(48<<20))
	r.holds(r.latest, r.disk)
}

func TestEveryDamagedPieceIsNamedAndTheNextBackupIsWhole(t *testing.T) {
	harms := map[string]func(path string, content []byte) error{
		"missing": func(path string, _ []byte) error { return os.Remove(path) },
		"cut":     func(path string, content []byte) error { return os.Truncate(path, int64(len(content)/2)) },
		"longer":  func(path string, content []byte) error { return os.WriteFile(path, append(content, 'x'), 0o600) },
		"flipped": func(path string, content []byte) error {
			content[len(content)*2/3] ^= 1
			return os.WriteFile(path, content, 0o600)
		},
	}
	for _, encrypted := range []bool{false, true} {
		r := newRig(t, encrypted)
		r.write(10, 3)
		for name, harm := range harms {
			for _, suffix := range []string{".pack", mapSuffix, "00000001", ".json"} {
				r.backup()
				harmed := r.latest
				keys := slices.DeleteFunc(slices.Collect(maps.Keys(r.objects())), func(key string) bool {
					return !strings.HasSuffix(key, suffix) || key == markerKey ||
						suffix == ".json" && key != manifestKey(harmed) ||
						suffix == mapSuffix && !strings.Contains(key, harmed)
				})
				require.Len(t, keys, 1)
				content, err := os.ReadFile(r.path(keys[0]))
				require.NoError(t, err)
				require.NoError(t, harm(r.path(keys[0]), content))

				_, restoreErr := r.restore(r.store, harmed)
				for _, err := range []error{r.store.Verify(r.ctx, harmed, nil), restoreErr} {
					if name == "missing" && suffix == ".json" {
						assert.True(t, fault.Is(err, fault.NotFound))
						continue
					}
					require.True(t, IsDamage(err), "%s %s: %v", name, keys[0], err)
					assert.Contains(t, fault.From(err).Message, strings.TrimSuffix(keys[0], "/00000001"))
				}
				r.backup()
				r.holds(r.latest, r.disk)
				ids, err := r.store.List(r.ctx)
				require.NoError(t, err)
				for _, id := range slices.DeleteFunc(ids, func(id string) bool { return id == r.latest }) {
					require.NoError(t, r.store.Delete(r.ctx, id))
				}
				r.collect()
			}
		}
	}
}

func TestWhatAStoreHoldsIsNotTrusted(t *testing.T) {
	r := newRig(t, false)
	r.write(10, 3)
	r.backup()
	c, err := r.store.open(r.ctx)
	require.NoError(t, err)
	good, err := r.store.Read(r.ctx, r.latest)
	require.NoError(t, err)
	pack := []packRef{{Name: good.Run + ".1.pack", Blocks: 3}}
	withMap := func(bad regionMap) func(*Manifest) {
		return func(m *Manifest) {
			data, err := bad.encode()
			require.NoError(t, err)
			require.NoError(t, c.putRaw(r.ctx, m.folder(diskKind, "root", 0)+"/"+m.Run+mapSuffix, data))
			m.Disks = []Disk{{Name: "root", Bytes: 20 * blockSize, Maps: []MapRef{{SHA256: digest(data)}}}}
		}
	}
	for name, change := range map[string]func(*Manifest){
		"a disk's name":      func(m *Manifest) { m.Disks = []Disk{{Name: "../root"}} },
		"a disk's size":      func(m *Manifest) { m.Disks = []Disk{{Name: "root", Bytes: 1 << 62}} },
		"a region":           func(m *Manifest) { m.Disks = []Disk{{Name: "root", Bytes: 1, Maps: []MapRef{{Region: 1}}}} },
		"a base":             func(m *Manifest) { m.Machine.Base.SHA256 = "../base" },
		"a base's format":    func(m *Manifest) { m.Machine.Base.Format = "vmdk" },
		"a server":           func(m *Manifest) { m.Description.ServerID = ".." },
		"a run":              func(m *Manifest) { m.Run = uuid.NewString() + "." + nonce() },
		"a pack's name":      withMap(regionMap{Packs: []packRef{{Name: "../x", Blocks: 1}}}),
		"a pack's size":      withMap(regionMap{Packs: []packRef{{Name: pack[0].Name, Blocks: 1 << 40}}}),
		"a span's pack":      withMap(regionMap{pack, []span{{Count: 1, Pack: 1}}}),
		"a span's slots":     withMap(regionMap{pack, []span{{Count: 2, Slot: 2}}}),
		"a span at the end":  withMap(regionMap{pack, []span{{Block: 19, Count: 2}}}),
		"spans that overlap": withMap(regionMap{pack, []span{{Count: 2}, {Block: 1, Count: 1}}}),
	} {
		m := good
		change(&m)
		require.NoError(t, c.writeManifest(r.ctx, &m))
		err := r.store.Verify(r.ctx, m.ID, nil)
		assert.True(t, IsDamage(err), "%s: %v", name, err)
		assert.Regexp(t, `\.json cannot be used|\.map is corrupt`, err, name)
	}
	require.NoError(t, os.Truncate(r.path(manifestKey(r.latest)), 1<<40))
	_, err = r.store.Read(r.ctx, r.latest)
	assert.ErrorContains(t, err, "is too large")
	_, err = r.store.Read(r.ctx, "../ferry-store")
	assert.True(t, fault.Is(err, fault.NotFound))

	outside := t.TempDir()
	r.serverID = uuid.NewString()
	require.NoError(t, os.Symlink(outside, r.path(serversFolder+"/"+r.serverID)))
	_, err = r.tryBackup(r.store, uuid.NewString())
	assert.ErrorContains(t, err, "path escapes")
	written, _ := os.ReadDir(outside)
	assert.Empty(t, written)
}

func TestAStoreThatFailsSaysWhyAndKeepsItsBackups(t *testing.T) {
	r := newRig(t, false)
	r.write(10, 3)
	r.backup()
	first, before := r.disk.clone(), r.objects()
	r.write(10, 200)
	failsWith := func(err error) *Store {
		return r.hooked(func(verb, key string) error {
			if verb == "put" && strings.HasSuffix(key, ".3.pack") {
				return err
			}
			return nil
		})
	}
	hangs := r.hooked(func(string, string) error { <-t.Context().Done(); return t.Context().Err() })
	hangs.cfg.Timeout.Duration = 50 * time.Millisecond
	for want, s := range map[string]*Store{
		"the backup store is full":                    failsWith(syscall.ENOSPC),
		"the backup store denies access":              failsWith(syscall.EROFS),
		"the backup store cannot be reached":          failsWith(syscall.EIO),
		"the backup store did not answer within 50ms": hangs,
	} {
		_, err := r.tryBackup(s, uuid.NewString())
		require.Error(t, err, want)
		assert.Equal(t, want, fault.From(err).Message)
		r.collect()
		assert.Equal(t, before, r.objects())
	}

	require.NoError(t, os.Rename(r.cfg.Store, r.cfg.Store+".away"))
	_, listErr := r.store.List(r.ctx)
	_, backupErr := r.tryBackup(Open(r.cfg), uuid.NewString())
	for _, err := range []error{r.store.Check(r.ctx), listErr, backupErr, r.store.Delete(r.ctx, r.latest)} {
		assert.ErrorContains(t, err, "the backup store is not where it should be")
	}
	require.NoError(t, os.Rename(r.cfg.Store+".away", r.cfg.Store))

	full := r.hooked(func(verb, _ string) error { return map[string]error{"put": syscall.ENOSPC}[verb] })
	assert.True(t, fault.Is(full.Check(r.ctx), fault.NoSpace))
	restored, err := r.restore(full, r.latest)
	require.NoError(t, err)
	assert.Equal(t, first, restored)
	require.NoError(t, full.Delete(r.ctx, r.latest))
	freed, _ := full.Collect(r.ctx, "")
	assert.Greater(t, freed, int64(3*blockSize))

	cancelled, cancel := context.WithCancel(r.ctx)
	cancel()
	assert.ErrorIs(t, r.store.Check(cancelled), context.Canceled)
	assert.ErrorContains(t, Open(config.Backup{}).Check(r.ctx), "backup.store is not set")
}

func TestAWrongKeyIsNamedAndDeletesNothing(t *testing.T) {
	r, plain := newRig(t, true), newRig(t, false)
	r.write(10, 1)
	r.backup()
	before := r.objects()
	mangled := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(mangled, []byte("AGE-SECRET-KEY-1HUNTER2\n"), 0o600))
	with := func(cfg config.Backup, keyFile string) *Store { cfg.KeyFile = keyFile; return Open(cfg) }
	for want, s := range map[string]*Store{
		"is encrypted, and backup.key_file is not set": with(r.cfg, ""),
		"is encrypted to another key":                  with(r.cfg, newKey(t)),
		"no such file":                                 with(r.cfg, mangled+".absent"),
		"must hold exactly one secret key":             with(r.cfg, mangled),
		"a key needs a new, empty store":               with(plain.cfg, r.cfg.KeyFile),
	} {
		_, collectErr := s.Collect(r.ctx, "")
		_, backupErr := r.tryBackup(s, uuid.NewString())
		for _, err := range []error{s.Check(r.ctx), s.Verify(r.ctx, r.latest, nil), collectErr, backupErr} {
			require.ErrorContains(t, err, want)
			assert.False(t, IsDamage(err))
			assert.NotContains(t, err.Error(), "HUNTER2")
		}
	}
	assert.Equal(t, before, r.objects())

	require.NoError(t, os.Remove(r.path(markerKey)))
	assert.ErrorContains(t, with(r.cfg, newKey(t)).Check(r.ctx), "backup.key_file may be wrong")
	require.NoError(t, r.store.Check(r.ctx))
	r.holds(r.latest, r.disk)

	require.NoError(t, os.WriteFile(r.path(markerKey), []byte(`{"format": 2}`), 0o600))
	assert.ErrorContains(t, r.store.Check(r.ctx), "has format 2, and this release knows only format 1")
}

func TestWhatRootWritesBelongsToTheDirectorysOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	r := newRig(t, false)
	require.NoError(t, os.Chown(r.cfg.Store, 1234, 5678))
	r.write(10, 1)
	r.backup()
	for _, folder := range []string{backupsFolder, basesFolder, serversFolder} {
		require.NoError(t, filepath.Walk(r.path(folder), func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			owner := info.Sys().(*syscall.Stat_t)
			assert.Equal(t, []uint32{1234, 5678, 0o660}, []uint32{owner.Uid, owner.Gid, owner.Mode & 0o667}, path)
			return nil
		}))
	}
}
