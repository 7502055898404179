package traffic

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

// Read loads the rows that bear on a question: the server's ports, the project's ports that have the source address,
// the routers next to either, and their groups with the members of those that the rules refer to.
func Read(read *gorm.DB, q Question) (rows Rows, err error) {
	table := func(name, column, condition string, args ...any) *gorm.DB {
		return read.Table(name).Select(column).Where(condition, args...)
	}
	var endIDs, routerIDs []string
	senders := read.Table("ports").
		Joins("JOIN addresses ON addresses.network_id = ports.network_id AND addresses.mac = ports.mac").
		Where("ports.project_id = ? AND addresses.number = ?", q.Server.ProjectID, networkdb.Number(q.Packet.Peer))
	if err := senders.Pluck("ports.id", &endIDs).Error; err != nil {
		return rows, err
	}
	ends, err := networkdb.Ports(read.Where("server_id = ? OR id IN ?", q.Server.ID, endIDs).Order("position, id"))
	if err != nil {
		return rows, err
	}
	var networkIDs, groupIDs []string
	for _, port := range ends {
		endIDs, networkIDs = append(endIDs, port.ID), append(networkIDs, port.NetworkID)
		groupIDs = append(groupIDs, port.Groups...)
	}
	err = table("ports", "device_id", "device_owner = ? AND network_id IN ?", networkdb.OwnerRouterInterface, networkIDs).
		Pluck("device_id", &routerIDs).Error
	if err != nil {
		return rows, err
	}
	remoteIDs := table("security_group_rules", "remote_group_id", "group_id IN ?", groupIDs)
	routerPorts, routersErr := networkdb.Ports(read.Where("device_id IN ? AND device_owner IN ?",
		routerIDs, []string{networkdb.OwnerRouterInterface, networkdb.OwnerRouterGateway}).Order("id"))
	members, err := networkdb.Ports(
		read.Where("id IN (?) AND id NOT IN ?", table("port_groups", "port_id", "group_id IN (?)", remoteIDs), endIDs))
	if err := cmp.Or(routersErr, err); err != nil {
		return rows, err
	}
	rows.Ports = slices.Concat(ends, routerPorts, members)
	for _, port := range routerPorts {
		networkIDs = append(networkIDs, port.NetworkID)
	}
	return rows, cmp.Or(
		all(&rows.Networks, read.Where("id IN ?", networkIDs)),
		all(&rows.Subnets, read.Where("network_id IN ?", networkIDs)),
		all(&rows.Routers, read.Where("id IN ?", routerIDs)),
		all(&rows.FloatingIPs, read.Where("port_id IN ?", endIDs)),
		all(&rows.Groups, read.Where("id IN ? OR id IN (?)", groupIDs, remoteIDs)),
		all(&rows.Rules, read.Where("group_id IN ?", groupIDs)),
	)
}

func all[Row any](rows *[]Row, query *gorm.DB) (err error) {
	*rows, err = db.All[Row](query.Order("ordinal"))
	return err
}
