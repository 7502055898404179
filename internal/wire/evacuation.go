package wire

// EvacuateServer asks a conductor to restart a server whose host has been forced down.
const EvacuateServer Method[EvacuationRequest, None] = "evacuate_server"

// EvacuationRequest names the server, and perhaps its new host.
type EvacuationRequest struct {
	ServerRequest
	Host string `json:"host,omitempty"`
	// LoseDisks builds the server afresh from its image. Without it the new host must see the old one's directory.
	LoseDisks bool `json:"lose_disks,omitempty"`
}

// FindDisks asks whether a host sees the directory in which another host's copy is the guest.
const FindDisks Method[CopyQuery, bool] = "find_disks"

// Inherit makes a copy of the disks that another host has left in a shared directory, and makes it the guest.
const Inherit TaskKind[Inheritance, Arrived] = "inherit"

// Inheritance describes the new copy, and names the old.
type Inheritance struct {
	NewCopy
	Replaces string `json:"replaces"`
}
