package compute

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// forgetfulDaemon dies as a commit is about to switch, and comes back without the guest. That writes once more, to
// the layer that it has really been left on.
type forgetfulDaemon struct {
	virt.Hypervisor
	tool     virt.DiskTool
	switched bool
}

func (d forgetfulDaemon) MergeLayers(
	ctx context.Context, id, top, into string, beforeSwitch func() error, _ virt.Progress,
) error {
	err := errors.Join(d.tool.Commit(ctx, top, into), beforeSwitch(), d.Kill(ctx, id))
	if d.switched {
		top = into
	}
	writer, openErr := d.tool.WriteDisk(ctx, virt.File{Path: top, Format: cloud.Qcow2})
	if openErr != nil {
		return openErr
	}
	_, writeErr := writer.WriteAt([]byte("newest"), 64<<10)
	return errors.Join(err, writeErr, writer.Close(), os.Chtimes(top, time.Time{}, time.Now().Add(time.Second)),
		errors.New("the daemon has died"))
}

func TestAGuestThatWasLostAtTheEndOfAMergeStartsOnTheLayerThatItLastWroteTo(t *testing.T) {
	for _, switched := range []bool{false, true} {
		h := prepareHost(t, nil, "transfer.listen=127.0.0.1:0")
		plain := h.driver
		h.driver.Hypervisor = forgetfulDaemon{plain.Hypervisor, plain.Disks, switched}
		h.start()
		snapshot := wire.SnapshotArgs{CopyRef: first, Snapshot: "merged"}
		succeed(h, 1, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine})
		succeed(h, 2, wire.TakeSnapshot, snapshot)
		_, err := sim.Write(plain, h.serverID, "older")
		require.NoError(t, err)
		require.NotNil(t, succeed(h, 3, wire.DeleteSnapshot, snapshot).Unmerged)

		succeed(h, 4, wire.PowerOn, wire.PowerOnArgs{CopyRef: first})
		guest, err := plain.Hypervisor.Inspect(t.Context(), h.serverID)
		require.NoError(t, err)
		written, err := sim.Written(guest.Files[0])
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"boot", "newest", "boot"}, written, "switched: %t", switched)
	}
}
