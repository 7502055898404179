package cloud

// Extras are what a flavor and an image ask of a server besides its size. Each resize computes them again.
type Extras struct {
	Topology Topology `json:"topology,omitzero"`
	RNG      RNG      `json:"rng,omitzero"`
	// Watchdog is libvirt's name for the action to take when the watchdog fires. "" means no watchdog.
	Watchdog   string     `json:"watchdog,omitempty"`
	DiskLimits DiskLimits `json:"disk_limits,omitzero"`
	// Inbound and Outbound limit each of the guest's interfaces.
	Inbound    Bandwidth `json:"inbound,omitzero"`
	Outbound   Bandwidth `json:"outbound,omitzero"`
	Multiqueue bool      `json:"multiqueue,omitempty"`
	// Required and Forbidden name the Placement traits that the server's host must have, and must not have.
	Required  []string `json:"required_traits,omitempty"`
	Forbidden []string `json:"forbidden_traits,omitempty"`
}

// Topology is the layout of a guest's vCPUs.
type Topology struct {
	Sockets int `json:"sockets"`
	Cores   int `json:"cores"`
	Threads int `json:"threads"`
}

// RNG is a random-number device. If Bytes is above 0, it gives at most that many in each period.
type RNG struct {
	Present  bool `json:"present"`
	Bytes    int  `json:"bytes,omitempty"`
	PeriodMS int  `json:"period_ms,omitempty"`
}

// DiskLimits are per-second limits that apply to each disk separately. 0 means no limit.
type DiskLimits struct {
	ReadBytes  int `json:"read_bytes,omitempty"`
	WriteBytes int `json:"write_bytes,omitempty"`
	TotalBytes int `json:"total_bytes,omitempty"`
	ReadOps    int `json:"read_ops,omitempty"`
	WriteOps   int `json:"write_ops,omitempty"`
	TotalOps   int `json:"total_ops,omitempty"`
}

// Bandwidth has Average and Peak in KiB a second, and Burst in KiB.
type Bandwidth struct {
	Average int `json:"average"`
	Peak    int `json:"peak,omitempty"`
	Burst   int `json:"burst,omitempty"`
}
