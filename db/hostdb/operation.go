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

// Operation is a host operation: a drain, a restore or a maintenance. Each time it starts or resumes, it runs
// as a new operationdb.Operation whose Subject is this row's UUID.
type Operation struct {
	ID              int64
	UUID, RequestID string
	Caller          cloud.Caller   `gorm:"serializer:json"`
	Options         hostop.Options `gorm:"column:terms;serializer:json"`
	State           hostop.State
	// Outcome says why the host operation stopped before it was complete.
	Outcome    string
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// TableName is the stored name, which differs from the type's.
func (Operation) TableName() string { return "upkeeps" }

// HostTask is a host operation's work on one host.
type HostTask struct {
	HostOperationID int64  `gorm:"column:upkeep_id;primaryKey;autoIncrement:false"`
	Host            string `gorm:"primaryKey"`
	Position        int
	Phase           hostop.HostPhase
	// HasAgent is false for a machine that runs no guests. StaysDisabled means that the first plan expected the
	// host to be left disabled afterwards.
	HasAgent, StaysDisabled bool
	Waiting, Problem        string
}

// TableName is the stored name, which differs from the type's.
func (HostTask) TableName() string { return "turns" }

// ServerMove is one server's move within the host task for Host.
type ServerMove struct {
	ID              int64
	HostOperationID int64 `gorm:"column:upkeep_id"`
	Host            string
	// Kind is "" for a server. Otherwise ServerID is the id of a volume or of its snapshot.
	Kind                hostop.MoveKind
	ServerID, Name      string
	Source, Destination string
	// AffinityGroup and AntiAffinityGroup are the ids of the server's groups. Follows means that the server has
	// a same_host hint.
	AffinityGroup     string `gorm:"column:together"`
	AntiAffinityGroup string `gorm:"column:apart"`
	Follows           bool
	Running           bool
	// Live means that the guest moves while it runs. RestartReason says why a running one does not.
	Live          bool
	RestartReason string
	Phase         hostop.MovePhase
	// OperationID is the run of the host operation that started the move. RequestID is the move's request id.
	OperationID int64
	RequestID   string
	// Retry means that the move failed because of its destination, so another destination may be tried.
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

// RequireNoOperation returns a conflict if a host operation has an unfinished task on any of the hosts.
// Conditions on the tasks query narrow which host tasks count.
func RequireNoOperation(tasks *gorm.DB, hosts ...string) error {
	type holder struct{ Host, UUID, State string }
	held, err := db.One[holder](tasks.Table("turns").Select("host, uuid, state").
		Joins("JOIN upkeeps ON upkeeps.id = upkeep_id").
		Where("state IN ? AND phase NOT IN ? AND host IN ?", hostop.HoldingHosts, hostop.HostsFinished, hosts), nil)
	if err != nil || held.UUID == "" {
		return err
	}
	return fault.New(fault.Conflict,
		"Host %s is in operation %s, which is %s. Wait for it, or run `ferry operation cancel %[2]s`.",
		held.Host, held.UUID, held.State)
}
