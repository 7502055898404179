package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// maxHostsNamed keeps a refusal readable in a large cloud; the tally still counts every host.
const maxHostsNamed = 20

// cause is a kind of refusal, in the order in which an administrator wants to read them.
type cause uint8

const (
	refusedEarlier cause = iota + 1
	lacksRoom
	failsExtraSpec
	failsImage
	isDown
	isDisabled
	wrongZone
	isSource
	notNamed
)

// A verdict is a filter's answer. The zero value passes the host.
type verdict struct {
	cause   cause
	subject string
	short   cloud.Shortfall
	earlier *wire.Refusal
}

func (v verdict) passes() bool { return v.cause == 0 }

// summary words a refusal for the owner's tally, so it says nothing of the host.
func (v verdict) summary() string {
	switch v.cause {
	case refusedEarlier:
		return v.earlier.Summary
	case lacksRoom:
		return v.short.Summary()
	case failsExtraSpec:
		return "does not match the flavor's " + v.subject
	case failsImage:
		return "does not support the image's " + v.subject
	case isDown:
		return "is down"
	case isDisabled:
		return "is disabled"
	case wrongZone:
		return "is not in zone " + v.subject
	case isSource:
		return "is the server's current host"
	default:
		return "is not the host asked for"
	}
}

// reason words a refusal for administrators.
func (v verdict) reason(h *host) string {
	switch v.cause {
	case refusedEarlier:
		return v.earlier.Reason
	case lacksRoom:
		return v.short.String()
	case wrongZone:
		return fmt.Sprintf("is in zone %s, not %s", h.zone, v.subject)
	default:
		return v.summary()
	}
}

// explainRefusal tells owners how many hosts refused for each reason, and administrators which.
func explainRefusal(hosts []host, checks []check) error {
	type refusal struct {
		host *host
		verdict
	}
	var refusals []refusal
	counts := map[string]int{}
	for i := range hosts {
		if v := judge(&hosts[i], checks); v.cause != notNamed {
			refusals = append(refusals, refusal{&hosts[i], v})
			counts[v.summary()]++
		}
	}
	if len(refusals) == 0 {
		return fault.New(fault.NoHost, "%s No compute host has registered.", wire.NoValidHost)
	}
	slices.SortStableFunc(refusals, func(a, b refusal) int { return cmp.Compare(a.cause, b.cause) })
	var reasons []string
	for _, r := range refusals[:min(len(refusals), maxHostsNamed)] {
		reasons = append(reasons, r.host.name+": "+r.reason(r.host))
	}
	if more := len(refusals) - maxHostsNamed; more > 0 {
		reasons = append(reasons, fmt.Sprintf("and %d more. In all, %s", more, tally(counts)))
	}
	return fault.New(fault.NoHost, "%s %s", wire.NoValidHost, tally(counts)).
		WithDetail("%s %s", wire.NoValidHost, strings.Join(reasons, "; "))
}

func tally(counts map[string]int) string {
	summaries := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	for i, summary := range summaries {
		noun := "hosts"
		if counts[summary] == 1 {
			noun = "host"
		}
		summaries[i] = fmt.Sprintf("%d %s: %s", counts[summary], noun, summary)
	}
	return strings.Join(summaries, "; ")
}
