package libvirt

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

// layeredDisk is an overlay and a larger layer over it, and a raw copy of what a guest sees through them.
type layeredDisk struct{ base, overlay, top, content string }

func (g *testGuest) layerDisk(n int, onBase bool) layeredDisk {
	at := func(name string) string { return filepath.Join(g.dir, fmt.Sprint(name, n, ".qcow2")) }
	d := layeredDisk{overlay: at("overlay"), top: at("top"), content: at("content")}
	if onBase {
		d.base = filepath.Join(g.dir, "base.img")
		require.NoError(g.t, os.WriteFile(d.base, bytes.Repeat([]byte{0xba}, 8<<20), 0o600))
		g.qemuImg("create", "-f", "qcow2", "-F", "raw", "-b", d.base, d.overlay, "16M")
	} else {
		g.qemuImg("create", "-f", "qcow2", d.overlay, "16M")
	}
	g.qemuImg("create", "-f", "qcow2", "-F", "qcow2", "-b", d.overlay, d.top, "32M")
	// Zeroes must go on hiding what is under them, whichever layer they are in.
	for path, writes := range map[string][]string{
		d.overlay: {"write -P 1 1M 3M", "write -z 5M 1M", "write -P 2 15M 1M"},
		d.top:     {"write -P 3 2M 64k", "write -z 3M 128k", "write -P 4 31M 1M"},
	} {
		for _, write := range writes {
			_, err := process.Run(g.t.Context(), "qemu-io", "-f", "qcow2", "-c", write, path)
			require.NoError(g.t, err)
		}
	}
	g.qemuImg("convert", "-f", "qcow2", "-O", "raw", d.top, d.content)
	g.Disks[n].Path = d.top
	return d
}

// crash gives QEMU no chance to write out what it still holds.
func (g *testGuest) crash() {
	require.NoError(g.t, syscall.Kill(g.QEMU(g.ID), syscall.SIGKILL))
	require.Eventually(g.t, func() bool { state, _ := g.Try("domstate", g.ID); return state == "shut off" },
		time.Minute, 20*time.Millisecond)
}

func TestWhatAPullHasCopiedOutlastsACrash(t *testing.T) {
	g := startHost(t).ferryGuest(t, nil)
	disks := []layeredDisk{g.layerDisk(0, true), g.layerDisk(1, false)}
	g.define().start()
	for _, d := range disks {
		for range 2 { // a task may run twice, and the second pull must not take in the base
			require.NoError(t, g.driver.PullLayers(t.Context(), g.ID, d.top, d.base, noProgress))
		}
	}
	assert.Empty(t, g.changes())
	g.crash()
	for _, d := range disks {
		require.NoError(t, os.Remove(d.overlay))
		header, err := qcow2.ReadFile(d.top)
		require.NoError(t, err)
		assert.Equal(t, d.base, header.Backing)
		g.qemuImg("compare", "-f", "raw", "-F", "qcow2", d.content, d.top)
	}
	g.start()
}

// AppArmor would deny the guest every file that a partial list leaves out. test/hosts checks the start under
// AppArmor itself.
func TestAFrozenGuestStartsWithNoPartialListOfLayers(t *testing.T) {
	g := startHost(t).ferryGuest(t, nil)
	d := g.layerDisk(0, true)
	g.Disks[0].Path = d.overlay
	require.NoError(t, os.Remove(d.top))
	g.define().start()
	require.NoError(t, g.driver.SnapshotDisks(t.Context(), g.ID, map[string]string{d.overlay: d.top}))
	g.crash()
	require.Contains(t, g.saved(), d.overlay)
	require.NotContains(t, g.saved(), d.base)

	_, err := g.driver.AdaptToHost(t.Context(), g.Definition)
	require.NoError(t, err)
	assert.NotContains(t, g.saved(), "backingStore")
	assert.Regexp(t, "(?s)"+d.top+".*"+d.overlay+".*"+d.base, g.start().Virsh("dumpxml", g.ID))
}

func TestACommitIsTriedOnlyWhereAppArmorAllowsIt(t *testing.T) {
	defer func(dir string) { profileDir = dir }(profileDir)
	profileDir = t.TempDir()
	g := startHost(t).ferryGuest(t, nil)
	d := g.layerDisk(0, true)
	g.define().start()

	rules := filepath.Join(profileDir, "libvirt-"+g.ID+".files")
	require.NoError(t, os.WriteFile(rules, fmt.Appendf(nil, "  %[1]q rk,\n  deny %[1]q w,\n", d.overlay), 0o600))
	require.ErrorIs(
		t,
		g.driver.MergeLayers(t.Context(), g.ID, d.top, d.overlay, goAhead, noProgress),
		virt.ErrCannotCommit,
	)

	require.NoError(t, os.Remove(rules))
	for range 2 { // the second commit must not go on into the base
		require.NoError(t, g.driver.MergeLayers(t.Context(), g.ID, d.top, d.overlay, goAhead, noProgress))
	}
	g.crash()
	g.qemuImg("compare", "-f", "raw", "-F", "qcow2", d.content, d.overlay)
	base, err := os.ReadFile(d.base)
	require.NoError(t, err)
	assert.Equal(t, len(base), bytes.Count(base, []byte{0xba}))
}

func TestALiveMergeLeavesTheLayersBelowItAlone(t *testing.T) {
	for _, way := range []string{"commit", "pull"} {
		t.Run(way, func(t *testing.T) {
			g := startHost(t).ferryGuest(t, nil)
			d := g.layerDisk(0, true)
			held, err := os.ReadFile(d.overlay)
			require.NoError(t, err)
			g.define().start()
			newest := d.top + ".newest"
			require.NoError(t, g.driver.SnapshotDisks(t.Context(), g.ID, map[string]string{d.top: newest}))

			kept, merged := d.top, newest
			if way == "commit" {
				err = g.driver.MergeLayers(t.Context(), g.ID, newest, d.top, goAhead, noProgress)
			} else {
				kept, merged = newest, d.top
				err = g.driver.PullLayers(t.Context(), g.ID, newest, d.overlay, noProgress)
			}
			require.NoError(t, err)
			g.crash()
			require.NoError(t, os.Remove(merged))
			header, err := qcow2.ReadFile(kept)
			require.NoError(t, err)
			assert.Equal(t, d.overlay, header.Backing)
			g.qemuImg("compare", "-f", "raw", "-F", "qcow2", d.content, kept)
			after, err := os.ReadFile(d.overlay)
			require.NoError(t, err)
			assert.Equal(t, sha256.Sum256(held), sha256.Sum256(after))
		})
	}
}

func goAhead() error { return nil }
