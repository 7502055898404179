package hostdb

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

// Operation is a drain, a restore or a maintenance. Each start or resumption of it is one Operation, whose Subject is its UUID.
type Operation struct {
	ID              int64
	UUID, RequestID string
	Caller          cloud.Caller   `gorm:"serializer:json"`
	Options         hostop.Options `gorm:"column:terms;serializer:json"`
	State           hostop.State
	// Outcome says why it stopped short.
	Outcome    string
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// TableName is the stored name, which differs from the type's.
func (Operation) TableName() string { return "upkeeps" }

// HostTask is an upkeep's work on one host.
type HostTask struct {
	HostOperationID int64  `gorm:"column:upkeep_id;primaryKey;autoIncrement:false"`
	Host            string `gorm:"primaryKey"`
	Position        int
	Phase           hostop.HostPhase
	// HasAgent is false for a machine that runs no guests. StaysDisabled is what the first plan expected.
	HasAgent, StaysDisabled bool
	Waiting, Problem        string
}

// TableName is the stored name, which differs from the type's.
func (HostTask) TableName() string { return "turns" }

// ServerMove is one server's move in the turn of Host.
type ServerMove struct {
	ID                  int64
	HostOperationID     int64 `gorm:"column:upkeep_id"`
	Host                string
	ServerID, Name      string
	Source, Destination string
	// AffinityGroup and Apart are the ids of its affinity and anti-affinity group. Follows means that it has a same_host hint.
	AffinityGroup     string `gorm:"column:together"`
	AntiAffinityGroup string `gorm:"column:apart"`
	Follows           bool
	Running           bool
	Phase             hostop.MovePhase
	// OperationID is the run of the upkeep that set it off, and RequestID that of its move.
	OperationID int64
	RequestID   string
	// Retry means that it failed for its destination's fault.
	Retry   bool
	Problem string
}

// TableName is the stored name, which differs from the type's.
func (ServerMove) TableName() string { return "trips" }

// ScriptRun is a maintenance's script or check on one host. Status is "" until its job has ended.
type ScriptRun struct {
	ID              int64
	HostOperationID int64 `gorm:"column:upkeep_id"`
	Host, Purpose   string
	Script, Digest  string
	Job             string
	Status          execution.TargetStatus
}

// RequireNoOperation refuses hosts that an upkeep holds, in a turn that turns selects.
func RequireNoOperation(turns *gorm.DB, hosts ...string) error {
	type holder struct{ Host, UUID, State string }
	held, err := db.One[holder](turns.Table("turns").Select("host, uuid, state").
		Joins("JOIN upkeeps ON upkeeps.id = upkeep_id").
		Where("state IN ? AND phase NOT IN ? AND host IN ?", hostop.HoldingHosts, hostop.HostsFinished, hosts), nil)
	if err != nil || held.UUID == "" {
		return err
	}
	return fault.New(fault.Conflict,
		"Host %s is in operation %s, which is %s. Wait for it, or run `ferry operation cancel %[2]s`.",
		held.Host, held.UUID, held.State)
}
