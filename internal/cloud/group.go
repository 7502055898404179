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
	// Standbys lists the members' standbys. The policy must still hold when those of any one host have been started.
	Standbys []MemberStandby
}

// MemberStandby says where a member would be started if its guest's host failed.
type MemberStandby struct{ ServerID, Host, GuestHost string }

// arrivals counts the other members that would be started on a host, by the host that has failed.
func (g *Group) arrivals(serverID, host string) map[string]int {
	counts := map[string]int{}
	for _, s := range g.Standbys {
		if s.Host == host && s.ServerID != serverID && !slices.Contains(g.Members[host], s.ServerID) {
			counts[s.GuestHost]++
		}
	}
	return counts
}

func (g *Group) standbyHost(serverID string) string {
	if at := slices.IndexFunc(g.Standbys, func(s MemberStandby) bool { return s.ServerID == serverID }); at >= 0 {
		return g.Standbys[at].Host
	}
	return ""
}

// reserved is the most members that one failure would bring to a host. It is 0 for a server whose own standby is
// there, since the place was held for that server too. The other standbys then have to make way.
func (g *Group) reserved(serverID, host string) (most int) {
	if len(g.Standbys) == 0 || g.standbyHost(serverID) == host {
		return 0
	}
	for _, count := range g.arrivals(serverID, host) {
		most = max(most, count)
	}
	return most
}

// AllowsStandby reports whether the policy would hold if guestHost failed, and the server were started on host.
func (g *Group) AllowsStandby(serverID, guestHost, host string) bool {
	switch g.Policy {
	case Affinity:
		// The standbys change host one by one, so those on the host that this one leaves do not bind it.
		leaving := g.standbyHost(serverID)
		return !slices.ContainsFunc(g.Standbys, func(s MemberStandby) bool {
			return s.Host != host && s.Host != leaving && s.Host != guestHost
		})
	case AntiAffinity:
		others := slices.DeleteFunc(slices.Clone(g.Members[host]), func(id string) bool { return id == serverID })
		return int64(len(others)+g.arrivals(serverID, host)[guestHost]) < max(g.MaxPerHost, 1)
	default:
		return true
	}
}

// StandbyRefusal explains why AllowsStandby refuses a host.
func (g *Group) StandbyRefusal() string {
	if g.Policy == Affinity {
		return "does not have the affinity group's other standbys"
	}
	return "would have more than its share of the anti-affinity group after a failover"
}

// Allows reports whether the policy allows a server on a host.
func (g *Group) Allows(serverID, host string) bool {
	here := g.Members[host]
	switch g.Policy {
	case Affinity:
		return len(here) > 0 || len(g.Members) == 0
	case AntiAffinity:
		return int64(len(here)+g.reserved(serverID, host)) < max(g.MaxPerHost, 1) || slices.Contains(here, serverID)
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
	summary = "has its share of the anti-affinity group"
	if int64(len(g.Members[host])) < max(g.MaxPerHost, 1) && g.reserved("", host) > 0 {
		return summary, "keeps its share of the anti-affinity group for members whose standbys it has"
	}
	return summary,
		fmt.Sprintf("has %d of the anti-affinity group's servers, and may have %d",
			len(g.Members[host]), max(g.MaxPerHost, 1))
}
