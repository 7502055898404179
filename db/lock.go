package db

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

type lock struct {
	Name string `gorm:"primaryKey"`
}

// Lock takes a named lock until the transaction ends. It is for things that have no row of their own to lock.
func Lock(tx *gorm.DB, name string) error {
	onConflict := clause.OnConflict{
		Columns: []clause.Column{{Name: "name"}}, DoUpdates: clause.AssignmentColumns([]string{"name"}),
	}
	return tx.Clauses(onConflict).Create(&lock{name}).Error
}
