package compute

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt/sim"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	first = wire.CopyRef{Copy: "1-1"}
	// The base is the empty file.
	machine = cloud.Machine{RootBytes: cloud.GiB, Base: cloud.Base{
		SHA256: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", Format: cloud.Raw,
	}}
)

// host is an agent, and a conductor's end of the transport.
type host struct {
	t         *testing.T
	cfg       config.Config
	transport rpc.Transport
	conductor *rpc.Node
	serverID  string
	outcomes  sync.Map
	stop      func()
}

func newHost(t *testing.T) *host {
	h := &host{t: t, cfg: config.Default(), transport: rpc.InProcess(), serverID: uuid.NewString()}
	require.NoError(t, h.cfg.Override("compute.driver=sim", "transfer.listen=127.0.0.1:0", "compute.state_path="+t.TempDir()))
	bases := filepath.Join(h.cfg.Compute.StatePath, "bases")
	require.NoError(t, os.Mkdir(bases, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(bases, machine.Base.SHA256+".img"), nil, 0o600))
	h.conductor = h.newNode()
	t.Cleanup(h.conductor.Close)
	rpc.HandleAction(h.conductor, wire.ReportHost, func(context.Context, wire.HostReport) error { return nil })
	rpc.HandleAction(h.conductor, wire.TaskNews, func(_ context.Context, news wire.News) error {
		if news.Outcome != nil {
			h.outcomes.Store(news.ID, news.Outcome)
		}
		return nil
	})
	require.NoError(t, h.conductor.Serve(t.Context(), wire.ConductorQueue))
	h.start()
	require.Nil(t, give(h, wire.Fence{Generation: 1, Epoch: 1, Sequence: 1}, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}))
	return h
}

func (h *host) newNode() *rpc.Node {
	node, err := rpc.NewNode(h.t.Context(), h.transport, time.Minute, quiet)
	require.NoError(h.t, err)
	return node
}

func (h *host) start() {
	driver, err := sim.New(h.cfg.Compute.StatePath)
	require.NoError(h.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	node := h.newNode()
	running.Go(func() { assert.NoError(h.t, Run(ctx, h.cfg, driver, node, quiet)) })
	h.stop = func() { cancel(); running.Wait() }
	h.t.Cleanup(h.stop)
}

// give sends a task again and again until it hears the outcome, and returns its failure.
func give[Args, Result any](h *host, fence wire.Fence, kind wire.TaskKind[Args, Result], args Args) *fault.Error {
	encoded, err := json.Marshal(args)
	require.NoError(h.t, err)
	task := wire.Task{ServerID: h.serverID, Fence: fence, Kind: string(kind), Args: encoded, NewsTo: h.conductor.Address(), NewsID: uuid.NewString()}
	var outcome any
	require.Eventually(h.t, func() (heard bool) {
		_ = rpc.Cast(h.t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host), wire.RunTask, task)
		outcome, heard = h.outcomes.Load(task.NewsID)
		return heard
	}, time.Minute, 2*time.Millisecond)
	return outcome.(*wire.Outcome).Error
}

func (h *host) running() bool {
	power, err := rpc.Call(h.t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host), wire.InspectGuest, wire.GuestQuery{ServerID: h.serverID})
	require.NoError(h.t, err)
	return power.Running
}

func TestALowerTaskIsRefusedEvenAfterDeleteAndRestart(t *testing.T) {
	h := newHost(t)
	require.Nil(t, give(h, wire.Fence{Generation: 2, Epoch: 2, Sequence: 2}, wire.Destroy, wire.None{}))
	h.stop()
	h.start()
	for _, late := range []wire.Fence{{Generation: 1, Epoch: 9, Sequence: 9}, {Generation: 2, Epoch: 1, Sequence: 9}, {Generation: 2, Epoch: 2, Sequence: 1}} {
		assert.Equal(t, fault.Stale, give(h, late, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}).Kind)
	}
	assert.False(t, h.running())
}

func TestARepeatedTaskGetsTheJournalledOutcomeAndDoesNotRunAgain(t *testing.T) {
	h := newHost(t)
	driver, err := sim.New(h.cfg.Compute.StatePath)
	require.NoError(t, err)
	require.NoError(t, driver.Hypervisor.Kill(t.Context(), h.serverID))
	h.stop()
	h.start()
	require.Nil(t, give(h, wire.Fence{Generation: 1, Epoch: 2, Sequence: 1}, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}))
	assert.False(t, h.running())
}

func TestOnlyARestoreLiftsASeal(t *testing.T) {
	h := newHost(t)
	require.Nil(t, give(h, wire.Fence{Generation: 2}, wire.ResizeInstance, wire.Departure{Shutdown: wire.Shutdown{CopyRef: first, Timeout: time.Minute}}))
	h.stop()
	h.start()
	assert.ErrorContains(t, give(h, wire.Fence{Generation: 3}, wire.PowerOn, first), "sealed")
	assert.False(t, h.running())
	require.Nil(t, give(h, wire.Fence{Generation: 4}, wire.Restore, wire.Restoration{CopyRef: first, Start: true}))
	assert.True(t, h.running())
	assert.ErrorContains(t, give(h, wire.Fence{Generation: 5}, wire.Discard, wire.Disposal{CopyRef: first}), "was started", "a running copy is never discarded")
}

func TestADestinationRefusesWhatItCannotHoldBeforeAnythingIsSent(t *testing.T) {
	h := newHost(t)
	h.serverID = uuid.NewString()
	prepare := func(generation int64, source wire.CopyReport) error {
		return give(h, wire.Fence{Generation: generation}, wire.PrepResize, wire.Preparation{NewCopy: wire.NewCopy{CopyRef: first, Machine: machine}, Source: source})
	}
	assert.ErrorContains(t, prepare(1, wire.CopyReport{Bytes: 1 << 60}), "needs 1.0 EiB of free disk space, has")
	assert.ErrorContains(t, prepare(2, wire.CopyReport{Sizes: map[string]int64{"root": 3 * cloud.GiB}}), "the root disk holds 3.0 GiB, and a disk never shrinks")
}

func TestAJournalOfALaterReleaseIsRefused(t *testing.T) {
	j, err := openJournal(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(j.dir, "server.json"), []byte(`{"version": 2}`), 0o600))
	_, err = j.readAll()
	require.ErrorContains(t, err, "journal version 2")
}
