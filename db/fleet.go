package db

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// FleetCounter is the one row that orders the fleet's writes. Roster rises with each change to the
// keys, labels, pillar or scripts.
type FleetCounter struct{ ID, Revision, Roster int64 }

// FleetMaster is a cluster's master, which counts as up until AliveUntil, by Clock.
type FleetMaster struct {
	Cluster     string `gorm:"primaryKey"`
	Fingerprint string
	AliveUntil  int64
	Alive       bool `gorm:"->"`
}

// FleetWaiter is the private queue of a role that wants to hear of changes until AliveUntil, by Clock.
type FleetWaiter struct {
	Queue      string `gorm:"primaryKey"`
	AliveUntil int64
}

// FleetKey is a key that has come under a name. An accepted one is a minion.
type FleetKey struct {
	Name        string `gorm:"primaryKey"`
	Fingerprint string `gorm:"primaryKey"`
	State       cloud.KeyState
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

// FleetToken has one key accepted unattended: any in its cluster, or only Name's. Only its SHA-256 is kept.
type FleetToken struct {
	Digest    string `gorm:"primaryKey"`
	Cluster   string
	Name      string
	Issuer    cloud.Caller `gorm:"serializer:json"`
	ExpiresAt time.Time
}

// FleetPillar gives a value to the minions of a compound target. A later one wins.
type FleetPillar struct {
	ID                  int64
	Target, Name, Value string
}

// FleetScript is one version of a catalogue script.
type FleetScript struct {
	Name      string `gorm:"primaryKey"`
	Version   int64  `gorm:"primaryKey;autoIncrement:false"`
	Digest    string
	Size      int64
	Author    string
	CreatedAt time.Time
	Body      []byte
}

// FleetJob is one function, to be run on each of its targets.
type FleetJob struct {
	ID            int64
	UUID          string
	Caller        cloud.Caller `gorm:"serializer:json"`
	TargetKind    string
	Target        string
	Function      string   `gorm:"column:function_name"`
	Args          [][]byte `gorm:"serializer:json"`
	ScriptVersion int64
	ScriptDigest  string
	// Timeout bounds the run on one minion, and Deadline the wait for a minion once its batch has begun.
	Timeout, Deadline time.Duration
	BatchSize         int
	StopOnFailure     bool
	RetryOf           string
	// Local means that it came through a master's socket. In that master's own database, Recorded is
	// the revision up to which it has been copied to the cloud's.
	Local      bool
	Recorded   int64
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// FleetTarget is a job on one minion.
type FleetTarget struct {
	JobID         int64  `gorm:"primaryKey;autoIncrement:false"`
	Minion        string `gorm:"primaryKey"`
	Cluster       string
	Batch         int
	Revision      int64
	cloud.Outcome `gorm:"embedded"`
	// By Clock, Due is when a queued or running target is given up, and StartBy when its order expires.
	Due, StartBy int64
	// Holder is the key and the machine that were sent the order. No other ever is.
	Holder     string
	Cancelling bool
	// Presumed means that the status was inferred from silence, so the minion's own word replaces it.
	Presumed   bool
	StartedAt  *time.Time
	FinishedAt *time.Time
}

// FleetChunk is live output, which is kept until its job ends.
type FleetChunk struct {
	ID, JobID   int64
	Minion      string
	Revision    int64
	cloud.Chunk `gorm:"embedded"`
}

// FleetEvent is something that happened, under a tag such as job/ID/ret/host1.
type FleetEvent struct {
	ID                    int64
	Tag, UserName, Detail string
	CreatedAt             time.Time
}
