package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// A conductor asks these before it judges a silent host.
const (
	// ProbeHost has an agent try another host's transfer port, and tells whether that host answered.
	ProbeHost Method[HostProbe, bool] = "probe_host"
	// PingMinion asks a master whether a minion answers.
	PingMinion Method[MinionPing, bool] = "ping_minion"
	// Echo is what a conductor sends itself, to learn that the broker works.
	Echo Method[None, None] = "echo"
)

// MaxProbeTime is the longest that a witness keeps trying.
const MaxProbeTime = 5 * time.Second

// HostProbe names the port to try, and for how long. Its Peer has no ticket.
type HostProbe struct {
	Peer   Peer          `json:"peer"`
	Within time.Duration `json:"within"`
}

// MinionPing names a minion, and how long to wait for it.
type MinionPing struct {
	Name   string        `json:"name"`
	Within time.Duration `json:"within"`
}

// The API sends these requests to a conductor.
const (
	// EvacuateHost starts a failover by hand, and returns its id.
	EvacuateHost       Method[HostEvacuation, string]             = "evacuate_host"
	PlanHostEvacuation Method[HostEvacuation, HostEvacuationPlan] = "plan_host_evacuation"
	DescribeFailover   Method[None, FailoverStatus]               = "describe_failover"
)

// HostEvacuation names a dead host, all of whose servers are to start elsewhere.
type HostEvacuation struct {
	Caller    cloud.Caller `json:"caller"`
	Host      string       `json:"host"`
	AcceptLag bool         `json:"accept_lag,omitempty"`
}

// Validate implements Validator.
func (e HostEvacuation) Validate() error { return checkShort("host", e.Host) }

// HostEvacuationPlan is what EvacuateHost would do. Refusal says why it would do nothing.
type HostEvacuationPlan struct {
	Fence   bool                `json:"fence,omitempty"`
	Refusal string              `json:"refusal,omitempty"`
	Servers []PlannedEvacuation `json:"servers"`
}

// PlannedEvacuation is one server in a HostEvacuationPlan. It has either a Destination or a Problem.
type PlannedEvacuation struct {
	ServerID    string `json:"server_id"`
	Name        string `json:"name"`
	Priority    int    `json:"priority"`
	Destination string `json:"destination,omitempty"`
	Problem     string `json:"problem,omitempty"`
	// FromCeph means that all of its disks lie in Ceph.
	FromCeph bool `json:"from_ceph,omitempty"`
	// At is zero unless the server would start from its standby.
	At            time.Time `json:"at,omitzero"`
	LastHeard     time.Time `json:"last_heard,omitzero"`
	LostSnapshots []string  `json:"lost_snapshots,omitempty"`
}

// FailoverStatus is what one conductor makes of the silent hosts.
type FailoverStatus struct {
	Enabled bool       `json:"enabled"`
	Held    []HeldHost `json:"held,omitempty"`
}

// HeldHost is a silent host that is not fenced. Cause is one word for the metrics, and Reason is for people.
type HeldHost struct {
	Host   string `json:"host"`
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}
