package wire

import (
	"cmp"
	"encoding/json"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// RunTask gives an agent a task. If the agent has the task already, the sender subscribes to it instead. The
// agent answers with ReportTask, regularly while the task runs and then with the outcome.
const (
	RunTask    Method[Task, None]       = "run_task"
	ReportTask Method[TaskStatus, None] = "task_news"
)

// Fence orders the tasks in one lane of one server. An agent refuses a task whose fence is older than one
// that it has seen.
type Fence struct {
	// Generation rises with each operation on the server.
	Generation int64 `json:"generation"`
	// Epoch rises each time a conductor takes the operation over.
	Epoch int64 `json:"epoch"`
	// Sequence rises with each attempt at a step.
	Sequence int64 `json:"sequence"`
}

// Before reports whether f is older than other.
func (f Fence) Before(other Fence) bool {
	return cmp.Or(
		cmp.Compare(f.Generation, other.Generation),
		cmp.Compare(f.Epoch, other.Epoch),
		cmp.Compare(f.Sequence, other.Sequence),
	) < 0
}

// SameTask reports whether both name one task, perhaps sent by different conductors.
func (f Fence) SameTask(other Fence) bool {
	return f.Generation == other.Generation && f.Sequence == other.Sequence
}

// Task is one piece of work on one server.
type Task struct {
	ServerID string          `json:"server_id"`
	Fence    Fence           `json:"fence"`
	Kind     string          `json:"kind"`
	Args     json.RawMessage `json:"args"`
	Lane     operation.Lane  `json:"lane,omitempty"`
	// Requires lists the capabilities without which the agent must refuse the task.
	Requires []hosttrait.Trait `json:"requires,omitempty"`
	// Accepts lists the sender's own capabilities, which decide the form of the result.
	Accepts []hosttrait.Trait `json:"accepts,omitempty"`
	// ReplyTo is the queue that waits for the task's status, and ReplyID is the id that the status must carry.
	ReplyTo string `json:"news_to"`
	ReplyID string `json:"news_id"`
}

// TaskStatus tells how a task is going. Outcome is set once it has ended.
type TaskStatus struct {
	ID       string   `json:"id"`
	Host     string   `json:"host,omitempty"`
	Progress Progress `json:"progress,omitzero"`
	Outcome  *Outcome `json:"outcome,omitempty"`
}

// SenderHost implements FromHost.
func (s TaskStatus) SenderHost() string { return s.Host }

// Progress counts the bytes that a task has worked through.
type Progress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Outcome is a task's result or its failure.
type Outcome struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  *fault.Error    `json:"error,omitempty"`
}
