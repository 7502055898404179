package quotas

import (
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

// OfNetworks lists the resources of Neutron's quotas. Each is named like its table.
var OfNetworks = []Resource{Networks, Subnets, Ports, Routers, FloatingIPs, SecurityGroups, SecurityGroupRules}

// NeutronName is the name in Neutron's API of one of OfNetworks.
func (r Resource) NeutronName() string {
	if r == FloatingIPs {
		return "floatingip"
	}
	return strings.TrimSuffix(string(r), "s")
}

func countNetworking(query *gorm.DB, projectID string, r Resource) (count int64, err error) {
	query = query.Table(string(r)).Where("project_id = ?", projectID)
	if r == Ports {
		// Other quotas limit the ports of routers and floating addresses, and those made for servers on a bridge.
		query = query.Where("device_owner NOT LIKE 'network:%'").
			Where("kept OR network_id IN (SELECT id FROM networks WHERE bridge = '')")
	}
	err = query.Count(&count).Error
	return count, err
}

// CountNetworks returns what a project uses of the resources in OfNetworks.
func CountNetworks(query *gorm.DB, projectID string) (used Amounts, err error) {
	used = Amounts{}
	for _, r := range OfNetworks {
		if used[r], err = countNetworking(query, projectID, r); err != nil {
			break
		}
	}
	return used, err
}

// AdmitNetworking refuses more of a resource in OfNetworks if that would exceed the project's quota. Call it under
// networkdb.Lock, before the rows are stored. The error is a Conflict in Neutron's words.
func AdmitNetworking(tx *gorm.DB, projectID string, r Resource, more int) error {
	limits, err := Limits(tx, Holder{ProjectID: projectID})
	if err != nil || limits[r] == Unlimited {
		return err
	}
	used, err := countNetworking(tx, projectID, r)
	if err == nil && used+int64(more) > limits[r] {
		return networkdb.Refuse(fault.Conflict, "OverQuota",
			"Quota exceeded for resources: ['%s']. The project has %d, and the limit is %d.",
			r.NeutronName(), used, limits[r])
	}
	return err
}

// ResetNetworks returns a project to the default limits of OfNetworks, and leaves its other limits alone.
func ResetNetworks(tx *gorm.DB, projectID string) error {
	return Holder{ProjectID: projectID}.rows(tx).Where("resource IN ?", OfNetworks).Delete(&accountdb.QuotaLimit{}).Error
}

// WithNetworkLimits lists the projects that have a limit of their own in OfNetworks.
func WithNetworkLimits(query *gorm.DB) (projectIDs []string, err error) {
	err = query.Model(&accountdb.QuotaLimit{}).Where("class = '' AND user_id = '' AND resource IN ?", OfNetworks).
		Distinct().Order("project_id").Pluck("project_id", &projectIDs).Error
	return projectIDs, err
}
