package evacuation

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/cloud"
)

// leadGroup lifts the rule of an affinity group whose members are all on the dead host, where it would keep them.
// Once one member has a claim elsewhere, the rule takes the others there.
func (plan *evacuationPlan) leadGroup(read *gorm.DB) error {
	group, err := ledger.GroupClaims(read, read, plan.placement.Hints.Group)
	if group.Policy == cloud.Affinity && plan.hasAllOf(group) {
		plan.leads, plan.placement.Hints.Group = plan.placement.Hints.Group, ""
	}
	return err
}

// requireLead locks the group, so that two members cannot each lead it to another host.
func (plan *evacuationPlan) requireLead(req *admission.Request) error {
	if plan.Standby != "" { // A group's standbys are on one host already.
		return nil
	}
	group, err := ledger.GroupClaims(db.Locked(req.Tx), req.Tx, plan.leads)
	if err == nil && !plan.hasAllOf(group) {
		return endpoint.ErrChanged(&req.Server)
	}
	return err
}

// hasAllOf reports whether no member of a group has a claim on any host but the dead one.
func (plan *evacuationPlan) hasAllOf(group cloud.Group) bool {
	for host := range group.Members {
		if host != plan.position.DeadHost {
			return false
		}
	}
	return true
}
