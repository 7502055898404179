// Package hostdb owns the tables of hosts, the feed of their changes, and host operations such as drains.
// Not for import by other programs.
package hostdb

import (
	"cmp"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// Host is a hypervisor and its agent: Nova's compute node and compute service in one.
type Host struct {
	ID   int64
	UUID string
	Name string
	// Zone is the one that the host's aggregates name, or "" for the default zone.
	Zone          string
	IP            string
	Facts         hostfacts.Facts `gorm:"serializer:json"`
	Total         cloud.Resources `gorm:"embedded;embeddedPrefix:total_"`
	Foreign       cloud.Resources `gorm:"embedded;embeddedPrefix:foreign_"`
	FreeDiskBytes int64
	// Traits are the custom traits that operators have given the host.
	Traits         []string `gorm:"serializer:json"`
	Disabled       bool
	DisabledReason string
	ForcedDown     bool
	// FenceID is the fence which proves that the host is off, or 0. Only fencedb changes it.
	FenceID int64
	// AliveUntil is the value of db.Clock at which the last heartbeat expires.
	AliveUntil int64
	ReportedAt time.Time
	// Alive is not stored. It is computed by the query that Query starts.
	Alive bool `gorm:"->"`
}

// Query starts a query for hosts.
func Query(tx *gorm.DB) *gorm.DB {
	return tx.Model(&Host{}).Select("*, alive_until > " + db.Clock(tx) + " AS alive")
}

// Up reports whether the host can be given work.
func (h *Host) Up() bool { return h.Alive && !h.ForcedDown }

// AllTraits lists the traits that the host reports, and those that operators have given it.
func (h *Host) AllTraits() []string {
	return slices.Sorted(slices.Values(append(h.Facts.ReportedTraits(), h.Traits...)))
}

// ZoneOr returns the host's zone, or defaultZone if its aggregates name none.
func (h *Host) ZoneOr(defaultZone string) string { return cmp.Or(h.Zone, defaultZone) }
