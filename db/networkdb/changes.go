package networkdb

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

// Lock is taken by every transaction that changes a network or anything on one. Take it after any server's row.
func Lock(tx *gorm.DB) error { return db.Lock(tx, "addresses") }

// Kind is a kind of thing that the reconciler writes to OVN as a whole.
type Kind string

// A network includes its subnets, a group its rules, and a router its ports, routes and floating addresses.
const (
	KindNetwork Kind = "network"
	KindPort    Kind = "port"
	KindGroup   Kind = "group"
	KindRouter  Kind = "router"
)

// Change names something that OVN may not have as the database does. The reconciler deletes the row once OVN has it.
type Change struct {
	Ordinal int64 `gorm:"primaryKey"`
	Kind    Kind
	ID      string
}

// TableName says whose changes these are.
func (Change) TableName() string { return "network_changes" }

// Touch records that things under OVN were made, changed or deleted. Call it in the transaction that did so.
func Touch(tx *gorm.DB, kind Kind, ids ...string) error {
	changes := make([]Change, len(ids))
	for i, id := range ids {
		changes[i] = Change{Kind: kind, ID: id}
	}
	if len(changes) == 0 {
		return nil
	}
	return tx.CreateInBatches(changes, 500).Error
}
