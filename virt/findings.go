package virt

import "context"

// HostChecker looks for what would keep a host from running guests, or from running them safely. Its methods
// return at least one finding for every check, and always have a time limit.
type HostChecker interface {
	CheckAll(ctx context.Context) []Finding
	// CheckDisks repeats only the quick checks of the directories and the disk tools. For the other checks it
	// returns their last findings.
	CheckDisks(ctx context.Context) []Finding
}

// Level is the severity of a finding. Scripts read the values, so they must not change.
type Level string

// The levels.
const (
	LevelOK      Level = "ok"
	LevelNote    Level = "note"
	LevelProblem Level = "problem"
)

// Finding is an outcome of one check of a host.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Remedy says what to do, unless the level is ok.
	Remedy string `json:"remedy,omitempty"`
	// StopsGuests marks a problem with which no guest could start.
	StopsGuests bool `json:"stops_guests,omitempty"`
}

// ProbePrefix starts the name of the temporary file that a check creates among the instance directories.
const ProbePrefix = ".ferry-check-"
