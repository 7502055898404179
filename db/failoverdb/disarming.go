package failoverdb

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

// Disarming is an operator's word that no host is to be fenced unasked. There is at most one.
type Disarming struct {
	ID               int64
	UserName, Reason string
	CreatedAt        time.Time
}

// TableName implements GORM's Tabler.
func (Disarming) TableName() string { return "failover_disarmings" }

// Disarmed returns the disarming in force. Its ID is 0 while failover is armed.
func Disarmed(query *gorm.DB) (Disarming, error) { return db.One[Disarming](query, nil) }

// Lock orders the beginnings of failovers with each other and with a disarming. So once Disarm has committed, no
// automatic failover begins.
func Lock(tx *gorm.DB) error { return db.Lock(tx, "failover") }

// Disarm stores a disarming, in place of any earlier one.
func Disarm(tx *gorm.DB, userName, reason string) error {
	if err := Arm(tx); err != nil {
		return err
	}
	return tx.Create(&Disarming{ID: 1, UserName: userName, Reason: reason}).Error
}

// Arm removes the disarming, if there is one.
func Arm(tx *gorm.DB) error {
	if err := Lock(tx); err != nil {
		return err
	}
	return tx.Delete(&Disarming{ID: 1}).Error
}
