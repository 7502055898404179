package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Agents and conductors agree on standbys by exchanging whole lists, so a lost message costs only time. An agent
// that has any part in a standby calls SyncStandbys once in each replication.interval, and at once after a change.
const (
	// SyncStandbys goes from an agent to a conductor. One agent's calls never overlap.
	SyncStandbys Method[StandbyReport, StandbyPlan] = "sync_standbys"
	// CheckStandbys asks an agent to call SyncStandbys now. An agent with no part in a standby calls only then.
	CheckStandbys Method[None, None] = "check_standbys"
	// DescribeStandby asks the host of a standby what it holds.
	DescribeStandby Method[CopyQuery, StandbyStatus] = "describe_standby"
)

// The tasks on standbys. An agent that reports Promote as a capability knows all that is in this file.
const (
	// Promote makes a new copy out of a standby, and makes that the guest. The standby is used up once the guest
	// may have run, and is as it was after a failure.
	Promote TaskKind[PromoteArgs, ActivateResult] = "promote"
	// VerifyStandby brings the standby up to date, and then compares every block of its disks and snapshots.
	// It runs on the guest's host, and may run in the background.
	VerifyStandby TaskKind[CopyRef, StandbyComparison] = "verify_standby"
)

// StandbyRef names a standby by the id of its copy, which no other copy of the server has on that host.
type StandbyRef struct {
	ServerID string `json:"server_id"`
	Standby  string `json:"standby"`
}

// StandbyReport is a host's part in all standbys.
type StandbyReport struct {
	Host string `json:"host"`
	// Address and Fingerprint are those of a Peer on this host.
	Address     string `json:"address"`
	Fingerprint string `json:"fingerprint"`
	// Sending has an entry for each Replication of the last plan. Keeping has one for each standby on the host.
	Sending []ReplicationStatus `json:"sending,omitempty"`
	Keeping []StandbyStatus     `json:"keeping,omitempty"`
	// Dropped lists those of the last plan's Drop that are gone.
	Dropped []StandbyRef `json:"dropped,omitempty"`
}

// SenderHost implements FromHost.
func (r StandbyReport) SenderHost() string { return r.Host }

// ReplicationStatus is what the guest's host knows of a standby.
type ReplicationStatus struct {
	StandbyRef
	// At is the instant of the guest's disks that the standby holds, by this host's clock, and Lag is its age.
	// At is zero until the standby is whole, and after a restart of the agent until the standby has answered.
	At  time.Time     `json:"at,omitzero"`
	Lag time.Duration `json:"lag,omitempty"`
	// Progress is that of the round under way. BytesSent counts from the agent's start.
	Progress  Progress `json:"progress,omitzero"`
	BytesSent int64    `json:"bytes_sent,omitempty"`
	// Resync says why the whole disk was last read, and ResyncAt when.
	Resync   string    `json:"resync,omitempty"`
	ResyncAt time.Time `json:"resync_at,omitzero"`
	// Problem says why the last round failed, or what the next one waits for. The kind fault.Invalid means that
	// these disks cannot be replicated to any host, and fault.Refused that the standby's host would not take them.
	Problem *fault.Error `json:"problem,omitempty"`
}

// StandbyStatus is what a standby's own host knows of it.
type StandbyStatus struct {
	StandbyRef
	// At is zero until the standby is whole. It goes by the clock of the guest's host.
	At time.Time `json:"at,omitzero"`
	// Snapshots lists the ids of the snapshots that it has.
	Snapshots []string `json:"snapshots,omitempty"`
	// Disks names the disks that it has, in order.
	Disks   []string     `json:"disks,omitempty"`
	Problem *fault.Error `json:"problem,omitempty"`
}

// StandbyPlan is all that a host is to do for standbys.
type StandbyPlan struct {
	Send []Replication `json:"send,omitempty"`
	Keep []Standby     `json:"keep,omitempty"`
	// Drop lists the standbys to delete. One that is in neither list stays as it is, and takes no writes. List a
	// standby here after a move or a failover has used it up too, until the host reports it as dropped.
	Drop []StandbyRef `json:"drop,omitempty"`
}

// Replication has a host send one copy's changes, whenever that copy is active.
type Replication struct {
	StandbyRef
	CopyRef
	Peer Peer `json:"peer"`
}

// Standby has a host keep a standby.
type Standby struct {
	StandbyRef
	// Base is the guest's. A server whose base changes needs a new standby.
	Base cloud.Base `json:"base"`
	// Download is needed only until the host reports the standby. Without it, the guest's host sends the base.
	Download *Download `json:"download,omitempty"`
	// Ticket admits the guest's host. Change it whenever another copy becomes the guest, to shut the old one out.
	Ticket string `json:"ticket"`
	// Swapped means that the standby is made of the sealed copy with its id, which a move or a revert has given up.
	// At is an instant no later than that copy's last write, or zero if the guest has not kept all of its writes.
	Swapped bool      `json:"swapped,omitempty"`
	At      time.Time `json:"at,omitzero"`
}

// PromoteArgs describes the new copy, and names the standby.
type PromoteArgs struct {
	NewCopy
	Standby string `json:"standby"`
	// Deleted lists snapshots that the standby still has, and the new copy is not to have.
	Deleted []string `json:"deleted,omitempty"`
}

// StandbyComparison is the result of VerifyStandby.
type StandbyComparison struct {
	At time.Time `json:"at"`
	// Compared counts the bytes that both hosts have read. Repaired counts those of the disks that differed, and
	// have been sent again.
	Compared int64 `json:"compared"`
	Repaired int64 `json:"repaired"`
	// BadSnapshots lists the ids of snapshots that differ. Only a new standby mends those.
	BadSnapshots []string `json:"bad_snapshots,omitempty"`
}
