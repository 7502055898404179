package serverdb

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/cloud"
)

// ServerGroup is a rule on where a set of servers may be.
type ServerGroup struct {
	Ordinal    int64 `gorm:"->"`
	ID         string
	Name       string
	ProjectID  string
	UserID     string
	Policy     cloud.Policy
	MaxPerHost int64
}

// ServerHint holds a server's scheduler hints, if it was given any. Its GroupID is what makes the server a
// member of a group.
type ServerHint struct {
	ServerID string `gorm:"primaryKey"`
	GroupID  string
	Hints    cloud.Hints `gorm:"serializer:json"`
}

// Members starts a query for the hint rows of the groups' members. Deleted servers are left out.
func Members(tx *gorm.DB, groupIDs ...string) *gorm.DB {
	return tx.Model(&ServerHint{}).Joins("JOIN servers ON servers.id = server_hints.server_id").
		Where("server_hints.group_id IN ? AND servers.vm_state <> ?", groupIDs, cloud.Deleted)
}
