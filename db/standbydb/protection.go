package standbydb

import (
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Protection says that a server is to have a standby.
type Protection struct {
	ServerID string `gorm:"primaryKey"`
	// Problem says why the server has no standby, or keeps one that ought to be replaced.
	Problem *fault.Error `gorm:"serializer:json"`
	// Refusals lists the hosts that would not take a standby since the server last had a whole one.
	Refusals []Refusal `gorm:"serializer:json"`
	// Comparison is the result of the last verification of the present standby.
	Comparison *wire.StandbyComparison `gorm:"serializer:json"`
	CreatedAt  time.Time
}

// Refusal is a host's refusal of a standby, at a value of db.Clock.
type Refusal struct {
	wire.Refusal
	Clock int64 `json:"clock"`
}

// IsProtected reports whether a server is to have a standby.
func IsProtected(query *gorm.DB, serverID string) (bool, error) {
	return db.Exists[Protection](query.Where("server_id = ?", serverID))
}

// Protect records that a server is to have a standby. One that is protected already stays so.
func Protect(tx *gorm.DB, serverID string) error {
	return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&Protection{ServerID: serverID}).Error
}

// Unprotect ends a server's protection, and drops its standby.
func Unprotect(tx *gorm.DB, serverID string) error {
	result := tx.Delete(&Protection{ServerID: serverID})
	if result.Error != nil || result.RowsAffected == 0 {
		return result.Error
	}
	return Drop(tx, serverID)
}
