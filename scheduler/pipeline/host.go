package pipeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// Host is all that a decision knows of a host.
type Host struct {
	Name string
	// Zone is the zone that the host's aggregates name, or "" for the default zone.
	Zone        string
	Up, Enabled bool
	// Used includes the host's reserved resources and guests that are not Ferry's.
	Total, Used      cloud.Resources
	Instances, IOOps int64
	Facts            hostfacts.Facts
	Aggregates       []Aggregate
}

// Aggregate is a host aggregate that a host belongs to.
type Aggregate struct {
	Name     string            `json:"name"`
	Metadata map[string]string `json:"metadata"`
}

// Request is a server in need of a host, with its hints resolved to hosts.
type Request struct {
	wire.Placement
	Group cloud.Group
	// SameHosts, unless it is empty, lists the only hosts that the same_host hint allows.
	// DifferentHosts lists those that the different_host hint rules out.
	SameHosts, DifferentHosts []string
	// IgnoreHosts are always ruled out, whatever their letter case.
	IgnoreHosts []string
}

// entry is a host with everything that can be computed before a request is known.
type entry struct {
	Host
	zone string
	room cloud.Capacity
	// offers is equal for two hosts if they offer the same traits, and both can or both cannot start guests.
	offers       unique.Handle[string]
	metadata     map[string][]value
	capabilities [len(capabilities)]value

	guestKey, metadataKey string
	// requiredTraits are the traits that, by the host's aggregates, a server must require to be placed there.
	requiredTraits []hosttrait.Trait
}

func newEntry(h Host, cfg *config.Scheduler) *entry {
	e := &entry{
		Host:   h,
		zone:   cmp.Or(h.Zone, cfg.DefaultZone),
		offers: unique.Make(fmt.Sprint(h.Facts.Offers, h.Facts.Withdrawn, h.Facts.Unfit != "")),
	}
	e.room = cloud.Capacity{
		Total: h.Total, Used: h.Used, Ratios: cloud.HostRatios(h.Facts.Ratios, cfg.Ratios(), h.eachMetadata),
	}
	if h.Zone != "" {
		e.addMetadata(cloud.ZoneKey, h.Zone)
	}
	for _, a := range h.Aggregates {
		required := hosttrait.Placement.All(hostfacts.RequiredTraits(a.Metadata))
		e.requiredTraits = hosttrait.Set(append(e.requiredTraits, required...))
		for key, list := range a.Metadata {
			for item := range strings.SplitSeq(list, ",") {
				e.addMetadata(key, strings.TrimSpace(item))
			}
		}
	}
	for i, c := range capabilities {
		e.capabilities[i] = newValue(c.read(&e.Host))
	}
	e.guestKey = fmt.Sprintf("%q %d", h.Facts.Supported, h.Facts.HypervisorVersion)
	e.metadataKey = fmt.Sprintf("%q", e.metadataText())
	return e
}

// metadataText returns a copy of the host's aggregate metadata as plain strings.
func (e *entry) metadataText() map[string][]string {
	shown := make(map[string][]string, len(e.metadata))
	for key, values := range e.metadata {
		shown[key] = texts(values)
	}
	return shown
}

func (e *entry) addMetadata(key, item string) {
	if e.metadata == nil {
		e.metadata = map[string][]value{}
	}
	if v := newValue(item); !slices.Contains(e.metadata[key], v) {
		e.metadata[key] = append(e.metadata[key], v)
	}
}

func (h *Host) setting(key string, configured float64) float64 {
	return cloud.AggregateSetting(key, configured, h.eachMetadata)
}

func (h *Host) eachMetadata(yield func(map[string]string) bool) {
	for _, a := range h.Aggregates {
		if !yield(a.Metadata) {
			return
		}
	}
}
