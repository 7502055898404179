package diff

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/qemuimg"
)

func TestTheChangesTurnTheOlderDiskIntoTheNewer(t *testing.T) {
	services.Need(t, "qemu-img")
	ctx, dir, tool := t.Context(), t.TempDir(), qemuimg.Tool{}
	file := func(name string) virt.File { return virt.File{Path: filepath.Join(dir, name), Format: cloud.Qcow2} }
	base, older, newer, changes := file("base"), file("older"), file("newer"), file("changes")
	run := func(program string, args ...string) {
		output, err := process.Run(ctx, program, args...)
		require.NoError(t, err, output)
	}
	write := func(to virt.File, commands ...string) {
		for _, command := range commands {
			run("qemu-io", "-f", "qcow2", "-d", "unmap", "-c", command, to.Path)
		}
	}
	const size = 64 << 20
	run("qemu-img", "create", "-f", "qcow2", base.Path, fmt.Sprint(size))
	write(base, "write -P 1 0 16M")
	require.NoError(t, tool.CreateLayer(ctx, older.Path, base, size))
	write(older, "write -P 2 8M 16M", "write -c -P 3 32M 64k")
	content, err := os.ReadFile(older.Path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(newer.Path, content, 0o600))
	require.NoError(t, tool.Grow(ctx, newer.Path, 2*size+512))
	write(newer, "write -z 1M 64k", "write -P 4 9M 1k", "write -P 2 10M 1M", "discard 12M 128k", "write -P 5 128M 512")

	open := func(layer virt.File) virt.LayerReader {
		disk, err := tool.OpenLayers(ctx, []virt.File{layer})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, disk.Close()) })
		return disk
	}
	kept := open(older)
	changed, err := Changed(ctx, open(newer), func(r Request) ([]byte, error) { return Digests(kept, r) }, func(int64) {})
	require.NoError(t, err)
	// The compressed cluster cannot be read in place, so it counts as changed. What was rewritten as it was does not.
	assert.Equal(t, []virt.Extent{
		{Offset: 1 << 20, Length: blockSize}, {Offset: 9 << 20, Length: blockSize},
		{Offset: 12 << 20, Length: 2 * blockSize},
		{Offset: 32 << 20, Length: blockSize}, {Offset: 128 << 20, Length: blockSize},
	}, changed)

	require.NoError(t, tool.Extract(ctx, newer, 2*size+512, changed, changes.Path))
	require.NoError(t, tool.Rebase(ctx, changes.Path, older))
	run("qemu-img", "compare", changes.Path, newer.Path)
}
