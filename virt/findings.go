package virt

import "context"

// HostChecker looks for what would keep a host from running guests, or from running them safely.
// Its methods return a finding or more for every check, and never wait without limit.
type HostChecker interface {
	CheckAll(ctx context.Context) []Finding
	// CheckDisks repeats only the quick checks of the directories and the disk tools. For the others it returns the last findings.
	CheckDisks(ctx context.Context) []Finding
}

// Level is how much a finding matters. Scripts read these, so they never change.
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

// ProbePrefix starts the name of the file that a check makes for a moment among the instance directories.
const ProbePrefix = ".ferry-check-"
