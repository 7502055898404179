package standby

import (
	"context"
	"sync"

	"github.com/ferry/ferry/internal/fault"
)

// gate keeps the work on one server's standby apart from the server's tasks. A task always goes first: it interrupts
// the work, which is safe at any moment.
type gate struct {
	mu sync.Mutex
	// holds counts the tasks, and task names the latest.
	holds int
	task  string
	// interrupt is set while work runs.
	interrupt context.CancelCauseFunc
	// changed is closed and replaced whenever the gate may have opened.
	changed chan struct{}
}

var errInterrupted = fault.New(fault.Conflict, "a task on the server has interrupted the round")

func (s *Service) gateOf(serverID string) *gate {
	stored, _ := s.gates.LoadOrStore(serverID, &gate{changed: make(chan struct{})})
	return stored.(*gate)
}

// Hold stops the work on a server's standby until release is called.
func (s *Service) Hold(serverID, task string) (release func()) {
	g := s.gateOf(serverID)
	g.hold(task)
	return g.release
}

// Release lets rounds go on during a part of a task that changes nothing, until resume is called.
func (s *Service) Release(serverID string) (resume func()) {
	g := s.gateOf(serverID)
	task := g.heldBy()
	g.release()
	return func() { g.hold(task) }
}

func (g *gate) hold(task string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds, g.task = g.holds+1, task
	for g.interrupt != nil {
		g.interrupt(errInterrupted)
		g.await(nil)
	}
}

func (g *gate) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds--
	g.announce()
}

// heldBy names a task that holds the gate, or returns "".
func (g *gate) heldBy() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holds == 0 {
		return ""
	}
	return g.task
}

// run calls work once no task and no other work is under way.
func (g *gate) run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g.mu.Lock()
	for ctx.Err() == nil && (g.holds > 0 || g.interrupt != nil) {
		g.await(ctx.Done())
	}
	if ctx.Err() != nil {
		g.mu.Unlock()
		return ctx.Err()
	}
	g.interrupt = cancel
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.interrupt = nil
		g.announce()
	}()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// await and announce need the mutex.
func (g *gate) await(giveUp <-chan struct{}) {
	changed := g.changed
	g.mu.Unlock()
	defer g.mu.Lock()
	select {
	case <-changed:
	case <-giveUp:
	}
}

func (g *gate) announce() {
	close(g.changed)
	g.changed = make(chan struct{})
}
