// Package operation describes each operation on a server: when it is allowed, what it shows while it runs,
// its steps, and what a host that is down means for it. The conductor admits requests by these descriptors.
// The API, the CLI and the dashboard take their names and labels from them.
package operation

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// Operation describes one thing that can be done to a server.
type Operation struct {
	// Action is its name in Nova's instance actions, and Kind the stored name of the workflow that runs it.
	Action cloud.Action
	Kind   string
	// Title is its name in text for users.
	Title string
	// From lists the states in which an idle server admits it. An operation with none has rules of its own.
	From []cloud.VMState
	// Task is the server's task state when it begins.
	Task     cloud.TaskState
	HostDown HostDownPolicy
	// Lane is MainLane for an operation that has the server to itself. One in another lane runs in the
	// background.
	Lane Lane
	// BesideBackground lets it begin while the server has work in the background.
	BesideBackground bool
	// AdmissionEvents are Nova's event names for the work that admission does before the first step.
	AdmissionEvents []string
	// Steps lists the steps that it may run, in order.
	Steps []Step
	// Simple is set for an operation that needs no workflow of its own.
	Simple *Simple
}

// Step describes one step of an operation.
type Step struct {
	// Name is stored in the database. Label tells users what the step does.
	Name, Label string
	// Event is Nova's event name for the step, and defaults to Name. Adjacent steps with the same event are
	// shown as one.
	Event string
	// SwitchesPower marks a step of a move that stops or starts the guest. Its undo switches the power too.
	SwitchesPower bool
}

// Simple describes an operation that is one task with no arguments on the server's host. The task and the
// step are named after the action. The API, the CLI and the conductor need nothing but the descriptor.
type Simple struct {
	// Help is the summary of its `ferry server` command.
	Help string
	// To is the server's state afterwards, or "" if that does not change.
	To cloud.VMState
	// Undo is the task that reverses it after a failure, if there is one.
	Undo cloud.Action
}

// HostDownPolicy says whether an operation is admitted while the server's host is down.
type HostDownPolicy int

const (
	// Refuse is for an operation that needs the host. If the host dies later, the operation waits for it, until
	// an evacuation or a delete takes its place.
	Refuse HostDownPolicy = iota
	// AllowIfForcedDown is for an operation that can do without a host which is known to be powered off.
	AllowIfForcedDown
	// Allow is for an operation that does not depend on the host, or that checks the host itself.
	Allow
)

// Lane is one sequence of work on a server. Each lane runs one operation, and one task on each host, at a
// time. The values are stored and sent.
type Lane string

const (
	// MainLane has the operations that need the server to themselves.
	MainLane Lane = ""
	// DiskLane has background work on the disks of the guest's copy.
	DiskLane Lane = "disks"
)

// Allows reports whether an idle server in a state admits the operation.
func (o *Operation) Allows(state cloud.VMState) bool { return slices.Contains(o.From, state) }

// Step returns the step with the given name, from any way of carrying out the same action. A step that this
// release does not know gets its name as its label.
func (o *Operation) Step(name string) Step {
	step := Step{Name: name, Label: name}
	for _, way := range append([]*Operation{o}, All()...) {
		at := slices.IndexFunc(way.Steps, func(s Step) bool { return s.Name == name })
		if at >= 0 && way.Action == o.Action {
			step = way.Steps[at]
			break
		}
	}
	step.Event = cmp.Or(step.Event, name)
	return step
}

// Of finds the descriptor of an action. An action that has none, such as a lock, gets one with no steps.
func Of(action cloud.Action) *Operation {
	for _, o := range All() {
		if o.Action == action {
			return o
		}
	}
	return &Operation{Action: action, Title: string(action)}
}

// All lists every descriptor.
func All() []*Operation {
	return slices.Concat([]*Operation{
		Create, Delete, Start, Stop, Reboot, HardReboot, Resize, Migrate, LiveMigrate, Confirm, Revert, Evacuate, Adopt,
		LiveResize, LiveConfirm, LiveRevert, RevertKeepingWrites, Repair, BackgroundRepair, ResetState, Cleanup, Fence,
		Failover, RevertKeepingVolumes,
	}, SimpleOperations, snapshotOperations, backupOperations, imageOperations, rebuildOperations, standbyOperations,
		volumeOperations, interfaceOperations)
}
