package tasks

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	// power runs beside background work, and move ends it. backup goes on through a power task, and merge yields.
	power  wire.TaskKind[string, wire.None] = "power_off"
	move   wire.TaskKind[string, wire.None] = "resize_instance"
	backup wire.TaskKind[string, wire.None] = "backup"
	merge  wire.TaskKind[string, wire.None] = "merge"
)

// rig is a runner whose tasks take a name as their argument, log it, and last until they are released.
type rig struct {
	t        *testing.T
	dir      string
	node     *rpc.Node
	runner   *Runner
	serverID string
	stop     func()
	outcomes sync.Map

	mu       sync.Mutex
	events   []string
	released map[string]bool
}

func newRig(t *testing.T) *rig {
	node, err := rpc.NewNode(t.Context(), rpc.InProcess(), time.Minute, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(node.Close)
	r := &rig{t: t, dir: t.TempDir(), node: node, serverID: uuid.NewString(), released: map[string]bool{}}
	rpc.HandleAction(node, wire.ReportTask, func(_ context.Context, status wire.TaskStatus) error {
		if status.Outcome != nil {
			r.outcomes.Store(status.ID, status.Outcome)
		}
		return nil
	})
	r.start()
	return r
}

func (r *rig) start() {
	records, err := journal.Open(r.dir)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	options := Options{Host: "host1", Journal: records, Node: r.node, Log: slog.New(slog.DiscardHandler)}
	runner := NewRunner(ctx, options, []Handler{
		New(power, "", r.work).BesideBackground(), New(move, "", r.work),
		New(backup, "", r.work), New(merge, "", r.work).Yields(),
	})
	r.runner, r.stop = runner, func() { cancel(); runner.Wait() }
	r.t.Cleanup(r.stop)
}

func (r *rig) work(ctx context.Context, _ Task, name string) (wire.None, error) {
	r.log(name + " starts")
	for !r.isReleased(name) {
		if err := backoff.Sleep(ctx, time.Millisecond); err != nil {
			time.Sleep(20 * time.Millisecond) // A task that did not wait for this one would start meanwhile.
			r.log(name + " is interrupted")
			return wire.None{}, err
		}
	}
	r.log(name + " ends")
	return wire.None{}, nil
}

func (r *rig) log(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

func (r *rig) isReleased(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.released[name]
}

func (r *rig) release(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.released[name] = true
}

// expect waits for the events that follow those of its last call.
func (r *rig) expect(events ...string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if assert.Equal(t, events, r.events) {
			r.events = nil
		}
	}, 20*time.Second, time.Millisecond)
}

// send returns the id under which the outcome comes back.
func (r *rig) send(
	kind wire.TaskKind[string, wire.None], lane operation.Lane, generation int64, name string,
	requires ...hosttrait.Trait,
) string {
	task := wire.Task{
		ServerID: r.serverID, Fence: wire.Fence{Generation: generation}, Lane: lane, Requires: requires,
		Kind: string(kind), Args: []byte(strconv.Quote(name)), ReplyTo: r.node.Address(), ReplyID: uuid.NewString(),
	}
	require.NoError(r.t, r.runner.Receive(r.t.Context(), task))
	return task.ReplyID
}

func (r *rig) failureOf(id string) *fault.Error {
	r.t.Helper()
	var outcome any
	require.Eventually(r.t, func() (ended bool) {
		outcome, ended = r.outcomes.Load(id)
		return ended
	}, 20*time.Second, time.Millisecond)
	return outcome.(*wire.Outcome).Error
}

func TestATaskThatNeedsAnUnknownCapabilityIsRefusedAndDisturbsNothing(t *testing.T) {
	r := newRig(t)
	running := r.send(move, operation.MainLane, 1, "move", hosttrait.Devices)
	r.expect("move starts")

	assert.ErrorContains(t, r.failureOf(r.send(move, operation.MainLane, 2, "later", hosttrait.Agent.Of("wings"))),
		"wings; upgrade it")
	assert.ErrorContains(t, r.failureOf(r.send("teleport", operation.MainLane, 3, "later")), "teleport; upgrade it")
	r.release("move")
	assert.Nil(t, r.failureOf(running))
	r.expect("move ends")
}

func TestAnAgentReportsTheTasksThatSchema7Lacked(t *testing.T) {
	assert.ElementsMatch(t, append(hosttrait.Capabilities(), hosttrait.Agent.Of("backup")),
		newRig(t).runner.Capabilities())
}

func TestBackgroundWorkGoesOnThroughAPowerTask(t *testing.T) {
	r := newRig(t)
	background := r.send(backup, operation.DiskLane, 1, "backup")
	r.expect("backup starts")
	r.release("stop")
	assert.Nil(t, r.failureOf(r.send(power, operation.MainLane, 2, "stop")))
	r.release("backup")
	assert.Nil(t, r.failureOf(background))
	r.expect("stop starts", "stop ends", "backup ends")
}

func TestWorkThatYieldsStopsBeforeAPowerTaskAndStartsAgainAfterIt(t *testing.T) {
	r := newRig(t)
	r.send(merge, operation.DiskLane, 1, "merge")
	r.expect("merge starts")
	r.send(power, operation.MainLane, 2, "stop")
	r.expect("merge is interrupted", "stop starts")

	r.release("merge")
	again := r.send(merge, operation.DiskLane, 1, "merge")
	time.Sleep(20 * time.Millisecond) // A merge that did not wait would start meanwhile.
	r.release("stop")
	assert.Nil(t, r.failureOf(again))
	r.expect("stop ends", "merge starts", "merge ends")
}

func TestAMoveEndsBackgroundWorkForGood(t *testing.T) {
	r := newRig(t)
	r.send(backup, operation.DiskLane, 1, "backup")
	r.expect("backup starts")
	r.release("move")
	assert.Nil(t, r.failureOf(r.send(move, operation.MainLane, 2, "move")))
	r.expect("backup is interrupted", "move starts", "move ends")

	r.stop()
	r.start()
	assert.Equal(t, fault.Stale, r.failureOf(r.send(backup, operation.DiskLane, 1, "backup")).Kind)
}

func TestBackgroundWorkOvertakesTheOperationsBeforeIt(t *testing.T) {
	r := newRig(t)
	r.send(backup, operation.DiskLane, 5, "backup")
	r.expect("backup starts")
	assert.Equal(t, fault.Stale, r.failureOf(r.send(move, operation.MainLane, 4, "late")).Kind)
}
