// Package snapshotdb owns the table of snapshots. Not for import by other programs.
package snapshotdb

import (
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Snapshot is all of a server's disks at one instant. Its layers lie in the server's copy, wherever that is.
type Snapshot struct {
	ID, ServerID, Name, Description, UserID string
	// Ready is false while it is being taken or deleted.
	Ready        bool
	Consistency  cloud.Consistency
	WhyNotFrozen string
	// Bytes is the size of the layers that it adds to those of older snapshots.
	Bytes     int64
	CreatedAt time.Time
}

// Of lists a server's snapshots, oldest first.
func Of(tx *gorm.DB, serverID string) ([]Snapshot, error) {
	return db.All[Snapshot](tx.Where("server_id = ?", serverID).Order("created_at, id"))
}

// Get finds a server's snapshot by its id or its name.
func Get(tx *gorm.DB, serverID, nameOrID string) (Snapshot, error) {
	return db.One[Snapshot](tx.Where("server_id = ? AND (id = ? OR name = ?)", serverID, nameOrID, nameOrID),
		fault.New(fault.NotFound, "Instance %s has no snapshot %.255q.", serverID, nameOrID))
}

// RequireNone refuses an action that would replace a server's disks, and so lose its snapshots.
func RequireNone(tx *gorm.DB, serverID, action string) error {
	snapshots, err := Of(tx, serverID)
	if err != nil || len(snapshots) == 0 {
		return err
	}
	names := make([]string, len(snapshots))
	for i, snapshot := range snapshots {
		names[i] = strconv.Quote(snapshot.Name)
	}
	return fault.New(fault.Conflict,
		"Cannot '%s' instance %s, since that would lose its snapshots %s. Delete them first with `ferry snapshot delete`.",
		action, serverID, strings.Join(names, ", "))
}

// DeleteAll forgets the snapshots of a server whose disks are gone.
func DeleteAll(tx *gorm.DB, serverID string) error {
	return tx.Where("server_id = ?", serverID).Delete(&Snapshot{}).Error
}
