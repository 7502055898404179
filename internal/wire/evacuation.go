package wire

import "github.com/ferry/ferry/internal/cloud"

// EvacuateServer asks a conductor to restart a server whose host has been forced down.
const EvacuateServer Method[EvacuationRequest, None] = "evacuate_server"

// EvacuationRequest names the server, and perhaps its new host.
type EvacuationRequest struct {
	ServerRequest
	Host string `json:"host,omitempty"`
	// LoseDisks builds the server afresh from its image. Without it the new host must see the old one's directory.
	LoseDisks bool `json:"lose_disks,omitempty"`
	// AdminPass goes on the config drive.
	AdminPass string `json:"admin_pass,omitempty"`
}

// FindDisks asks whether a host sees the directory in which another host's copy is the guest.
const FindDisks Method[CopyQuery, bool] = "find_disks"

// Inherit makes a copy of the disks that another host has left in a shared directory, and makes it the guest.
const Inherit TaskKind[InheritArgs, ActivateResult] = "inherit"

// InheritArgs describes the new copy, and names the old.
type InheritArgs struct {
	NewCopy
	Replaces string `json:"replaces"`
}

// The tasks by which a base that has left the catalogue gets from one host to another.
const (
	// ExpectBase opens a ticket for it.
	ExpectBase TaskKind[NewCopy, PrepResizeResult] = "expect_base"
	// DonateBase sends it from the cache of a host that need have no copy of the server.
	DonateBase TaskKind[DonateBaseArgs, SendResult] = "donate_base"
)

// DonateBaseArgs names the base to send, and where.
type DonateBaseArgs struct {
	Base cloud.Base `json:"base"`
	Peer Peer       `json:"peer"`
}
