package networks

import (
	"cmp"
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
)

// VisibleNetworks narrows a query to the networks that the caller may see.
func VisibleNetworks(read *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return read
	}
	return read.Where("project_id = ? OR shared OR external", caller.ProjectID)
}

// VisibleSubnets is the same for subnets. Those of an external network are hidden unless it is shared.
func VisibleSubnets(read *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return read
	}
	return read.Where("project_id = ? OR network_id IN (SELECT id FROM networks WHERE project_id = ? OR shared)",
		caller.ProjectID, caller.ProjectID)
}

// VisiblePorts is the same for ports. The owner of a network sees every port on it.
func VisiblePorts(read *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return read
	}
	// With a subquery in place of this list, MariaDB would read every port.
	var owned []string
	err := read.Model(&networkdb.Network{}).Where("project_id = ?", caller.ProjectID).Pluck("id", &owned).Error
	condition := gorm.Expr("project_id = ?", caller.ProjectID)
	if len(owned) > 0 {
		condition = gorm.Expr("(project_id = ? OR network_id IN ?)", caller.ProjectID, owned)
	}
	query := read.Where(condition)
	_ = query.AddError(err)
	return query
}

// Ferry is the caller for what Ferry does by itself. It sees everything.
var Ferry = cloud.Caller{Roles: []string{cloud.RoleAdmin}}

// GetNetwork finds a network that the caller may see.
func GetNetwork(read *gorm.DB, caller cloud.Caller, id string) (networkdb.Network, error) {
	return db.One[networkdb.Network](VisibleNetworks(read, caller).Where("id = ?", id), notFound("Network", id))
}

// GetSubnet finds a subnet that the caller may see.
func GetSubnet(read *gorm.DB, caller cloud.Caller, id string) (networkdb.Subnet, error) {
	return db.One[networkdb.Subnet](VisibleSubnets(read, caller).Where("id = ?", id), notFound("Subnet", id))
}

// GetPort finds a port that the caller may see, with its addresses and groups.
func GetPort(read *gorm.DB, caller cloud.Caller, id string) (networkdb.Port, error) {
	ports, err := networkdb.Ports(VisiblePorts(read, caller).Where("id = ?", id))
	if err != nil || len(ports) == 0 {
		return networkdb.Port{}, cmp.Or(err, notFound("Port", id))
	}
	return ports[0], nil
}

// SubnetsOf lists the subnets of networks, the oldest first.
func SubnetsOf(read *gorm.DB, networkIDs ...string) ([]networkdb.Subnet, error) {
	return db.All[networkdb.Subnet](read.Where("network_id IN ?", networkIDs).Order("ordinal"))
}

// SubnetWith returns the subnet of a network that an address lies in, or nil.
func SubnetWith(subnets []networkdb.Subnet, networkID string, ip netip.Addr) *networkdb.Subnet {
	for i := range subnets {
		if subnets[i].NetworkID == networkID && subnets[i].CIDR.Contains(ip) {
			return &subnets[i]
		}
	}
	return nil
}

// UsableNetworks narrows a query to the networks on which a project's servers can get ports.
func UsableNetworks(read *gorm.DB, projectID string) *gorm.DB {
	return read.Where("(project_id = ? OR shared) AND (bridge = '' OR default_rank > 0)", projectID)
}

// DefaultNetwork returns the network of a server that names none: the first of network.flat, or else the only one that
// the project can use. An external network counts only if there is no other. It returns nil if there is none.
func DefaultNetwork(read *gorm.DB, projectID string) (*networkdb.Network, error) {
	usable, err := db.All[networkdb.Network](UsableNetworks(read, projectID).
		Order("default_rank = 0, default_rank, external, ordinal").Limit(2))
	switch {
	case err != nil || len(usable) == 0:
		return nil, err
	case len(usable) > 1 && usable[0].DefaultRank == 0 && usable[0].External == usable[1].External:
		return nil, networkdb.Conflict(
			"NetworkAmbiguous",
			"Multiple possible networks found, use a Network ID to be more specific.",
		)
	}
	return &usable[0], nil
}
