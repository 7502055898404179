package compute

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/qemuimg"
)

var snapshot = journal.Holder{Kind: "snapshot", ID: "nightly"}

// layeredHost has a stopped guest on real layers. Layer n has the pattern n+1 in its nth cluster, and a snapshot
// holds the layer that is named. It returns the instance directory.
func layeredHost(t *testing.T, depth int, held string) (h *host, dir string) {
	services.Need(t, "qemu-img")
	base := make([]byte, 1<<20)
	h = prepareHost(t, base, "transfer.listen=127.0.0.1:0")
	guest := &scriptedGuest{Hypervisor: h.driver.Hypervisor}
	h.driver = virt.Driver{Hypervisor: guest, Disks: qemuimg.Tool{}}
	h.start()
	small := vm.Machine{
		RootBytes: diskKiB << 10, Base: cloud.Base{SHA256: fmt.Sprintf("%x", sha256.Sum256(base)), Format: cloud.Raw},
	}
	succeed(h, 1, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: small, StayOff: true})
	h.stop()

	dir = filepath.Dir(guest.guest.Files[0])
	for n := range depth {
		path := filepath.Join(dir, layers.Name("root", n))
		if n > 0 {
			below := virt.File{Path: guest.guest.Files[0], Format: cloud.Qcow2}
			require.NoError(t, qemuimg.Tool{}.CreateLayer(t.Context(), path, below, small.RootBytes))
		}
		require.NoError(t, qemuIO(t, path, "write", n, n+1))
		guest.guest.Files = []string{path}
	}
	require.NoError(t, h.journalEntry().Update(func(r *journal.Record) {
		r.Layers = slices.DeleteFunc(r.Layers, func(layer journal.Layer) bool { return layer.Name == held })
		r.Layers = append(r.Layers, journal.Layer{Dir: r.Copies[0].Dir, Name: held, Holders: []journal.Holder{snapshot}})
	}))
	h.start()
	return h, dir
}

func (h *host) journalEntry() *journal.Entry {
	records, err := journal.Open(filepath.Join(h.cfg.Compute.StatePath, "journal"))
	require.NoError(h.t, err)
	return records.Entry(h.serverID)
}

// qemuIO writes a pattern to a cluster, or fails if a read does not find it there.
func qemuIO(t *testing.T, path, verb string, cluster, pattern int) error {
	command := fmt.Sprintf("%s -P %d %dk 64k", verb, pattern, 64*cluster)
	_, err := process.Run(t.Context(), "qemu-io", "-f", "qcow2", "-c", command, path)
	return err
}

func layerNames(t *testing.T, dir string) (names []string) {
	paths, err := filepath.Glob(filepath.Join(dir, "root*"))
	require.NoError(t, err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func TestLayersAreMergedOnEitherSideOfAHeldOne(t *testing.T) {
	held, top := layers.Name("root", 1), layers.Name("root", 2)
	h, dir := layeredHost(t, 5, held)
	succeed(h, 2, wire.Merge, first)
	h.stop()

	assert.ElementsMatch(t, []string{held, top}, layerNames(t, dir))
	for n := range 5 {
		assert.NoError(t, qemuIO(t, filepath.Join(dir, top), "read", n, n+1), "the guest has every write")
	}
	for cluster, pattern := range []int{1, 2, 0, 0, 0} {
		assert.NoError(t, qemuIO(t, filepath.Join(dir, held), "read", cluster, pattern), "the snapshot is as it was")
	}
	holders := map[string][]journal.Holder{}
	for _, layer := range h.journalEntry().Record().Layers {
		holders[layer.Name] = layer.Holders
	}
	assert.Equal(t, map[string][]journal.Holder{
		held: {snapshot}, top: {{Kind: journal.GuestHolder, ID: first.Copy}},
	}, holders)
}

func TestACopyWithAHeldLayerGoesOnlyWithItsServer(t *testing.T) {
	h, dir := layeredHost(t, 2, layers.Name("root", 0))
	failure := give(h, wire.Fence{Generation: 2}, wire.Discard, wire.DiscardArgs{CopyRef: first})
	assert.ErrorContains(t, failure, "held by snapshot nightly")
	assert.Len(t, layerNames(t, dir), 2)

	require.Nil(t, give(h, wire.Fence{Generation: 3}, wire.Destroy, wire.None{}))
	assert.NoDirExists(t, dir)
}
