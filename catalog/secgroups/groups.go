package secgroups

import (
	"cmp"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
)

// Group is a security group and its rules, oldest first.
type Group struct {
	networkdb.SecurityGroup
	Rules []networkdb.SecurityGroupRule
}

// Find returns a group without its rules. Another project's group is reported as not found.
func Find(read *gorm.DB, caller cloud.Caller, id string) (networkdb.SecurityGroup, error) {
	group, err := db.One[networkdb.SecurityGroup](read.Where("id = ?", id), notFound(id))
	if err == nil && !caller.CanSee(group.ProjectID) {
		return networkdb.SecurityGroup{}, notFound(id)
	}
	return group, err
}

// WithRules reads the rules of some groups.
func WithRules(read *gorm.DB, rows []networkdb.SecurityGroup) ([]Group, error) {
	const perQuery = 1000
	groups := make([]Group, 0, len(rows))
	for chunk := range slices.Chunk(rows, perQuery) {
		var ids []string
		for i := range chunk {
			ids = append(ids, chunk[i].ID)
		}
		rules, err := db.All[networkdb.SecurityGroupRule](read.Where("group_id IN ?", ids).Order("ordinal"))
		if err != nil {
			return nil, err
		}
		byGroup := map[string][]networkdb.SecurityGroupRule{}
		for _, rule := range rules {
			byGroup[rule.GroupID] = append(byGroup[rule.GroupID], rule)
		}
		for _, row := range chunk {
			groups = append(groups, Group{row, byGroup[row.ID]})
		}
	}
	return groups, nil
}

// checkName keeps the name "default" for the one default group, since that is how it is found.
func checkName(group *networkdb.SecurityGroup, defaultID string) error {
	switch {
	case group.ID == defaultID && group.Name != DefaultName:
		return networkdb.Conflict("SecurityGroupCannotUpdateDefault", "The default security group cannot be renamed.")
	case group.ID != defaultID && strings.EqualFold(group.Name, DefaultName):
		return networkdb.Conflict(
			"SecurityGroupDefaultAlreadyExists",
			"Only the default security group may have the name default.",
		)
	}
	return nil
}

// Create stores a group, with rules that let all traffic out, and none in.
func Create(tx *gorm.DB, group *networkdb.SecurityGroup) error {
	// The default group is made first, so that it does not come later on top of a quota that is used up.
	defaultID, err := DefaultID(tx, group.ProjectID)
	if err := cmp.Or(err, checkName(group, defaultID)); err != nil {
		return err
	}
	rules := allowAll(group, networkdb.Egress, "")
	err = cmp.Or(quotas.AdmitNetworking(tx, group.ProjectID, quotas.SecurityGroups, 1),
		quotas.AdmitNetworking(tx, group.ProjectID, quotas.SecurityGroupRules, len(rules)))
	if err != nil {
		return err
	}
	return insert(tx, group, rules)
}

// Update stores a group that has been given its new name and description, and sets whether it is stateless.
func Update(tx *gorm.DB, group *networkdb.SecurityGroup, stateless bool) error {
	defaultID, err := FindDefault(tx, group.ProjectID)
	if err := cmp.Or(err, checkName(group, defaultID)); err != nil {
		return err
	}
	if group.Stateless != stateless {
		group.Stateless = stateless
		err = cmp.Or(requireNoPorts(tx, group.ID, "change whether it is stateful"),
			networkdb.Touch(tx, networkdb.KindGroup, group.ID))
	}
	return cmp.Or(err, networkdb.Save(tx, group, "stateless"))
}

func requireNoPorts(read *gorm.DB, id, action string) error {
	member, err := db.One[networkdb.PortGroup](read.Where("group_id = ?", id).Order("port_id"), nil)
	if member.PortID != "" {
		return networkdb.Conflict("SecurityGroupInUse", "Security group %s is in use by port %s, so you cannot %s.",
			id, member.PortID, action)
	}
	return err
}

// Delete removes a group that has no ports. As in Neutron, only an administrator may delete a default group.
func Delete(tx *gorm.DB, caller cloud.Caller, group *networkdb.SecurityGroup) error {
	if group.Name == DefaultName && !caller.Admin() {
		return networkdb.Conflict(
			"SecurityGroupCannotRemoveDefault",
			"Only an administrator may delete a default security group.",
		)
	} else if err := requireNoPorts(tx, group.ID, "delete it"); err != nil {
		return err
	}
	return remove(tx, group.ID)
}

// DeleteUnused removes the groups of a deleted project, but for those that still have ports.
func DeleteUnused(tx *gorm.DB, projectID string) error {
	var ids []string
	err := tx.Model(&networkdb.SecurityGroup{}).Where("project_id = ?", projectID).
		Where("NOT EXISTS (SELECT 1 FROM port_groups WHERE group_id = security_groups.id)").Pluck("id", &ids).Error
	for i := 0; i < len(ids) && err == nil; i++ {
		err = remove(tx, ids[i])
	}
	return err
}

// remove deletes a group, its rules, and the other groups' rules that name it.
func remove(tx *gorm.DB, id string) error {
	var others []string
	err := tx.Model(&networkdb.SecurityGroupRule{}).Where("remote_group_id = ? AND group_id <> ?", id, id).
		Distinct().Pluck("group_id", &others).Error
	if err != nil {
		return err
	}
	return cmp.Or(tx.Where("group_id = ? OR remote_group_id = ?", id, id).Delete(&networkdb.SecurityGroupRule{}).Error,
		tx.Where("id = ?", id).Delete(&networkdb.SecurityGroup{}).Error, rulesChanged(tx, append(others, id)...))
}

func rulesChanged(tx *gorm.DB, groupIDs ...string) error {
	return cmp.Or(
		tx.Exec("UPDATE security_groups SET revision = revision + 1, updated_at = ? WHERE id IN ?",
			db.Now(), groupIDs).Error,
		networkdb.Touch(tx, networkdb.KindGroup, groupIDs...))
}
