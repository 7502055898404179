package db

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

// GroupClaims reads a group's rule through query, and where its members hold claims through tx.
// No group, or one that has been deleted, gives the rule that allows anything.
func GroupClaims(query, tx *gorm.DB, id string) (cloud.Group, error) {
	if id == "" {
		return cloud.Group{}, nil
	}
	row, err := One[ServerGroup](query.Where("id = ?", id), nil)
	if err != nil || row.ID == "" {
		return cloud.Group{}, err
	}
	claims, err := All[Claim](Members(tx, id).Joins("JOIN claims ON claims.server_id = servers.id").
		Select("claims.server_id, claims.host").Order("servers.ordinal"))
	group := cloud.Group{Policy: row.Policy, MaxPerHost: row.MaxPerHost, Members: map[string][]string{}}
	for _, claim := range claims {
		group.Members[claim.Host] = append(group.Members[claim.Host], claim.ServerID)
	}
	return group, err
}
