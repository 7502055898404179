package db

import (
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/cloud"
)

// Restate makes a claim say what a server already holds, whether or not the host has room for it.
// A claim of nothing is dropped.
func Restate(tx *gorm.DB, claim Claim) error {
	if claim.Holds == (cloud.Resources{}) {
		return Release(tx, claim.ServerID, claim.Host)
	}
	if _, err := One[Host](Locked(tx).Select("id").Where("name = ?", claim.Host), nil); err != nil {
		return err
	}
	return errors.Join(tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&claim).Error, NoteHost(tx, claim.Host))
}
