package network

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

var portFilters = map[string]neutron.Filter{
	"device_id":       byDeviceID,
	"fixed_ips":       byFixedIPs,
	"security_groups": byGroups,
	"mac_address": func(query *gorm.DB, macs []string) (*gorm.DB, error) {
		return query.Where("mac IN ?", rest.Map(macs, func(mac *string) string { return strings.ToLower(*mac) })), nil
	},
}

func byDeviceID(query *gorm.DB, ids []string) (*gorm.DB, error) {
	if slices.Contains(ids, "") {
		return query.Where("CASE WHEN server_id = '' THEN device_id ELSE server_id END IN ?", ids), nil
	}
	return query.Where("(server_id IN ? OR device_id IN ?)", ids, ids), nil
}

func byGroups(query *gorm.DB, ids []string) (*gorm.DB, error) {
	return query.Where("id IN (SELECT port_id FROM port_groups WHERE group_id IN ?)", ids), nil
}

// byFixedIPs finds the ports that have an address which meets one of the values of each key.
func byFixedIPs(query *gorm.DB, values []string) (*gorm.DB, error) {
	// SQLite takes no condition with a thousand terms.
	const most = 500
	if len(values) > most {
		return nil, rest.Invalid("fixed_ips", fmt.Sprintf("it may be given at most %d times", most))
	}
	wanted := url.Values{}
	for _, value := range values {
		key, text, _ := strings.Cut(value, "=")
		if key != "ip_address" && key != "ip_address_substr" && key != "subnet_id" {
			return nil, rest.Invalid("fixed_ips", "it must start with ip_address=, ip_address_substr= or subnet_id=")
		}
		wanted.Add(key, text)
	}
	read := query.Session(&gorm.Session{NewDB: true})
	addresses := read.Table("addresses").Select("network_id, mac")
	if wanted.Has("ip_address") {
		numbers := rest.Map(wanted["ip_address"], func(text *string) string {
			ip, _ := netip.ParseAddr(*text)
			return networkdb.Number(ip)
		})
		// With a list of MACs, either database reads only those ports.
		var macs []string
		if err := read.Table("addresses").Where("number IN ?", numbers).Pluck("mac", &macs).Error; err != nil {
			return nil, err
		}
		query, addresses = query.Where("mac IN ?", macs), addresses.Where("number IN ?", numbers)
	}
	if wanted.Has("subnet_id") {
		subnets, err := db.All[networkdb.Subnet](read.Where("id IN ?", wanted["subnet_id"]))
		if err != nil {
			return nil, err
		}
		within := read.Where("1 = 0")
		for i := range subnets {
			all := networks.Hosts(subnets[i].CIDR)
			within = within.Or("network_id = ? AND number BETWEEN ? AND ?",
				subnets[i].NetworkID, networkdb.Number(all.Start), networkdb.Number(all.End))
		}
		addresses = addresses.Where(within)
	}
	if wanted.Has("ip_address_substr") {
		// The database has an address only as a number, but a port's settings have it as text. This narrows the
		// search, and bySubstring finishes it.
		holding := read.Where("1 = 0")
		for _, part := range wanted["ip_address_substr"] {
			holding = holding.Or("INSTR(settings, ?) > 0", strings.ToLower(part))
		}
		query = query.Where(holding)
	}
	if !wanted.Has("ip_address") && !wanted.Has("subnet_id") {
		return query, nil
	}
	return query.Where("(network_id, mac) IN (?)", addresses), nil
}

// bySubstring keeps the ports that have an address with one of the parts that ip_address_substr gives.
func bySubstring(r *rest.Request) func(*portView) bool {
	var parts []string
	for _, value := range r.Query["fixed_ips"] {
		if part, is := strings.CutPrefix(value, "ip_address_substr="); is {
			parts = append(parts, strings.ToLower(part))
		}
	}
	if parts == nil {
		return nil
	}
	return func(port *portView) bool {
		return slices.ContainsFunc(port.FixedIPs, func(fixed neutron.FixedIP) bool {
			return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(fixed.IP, part) })
		})
	}
}
