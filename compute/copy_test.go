package compute

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/qemuimg"
)

func TestMain(m *testing.M) {
	services.QuickChecks(12)
	os.Exit(m.Run())
}

const diskKiB = 24 << 10

// scriptedGuest has real qcow2 layers, which qemu-io changes as QEMU would for a guest. It runs one burst of
// commands after the start, one after each snapshot of the disks, and one more while it shuts down.
type scriptedGuest struct {
	virt.Hypervisor
	guest  virt.Guest
	bursts [][]string
	// snapshots counts the rounds of pre-copy.
	snapshots int
	mu        sync.Mutex
}

func (g *scriptedGuest) change(fn func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return fn()
}

func (g *scriptedGuest) write(ctx context.Context) error {
	if len(g.bursts) == 0 {
		return nil
	}
	args := []string{"-f", "qcow2", "--discard", "unmap"}
	for _, command := range g.bursts[0] {
		args = append(args, "-c", command)
	}
	g.bursts = g.bursts[1:]
	_, err := process.Run(ctx, "qemu-io", append(args, "-c", "flush", g.guest.Files[0])...)
	return err
}

func (g *scriptedGuest) Inspect(context.Context, string) (guest virt.Guest, err error) {
	return guest, g.change(func() error { guest = g.guest; return nil })
}

func (g *scriptedGuest) Define(_ context.Context, d virt.Definition) (vm.Hardware, error) {
	return vm.Hardware{Definition: "scripted"}, g.change(func() error {
		g.guest = virt.Guest{ID: d.ID, Copy: d.Copy, Files: []string{d.Disks[0].Path}}
		return nil
	})
}

func (g *scriptedGuest) Start(ctx context.Context, _ string) error {
	return g.change(func() error { g.guest.Running = true; return g.write(ctx) })
}

func (g *scriptedGuest) PressPowerButton(ctx context.Context, _ string) error {
	return g.change(func() error { g.guest.Running = false; return g.write(ctx) })
}

func (g *scriptedGuest) SnapshotDisks(ctx context.Context, _ string, over map[string]string) error {
	return g.change(func() error {
		below := virt.File{Path: g.guest.Files[0], Format: cloud.Qcow2}
		g.guest.Files, g.snapshots = []string{over[below.Path]}, g.snapshots+1
		return errors.Join(qemuimg.Tool{}.CreateLayer(ctx, g.guest.Files[0], below, diskKiB<<10), g.write(ctx))
	})
}

// moveDisk takes a scripted guest through the tasks of a resize, and compares the two disks. The connection
// is cut each time the bytes that it has carried pass one of cuts. It returns the number of pre-copy rounds.
func moveDisk(t *testing.T, format cloud.DiskFormat, bursts [][]string, cuts []int64) int {
	image := filepath.Join(t.TempDir(), "image")
	run := func(program string, args ...string) {
		output, err := process.Run(t.Context(), program, args...)
		require.NoError(t, err, output)
	}
	run("qemu-img", "create", "-f", string(format), image, "4M")
	run("qemu-io", "-f", string(format), "-c", "write -P 0xba 0 3M", image)
	base, err := os.ReadFile(image)
	require.NoError(t, err)
	small := vm.Machine{
		RootBytes: diskKiB << 10, Base: cloud.Base{SHA256: fmt.Sprintf("%x", sha256.Sum256(base)), Format: format},
	}
	large := small
	large.RootBytes *= 2

	listen := "127.0.0.1:" + services.FreePort(t)
	link := services.StartProxy(t, listen)
	var carried atomic.Int64
	link.Alter.Store(new(func(data []byte) bool {
		total := carried.Add(int64(len(data)))
		return !slices.ContainsFunc(cuts, func(at int64) bool { return total-int64(len(data)) <= at && at < total })
	}))
	source := prepareHost(t, base, "transfer.listen=127.0.0.1:0")
	destination := prepareHost(t, base, "transfer.listen="+listen, "transfer.advertise="+link.Address)
	destination.serverID = source.serverID
	from := &scriptedGuest{Hypervisor: source.driver.Hypervisor, bursts: bursts}
	to := &scriptedGuest{Hypervisor: destination.driver.Hypervisor}
	source.driver = virt.Driver{Hypervisor: from, Disks: qemuimg.Tool{}}
	destination.driver = virt.Driver{Hypervisor: to, Disks: qemuimg.Tool{}}
	source.start()
	destination.start()

	second := wire.CopyRef{Copy: "2-1"}
	succeed(source, 1, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: small})
	report := succeed(source, 2, wire.CheckCopy, wire.CheckCopyArgs{CopyRef: first, Leaving: true})
	peer := succeed(destination, 3, wire.PrepResize, wire.PrepResizeArgs{
		NewCopy: wire.NewCopy{CopyRef: second, Machine: large}, Source: report,
	}).Peer
	succeed(source, 4, wire.Precopy, wire.SendArgs{CopyRef: first, Peer: *peer})
	resized := succeed(source, 5, wire.ResizeInstance, wire.ResizeInstanceArgs{
		PowerOffArgs: wire.PowerOffArgs{CopyRef: first, Timeout: time.Minute}, Peer: peer,
	})
	succeed(destination, 6, wire.FinishResize, wire.FinishResizeArgs{
		RestoreArgs: wire.RestoreArgs{CopyRef: second}, Layers: resized.Layers,
	})
	source.stop()
	destination.stop()

	arrived := to.guest.Files[0]
	run("qemu-img", "compare", "-f", "qcow2", "-F", "qcow2", from.guest.Files[0], arrived)
	run("qemu-img", "check", "-f", "qcow2", arrived)
	header, err := qemuimg.Tool{}.Header(arrived)
	require.NoError(t, err)
	require.Equal(t,
		virt.Header{
			Size:    large.RootBytes,
			Backing: filepath.Join(destination.cfg.Compute.StatePath, "bases", small.Base.SHA256+".img"),
		}, header)
	return from.snapshots
}

func succeed[Args, Result any](h *host, sequence int64, kind wire.TaskKind[Args, Result], args Args) (result Result) {
	outcome := outcomeOf(h, wire.Fence{Generation: 1, Sequence: sequence}, kind, args)
	require.Nil(h.t, outcome.Error, kind)
	require.NoError(h.t, json.Unmarshal(outcome.Result, &result))
	return result
}

func TestTheDestinationsContentEqualsTheSources(t *testing.T) {
	services.Need(t, "qemu-img")
	noise := filepath.Join(t.TempDir(), "noise")
	content := make([]byte, 1<<20+512)
	_, _ = rand.Read(content)
	require.NoError(t, os.WriteFile(noise, content, 0o600))
	command := rapid.Custom(func(t *rapid.T) string {
		verb := rapid.SampledFrom([]string{
			"write -s " + noise, "write -z", "discard", "write -z -u", "write -P 0", "write -P 7",
		}).Draw(t, "verb")
		// Whole clusters and parts of them take different paths through qcow2.
		unit := rapid.SampledFrom([]int{1024, 64, 1}).Draw(t, "unit")
		length := rapid.IntRange(1, 8<<10/unit).Draw(t, "length") * unit
		return fmt.Sprintf("%s -q %dk %dk", verb, rapid.IntRange(0, (diskKiB-length)/unit).Draw(t, "offset")*unit, length)
	})
	rapid.Check(t, func(r *rapid.T) {
		format := rapid.SampledFrom([]cloud.DiskFormat{cloud.Qcow2, cloud.Raw}).Draw(r, "format")
		bursts := rapid.SliceOfN(rapid.SliceOfN(command, 1, 8), 3, 5).Draw(r, "bursts")
		cuts := rapid.SliceOfN(rapid.Int64Range(0, 4<<20), 1, 4).Draw(r, "cuts")
		if !t.Run("case", func(t *testing.T) { moveDisk(t, format, bursts, cuts) }) {
			r.Fail()
		}
	})
}

func TestPrecopyGoesOnWhileTheRestShrinks(t *testing.T) {
	services.Need(t, "qemu-img")
	for name, test := range map[string]struct {
		mebibytes []int
		rounds    int
	}{
		"an idle guest":                {[]int{20}, 1},
		"a guest slower than the link": {[]int{20, 12, 6, 2}, 3},
		"a guest faster than the link": {[]int{5, 8, 12, 16, 20}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var bursts [][]string
			for i, size := range test.mebibytes {
				bursts = append(bursts, []string{fmt.Sprintf("write -P %d 0 %dM", i+1, size)})
			}
			assert.Equal(t, test.rounds, moveDisk(t, cloud.Raw, bursts, nil))
		})
	}
}
