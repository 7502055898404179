package secgroups

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

// DefaultName is the name of the group that a port gets if it names none. A project has at most one such group.
const DefaultName = "default"

// FindDefault returns the id of a project's default group, or "" if it has none yet.
func FindDefault(read *gorm.DB, projectID string) (string, error) {
	group, err := db.One[networkdb.SecurityGroup](read.Select("id").
		Where("project_id = ? AND name = ?", projectID, DefaultName), nil)
	return group.ID, err
}

// DefaultID returns the id of a project's default group, which it makes if need be, whatever the quota. That group
// lets in only what its own members send.
func DefaultID(tx *gorm.DB, projectID string) (string, error) {
	id, err := FindDefault(tx, projectID)
	if err != nil || id != "" {
		return id, err
	}
	group := networkdb.SecurityGroup{Resource: networkdb.NewResource(projectID)}
	group.Name, group.Description = DefaultName, "Default security group"
	rules := slices.Concat(allowAll(&group, networkdb.Egress, ""), allowAll(&group, networkdb.Ingress, group.ID))
	return group.ID, insert(tx, &group, rules)
}

// allowAll returns a rule for each IP version that allows any protocol.
func allowAll(
	group *networkdb.SecurityGroup, direction networkdb.Direction, remoteGroupID string,
) (rules []networkdb.SecurityGroupRule) {
	for _, version := range []int{4, 6} {
		rules = append(rules, networkdb.SecurityGroupRule{
			Resource: networkdb.NewResource(group.ProjectID),
			GroupID:  group.ID, Direction: direction, IPVersion: version, RemoteGroupID: remoteGroupID,
		})
	}
	return rules
}

func insert(tx *gorm.DB, group *networkdb.SecurityGroup, rules []networkdb.SecurityGroupRule) error {
	return cmp.Or(tx.Create(group).Error, tx.Create(&rules).Error, networkdb.Touch(tx, networkdb.KindGroup, group.ID))
}
