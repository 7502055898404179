// Package operationdb owns the tables of operations and their steps. Not for import by other programs.
package operationdb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// State is how far an operation has come.
type State string

// The states of an operation. The first two need a conductor.
const (
	Doing      State = "doing"
	Undoing    State = "undoing"
	Done       State = "done"
	Undone     State = "undone"
	Superseded State = "superseded"
)

// Unfinished lists the states in which an operation needs a conductor.
var Unfinished = []State{Doing, Undoing}

// Operation is one run of a workflow.
type Operation struct {
	ID   int64
	Kind string
	// Action is the name under which users see the operation. It is "" for housekeeping.
	Action     cloud.Action
	Subject    string
	Lane       operation.Lane
	Generation int64
	RequestID  string
	UserID     string
	ProjectID  string
	State      State
	// Step is the one being done or undone, and Sequence counts the attempts at all steps so far.
	Step     string
	Sequence int64
	// Data is the workflow's own state, as JSON.
	Data    string
	Failure *Failure `gorm:"serializer:json"`
	// Owner holds the lease until db.Clock reaches LeaseUntil. Epoch rises with each new owner.
	Owner      string
	Epoch      int64
	LeaseUntil int64
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// Failure says why an operation is being undone.
type Failure struct {
	Step  string       `json:"step"`
	Host  string       `json:"host,omitempty"`
	Cause *fault.Error `json:"cause"`
	// Cancelled means that somebody asked for the undo, either before or after it began. The steps must then
	// not be tried again.
	Cancelled bool `json:"cancelled,omitempty"`
}

// Step is the record of one step being done or undone.
type Step struct {
	ID          int64
	OperationID int64
	Name        string
	Undoing     bool
	Host        string
	BytesDone   int64
	BytesTotal  int64
	// Waiting is why the step is held up; Error is why it failed.
	Waiting    *fault.Error `gorm:"serializer:json"`
	Error      *fault.Error `gorm:"serializer:json"`
	StartedAt  time.Time
	FinishedAt *time.Time
}

// For describes the failure. An administrator is also told the host, and an owner is not.
func (f Failure) For(admin bool) string {
	if admin && f.Host != "" {
		return f.Step + " on " + f.Host + ": " + f.Cause.For(admin)
	}
	return f.Step + ": " + f.Cause.For(admin)
}
