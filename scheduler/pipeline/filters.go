package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// A check is one reason to rule hosts out of one request.
type check struct {
	// filter is the name of the filter that made it.
	filter string
	keep   hostSet
	// summary is shown to the server's owner, so it must reveal nothing about a host. reason, if set, gives
	// administrators the details.
	summary string
	reason  func(*entry) string
	// alreadyTried means that the check rules out a host which has already refused this server or its claim.
	alreadyTried bool
}

// A filter turns a request into checks, so that work which depends only on the request is done once and not
// for each host. It may return no checks if every host would pass.
type filter struct {
	name    string
	prepare func(*Fleet, *Request) []check
}

// namedHost is the rule that leaves only the host that was asked for.
const namedHost = "host"

const zoneFilterName = "AvailabilityZoneFilter"

// rules are the filters that always run, whatever scheduler.enabled_filters says.
var rules = []filter{
	{namedHost, namedHostRule}, {"source", sourceRule}, {"ignore_hosts", ignoreRule}, {"ledger", deniedRule},
	{"setup", setupRule}, {"hardware", hardwareRule}, {"traits", traitsRule},
}

// filters holds those that scheduler.enabled_filters can name.
var filters = []filter{
	{"RetryFilter", retryFilter},
	{zoneFilterName, zoneFilter},
	{"ComputeFilter", computeFilter},
	{"RamFilter", capacityFilter(cloud.RAM, ramRoom)},
	{"CoreFilter", capacityFilter(cloud.CPU, cpuRoom)},
	{"DiskFilter", capacityFilter(cloud.Disk, diskRoom)},
	{"IoOpsFilter", ioOpsFilter},
	{"NumInstancesFilter", numInstancesFilter},
	{"ComputeCapabilitiesFilter", capabilitiesFilter},
	{"ImagePropertiesFilter", imagePropertiesFilter},
	{"AggregateInstanceExtraSpecsFilter", aggregateSpecsFilter},
	{"AggregateMultiTenancyIsolation", tenancyFilter},
	{"ServerGroupAffinityFilter", affinityFilter},
	{"ServerGroupAntiAffinityFilter", antiAffinityFilter},
	{"SameHostFilter", sameHostFilter},
	{"DifferentHostFilter", differentHostFilter},
}

// source returns the host that the server is on now, or noHost.
func (f *Fleet) source(r *Request) id {
	if r.Source != nil {
		if i, known := f.byName[r.Source.Host]; known {
			return i
		}
	}
	return noHost
}

func namedHostRule(f *Fleet, r *Request) []check {
	if r.Host == "" {
		return nil
	}
	return []check{{keep: only(f.find([]string{r.Host})), summary: "is not the host asked for"}}
}

func sourceRule(f *Fleet, r *Request) []check {
	if r.Source == nil || r.Source.Stay != wire.StayNever {
		return nil
	}
	return []check{{keep: except([]id{f.source(r)}), summary: "is the server's current host"}}
}

func ignoreRule(f *Fleet, r *Request) []check {
	var ignored []id
	for _, name := range r.IgnoreHosts {
		ignored = append(ignored, f.byLowerName[strings.ToLower(name)]...)
	}
	if len(ignored) == 0 {
		return nil
	}
	slices.Sort(ignored)
	return []check{{keep: except(ignored), summary: "is to be ignored"}}
}

func setupRule(f *Fleet, _ *Request) []check {
	if !slices.ContainsFunc(f.classes[offersAttribute].samples, func(e *entry) bool { return e.Facts.Unfit != "" }) {
		return nil
	}
	return []check{{
		keep:    f.byAttribute(offersAttribute, func(e *entry) bool { return e.Facts.Unfit == "" }),
		summary: "cannot start guests",
		reason:  func(e *entry) string { return "cannot start guests: " + e.Facts.Unfit },
	}}
}

func deniedRule(f *Fleet, r *Request) []check { return excludeRefused(f, r.Denied) }

func retryFilter(f *Fleet, r *Request) []check { return excludeRefused(f, r.Tried) }

func excludeRefused(f *Fleet, refusals []wire.Refusal) (checks []check) {
	for _, refusal := range refusals {
		checks = append(checks, check{
			keep: except(f.find([]string{refusal.Host})), alreadyTried: true,
			summary: refusal.Summary, reason: func(*entry) string { return refusal.Reason },
		})
	}
	return checks
}

func zoneFilter(f *Fleet, r *Request) []check {
	if r.Zone == "" {
		return nil
	}
	return []check{{
		keep:    f.byAttribute(zoneAttribute, func(e *entry) bool { return e.zone == r.Zone }),
		summary: "is not in zone " + r.Zone,
		reason:  func(e *entry) string { return fmt.Sprintf("is in zone %s, not %s", e.zone, r.Zone) },
	}}
}

func computeFilter(f *Fleet, _ *Request) []check {
	return []check{
		{keep: atLeast(f.columns[isUp], 1, noHost), summary: "is down"},
		{keep: atLeast(f.columns[isEnabled], 1, noHost), summary: "is disabled"},
	}
}

func capacityFilter(kind cloud.Resource, room column) func(*Fleet, *Request) []check {
	return func(f *Fleet, r *Request) []check {
		need := r.Needs.Of(kind)
		if need <= 0 {
			return nil
		}
		shortfall := func(e *entry) cloud.Shortfall {
			return e.room.Check(kind, &r.Needs, new(r.HeldOn(e.Name)))
		}
		// The column counts the server's own claim as used, although a resize in place can reuse it. So the
		// source host is checked separately.
		exempt := f.source(r)
		if exempt != noHost && shortfall(f.entries[exempt]).Lacks != 0 {
			exempt = noHost
		}
		keep := atLeast(f.columns[room], float64(need), exempt)
		if r.Standby != nil {
			keep = f.where(func(e *entry) bool { return shortfall(e).Lacks == 0 })
		}
		return []check{{
			keep:    keep,
			summary: cloud.Shortfall{Lacks: kind, Need: need}.Summary(),
			reason:  func(e *entry) string { return shortfall(e).String() },
		}}
	}
}

func ioOpsFilter(f *Fleet, _ *Request) []check {
	return []check{{
		keep: atLeast(f.columns[ioRoom], 1, noHost), summary: "is busy with other builds and moves",
		reason: func(e *entry) string {
			return fmt.Sprintf("has %d builds and moves under way, and may have %d", e.IOOps, f.cfg.MaxIOOpsPerHost)
		},
	}}
}

// numInstancesFilter always passes the source host, because a resize in place adds no server to it.
func numInstancesFilter(f *Fleet, r *Request) []check {
	return []check{{
		keep: atLeast(f.columns[instanceRoom], 1, f.source(r)), summary: "has as many servers as it may",
		reason: func(e *entry) string {
			return fmt.Sprintf("has %d servers, and may have %d", e.Instances, f.cfg.MaxInstancesPerHost)
		},
	}}
}

func affinityFilter(f *Fleet, r *Request) []check {
	if r.Group.Policy == cloud.Affinity && r.ForStandby {
		return standbyGroupCheck(f, r)
	} else if r.Group.Policy != cloud.Affinity || len(r.Group.Members) == 0 {
		return nil
	}
	return groupCheck(&r.Group, only(f.find(slices.Collect(maps.Keys(r.Group.Members)))))
}

func antiAffinityFilter(f *Fleet, r *Request) []check {
	if r.Group.Policy != cloud.AntiAffinity {
		return nil
	}
	if r.ForStandby {
		return standbyGroupCheck(f, r)
	}
	taken := slices.Collect(maps.Keys(r.Group.Members))
	for _, standby := range r.Group.Standbys {
		taken = append(taken, standby.Host)
	}
	full := slices.DeleteFunc(taken, func(host string) bool { return r.Group.Allows(r.ServerID, host) })
	return groupCheck(&r.Group, except(f.find(full)))
}

func standbyGroupCheck(f *Fleet, r *Request) []check {
	guestHost := cmp.Or(r.Source, &wire.Source{}).Host
	return []check{{
		keep:    f.where(func(e *entry) bool { return r.Group.AllowsStandby(r.ServerID, guestHost, e.Name) }),
		summary: r.Group.StandbyRefusal(),
	}}
}

func groupCheck(group *cloud.Group, keep hostSet) []check {
	summary, _ := group.Refusal("")
	return []check{{keep: keep, summary: summary, reason: func(e *entry) string {
		_, reason := group.Refusal(e.Name)
		return reason
	}}}
}

func sameHostFilter(f *Fleet, r *Request) []check {
	if len(r.SameHosts) == 0 {
		return nil
	}
	return []check{{keep: only(f.find(r.SameHosts)), summary: "has no server that the same_host hint names"}}
}

func differentHostFilter(f *Fleet, r *Request) []check {
	if len(r.DifferentHosts) == 0 {
		return nil
	}
	return []check{{keep: except(f.find(r.DifferentHosts)), summary: "has a server that the different_host hint names"}}
}
