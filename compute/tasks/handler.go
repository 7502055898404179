// Package tasks runs the tasks that conductors send. It journals each one before it starts, runs one at a time in
// each lane of a server, and refuses any that is late or that needs an unknown capability. It knows nothing of
// guests or disks. Not for import by other programs.
package tasks

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/wire"
)

// Task is what a handler is told of the task that it runs.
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
	// failure is what an owner is told of an error that has no message of its own for owners.
	failure string
	run     func(context.Context, Task, json.RawMessage) (json.RawMessage, error)

	waitsOutOutage, besideBackground, yields bool
}

// New binds a kind of task to its function. failure is what an owner is told of an error that is not a fault.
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

// Method is New for a method of the value that open makes for each task.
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

// WaitsOutOutage marks a task that must not fail while the hypervisor is away, however long that lasts, because
// it may have started the guest.
func (h Handler) WaitsOutOutage() Handler {
	h.waitsOutOutage = true
	return h
}

// BesideBackground marks a task of the main lane that leaves background work valid. Any other task of the main
// lane ends that work for good.
func (h Handler) BesideBackground() Handler {
	h.besideBackground = true
	return h
}

// Yields marks a task that needs the guest's power to stay as it is. In a background lane it is interrupted by
// each task of the main lane, and starts again after that one when the conductor sends it again.
func (h Handler) Yields() Handler {
	h.yields = true
	return h
}
