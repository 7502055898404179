package networkdb

import (
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
)

// Writer is the one row that says which conductor may write to OVN.
type Writer struct {
	ID int64
	// CloudID marks the rows that this cloud has made in OVN.
	CloudID string
	// Holder has the lease until db.Clock reaches LeaseUntil.
	Holder     string
	LeaseUntil int64
}

// TableName says what it writes.
func (Writer) TableName() string { return "network_writers" }

// TakeLease gives the lease to holder unless another has it. It returns the row as it then is.
func TakeLease(tx *gorm.DB, holder string, duration time.Duration) (Writer, error) {
	first := Writer{ID: 1, CloudID: uuid.NewString()}
	if err := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&first).Error; err != nil {
		return Writer{}, err
	}
	err := tx.Exec("UPDATE network_writers SET holder = ?, lease_until = ? WHERE lease_until <= "+db.Clock(tx),
		holder, db.After(tx, duration)).Error
	if err != nil {
		return Writer{}, err
	}
	return db.One[Writer](tx, db.ErrNoRow)
}

// LeaseIsHeld reports whether any conductor has the lease.
func LeaseIsHeld(read *gorm.DB) (bool, error) {
	return db.Exists[Writer](read.Where("lease_until > " + db.Clock(read)))
}

// SetLease makes holder's lease end after the duration. It returns db.ErrNoRow if another has taken the lease.
func SetLease(tx *gorm.DB, holder string, duration time.Duration) error {
	result := tx.Model(&Writer{}).Where("holder = ?", holder).Update("lease_until", db.After(tx, duration))
	if result.Error == nil && result.RowsAffected == 0 {
		return db.ErrNoRow
	}
	return result.Error
}
