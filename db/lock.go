package db

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

type lock struct {
	Name string `gorm:"primaryKey"`
}

// Lock holds a name until the transaction ends. It is for things that have no row of their own to lock.
func Lock(tx *gorm.DB, name string) error {
	return tx.Clauses(clause.OnConflict{
		Columns: []clause.Column{{Name: "name"}}, DoUpdates: clause.AssignmentColumns([]string{"name"}),
	}).
		Create(&lock{name}).Error
}
