package serverdb

import (
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
)

// Recovery says what a server lost when it was started from its standby.
type Recovery struct {
	// At is the instant that the standby held. LastHeard is the last heartbeat of the host that died.
	At        time.Time `json:"at"`
	LastHeard time.Time `json:"last_heard"`
	// LostSnapshots names the snapshots that the standby lacked.
	LostSnapshots []string `json:"lost_snapshots,omitempty"`
}

// Lag is how far the standby was behind when the dead host was last heard of.
func (r Recovery) Lag() time.Duration { return max(r.LastHeard.Sub(r.At), 0) }

// String names no host, so that the server's owner may read it.
func (r Recovery) String() string {
	text := "The standby held the disks as of " + r.At.UTC().Format("2006-01-02 15:04:05.000 MST") +
		", so later writes are lost."
	if len(r.LostSnapshots) > 0 {
		text += " So are the snapshots that it lacked: " + strings.Join(r.LostSnapshots, ", ") + "."
	}
	return text
}

// Recoveries returns those of a server's evacuations that have started a standby, by the id of the operation.
func Recoveries(read *gorm.DB, serverID string) (map[int64]*Recovery, error) {
	moves, err := db.All[Move](read.Select("operation_id", "figures").
		Where("server_id = ? AND kind = ?", serverID, cloud.Evacuation))
	byOperation := map[int64]*Recovery{}
	for _, m := range moves {
		byOperation[m.OperationID] = m.Figures.Recovery
	}
	return byOperation, err
}
