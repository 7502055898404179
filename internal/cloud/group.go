package cloud

import (
	"fmt"
	"slices"
)

// Policy is what a server group asks of its members' hosts.
type Policy string

// These are the policies. The soft ones affect a host's weight, and never rule it out.
const (
	Affinity         Policy = "affinity"
	AntiAffinity     Policy = "anti-affinity"
	SoftAffinity     Policy = "soft-affinity"
	SoftAntiAffinity Policy = "soft-anti-affinity"
)

// Known reports whether p is one of the policies.
func (p Policy) Known() bool {
	return slices.Contains([]Policy{Affinity, AntiAffinity, SoftAffinity, SoftAntiAffinity}, p)
}

// Group holds a server group's policy and the hosts of its members. The scheduler and the ledger both use it,
// so they cannot disagree. The zero value allows anything.
type Group struct {
	Policy Policy
	// MaxPerHost is how many anti-affinity members may share a host; 0 means 1.
	MaxPerHost int64
	// Members maps a host to the members on it, and leaves out hosts that have none. A member that is moving is
	// listed on both its hosts.
	Members map[string][]string
}

// Allows reports whether the policy allows a server on a host.
func (g *Group) Allows(serverID, host string) bool {
	here := g.Members[host]
	switch g.Policy {
	case Affinity:
		return len(here) > 0 || len(g.Members) == 0
	case AntiAffinity:
		return int64(len(here)) < max(g.MaxPerHost, 1) || slices.Contains(here, serverID)
	default:
		return true
	}
}

// Refusal explains why Allows refuses a host. The summary is for an owner, and the reason, which includes the
// numbers, is for an administrator.
func (g *Group) Refusal(host string) (summary, reason string) {
	if g.Policy == Affinity {
		summary = "has no member of the affinity group"
		return summary, summary
	}
	return "has its share of the anti-affinity group",
		fmt.Sprintf("has %d of the anti-affinity group's servers, and may have %d",
			len(g.Members[host]), max(g.MaxPerHost, 1))
}
