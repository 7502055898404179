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

// ServerHint holds the hints of a server that was given any, and so makes it a member of its group.
type ServerHint struct {
	ServerID string `gorm:"primaryKey"`
	GroupID  string
	Hints    cloud.Hints `gorm:"serializer:json"`
}

// Members starts a query for the hints of the groups' members. A deleted server is a member no more.
func Members(tx *gorm.DB, groupIDs ...string) *gorm.DB {
	return tx.Model(&ServerHint{}).Joins("JOIN servers ON servers.id = server_hints.server_id").
		Where("server_hints.group_id IN ? AND servers.vm_state <> ?", groupIDs, cloud.Deleted)
}
