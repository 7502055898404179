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
	// Zone is the one that its aggregates name; "" for the default zone.
	Zone        string
	Up, Enabled bool
	// Used counts what is reserved, and guests that are not Ferry's.
	Total, Used      cloud.Resources
	Instances, IOOps int64
	Facts            hostfacts.Facts
	Aggregates       []Aggregate
}

// Aggregate is one that a host is in.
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

// entry is a host with all that can be worked out before a request is known.
type entry struct {
	Host
	zone string
	room cloud.Capacity
	// offers is the same for hosts that offer the same traits, and are both fit or both not.
	offers       unique.Handle[string]
	metadata     map[string][]value
	capabilities [len(capabilities)]value

	guestForm, metadataForm string
	// keptFor holds the traits that its aggregates want every server to require.
	keptFor []hosttrait.Trait
}

func newEntry(h Host, cfg *config.Scheduler) *entry {
	e := &entry{
		Host:   h,
		zone:   cmp.Or(h.Zone, cfg.DefaultZone),
		offers: unique.Make(fmt.Sprint(h.Facts.Offers, h.Facts.Unfit != "")),
	}
	e.room = cloud.Capacity{
		Total: h.Total, Used: h.Used, Ratios: cloud.HostRatios(h.Facts.Ratios, cfg.Ratios(), h.eachMetadata),
	}
	if h.Zone != "" {
		e.addMetadata(cloud.ZoneKey, h.Zone)
	}
	for _, a := range h.Aggregates {
		e.keptFor = hosttrait.Set(append(e.keptFor, hosttrait.Placement.All(hostfacts.RequiredTraits(a.Metadata))...))
		for key, list := range a.Metadata {
			for item := range strings.SplitSeq(list, ",") {
				e.addMetadata(key, strings.TrimSpace(item))
			}
		}
	}
	for i, c := range capabilities {
		e.capabilities[i] = newValue(c.read(&e.Host))
	}
	e.guestForm, e.metadataForm = fmt.Sprintf("%q %d", h.Facts.Supported, h.Facts.HypervisorVersion), fmt.Sprintf("%q",
		e.shownMetadata())
	return e
}

// shownMetadata is a copy, as text.
func (e *entry) shownMetadata() map[string][]string {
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
