package hosts

import (
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud"
)

// Search narrows a list of hosts. Its zero fields match all.
type Search struct {
	// Name must match the whole name, and Text may match any part of it.
	Name, Text, Zone string
	Down, Disabled   bool
	db.Page
}

func isDown(read *gorm.DB) string { return "(forced_down OR alive_until <= " + db.Clock(read) + ")" }

func inZone(query *gorm.DB, zone, defaultZone string) *gorm.DB {
	if zone == defaultZone {
		return query.Where("zone IN ?", []string{"", zone})
	}
	return query.Where(&hostdb.Host{Zone: zone})
}

// InZone returns the set of a zone's hosts.
func InZone(read *gorm.DB, zone, defaultZone string) (map[string]bool, error) {
	var names []string
	err := inZone(read.Model(&hostdb.Host{}), zone, defaultZone).Pluck("name", &names).Error
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set, err
}

// Find returns a page of hosts, in the order of their names.
func Find(read *gorm.DB, s Search, defaultZone string) ([]Host, error) {
	query := read.Model(&hostdb.Host{}).
		Where(&hostdb.Host{Name: s.Name, Disabled: s.Disabled}).Where("name > ?", s.Marker)
	if s.Text != "" {
		query = query.Where("INSTR(LOWER(name), LOWER(?)) > 0", s.Text)
	}
	query = inZone(query, s.Zone, defaultZone)
	if s.Down {
		query = query.Where(isDown(read))
	}
	var names []string
	if err := query.Order("name").Limit(s.Limit).Pluck("name", &names).Error; err != nil {
		return nil, err
	}
	return ListByName(read, names...)
}

// Ratios returns each host's allocation ratios, keyed by the host's name.
func Ratios(read *gorm.DB, list []Host, configured cloud.Ratios) (map[string]cloud.Ratios, error) {
	names := make([]string, len(list))
	for i := range list {
		names[i] = list[i].Name
	}
	type membership struct {
		Host     string
		Metadata map[string]string `gorm:"serializer:json"`
	}
	memberships, err := db.All[membership](read.Table("aggregate_hosts").Select("host, metadata").
		Joins("JOIN aggregates ON aggregates.id = aggregate_hosts.aggregate_id").Where("host IN ?", names))
	metadata, ratios := map[string][]map[string]string{}, map[string]cloud.Ratios{}
	for _, m := range memberships {
		metadata[m.Host] = append(metadata[m.Host], m.Metadata)
	}
	for _, h := range list {
		ratios[h.Name] = cloud.HostRatios(h.Facts.Ratios, configured, slices.Values(metadata[h.Name]))
	}
	return ratios, err
}

// Zone counts the hosts of a zone.
type Zone struct {
	Name                  string
	Hosts, Down, Disabled int
}

// Zones lists the zones that have hosts, sorted by name.
func Zones(read *gorm.DB, defaultZone string) ([]Zone, error) {
	placed := read.Table("hosts").
		Select("CASE zone WHEN '' THEN ? ELSE zone END AS name, disabled, "+isDown(read)+" AS down", defaultZone)
	return db.All[Zone](read.Table("(?) AS placed", placed).
		Select("name, COUNT(*) AS hosts, SUM(down) AS down, SUM(disabled) AS disabled").Group("name").Order("name"))
}
