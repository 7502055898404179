// Package tasks runs the tasks that conductors send. It journals each one before it starts, runs one at a
// time in each lane of a server, and refuses any that is late or that needs an unknown capability. It knows
// nothing of guests or disks. Not for import by other programs.
package tasks

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/wire"
)

// Task describes the running task to its handler.
type Task struct {
	ServerID string
	// Accepts lists the sender's capabilities.
	Accepts  []hosttrait.Trait
	Progress *Progress
}

// Progress counts the bytes that a task has worked through. The runner reports it to the conductor.
type Progress struct{ Done, Total atomic.Int64 }

func (p *Progress) read() wire.Progress {
	return wire.Progress{Done: p.Done.Load(), Total: p.Total.Load()}
}

// Handler carries out one kind of task.
type Handler struct {
	kind string
	// failure is the message that the server's owner sees in place of an internal error.
	failure string
	run     func(context.Context, Task, json.RawMessage) (json.RawMessage, error)

	waitsOutOutage, besideBackground, yields bool
}

// New binds a kind of task to its function. failure is the message that the server's owner sees in place of
// an internal error.
func New[Args, Result any](
	kind wire.TaskKind[Args, Result], failure string, fn func(context.Context, Task, Args) (Result, error),
) Handler {
	run := func(ctx context.Context, task Task, encoded json.RawMessage) (json.RawMessage, error) {
		var args Args
		if err := json.Unmarshal(encoded, &args); err != nil {
			return nil, err
		}
		result, err := fn(ctx, task, args)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
	return Handler{kind: string(kind), failure: failure, run: run}
}

// Method is like New, but fn is a method. open makes its receiver for each task.
func Method[T, Args, Result any](
	kind wire.TaskKind[Args, Result], open func(Task) T,
	fn func(T, context.Context, Args) (Result, error), failure string,
) Handler {
	return New(kind, failure, func(ctx context.Context, task Task, args Args) (Result, error) {
		return fn(open(task), ctx, args)
	})
}

// Action is Method for a task that has no result.
func Action[T, Args any](
	kind wire.TaskKind[Args, wire.None], open func(Task) T, fn func(T, context.Context, Args) error, failure string,
) Handler {
	return New(kind, failure, func(ctx context.Context, task Task, args Args) (wire.None, error) {
		return wire.None{}, fn(open(task), ctx, args)
	})
}

// WaitsOutOutage marks a task that must not fail while the hypervisor is unreachable, however long that
// lasts, because it may have started the guest.
func (h Handler) WaitsOutOutage() Handler {
	h.waitsOutOutage = true
	return h
}

// BesideBackground marks a task of the main lane that may run while background tasks go on. Any other task of
// the main lane cancels them for good.
func (h Handler) BesideBackground() Handler {
	h.besideBackground = true
	return h
}

// Yields marks a task that needs the guest's power state to stay as it is. In a background lane, any task of
// the main lane interrupts it. When the conductor sends it again, it waits for that task and then starts
// again.
func (h Handler) Yields() Handler {
	h.yields = true
	return h
}
