package secgroups

import (
	"cmp"
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// maxRules is how many rules a group may have, whatever the quota. OVN is given a group in one transaction.
const maxRules = 1000

// FindRule returns a rule. Another project's rule is reported as not found.
func FindRule(read *gorm.DB, caller cloud.Caller, id string) (networkdb.SecurityGroupRule, error) {
	missing := networkdb.Refuse(fault.NotFound, "SecurityGroupRuleNotFound", "Security group rule %s does not exist.", id)
	rule, err := db.One[networkdb.SecurityGroupRule](read.Where("id = ?", id), missing)
	if err == nil && !caller.CanSee(rule.ProjectID) {
		return networkdb.SecurityGroupRule{}, missing
	}
	return rule, err
}

// AddRule stores a rule. It belongs to its group's project, even if an administrator adds it.
func AddRule(
	tx *gorm.DB, caller cloud.Caller, standard networkdb.Resource, spec RuleSpec,
) (networkdb.SecurityGroupRule, error) {
	rule, err := spec.parse()
	if err != nil {
		return rule, err
	}
	group, err := Find(tx, caller, rule.GroupID)
	if err == nil && rule.RemoteGroupID != "" {
		_, err = Find(tx, caller, rule.RemoteGroupID)
	}
	if err != nil {
		return rule, err
	} else if standard.ProjectID != group.ProjectID && standard.ProjectID != caller.ProjectID {
		return rule, networkdb.Invalid(
			"A rule belongs to its security group's project, which is not %s.",
			standard.ProjectID,
		)
	}
	rule.Resource = standard
	rule.ProjectID = group.ProjectID
	if err := admitRule(tx, &rule); err != nil {
		return rule, err
	}
	return rule, cmp.Or(tx.Create(&rule).Error, rulesChanged(tx, group.ID))
}

// admitRule refuses a rule that its group has already, and one more than the group or its project may have.
func admitRule(tx *gorm.DB, rule *networkdb.SecurityGroupRule) error {
	var count int64
	err := tx.Model(&networkdb.SecurityGroupRule{}).Where("group_id = ?", rule.GroupID).Count(&count).Error
	twin, twinErr := findTwin(tx, rule)
	switch err := cmp.Or(err, twinErr); {
	case err != nil:
		return err
	case twin != "":
		return networkdb.Conflict("SecurityGroupRuleExists", "Security group rule already exists. Rule id is %s.", twin)
	case count >= maxRules:
		return networkdb.Conflict("OverQuota", "Security group %s has %d rules, which is the limit.", rule.GroupID, count)
	}
	return quotas.AdmitNetworking(tx, rule.ProjectID, quotas.SecurityGroupRules, 1)
}

// findTwin returns the id of the group's rule that allows the same packets, however it is spelled.
func findTwin(read *gorm.DB, rule *networkdb.SecurityGroupRule) (string, error) {
	lowest := 1
	if isICMP(rule) {
		lowest = -1
	}
	alike, err := db.All[struct{ ID, RemotePrefix string }](read.Table("security_group_rules").
		Select("id, remote_prefix").
		Where("group_id = ? AND direction = ? AND ip_version = ? AND remote_group_id = ?",
			rule.GroupID, rule.Direction, rule.IPVersion, rule.RemoteGroupID).
		Where("COALESCE(protocol_number, 0) = ? AND COALESCE(port_min, ?) = ? AND COALESCE(port_max, ?) = ?",
			*cmp.Or(rule.ProtocolNumber, new(0)), lowest, *cmp.Or(rule.PortMin, &lowest),
			maxPort, *cmp.Or(rule.PortMax, new(maxPort))))
	for _, other := range alike {
		// The empty text gives the zero prefix, which like a /0 stands for every address.
		prefix, _ := netip.ParsePrefix(other.RemotePrefix)
		if max(prefix.Bits(), rule.RemotePrefix.Bits()) <= 0 || prefix.Masked() == rule.RemotePrefix.Masked() {
			return other.ID, nil
		}
	}
	return "", err
}

// DeleteRule removes a rule.
func DeleteRule(tx *gorm.DB, rule *networkdb.SecurityGroupRule) error {
	return cmp.Or(tx.Delete(rule).Error, rulesChanged(tx, rule.GroupID))
}
