package networks

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

// These limits are Neutron's, but for that of the pools.
const (
	maxPools       = 32
	maxNameServers = 5
	maxHostRoutes  = 20
)

// reserved lists the ranges that no subnet may overlap: the unspecified, loopback, multicast and link-local ones.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("::/8"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"),
}

// checkSubnet checks all that needs no other row, but for the pools.
func checkSubnet(s *networkdb.Subnet) error {
	at := slices.IndexFunc(reserved, s.CIDR.Overlaps)
	switch {
	case s.CIDR != s.CIDR.Masked():
		return networkdb.Invalid("The cidr %s has host bits set. Use %s.", s.CIDR, s.CIDR.Masked())
	case at >= 0:
		return networkdb.Invalid("The cidr %s overlaps %s, which is reserved.", s.CIDR, reserved[at])
	case s.DHCP && s.CIDR.Addr().BitLen()-s.CIDR.Bits() < 2:
		return networkdb.Invalid("The subnet %s is too small for DHCP.", s.CIDR)
	case s.Gateway.IsValid() && !isHost(s.CIDR, s.Gateway) &&
		(s.Version() == 4 || s.Gateway.Is4() || !s.Gateway.IsLinkLocalUnicast()):
		return networkdb.Invalid("Gateway %s is not valid on the subnet %s.", s.Gateway, s.CIDR)
	}
	return cmp.Or(checkModes(s), checkGuestSettings(s))
}

func checkModes(s *networkdb.Subnet) error {
	switch {
	case s.AddressMode == "" && s.RAMode == "":
	case s.Version() == 4:
		return networkdb.Invalid("Only an IPv6 subnet has an ipv6_ra_mode or an ipv6_address_mode.")
	case !s.DHCP:
		return networkdb.Invalid("A subnet with an ipv6_ra_mode or an ipv6_address_mode needs enable_dhcp.")
	case s.AddressMode != "" && s.RAMode != "" && s.AddressMode != s.RAMode:
		return networkdb.Invalid("The ipv6_ra_mode %s differs from the ipv6_address_mode %s.", s.RAMode, s.AddressMode)
	case s.Automatic() && s.CIDR.Bits() != 64:
		return networkdb.Invalid("A subnet with automatic addresses must be a /64, and %s is not.", s.CIDR)
	}
	return nil
}

func checkPools(s *networkdb.Subnet) error {
	if len(s.Pools) > maxPools {
		return networkdb.Invalid("A subnet may have at most %d allocation pools.", maxPools)
	}
	for i, pool := range s.Pools {
		overlaps := func(other networkdb.Pool) bool { return inPool(other, pool.Start) || inPool(pool, other.Start) }
		switch {
		case !isHost(s.CIDR, pool.Start) || !isHost(s.CIDR, pool.End):
			return networkdb.Refuse(fault.Invalid, "OutOfBoundsAllocationPool",
				"The allocation pool %s-%s spans beyond the addresses of the subnet %s.", pool.Start, pool.End, s.CIDR)
		case pool.End.Less(pool.Start):
			return networkdb.Refuse(fault.Invalid, "InvalidAllocationPool",
				"The allocation pool %s-%s ends before it starts.", pool.Start, pool.End)
		case slices.ContainsFunc(s.Pools[:i], overlaps):
			return networkdb.Conflict(
				"OverlappingAllocationPools",
				"The allocation pool %s-%s overlaps another.",
				pool.Start,
				pool.End,
			)
		case inPool(pool, s.Gateway):
			return networkdb.Conflict(
				"GatewayConflictWithAllocationPools",
				"Gateway %s conflicts with the allocation pool %s-%s.",
				s.Gateway,
				pool.Start,
				pool.End,
			)
		}
	}
	return nil
}

// checkGuestSettings checks what DHCP passes on, which carries only its own IP version.
func checkGuestSettings(s *networkdb.Subnet) error {
	if len(s.DNS) > maxNameServers {
		return networkdb.Refuse(fault.Invalid, "DNSNameServersExhausted",
			"A subnet may have at most %d dns_nameservers.", maxNameServers)
	} else if len(s.Routes) > maxHostRoutes {
		return networkdb.Refuse(fault.Invalid, "HostRoutesExhausted", "A subnet may have at most %d host_routes.",
			maxHostRoutes)
	}
	for i, server := range s.DNS {
		if server.BitLen() != s.CIDR.Addr().BitLen() {
			return networkdb.Invalid("The dns_nameservers of the subnet %s must be IPv%d addresses.", s.CIDR, s.Version())
		} else if slices.Contains(s.DNS[:i], server) {
			return networkdb.Invalid("The name server %s is given twice.", server)
		}
	}
	for _, route := range s.Routes {
		if route.NextHop.BitLen() != s.CIDR.Addr().BitLen() {
			return networkdb.Invalid("The host_routes of the subnet %s must be for IPv%d.", s.CIDR, s.Version())
		}
	}
	return nil
}
