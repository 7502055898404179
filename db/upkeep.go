package db

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Upkeep is a drain, a restore or a maintenance. Each start or resumption of it is one Operation, whose Subject is its UUID.
type Upkeep struct {
	ID              int64
	UUID, RequestID string
	Caller          cloud.Caller      `gorm:"serializer:json"`
	Terms           cloud.UpkeepTerms `gorm:"serializer:json"`
	State           cloud.UpkeepState
	// Outcome says why it stopped short.
	Outcome    string
	CreatedAt  time.Time
	FinishedAt *time.Time
}

// Turn is an upkeep's work on one host.
type Turn struct {
	UpkeepID int64  `gorm:"primaryKey;autoIncrement:false"`
	Host     string `gorm:"primaryKey"`
	Position int
	Phase    cloud.TurnPhase
	// HasAgent is false for a machine that runs no guests. StaysDisabled is what the first plan expected.
	HasAgent, StaysDisabled bool
	Waiting, Problem        string
}

// Trip is one server's move in the turn of Host.
type Trip struct {
	ID, UpkeepID        int64
	Host                string
	ServerID, Name      string
	Source, Destination string
	// Together and Apart are the ids of its affinity and anti-affinity group. Follows means that it has a same_host hint.
	Together, Apart string
	Follows         bool
	Running         bool
	Phase           cloud.TripPhase
	// OperationID is the run of the upkeep that set it off, and RequestID that of its move.
	OperationID int64
	RequestID   string
	// Retry means that it failed for its destination's fault.
	Retry   bool
	Problem string
}

// ScriptRun is a maintenance's script or check on one host. Status is "" until its job has ended.
type ScriptRun struct {
	ID, UpkeepID   int64
	Host, Purpose  string
	Script, Digest string
	Job            string
	Status         cloud.TargetStatus
}

// Controller is a machine that runs a role without which no operation goes on, until AliveUntil by Clock.
type Controller struct {
	Host       string `gorm:"primaryKey"`
	Role       string `gorm:"primaryKey"`
	AliveUntil int64
}

// RequireNoUpkeep refuses hosts that an upkeep holds, in a turn that turns selects.
func RequireNoUpkeep(turns *gorm.DB, hosts ...string) error {
	type holder struct{ Host, UUID, State string }
	held, err := One[holder](turns.Table("turns").Select("host, uuid, state").Joins("JOIN upkeeps ON upkeeps.id = upkeep_id").
		Where("state IN ? AND phase NOT IN ? AND host IN ?", cloud.UpkeepsHolding, cloud.TurnsOver, hosts), nil)
	if err != nil || held.UUID == "" {
		return err
	}
	return fault.New(fault.Conflict, "Host %s is in operation %s, which is %s. Wait for it, or run `ferry operation cancel %[2]s`.", held.Host, held.UUID, held.State)
}
