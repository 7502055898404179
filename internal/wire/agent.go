package wire

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// RunTask hands an agent a task, or joins the sender to it if the agent has it already.
// The agent answers with TaskNews: once the task is in its journal, then regularly, then with the outcome.
const (
	RunTask    Method[Task, None]       = "run_task"
	ReportTask Method[TaskStatus, None] = "task_news"
)

// Fence orders the tasks of one server. An agent refuses a task that is before one it has seen.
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
	// ReplyTo is the queue that waits for news, and NewsID what the news must carry.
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
func (n TaskStatus) SenderHost() string { return n.Host }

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

// Questions for an agent. They change nothing, so they are not tasks.
const (
	ConsoleLog   Method[GuestQuery, Console]    = "console_log"
	InspectGuest Method[GuestQuery, GuestPower] = "inspect_guest"
	MeasureCopy  Method[CopyQuery, CopyMeasure] = "measure_copy"
	FindFiles    Method[FileQuery, FilesFound]  = "find_files"
	HostUptime   Method[None, Uptime]           = "host_uptime"
)

// Uptime is how long a host has run, and its load averages over 1, 5 and 15 minutes.
type Uptime struct {
	Up    time.Duration `json:"up"`
	Loads [3]float64    `json:"loads"`
}

// GuestQuery names a server on the agent's host.
type GuestQuery struct {
	ServerID string `json:"server_id"`
}

// Console is the end of a guest's serial output.
type Console struct {
	Output string `json:"output"`
}

// GuestPower is a guest's power state.
type GuestPower struct {
	Running bool `json:"running"`
	// HostRebooted means that the guest last ran before the host's latest boot.
	HostRebooted bool `json:"host_rebooted"`
}

// CopyQuery names one copy of a server.
type CopyQuery struct {
	GuestQuery
	CopyRef
}

// CopyMeasure is what a source expects of moving a copy.
type CopyMeasure struct {
	Dir string `json:"dir"`
	// Bytes is the space that its layers take, and BytesOff how much of it would be left when the guest stops.
	Bytes    int64 `json:"bytes"`
	BytesOff int64 `json:"bytes_off"`
	// Rate is the link's bytes a second, and Start how long the guest's last start took.
	Rate  float64       `json:"rate"`
	Start time.Duration `json:"start"`
}

// FileQuery names an instance directory and a base.
type FileQuery struct {
	Dir  string     `json:"dir"`
	Base cloud.Base `json:"base"`
}

// FilesFound says which of them a host has.
type FilesFound struct {
	Dir  bool `json:"dir"`
	Base bool `json:"base"`
}
