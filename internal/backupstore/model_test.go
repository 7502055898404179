package backupstore

import (
	"errors"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/internal/fault"
)

var errKilled = errors.New("killed")

// killedAt returns the store of a process that dies before its nth request.
func (r *rig) killedAt(n int) *Store {
	return r.hooked(func(string, string) error {
		if n--; n < 0 {
			return errKilled
		}
		return nil
	})
}

// pausedAt returns the store of a process that stands still before its nth request, while others work. The function
// returns their error.
func (r *rig) pausedAt(n int, others func() error) (*Store, func() error) {
	done := make(chan error, 1)
	paused := false
	s := r.hooked(func(string, string) error {
		if n--; n == -1 {
			paused = true
			done <- others()
		}
		return nil
	})
	return s, func() error {
		if n >= 0 && !paused {
			return nil
		}
		return <-done
	}
}

// history has the disk of each backup that must be in the store.
type history struct {
	*rig
	kept map[string]model
}

func (h history) add(s *Store) (err error) {
	id := uuid.NewString()
	if _, err = h.tryBackup(s, id); err == nil {
		h.kept[id] = h.disk.clone()
	} else if _, readErr := h.store.Read(h.ctx, id); readErr == nil {
		h.kept[id] = h.disk.clone() // It was killed just after it wrote its manifest.
	}
	return err
}

func (h history) drop(id string) error {
	delete(h.kept, id)
	return h.store.Delete(h.ctx, id)
}

func (h history) dropAndCollect(id string) error {
	if err := h.drop(id); err != nil {
		return err
	}
	_, err := h.store.Collect(h.ctx, "")
	return err
}

func (h history) check() {
	ids, err := h.store.List(h.ctx)
	require.NoError(h.t, err)
	require.Equal(h.t, slices.Sorted(maps.Keys(h.kept)), ids)
	for id, want := range h.kept {
		h.holds(id, want)
	}
}

func (h history) emptiesOut() {
	for id := range h.kept {
		require.NoError(h.t, h.drop(id))
	}
	for _, folder := range []string{backupsFolder, locksFolder} {
		require.NoError(h.t, os.MkdirAll(h.path(folder), 0o700))
		require.NoError(h.t, os.WriteFile(h.path(folder+"/half"+partSuffix), nil, 0o600))
	}
	h.anHourPasses()
	h.store = Open(h.cfg)
	h.collect()
	require.Equal(h.t, []string{markerKey}, slices.Collect(maps.Keys(h.objects())))
}

func newHistory(t *testing.T, encrypted bool) history {
	h := history{newRig(t, encrypted), map[string]model{}}
	h.store.sweepFor = 50 * time.Millisecond
	return h
}

func TestEveryKeptBackupEqualsItsModel(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		h := newHistory(t, rapid.Bool().Draw(r, "encrypted"))
		h.t = r
		var made []string
		change := func(number func(int64) uint64) func(*rapid.T) {
			return func(r *rapid.T) {
				near := rapid.SampledFrom([]int64{0, regionBlocks - 20, blocksIn(h.disk.size) - 30}).Draw(r, "near")
				h.set(near+rapid.Int64Range(0, 29).Draw(r, "block"), rapid.Int64Range(1, 80).Draw(r, "count"), number)
			}
		}
		request := rapid.IntRange(0, 40)
		for range 25 {
			actions := map[string]func(*rapid.T){
				"write":          change(func(int64) uint64 { h.nextBlockText++; return h.nextBlockText }),
				"write the same": change(func(block int64) uint64 { return h.disk.blocks[block] }),
				"write the base": change(func(block int64) uint64 { return baseDisk.blocks[block] }),
				"discard":        change(func(int64) uint64 { return 0 }),
				"crash":          func(*rapid.T) { h.changed = nil },
				"grow":           func(r *rapid.T) { h.disk.size = blocksIn(h.disk.size)*blockSize + 3*blockSize + 512 },
				"backup":         func(r *rapid.T) { require.NoError(r, h.add(h.store)) },
				"killed backup":  func(r *rapid.T) { _ = h.add(h.killedAt(request.Draw(r, "at"))) },
				"killed collect": func(r *rapid.T) { _, _ = h.killedAt(request.Draw(r, "at")).Collect(h.ctx, "") },
				"an hour":        func(*rapid.T) { h.anHourPasses() },
				"delete": func(r *rapid.T) {
					if len(made) > 0 {
						require.NoError(r, h.dropAndCollect(rapid.SampledFrom(made).Draw(r, "backup")))
					}
				},
				"backup beside retention": func(r *rapid.T) {
					parent := h.latest
					s, others := h.pausedAt(request.Draw(r, "at"), func() error { return h.dropAndCollect(parent) })
					require.NoError(r, errors.Join(h.add(s), others()))
				},
			}
			actions[rapid.SampledFrom(slices.Sorted(maps.Keys(actions))).Draw(r, "action")](r)
			if h.latest != "" && !slices.Contains(made, h.latest) {
				made = append(made, h.latest)
				h.holds(h.latest, h.disk)
			}
		}
		h.collect()
		h.check()
		h.emptiesOut()
	})
}

// Each of these tries every point at which one process can meet the work of others.
func TestCollectIsSafeAtEveryRequest(t *testing.T) {
	for name, race := range map[string]func(h history, pause func(others func() error) *Store) error{
		"a backup whose parent is collected": func(h history, pause func(func() error) *Store) error {
			parent := h.latest
			return h.add(pause(func() error { return h.dropAndCollect(parent) }))
		},
		"a collector that a backup and a delete overtake": func(h history, pause func(func() error) *Store) error {
			parent := h.latest
			_, err := pause(func() error { return errors.Join(h.add(h.store), h.drop(parent)) }).Collect(h.ctx, "")
			return err
		},
		"a collector of the base that a backup overtakes": func(h history, pause func(func() error) *Store) error {
			require.NoError(h.t, h.drop(h.latest))
			_, err := pause(func() error { return h.add(h.store) }).Collect(h.ctx, "")
			return err
		},
		"a restore whose backup is collected": func(h history, pause func(func() error) *Store) error {
			want := h.kept[h.latest]
			got, err := h.restore(pause(func() error { return h.dropAndCollect(h.latest) }), h.latest)
			if !fault.Is(err, fault.NotFound) {
				require.NoError(h.t, err)
				require.Equal(h.t, want, got)
			}
			return nil
		},
		"a backup that stands still for an hour": func(h history, pause func(func() error) *Store) error {
			parent := h.latest
			err := h.add(pause(func() error { h.anHourPasses(); return h.dropAndCollect(parent) }))
			if err != nil {
				require.Regexp(h.t, "lost its lock|no such file", err.Error())
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for n, met := 0, true; met; n++ {
				h := newHistory(t, false)
				h.write(10, 3)
				require.NoError(t, h.add(h.store))
				oldest := h.latest
				h.write(11, 3)
				require.NoError(t, errors.Join(h.add(h.store), h.drop(oldest)))
				h.write(13, 1)
				var others func() error
				met = false
				require.NoError(t, race(h, func(work func() error) (s *Store) {
					s, others = h.pausedAt(n, func() error { met = true; return work() })
					return s
				}), "at request %d", n)
				require.NoError(t, others(), "at request %d", n)
				require.True(t, met || n > 5, "the processes never met")
				h.check()
			}
		})
	}
}
