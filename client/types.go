package client

import "time"

// The types in this file are the bodies of /ferry/v1. Host names appear only for administrators.

// Operation is the work that one request started on a server.
type Operation struct {
	RequestID string `json:"request_id"`
	ServerID  string `json:"server_id"`
	// Action is the name of the instance action: create, resize, confirmResize and so on.
	Action string `json:"action"`
	// UserID is who asked for the operation. It is "" for Ferry itself, and "resize.confirm_window" for the
	// automatic confirm.
	UserID string `json:"user_id,omitempty"`
	// UserName is set only for administrators, in a Move's operations, and only for a user in Ferry's own
	// identity service.
	UserName string `json:"user_name,omitempty"`
	// State is doing or undoing, and in the end done, undone or superseded (by a delete).
	State string `json:"state"`
	// Failure gives the step, the host and the cause, once the operation has failed and begun to undo.
	Failure    string     `json:"failure,omitempty"`
	StartedAt  time.Time  `json:"started_at"`
	FinishedAt *time.Time `json:"finished_at,omitempty"`
	Steps      []Step     `json:"steps"`
	// Recovery is set for an evacuation that has started the server from its standby.
	Recovery *Recovery `json:"recovery,omitempty"`
}

// Step is one step of an operation, or its undo.
type Step struct {
	Name string `json:"name"`
	Undo bool   `json:"undo,omitempty"`
	Host string `json:"host,omitempty"`
	// BytesDone and BytesTotal count the disk's bytes that the step works through, zeros included.
	BytesDone  int64 `json:"bytes_done"`
	BytesTotal int64 `json:"bytes_total"`
	// Waiting is why the step is held up, and Error why it failed.
	Waiting    string     `json:"waiting,omitempty"`
	Error      string     `json:"error,omitempty"`
	StartedAt  time.Time  `json:"started_at"`
	FinishedAt *time.Time `json:"finished_at,omitempty"`
}

// Move is a resize or a cold migration.
type Move struct {
	ID         string `json:"id"`
	ServerID   string `json:"server_id"`
	ServerName string `json:"server_name"`
	// Kind is resize, migration, live-migration or evacuation, and Status that of Nova's migration record.
	Kind        string    `json:"kind"`
	Status      string    `json:"status"`
	Source      string    `json:"source,omitempty"`
	Destination string    `json:"destination,omitempty"`
	OldFlavor   string    `json:"old_flavor"`
	NewFlavor   string    `json:"new_flavor"`
	CreatedAt   time.Time `json:"created_at"`
	// WasRunning means that the guest ran when the move began.
	WasRunning bool `json:"was_running"`
	// BytesSent counts the bytes sent from the source to the destination. BytesSentOff is the part that was
	// sent while the guest was off.
	BytesSent    int64 `json:"bytes_sent"`
	BytesSentOff int64 `json:"bytes_sent_off"`
	// ShutdownSeconds is how long the guest took to stop. OffSeconds runs from then until it ran on
	// the destination. Both are 0 for a server that was stopped.
	ShutdownSeconds float64 `json:"shutdown_seconds"`
	OffSeconds      float64 `json:"off_seconds"`
	// ForcedOff means that the guest did not shut down in time, and its power was cut.
	ForcedOff bool `json:"forced_off"`
	// Problem says why a guest that reached its destination is not running there.
	Problem string `json:"problem,omitempty"`
	// Live is set for a live migration.
	Live *LiveMove `json:"live,omitempty"`
	// Resize is set for a resize that was live, or that the server's metadata asked to be.
	Resize *ResizeOutcome `json:"resize,omitempty"`
	// FromStandby means that the new copy was built on the server's standby, so that only the changes were sent.
	// WhyWhole says why a protected server's disks were sent whole.
	FromStandby bool   `json:"from_standby,omitempty"`
	WhyWhole    string `json:"why_whole,omitempty"`
	// KeptWrites means that a revert took the guest's writes back to the old host, for which it sent BytesReturned.
	KeptWrites    bool  `json:"kept_writes,omitempty"`
	BytesReturned int64 `json:"bytes_returned,omitempty"`
	// Recovery is set for an evacuation that has started the server from its standby.
	Recovery *Recovery `json:"recovery,omitempty"`
	// Operations holds the move itself, then its latest confirm or revert. Lists leave it out.
	Operations []Operation `json:"operations,omitempty"`
}

// MoveOptions describe a move to start or to plan.
type MoveOptions struct {
	// FlavorID makes it a resize. Without it, it is a migration, which is for administrators.
	FlavorID string `json:"flavor_id,omitempty"`
	// Host names the destination, which is for administrators too.
	Host string `json:"host,omitempty"`
	// NoForce undoes the move rather than cut the power of a guest that does not shut down in time.
	NoForce bool `json:"no_force,omitempty"`
	// Live migrates or resizes the guest while it runs, or refuses. A live migration needs no confirm.
	Live bool `json:"live,omitempty"`
	// GrowFilesystem has the guest agent grow the last partition of the root disk and its filesystem, once a live
	// resize is confirmed.
	GrowFilesystem bool `json:"grow_filesystem,omitempty"`
}

// MovePlan is what a move would do if it began now.
type MovePlan struct {
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
	SameHost    bool   `json:"same_host"`
	// Bytes is what the source has to send. It includes zeros, which are not sent, and excludes what the guest
	// writes from now on.
	Bytes int64 `json:"bytes"`
	// OffSeconds leaves out the guest's own shutdown and boot.
	OffSeconds float64 `json:"off_seconds"`
	// Live is set for a live migration. Bytes then includes the memory, and what the guest is expected to change.
	Live *LivePlan `json:"live,omitempty"`
	// Resize is set for a resize. One that is live and changes host has Live too.
	Resize *ResizePlan `json:"resize,omitempty"`
	Explanation
}

// Host is a hypervisor.
type Host struct {
	Name           string `json:"name"`
	Zone           string `json:"zone"`
	Up             bool   `json:"up"`
	ForcedDown     bool   `json:"forced_down"`
	Enabled        bool   `json:"enabled"`
	DisabledReason string `json:"disabled_reason,omitempty"`
	// Hypervisor is kvm, qemu (emulation) or simulated.
	Hypervisor string    `json:"hypervisor"`
	ReportedAt time.Time `json:"reported_at"`
	// Servers counts the servers that hold a claim here. A moving server counts on both its hosts.
	Servers int64 `json:"servers"`
	VCPUs   Usage `json:"vcpus"`
	RAMMiB  Usage `json:"ram_mib"`
	DiskGiB Usage `json:"disk_gib"`
	// Volumes and VolumeSnapshots count the local ones that lie here outside any server. Only a single host has them.
	Volumes         int64 `json:"volumes,omitempty"`
	VolumeSnapshots int64 `json:"volume_snapshots,omitempty"`
	// AgentVersion is empty for an agent of schema 7.
	AgentVersion string `json:"agent_version,omitempty"`
}

// Usage is how much of a resource a host has, with no overcommit, and how much is claimed.
type Usage struct {
	Total int64 `json:"total"`
	Used  int64 `json:"used"`
	// Reserved is the part of Used that the host keeps for itself.
	Reserved int64 `json:"reserved,omitempty"`
}
