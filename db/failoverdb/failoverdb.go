// Package failoverdb owns the tables of failovers and their servers. Not for import by other programs.
package failoverdb

import (
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// State is how far a failover has come. The values are stored.
type State string

// A failover in one of the first three states is under way.
const (
	Fencing    State = "fencing"
	Evacuating State = "evacuating"
	// Waiting means that the servers which are left cannot start now, and are tried again from time to time.
	Waiting State = "waiting"
	Done    State = "done"
	// Incomplete means that it has ended with servers left on the host. Failed means that it got no proof that the
	// host is off, and so started nothing.
	Incomplete State = "incomplete"
	Failed     State = "failed"
)

// Failover is the restart of one dead host's servers. It runs as an operation whose Subject is its UUID.
type Failover struct {
	ID          int64
	UUID, Host  string
	OperationID int64
	RequestID   string
	Caller      cloud.Caller `gorm:"serializer:json"`
	// Automatic means that nobody asked for it. Evidence then says who found the host silent.
	Automatic bool
	Evidence  string
	// AliveUntil is the host's when the failover began. It tells one silence of the host from the next.
	AliveUntil int64
	State      State
	// Outcome says why it failed, or ended with servers left.
	Outcome              string
	LastHeard, CreatedAt time.Time
	FencedAt, FinishedAt *time.Time
}

// ServerState is how far a failover has come with one server. The values are stored.
type ServerState string

// The states of a server in a failover.
const (
	ServerStarting  ServerState = "starting"
	ServerEvacuated ServerState = "evacuated"
	ServerWaiting   ServerState = "waiting"
	// ServerLeft means that something else has taken the server off the host, or has deleted it.
	ServerLeft ServerState = "left"
)

// Server is one server in a failover.
type Server struct {
	FailoverID int64  `gorm:"primaryKey;autoIncrement:false"`
	ServerID   string `gorm:"primaryKey"`
	Name       string
	Priority   int
	State      ServerState
	// OperationID is its latest evacuation, and Attempts counts them.
	OperationID int64
	Attempts    int
	// Problem says why it waits.
	Problem string
}

// TableName implements GORM's Tabler.
func (Server) TableName() string { return "failover_servers" }

// Save inserts or replaces the row.
func (s *Server) Save(tx *gorm.DB) error {
	return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(s).Error
}

// Get finds a failover by its UUID.
func Get(query *gorm.DB, uuid string) (Failover, error) {
	return db.One[Failover](query.Where("uuid = ?", uuid),
		fault.New(fault.NotFound, "Failover %.100s could not be found.", uuid))
}

// Latest returns a host's last failover. Its ID is 0 if there was none.
func Latest(query *gorm.DB, host string) (Failover, error) {
	return db.One[Failover](query.Where("host = ?", host).Order("id DESC"), nil)
}

// ServersOf lists the servers of failovers, those of the highest priority first.
func ServersOf(query *gorm.DB, ids ...int64) ([]Server, error) {
	return db.All[Server](query.Where("failover_id IN ?", ids).Order("priority DESC, name, server_id"))
}

// Stranded starts a query for the servers that the last failover of a host has left there, while it is down.
func Stranded(read *gorm.DB) *gorm.DB {
	return read.Table("failover_servers").
		Joins("JOIN failovers ON failovers.id = failover_id").
		Joins("JOIN hosts ON hosts.name = failovers.host").
		Joins("JOIN servers ON servers.id = server_id AND servers.host = failovers.host").
		Where("failover_servers.state = ? AND vm_state <> ? AND hosts.alive_until <= "+db.Clock(read),
			ServerWaiting, cloud.Deleted).
		Where("failovers.id = (SELECT MAX(id) FROM failovers latest WHERE latest.host = hosts.name)")
}
