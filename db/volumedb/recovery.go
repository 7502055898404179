package volumedb

import (
	"cmp"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

// Label names a volume or a snapshot in a message.
func (s *Stored) Label() string { return Label(s.Name, s.ID) }

// Label names a volume by its name, if it has one, and its id.
func Label(name *string, id string) string {
	if name == nil || *name == "" {
		return id
	}
	return fmt.Sprintf("%.64s (%s)", *name, id)
}

// LeftBehind lists the volumes that have a LeftIn for which keep is true.
func LeftBehind(query *gorm.DB, keep func(LeftIn) bool) ([]Volume, error) {
	all, err := db.All[Volume](query.Where("left_in LIKE '{%'").Order("ordinal"))
	return slices.DeleteFunc(all, func(v Volume) bool { return !keep(*v.LeftIn) }), err
}

// OnHost lists the local volumes and snapshots that are copies of their own on a host.
func OnHost(query *gorm.DB, host string) ([]Volume, []Snapshot, error) {
	volumes, volumesErr := db.All[Volume](query.Where("host = ?", host).Order("ordinal"))
	snapshots, err := db.All[Snapshot](query.Where("host = ?", host).Order("ordinal"))
	return volumes, snapshots, cmp.Or(volumesErr, err)
}
