package backupstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/services"
)

func TestMain(m *testing.M) {
	services.QuickChecks(15)
	os.Exit(m.Run())
}

// model is a sparse disk. Each block that is not zeros is one number, repeated.
type model struct {
	size   int64
	blocks map[int64]uint64
}

func (m model) clone() model { return model{m.size, maps.Clone(m.blocks)} }

func (m model) ReadAt(data []byte, offset int64) (int, error) {
	for block := range slices.Chunk(data, blockSize) {
		for n := copy(block, binary.BigEndian.AppendUint64(nil, m.blocks[offset/blockSize])); n < len(block); {
			n += copy(block[n:], block[:n])
		}
		offset += blockSize
	}
	return len(data), nil
}

func extents[T any](blocks map[int64]T) func(func(Extent, error) bool) {
	return func(yield func(Extent, error) bool) {
		for _, block := range slices.Sorted(maps.Keys(blocks)) {
			if !yield(Extent{block * blockSize, blockSize}, nil) {
				return
			}
		}
	}
}

func (m model) source() Source { return Source{ReaderAt: m, Size: m.size, Data: extents(m.blocks)} }

// target checks that every byte of a block that it is given fits the model.
type target struct {
	mu sync.Mutex
	model
}

func (t *target) WriteAt(data []byte, offset int64) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for block := range slices.Chunk(data, blockSize) {
		if int64(len(block)) != min(blockSize, t.size-offset) || !bytes.Equal(block[8:], block[:len(block)-8]) {
			return 0, fmt.Errorf("the block at %d is none of the model's", offset)
		}
		t.blocks[offset/blockSize] = binary.BigEndian.Uint64(block)
		offset += blockSize
	}
	return len(data), nil
}

func (t *target) Zero(part Extent) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.blocks, func(block int64, _ uint64) bool {
		return block*blockSize >= part.Offset && block*blockSize < part.Offset+part.Length
	})
	return nil
}

// baseDisk is what a guest sees of baseFile, which has a part of zeros and a short last part.
var (
	baseDisk = model{48 * blockSize, map[int64]uint64{0: 1, 1: 1, 2: 2, 40: 3}}
	baseFile = append(make([]byte, basePartSize), "the rest of the base"...)
	base     = cloud.Base{SHA256: digest(baseFile), Format: cloud.Qcow2, Size: int64(len(baseFile))}
)

// rig is a store in a directory, and a server on the base.
type rig struct {
	t             require.TestingT
	ctx           context.Context
	cfg           config.Backup
	store         *Store
	basePath      string
	serverID      string
	disk          model
	latest        string
	changed       map[int64]bool
	nextBlockText uint64
}

func newKey(t *testing.T) string {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff# created: today\r\n"+identity.String()+"\r\n"), 0o600))
	return path
}

func newRig(t *testing.T, encrypted bool) *rig {
	dir := t.TempDir()
	r := &rig{
		t: t, ctx: t.Context(), cfg: config.Default().Backup, basePath: filepath.Join(dir, "base"),
		serverID: uuid.NewString(), disk: model{regionSize + 100*blockSize + 512, maps.Clone(baseDisk.blocks)},
		nextBlockText: 100,
	}
	r.cfg.Store = filepath.Join(dir, "store")
	if encrypted {
		r.cfg.KeyFile = newKey(t)
	}
	r.store = Open(r.cfg)
	require.NoError(t, errors.Join(os.WriteFile(r.basePath, baseFile, 0o600), r.store.Check(r.ctx)))
	return r
}

// set gives blocks a number, where 0 discards them.
func (r *rig) set(first, count int64, number func(block int64) uint64) {
	for block := first; block < min(first+count, blocksIn(r.disk.size)); block++ {
		if r.disk.blocks[block] = number(block); r.disk.blocks[block] == 0 {
			delete(r.disk.blocks, block)
		}
		if r.changed != nil {
			r.changed[block] = true
		}
	}
}

func (r *rig) write(first, count int64) {
	r.set(first, count, func(int64) uint64 { r.nextBlockText++; return r.nextBlockText })
}

// tryBackup does what an agent does.
func (r *rig) tryBackup(s *Store, id string) (wire.BackupResult, error) {
	args := wire.BackupArgs{ID: id, Parent: r.latest, Description: wire.BackupDescription{ServerID: r.serverID}}
	w, existing, err := s.Begin(r.ctx, args, vm.Machine{Base: base, Seed: &vm.Seed{AdminPass: "hunter2"}}, nil)
	if w == nil {
		return existing.Result, err
	}
	defer w.Close()
	source := r.disk.source()
	source.OpenBase = func() (Source, error) { return baseDisk.source(), nil }
	if r.changed != nil {
		source.Changed = extents(r.changed)
	}
	if err := w.AddBase(r.ctx, func() (string, error) { return r.basePath, nil }); err != nil {
		return wire.BackupResult{}, err
	}
	if err := w.AddDisk(r.ctx, vm.RootDisk, source); err != nil {
		return wire.BackupResult{}, err
	}
	result, err := w.Commit(r.ctx, time.Now(), false)
	if err == nil {
		r.latest, r.changed = id, map[int64]bool{}
	}
	return result, err
}

func (r *rig) backup() wire.BackupResult {
	result, err := r.tryBackup(r.store, uuid.NewString())
	require.NoError(r.t, err)
	return result
}

func (r *rig) restore(s *Store, id string) (model, error) {
	reader, err := s.OpenBackup(r.ctx, id, nil)
	if err != nil {
		return model{}, err
	}
	defer reader.Close()
	into := &target{model: model{reader.Disks[0].Bytes, maps.Clone(baseDisk.blocks)}}
	if err := reader.ReadDisk(r.ctx, reader.Disks[0], into); err != nil {
		return model{}, err
	}
	return into.model, reader.ReadBase(r.ctx, nowhere{})
}

func (r *rig) holds(id string, want model) {
	got, err := r.restore(r.store, id)
	require.NoError(r.t, err)
	require.Equal(r.t, want, got)
}

func (r *rig) collect() {
	_, err := r.store.Collect(r.ctx, "")
	require.NoError(r.t, err)
}

// objects maps the keys in the store to their sizes.
func (r *rig) objects() map[string]int64 {
	sizes := map[string]int64{}
	require.NoError(r.t, filepath.Walk(r.cfg.Store, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[strings.TrimPrefix(path, r.cfg.Store+"/")] = info.Size()
		}
		return err
	}))
	return sizes
}

func (r *rig) path(key string) string { return filepath.Join(r.cfg.Store, key) }

// anHourPasses makes all that is in the store old.
func (r *rig) anHourPasses() {
	for key := range r.objects() {
		require.NoError(r.t, os.Chtimes(r.path(key), time.Time{}, time.Now().Add(-staleAfter)))
	}
}

// hooked returns another process's view of the store, which calls before ahead of each request, one at a time.
func (r *rig) hooked(before func(verb, key string) error) *Store {
	s, mu := Open(r.cfg), &sync.Mutex{}
	s.sweepFor = r.store.sweepFor
	s.wrap = func(b backend) backend { return hook{b, mu, before} }
	return s
}

type hook struct {
	backend
	mu     *sync.Mutex
	before func(verb, key string) error
}

func (h hook) call(verb, key string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.before(verb, key)
}

func (h hook) put(ctx context.Context, key string, data []byte) error {
	if err := h.call("put", key); err != nil {
		return err
	}
	return h.backend.put(ctx, key, data)
}

func (h hook) get(ctx context.Context, key string, limit int, spare []byte) ([]byte, error) {
	if err := h.call("get", key); err != nil {
		return nil, err
	}
	return h.backend.get(ctx, key, limit, spare)
}

func (h hook) list(ctx context.Context, folder string) ([]entry, error) {
	if err := h.call("list", folder); err != nil {
		return nil, err
	}
	return h.backend.list(ctx, folder)
}

func (h hook) remove(ctx context.Context, key string) error {
	if err := h.call("remove", key); err != nil {
		return err
	}
	return h.backend.remove(ctx, key)
}
