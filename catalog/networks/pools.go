package networks

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/config"
)

// takeFrom gives the port the address after the highest one that is taken, and looks for gaps only once the subnets'
// pools have no such address. An address is therefore reused late, when neighbours have forgotten its old MAC.
func (d *dealer) takeFrom(subnets ...*networkdb.Subnet) error {
	for _, find := range []func(*networkdb.Subnet) (netip.Addr, error){d.afterHighest, d.inGap} {
		for _, subnet := range subnets {
			if len(subnet.Pools) == 0 {
				continue
			}
			if ip, err := find(subnet); err != nil {
				return err
			} else if ip.IsValid() {
				return d.take(ip)
			}
		}
	}
	var ranges []string
	for _, subnet := range subnets {
		for _, pool := range subnet.Pools {
			ranges = append(ranges, fmt.Sprintf("from %s to %s", pool.Start, pool.End))
		}
	}
	why := "it has no allocation pool"
	if len(ranges) > 0 {
		why = "all " + strings.Join(ranges, " and ") + " are in use"
	}
	return networkdb.Conflict(
		"IpAddressGenerationFailure",
		"Network %s has no free address: %s.",
		label(&d.network.Resource),
		why,
	)
}

func (d *dealer) between(first, last netip.Addr) *gorm.DB {
	return d.addresses().Where("number BETWEEN ? AND ?", networkdb.Number(first), networkdb.Number(last))
}

func (d *dealer) afterHighest(subnet *networkdb.Subnet) (netip.Addr, error) {
	from, last := span(subnet)
	highest, err := db.One[serverdb.Address](d.between(from, last).Order("number DESC"), nil)
	if highest.Number != "" {
		from = networkdb.FromNumber(highest.Number).Next()
	}
	return firstOffered(subnet, from), err
}

// inGap goes on from where the last search ended, so that it reads each taken address once for each time round.
func (d *dealer) inGap(subnet *networkdb.Subnet) (ip netip.Addr, err error) {
	first, last := span(subnet)
	if subnet.GapSearch.IsValid() {
		ip, err = d.firstFree(subnet, subnet.GapSearch.Next())
	}
	if err == nil && !ip.IsValid() {
		if err := reclaim(d.between(first, last)); err != nil {
			return ip, err
		}
		ip, err = d.firstFree(subnet, first)
	}
	if err != nil || !ip.IsValid() {
		return ip, err
	}
	subnet.GapSearch = ip
	return ip, d.tx.Table("subnets").Where("id = ?", subnet.ID).Update("gap_search", ip.String()).Error
}

func (d *dealer) firstFree(subnet *networkdb.Subnet, from netip.Addr) (netip.Addr, error) {
	const perQuery = 256
	_, last := span(subnet)
	ip := firstOffered(subnet, from)
	for ip.IsValid() {
		var taken []string
		if err := d.between(ip, last).Order("number").Limit(perQuery).Pluck("number", &taken).Error; err != nil {
			return ip, err
		}
		for _, number := range taken {
			if next := networkdb.FromNumber(number); ip == next {
				ip = firstOffered(subnet, ip.Next())
			} else if ip.Less(next) {
				return ip, nil
			}
		}
		if len(taken) < perQuery {
			break
		}
	}
	return ip, nil
}

// firstOffered returns the lowest address from the given one on that a subnet deals out, or the zero address.
func firstOffered(subnet *networkdb.Subnet, from netip.Addr) (lowest netip.Addr) {
	if !from.IsValid() {
		return lowest
	}
	for _, pool := range subnet.Pools {
		ip := from
		if ip.Less(pool.Start) {
			ip = pool.Start
		}
		for inPool(pool, ip) && !offers(subnet, ip) {
			ip = ip.Next()
		}
		if inPool(pool, ip) && (!lowest.IsValid() || ip.Less(lowest)) {
			lowest = ip
		}
	}
	return lowest
}

func inPool(pool networkdb.Pool, ip netip.Addr) bool {
	return !ip.Less(pool.Start) && !pool.End.Less(ip)
}

func offers(subnet *networkdb.Subnet, ip netip.Addr) bool {
	return ip != subnet.Gateway && !slices.Contains(subnet.DNS, ip) &&
		slices.ContainsFunc(subnet.Pools, func(pool networkdb.Pool) bool { return inPool(pool, ip) })
}

// span returns the lowest and the highest address of a subnet's pools.
func span(subnet *networkdb.Subnet) (first, last netip.Addr) {
	for _, pool := range subnet.Pools {
		if !first.IsValid() || pool.Start.Less(first) {
			first = pool.Start
		}
		if last.Less(pool.End) {
			last = pool.End
		}
	}
	return first, last
}

// Hosts is the range of a prefix's addresses that a port may have. IPv6 has no broadcast address, and the smallest
// prefixes set none aside.
func Hosts(prefix netip.Prefix) networkdb.Pool {
	all := networkdb.Pool{Start: prefix.Addr(), End: config.FlatNetwork{CIDR: prefix}.Broadcast()}
	if prefix.Addr().BitLen()-prefix.Bits() < 2 {
		return all
	} else if prefix.Addr().Is4() {
		all.End = all.End.Prev()
	}
	return networkdb.Pool{Start: all.Start.Next(), End: all.End}
}

func isHost(prefix netip.Prefix, ip netip.Addr) bool {
	return prefix.Contains(ip) && inPool(Hosts(prefix), ip)
}
