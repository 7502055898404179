package compute

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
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
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	first = wire.CopyRef{Copy: "1-1"}
	// The base is the empty file.
	machine = vm.Machine{RootBytes: cloud.GiB, Base: cloud.Base{
		SHA256: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", Format: cloud.Raw,
	}}
)

// host is an agent under test, together with the conductor's end of the transport.
type host struct {
	t           *testing.T
	cfg         config.Config
	transport   rpc.Transport
	conductor   *rpc.Node
	serverID    string
	driver      virt.Driver
	rejoinReply wire.RejoinReply
	outcomes    sync.Map
	stop        func()
}

// newHost starts a simulated host with one running server.
func newHost(t *testing.T) *host {
	h := prepareHost(t, nil, "transfer.listen=127.0.0.1:0")
	h.start()
	require.Nil(t,
		give(h, wire.Fence{Generation: 1, Epoch: 1, Sequence: 1},
			wire.Spawn, wire.NewCopy{CopyRef: first, Machine: machine}))
	return h
}

// prepareHost returns a host that has base in its cache and has not been started.
func prepareHost(t *testing.T, base []byte, settings ...string) *host {
	h := &host{t: t, cfg: config.Default(), transport: rpc.InProcess(), serverID: uuid.NewString()}
	require.NoError(t, h.cfg.Override(append(settings, "compute.state_path="+t.TempDir())...))
	bases := filepath.Join(h.cfg.Compute.StatePath, "bases")
	require.NoError(t, os.Mkdir(bases, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(bases, fmt.Sprintf("%x.img", sha256.Sum256(base))), base, 0o600))
	var err error
	h.driver, err = sim.New(h.cfg.Compute.StatePath)
	require.NoError(t, err)

	h.conductor = h.newNode()
	t.Cleanup(h.conductor.Close)
	rpc.HandleAction(h.conductor, wire.ReportHost, func(context.Context, wire.HostReport) error { return nil })
	rpc.Handle(h.conductor, wire.Rejoin, func(context.Context, wire.RejoinRequest) (wire.RejoinReply, error) {
		return h.rejoinReply, nil
	})
	rpc.HandleAction(h.conductor, wire.ReportTask, func(_ context.Context, status wire.TaskStatus) error {
		if status.Outcome != nil {
			h.outcomes.Store(status.ID, status.Outcome)
		}
		return nil
	})
	require.NoError(t, h.conductor.Serve(t.Context(), wire.ConductorQueue))
	return h
}

func (h *host) newNode() *rpc.Node {
	node, err := rpc.NewNode(h.t.Context(), h.transport, time.Minute, quiet)
	require.NoError(h.t, err)
	return node
}

func (h *host) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	node := h.newNode()
	running.Go(func() { assert.NoError(h.t, Run(ctx, h.cfg, h.driver, node, quiet)) })
	h.stop = func() { cancel(); running.Wait() }
	h.t.Cleanup(h.stop)
}

// give runs a task and returns its error, or nil if it succeeded.
func give[Args, Result any](h *host, fence wire.Fence, kind wire.TaskKind[Args, Result], args Args) *fault.Error {
	return outcomeOf(h, fence, kind, args).Error
}

// outcomeOf sends a task again and again until the agent reports its outcome.
func outcomeOf[Args, Result any](h *host, fence wire.Fence, kind wire.TaskKind[Args, Result], args Args) *wire.Outcome {
	encoded, err := json.Marshal(args)
	require.NoError(h.t, err)
	task := wire.Task{
		ServerID: h.serverID,
		Fence:    fence,
		Kind:     string(kind),
		Args:     encoded,
		ReplyTo:  h.conductor.Address(),
		ReplyID:  uuid.NewString(),
	}
	var outcome any
	require.Eventually(h.t, func() (reported bool) {
		_ = rpc.Cast(h.t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host), wire.RunTask, task)
		outcome, reported = h.outcomes.Load(task.ReplyID)
		return reported
	}, time.Minute, 10*time.Millisecond)
	return outcome.(*wire.Outcome)
}

func (h *host) running() bool {
	power, err := rpc.Call(h.t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host),
		wire.InspectGuest, wire.GuestQuery{ServerID: h.serverID})
	require.NoError(h.t, err)
	return power.Running
}
