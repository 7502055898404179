package compute

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func TestALowerTaskIsRefusedEvenAfterDeleteAndRestart(t *testing.T) {
	h := newHost(t)
	require.Nil(t, give(h, wire.Fence{Generation: 2, Epoch: 2, Sequence: 2}, wire.Destroy, wire.None{}))
	h.stop()
	h.start()
	for _, late := range []wire.Fence{
		{Generation: 1, Epoch: 9, Sequence: 9}, {Generation: 2, Epoch: 1, Sequence: 9},
		{Generation: 2, Epoch: 2, Sequence: 1},
	} {
		assert.Equal(t, fault.Stale, give(h, late, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}).Kind)
	}
	assert.False(t, h.running())
}

func TestARepeatedTaskGetsTheJournalledOutcomeAndDoesNotRunAgain(t *testing.T) {
	h := newHost(t)
	require.NoError(t, h.driver.Hypervisor.Kill(t.Context(), h.serverID))
	h.stop()
	h.start()
	require.Nil(t,
		give(h, wire.Fence{Generation: 1, Epoch: 2, Sequence: 1},
			wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}))
	assert.False(t, h.running())
}

func TestOnlyARestoreLiftsASeal(t *testing.T) {
	h := newHost(t)
	require.Nil(t,
		give(h, wire.Fence{Generation: 2}, wire.ResizeInstance, wire.ResizeInstanceArgs{
			PowerOffArgs: wire.PowerOffArgs{CopyRef: first, Timeout: time.Minute},
		}))
	h.stop()
	h.start()
	assert.ErrorContains(t, give(h, wire.Fence{Generation: 3}, wire.PowerOn, wire.PowerOnArgs{CopyRef: first}), "sealed")
	assert.False(t, h.running())
	require.Nil(t, give(h, wire.Fence{Generation: 4}, wire.Restore, wire.RestoreArgs{CopyRef: first, Start: true}))
	assert.True(t, h.running())
	assert.ErrorContains(t, give(h, wire.Fence{Generation: 5}, wire.Discard, wire.DiscardArgs{CopyRef: first}),
		"was started", "a running copy is never discarded")
}

func TestADestinationRefusesWhatItCannotHoldBeforeAnythingIsSent(t *testing.T) {
	h := newHost(t)
	h.serverID = uuid.NewString()
	prepare := func(generation int64, source wire.CopyReport) error {
		return give(h, wire.Fence{Generation: generation}, wire.PrepResize, wire.PrepResizeArgs{
			NewCopy: wire.NewCopy{CopyRef: first, Machine: machine}, Source: source,
		})
	}
	assert.ErrorContains(t, prepare(1, wire.CopyReport{Bytes: 1 << 60}), "needs 1.0 EiB of free disk space, has")
	assert.ErrorContains(t, prepare(2, wire.CopyReport{Sizes: map[string]int64{"root": 3 * cloud.GiB}}),
		"the root disk holds 3.0 GiB, and a disk never shrinks")
}

func TestATaskThatWasGivenUpWhileTheAgentWasAwayIsRefused(t *testing.T) {
	h := newHost(t)
	require.Nil(t,
		give(h, wire.Fence{Generation: 2}, wire.PowerOff, wire.PowerOffArgs{CopyRef: first, Timeout: time.Minute}))
	h.stop()
	h.rejoinReply.Fences = map[string]wire.Fence{h.serverID: {Generation: 3, Sequence: 2}}
	h.start()
	assert.Equal(
		t,
		fault.Stale,
		give(h, wire.Fence{Generation: 3, Sequence: 1}, wire.PowerOn, wire.PowerOnArgs{CopyRef: first}).Kind,
	)
	assert.False(t, h.running())
	require.Nil(t, give(h, wire.Fence{Generation: 3, Sequence: 2}, wire.PowerOn, wire.PowerOnArgs{CopyRef: first}))
}

func TestAPortIsASignOfLifeOnlyWhileItIsOpen(t *testing.T) {
	h := newHost(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	query := wire.LifeQuery{
		GuestQuery: wire.GuestQuery{ServerID: h.serverID},
		Kind:       hostop.LifeByTCP,
		Address:    netip.MustParseAddrPort(listener.Addr().String()),
	}
	for _, open := range []bool{true, false} {
		alive, err := rpc.Call(t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host), wire.ProbeLife, query)
		require.NoError(t, err)
		assert.Equal(t, open, alive)
		_ = listener.Close()
	}
}
