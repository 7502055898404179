package render

import "github.com/ferry/ferry/conductor/ovn/ovsdb"

// Table describes what Ferry decides in one of OVN's tables. It leaves other columns alone, such as those that
// ovn-northd writes.
type Table struct {
	Name string
	// Root means that a row lives until it is deleted. Any other row lives while one refers to it.
	Root bool
	// Named means that no two rows have the same name.
	Named bool
	// Blank has the columns that are compared whole, as they are when unset.
	Blank ovsdb.Row
	// Sets are the columns that are compared member by member.
	Sets []string
	// Shared is the set in which others' rows are left, because taking them out would delete them.
	Shared string
}

func blank(texts, sets, maps []string) ovsdb.Row {
	row := ovsdb.Row{"external_ids": ovsdb.EmptyMap}
	for value, columns := range map[ovsdb.Value][]string{
		ovsdb.EmptyString: texts, ovsdb.EmptySet: sets, ovsdb.EmptyMap: maps,
	} {
		for _, column := range columns {
			row[column] = value
		}
	}
	return row
}

// with adds the columns that have no blank value, and are always set.
func with(row ovsdb.Row, columns ...string) ovsdb.Row {
	for _, column := range columns {
		row[column] = ""
	}
	return row
}

type names = []string

// These are the tables that Ferry writes.
var (
	Switch = &Table{
		Name: "Logical_Switch", Root: true, Sets: names{"ports", "acls"}, Shared: "ports",
		Blank: blank(names{"name"},
			names{"qos_rules", "load_balancer", "load_balancer_group", "dns_records", "forwarding_groups"},
			names{"other_config"}),
	}
	SwitchPort = &Table{
		Name: "Logical_Switch_Port", Named: true,
		Blank: blank(names{"name", "type"}, names{
			"addresses", "port_security", "enabled", "dhcpv4_options", "dhcpv6_options", "parent_name", "tag", "tag_request",
			"ha_chassis_group",
		}, names{"options"}),
	}
	DHCPOptions = &Table{Name: "DHCP_Options", Root: true, Blank: blank(names{"cidr"}, nil, names{"options"})}
	PortGroup   = &Table{
		Name: "Port_Group", Root: true, Named: true, Sets: names{"ports", "acls"}, Blank: blank(names{"name"}, nil, nil),
	}
	AddressSet = &Table{
		Name: "Address_Set", Root: true, Named: true, Sets: names{"addresses"}, Blank: blank(names{"name"}, nil, nil),
	}
	ACL = &Table{
		Name: "ACL", Blank: with(blank(names{"match"}, nil, names{"options"}), "priority", "direction", "action"),
	}
	Router = &Table{
		Name: "Logical_Router", Root: true, Sets: names{"ports", "nat", "static_routes"}, Shared: "ports",
		Blank: blank(names{"name"}, names{"enabled", "policies", "load_balancer", "load_balancer_group"}, names{"options"}),
	}
	RouterPort = &Table{
		Name: "Logical_Router_Port", Named: true, Sets: names{"gateway_chassis"},
		Blank: blank(names{"name", "mac"}, names{"networks", "enabled", "peer", "ha_chassis_group"},
			names{"options", "ipv6_ra_configs"}),
	}
	GatewayChassis = &Table{
		Name: "Gateway_Chassis", Named: true,
		Blank: with(blank(names{"name", "chassis_name"}, nil, names{"options"}), "priority"),
	}
	Route = &Table{
		Name:  "Logical_Router_Static_Route",
		Blank: blank(names{"ip_prefix", "nexthop", "route_table"}, names{"policy", "output_port"}, names{"options"}),
	}
	NAT = &Table{
		Name: "NAT", Blank: with(blank(names{"external_ip", "logical_ip", "external_port_range"},
			names{"external_mac", "logical_port", "allowed_ext_ips", "exempted_ext_ips"}, names{"options"}), "type"),
	}

	// Tables lists them all.
	Tables = []*Table{
		Switch, SwitchPort, DHCPOptions, PortGroup, AddressSet, ACL, Router, RouterPort, GatewayChassis, Route, NAT,
	}
)
