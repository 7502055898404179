// Package fleetdb owns the tables of minions' keys, scripts and jobs. Not for import by other programs.
package fleetdb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
)

// Counter is a single row whose Revision orders the fleet's writes. Roster rises with each change to the
// keys, labels, pillar or scripts.
type Counter struct{ ID, Revision, Roster int64 }

// TableName is the stored name, which differs from the type's.
func (Counter) TableName() string { return "fleet_counters" }

// Master is a cluster's master. It counts as up until db.Clock reaches AliveUntil.
type Master struct {
	Cluster     string `gorm:"primaryKey"`
	Fingerprint string
	AliveUntil  int64
	Alive       bool `gorm:"->"`
}

// TableName is the stored name, which differs from the type's.
func (Master) TableName() string { return "fleet_masters" }

// Waiter is the private queue of a role that wants to be told of changes, until db.Clock reaches AliveUntil.
type Waiter struct {
	Queue      string `gorm:"primaryKey"`
	AliveUntil int64
}

// TableName is the stored name, which differs from the type's.
func (Waiter) TableName() string { return "fleet_waiters" }

// Key is a public key that a machine has presented under a name. Once accepted, it identifies a minion.
type Key struct {
	Name        string `gorm:"primaryKey"`
	Fingerprint string `gorm:"primaryKey"`
	State       execution.KeyState
	Cluster     string
	Address     string
	Connected   bool
	// Conflict describes a second machine that has used the key.
	Conflict  string
	Labels    map[string]string `gorm:"serializer:json"`
	Grains    map[string]string `gorm:"serializer:json"`
	CreatedAt time.Time
	// SeenAt is when it last connected or disconnected.
	SeenAt *time.Time
}

// TableName is the stored name, which differs from the type's.
func (Key) TableName() string { return "fleet_keys" }

// Token gets one key accepted without an operator. The key may have any name in the token's cluster, unless
// Name is set. Only the token's SHA-256 is stored.
type Token struct {
	Digest    string `gorm:"primaryKey"`
	Cluster   string
	Name      string
	Issuer    cloud.Caller `gorm:"serializer:json"`
	ExpiresAt time.Time
}

// TableName is the stored name, which differs from the type's.
func (Token) TableName() string { return "fleet_tokens" }

// Pillar gives a value to the minions that match a compound target. A later row overrides an earlier one.
type Pillar struct {
	ID                  int64
	Target, Name, Value string
}

// TableName is the stored name, which differs from the type's.
func (Pillar) TableName() string { return "fleet_pillars" }

// Script is one version of a catalogue script.
type Script struct {
	Name      string `gorm:"primaryKey"`
	Version   int64  `gorm:"primaryKey;autoIncrement:false"`
	Digest    string
	Size      int64
	Author    string
	CreatedAt time.Time
	Body      []byte
}

// TableName is the stored name, which differs from the type's.
func (Script) TableName() string { return "fleet_scripts" }

// Job is one function, to be run on each of its targets.
type Job struct {
	ID            int64
	UUID          string
	Caller        cloud.Caller `gorm:"serializer:json"`
	TargetKind    string
	Target        string
	Function      string   `gorm:"column:function_name"`
	Args          [][]byte `gorm:"serializer:json"`
	ScriptVersion int64
	ScriptDigest  string
	// Timeout limits the run on one minion. Deadline limits the wait for a minion once its batch has begun.
	Timeout, Deadline time.Duration
	BatchSize         int
	StopOnFailure     bool
	RetryOf           string
	// Local means that the job was submitted through a master's socket. In that master's own database, Recorded
	// is the revision up to which the job has been copied to the cloud's database.
	Local      bool
	Recorded   int64
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// TableName is the stored name, which differs from the type's.
func (Job) TableName() string { return "fleet_jobs" }

// Target is a job on one minion.
type Target struct {
	JobID             int64  `gorm:"primaryKey;autoIncrement:false"`
	Minion            string `gorm:"primaryKey"`
	Cluster           string
	Batch             int
	Revision          int64
	execution.Outcome `gorm:"embedded"`
	// Due is when a queued or running target is given up, and StartBy is when its order expires. Both are
	// values of db.Clock.
	Due, StartBy int64
	// Holder identifies the key and the machine that were sent the order. It is never sent to any other.
	Holder     string
	Cancelling bool
	// Presumed means that the status was inferred from the minion's silence, so a later report replaces it.
	Presumed   bool
	StartedAt  *time.Time
	FinishedAt *time.Time
}

// TableName is the stored name, which differs from the type's.
func (Target) TableName() string { return "fleet_targets" }

// Chunk is live output, which is kept until its job ends.
type Chunk struct {
	ID, JobID       int64
	Minion          string
	Revision        int64
	execution.Chunk `gorm:"embedded"`
}

// TableName is the stored name, which differs from the type's.
func (Chunk) TableName() string { return "fleet_chunks" }

// Event is something that happened, under a tag such as job/ID/ret/host1.
type Event struct {
	ID                    int64
	Tag, UserName, Detail string
	CreatedAt             time.Time
}

// TableName is the stored name, which differs from the type's.
func (Event) TableName() string { return "fleet_events" }
