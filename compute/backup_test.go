package compute

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/manual"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/qemuimg"
)

// stoppedGuest is a scriptedGuest that keeps its hardware, and tells a test where its files are.
type stoppedGuest struct {
	scriptedGuest
	definition virt.Definition
}

func (g *stoppedGuest) Define(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	g.definition = d
	_, err := g.scriptedGuest.Define(ctx, d)
	d.Machine.Hardware.Definition = "scripted"
	return d.Machine.Hardware, err
}

func hostWithRealDisks(t *testing.T, base []byte, settings []string) (*host, *stoppedGuest) {
	h := prepareHost(t, base, append(settings, "transfer.listen=127.0.0.1:0")...)
	g := &stoppedGuest{scriptedGuest: scriptedGuest{Hypervisor: h.driver.Hypervisor}}
	h.driver = virt.Driver{Hypervisor: g, Disks: qemuimg.Tool{}}
	h.start()
	return h, g
}

func TestRealDisksComeBackThroughAnAgentAndByTheManual(t *testing.T) {
	services.Need(t, "qemu-img")
	t.Run("plain", func(t *testing.T) { backUpAndRestore(t, cloud.Raw, "") })
	t.Run("encrypted", func(t *testing.T) { backUpAndRestore(t, cloud.Qcow2, filepath.Join(t.TempDir(), "key")) })
}

func backUpAndRestore(t *testing.T, format cloud.DiskFormat, key string) {
	dir := t.TempDir()
	run := func(program string, args ...string) {
		t.Helper()
		output, err := process.Run(t.Context(), program, args...)
		require.NoError(t, err, output)
	}
	if key != "" {
		run("age-keygen", "-o", key)
	}
	image, noise, store := filepath.Join(dir, "image"), filepath.Join(dir, "noise"), filepath.Join(dir, "the store")
	random := make([]byte, 1<<20+512)
	_, _ = rand.Read(random)
	require.NoError(t, os.WriteFile(noise, random, 0o600))
	run("qemu-img", "create", "-f", string(format), image, "12M")
	run("qemu-io", "-f", string(format), "-c", "write -P 0xba 0 3M", "-c", "write -P 0xbb 11M 1M", image)
	base, err := os.ReadFile(image)
	require.NoError(t, err)
	machine := vm.Machine{
		RootBytes: 4<<30 + 1<<20 + 512, EphemeralBytes: 8 << 20, Hardware: vm.Hardware{UEFI: true},
		Base: cloud.Base{SHA256: fmt.Sprintf("%x", sha256.Sum256(base)), Format: format, Size: int64(len(base))},
	}
	settings := []string{"backup.store=" + store, "backup.key_file=" + key}
	source, old := hostWithRealDisks(t, base, settings)
	succeed(source, 1, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine, StayOff: true})
	write := func(commands ...string) {
		args := []string{"-f", "qcow2", "--discard", "unmap", old.definition.Disks[0].Path}
		for _, command := range commands {
			args = append(args, "-c", command)
		}
		run("qemu-io", args...)
	}
	require.NoError(t, os.WriteFile(old.definition.AuxFiles[layers.NVRAM], random[:70000], 0o600))
	write("write -s "+noise+" 2500k 5M", "write -z 64k 128k", "write -s "+noise+" 4194240k 1114624")

	args := wire.BackupArgs{CopyRef: first, ID: uuid.NewString()}
	assert.ErrorContains(t, give(source, wire.Fence{Generation: 1, Sequence: 2}, wire.MakeBackup, args),
		"the backup store is not where it should be")
	require.NoError(t, backupstore.Open(source.cfg.Backup).Check(t.Context()))
	full := succeed(source, 3, wire.MakeBackup, args)
	assert.Equal(t, full, succeed(source, 4, wire.MakeBackup, args))
	write("write -P 9 4M 1k", "discard 11M 64k", "discard 6M 64k")
	args.ID, args.Parent = uuid.NewString(), args.ID
	next := succeed(source, 5, wire.MakeBackup, args)
	assert.True(t, next.Incremental, next.WhyFull)
	assert.EqualValues(t, 3<<16+70000, next.BytesRead)
	assert.Less(t, next.BytesStored, int64(80<<10))

	destination, restored := hostWithRealDisks(t, nil, settings)
	restore := wire.NewCopy{CopyRef: first, Machine: machine, StayOff: true, Backup: args.ID}
	restore.Machine.RootBytes = 5 << 30
	succeed(destination, 1, wire.Spawn, restore)
	for i, disk := range restored.definition.Disks {
		run("qemu-img", "compare", "-f", "qcow2", "-F", "qcow2", old.definition.Disks[i].Path, disk.Path)
		run("qemu-img", "check", "-f", "qcow2", disk.Path)
	}
	run("cmp", old.definition.AuxFiles[layers.NVRAM], restored.definition.AuxFiles[layers.NVRAM])
	header, err := qemuimg.Tool{}.Header(restored.definition.Disks[0].Path)
	require.NoError(t, err)
	cached := filepath.Join(destination.cfg.Compute.StatePath, "bases", machine.Base.SHA256+".img")
	assert.Equal(t, virt.Header{Size: 5 << 30, Backing: cached}, header)

	byTheManual := func(disk string) (path string, failure error) {
		work, printed := t.TempDir(), ""
		manual.Open(t, "../docs/backup-store.md", func(_, script string) string {
			cmd := exec.Command("bash", "-c", script)
			cmd.Dir, cmd.Env = work, append(os.Environ(), "STORE="+store, "KEY="+key, "ID="+args.ID, "DISK="+disk)
			output, err := process.Output(cmd)
			printed, failure = printed+output, errors.Join(failure, err)
			return output
		}).SkipTo("Getting a disk out without Ferry").FollowUntil("Using the disk")
		assert.Regexp(t, args.ID+`\t.*\tephemeral\troot`, printed)
		return filepath.Join(work, "disk.raw"), failure
	}
	for _, disk := range old.definition.Disks {
		raw, err := byTheManual(disk.Role)
		require.NoError(t, err)
		run("qemu-img", "compare", "-f", "qcow2", "-F", "raw", disk.Path, raw)
		info, err := os.Stat(raw)
		require.NoError(t, err)
		assert.Equal(t, machine.Sizes()[disk.Role], info.Size())
	}

	refusal := func(sequence int64, restore wire.NewCopy) error {
		restore.Copy = fmt.Sprint("2-", sequence)
		failure := give(destination, wire.Fence{Generation: 1, Sequence: sequence}, wire.Spawn, restore)
		require.NotNil(t, failure)
		return failure
	}
	small := restore
	small.Machine.RootBytes = 1 << 30
	assert.ErrorContains(t, refusal(2, small), "its disk root has 4097 MiB, and the server's 1024")
	packs, _ := filepath.Glob(filepath.Join(store, "servers/*/disk-root.0", args.ID+"*.pack"))
	require.Len(t, packs, 1)
	content, err := os.ReadFile(packs[0])
	require.NoError(t, err)
	content[len(content)-100] ^= 1
	require.NoError(t, os.WriteFile(packs[0], content, 0o600))
	assert.ErrorContains(t, refusal(3, restore), filepath.Base(packs[0])+" is corrupt")
	_, err = byTheManual(vm.RootDisk)
	assert.Error(t, err)
}

// storeWithBase returns the path of a store, and a restore of its one backup, which has only a base.
func storeWithBase(t *testing.T, image string, format cloud.DiskFormat) (string, wire.NewCopy) {
	content, err := os.ReadFile(image)
	require.NoError(t, err)
	ctx, cfg := t.Context(), config.Default().Backup
	cfg.Store = t.TempDir()
	restore := wire.NewCopy{CopyRef: first, Backup: uuid.NewString(), Machine: vm.Machine{
		RootBytes: cloud.GiB,
		Base:      cloud.Base{SHA256: fmt.Sprintf("%x", sha256.Sum256(content)), Format: format, Size: int64(len(content))},
	}}
	store := backupstore.Open(cfg)
	require.NoError(t, store.Check(ctx))
	args := wire.BackupArgs{ID: restore.Backup, Description: wire.BackupDescription{ServerID: uuid.NewString()}}
	w, _, err := store.Begin(ctx, args, restore.Machine, nil)
	require.NoError(t, err)
	defer w.Close()
	require.NoError(t, w.AddBase(ctx, func() (string, error) { return image, nil }))
	require.NoError(t,
		w.AddDisk(ctx, vm.RootDisk, backupstore.Source{Data: func(func(backupstore.Extent, error) bool) {}}))
	_, err = w.Commit(ctx, time.Now(), false)
	require.NoError(t, err)
	return cfg.Store, restore
}

func TestABaseFromTheStoreIsCheckedBeforeUse(t *testing.T) {
	services.Need(t, "qemu-img")
	image := filepath.Join(t.TempDir(), "image")
	require.NoError(t,
		qemuimg.Tool{}.CreateLayer(t.Context(), image, virt.File{Path: image + ".other", Format: cloud.Raw}, 1<<20))
	catalogue := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, image)
	}))
	defer catalogue.Close()
	spawn := func(store string, restore wire.NewCopy) *fault.Error {
		h := prepareHost(t, nil, "transfer.listen=127.0.0.1:0", "backup.store="+store, "images.url="+catalogue.URL)
		h.start()
		defer h.stop()
		return give(h, wire.Fence{Generation: 1, Sequence: 1}, wire.Spawn, restore)
	}
	assert.Regexp(t, "base image .* cannot be used: .*backing", spawn(storeWithBase(t, image, cloud.Qcow2)))

	store, restore := storeWithBase(t, image, cloud.Raw)
	part := filepath.Join("bases", restore.Machine.Base.SHA256, "00000000")
	require.NoError(t, os.Remove(filepath.Join(store, part)))
	assert.Regexp(t, part+" is missing", spawn(store, restore))
	restore.Download = &wire.Download{ImageID: "image"}
	assert.Nil(t, spawn(store, restore), "the catalogue still has the image")
}
