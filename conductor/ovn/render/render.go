// Package render says which rows OVN's northbound database must have for Ferry's. It reads and writes nothing. Only
// numbers, addresses and ids reach a match. Not for import by other programs.
package render

import (
	"net/netip"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db/networkdb"
)

// These keys of external_ids name the cloud that made a row, and what in that cloud it stands for.
const (
	CloudKey = "ferry:cloud"
	IDKey    = "ferry:id"
)

// hostKey, in a port's external_ids, names the host whose chassis is the first that it requests.
const hostKey = "ferry:host"

// KindBase is the kind of the one thing that every cloud has: the group that drops what no rule allows.
const KindBase networkdb.Kind = "base"

// Thing is something that is rendered as a whole.
type Thing struct {
	Kind networkdb.Kind
	ID   string
}

// Key names a row of OVN.
type Key struct {
	Table *Table
	ID    string
}

// Row is a row of OVN. Columns that it lacks are blank.
type Row struct {
	Key
	Columns ovsdb.Row
}

// Link is one member of one of a row's sets.
type Link struct {
	Parent Key
	Column string
	Member ovsdb.Value
}

// Part is what must be written in one transaction. Its first row tells it from the thing's other parts.
type Part struct {
	Rows  []Row
	Links []Link
	// Needs are links of other parts, without which this one must not be written.
	Needs []Link
	// Problem tells a port's owner why it will carry no traffic.
	Problem string
}

// add puts a row into the part, and into a set of its parent.
func (p *Part) add(row Row, parent Key, column string) {
	p.Rows = append(p.Rows, row)
	p.Links = append(p.Links, Link{parent, column, ovsdb.UUID(row.ID)})
}

// child is the part of a row that stands alone in a set of its parent.
func child(row Row, parent Key, column string) (part Part) {
	part.add(row, parent, column)
	return part
}

// Network is a network with its subnets.
type Network struct {
	networkdb.Network
	Subnets []networkdb.Subnet
}

// subnetOf returns nil for an address that is in none of the subnets.
func (n *Network) subnetOf(ip netip.Addr) *networkdb.Subnet {
	for i := range n.Subnets {
		if n.Subnets[i].CIDR.Contains(ip) {
			return &n.Subnets[i]
		}
	}
	return nil
}

// Group is a security group with its rules.
type Group struct {
	networkdb.SecurityGroup
	Rules []networkdb.SecurityGroupRule
}

// Routing is a router with its floating addresses, and the ids of its ports.
type Routing struct {
	networkdb.Router
	Floating []networkdb.FloatingIP
	Ports    []string
}

// Host is what OVN needs to know of a host.
type Host struct {
	Chassis   string
	Gateway   bool
	Providers []string
}

// Cloud holds the things that are under OVN by their ids, and the hosts that have a chassis by their names.
type Cloud struct {
	ID       uuid.UUID
	Networks map[string]*Network
	Ports    map[string]*networkdb.Port
	Groups   map[string]*Group
	Routers  map[string]*Routing
	Hosts    map[string]Host
	// recalled has the chassis of hosts that report none.
	recalled map[string]string
}

// Recall learns from OVN's rows which chassis a host had, if it now reports none. An agent that starts while its
// switch is down does that, and its guests must keep their traffic.
func (c *Cloud) Recall(rows map[Key]ovsdb.Row) {
	c.recalled = map[string]string{}
	for _, p := range c.Ports {
		if p.Host == "" || c.Hosts[p.Host].Chassis != "" || c.recalled[p.Host] != "" {
			continue
		}
		if row := rows[c.Key(SwitchPort, p.ID)]; row["external_ids"].Pairs()[hostKey] == p.Host {
			c.recalled[p.Host], _, _ = strings.Cut(row["options"].Pairs()["requested-chassis"], ",")
		}
	}
}

// Render returns nothing for a thing that the cloud lacks, or that lacks something it is built on.
func (c *Cloud) Render(thing Thing) []Part {
	switch thing.Kind {
	case KindBase:
		return c.base()
	case networkdb.KindNetwork:
		return c.network(c.Networks[thing.ID])
	case networkdb.KindGroup:
		return c.group(c.Groups[thing.ID])
	case networkdb.KindRouter:
		return c.router(c.Routers[thing.ID])
	case networkdb.KindPort:
		return c.port(c.Ports[thing.ID])
	}
	return nil
}

// Key derives a row's id from the cloud's and from what the row stands for. So a row is found without a search, and
// two clouds can share one OVN.
func (c *Cloud) Key(table *Table, id string) Key {
	return Key{table, uuid.NewSHA1(c.ID, []byte(table.Name+" "+id)).String()}
}

func (c *Cloud) row(table *Table, id string, columns ovsdb.Row) Row {
	columns["external_ids"] = ovsdb.Map(map[string]string{CloudKey: c.ID.String(), IDKey: id})
	return Row{c.Key(table, id), columns}
}
