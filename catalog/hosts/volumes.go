package hosts

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// maxNamed is how many volumes a refusal names.
const maxNamed = 20

// CountVolumes counts the local volumes and snapshots that lie on a host outside any server.
func CountVolumes(read *gorm.DB, name string) (volumes, snapshots int64, err error) {
	err = cmp.Or(read.Model(&volumedb.Volume{}).Where("host = ?", name).Count(&volumes).Error,
		read.Model(&volumedb.Snapshot{}).Where("host = ?", name).Count(&snapshots).Error)
	return volumes, snapshots, err
}

// volumesAt lists the volumes and snapshots whose only data is on a host that has no servers. That includes those
// which lie in the copy of a server that has been deleted or evacuated.
func volumesAt(tx *gorm.DB, name string) ([]volumedb.Volume, []volumedb.Snapshot, error) {
	volumes, snapshots, ownErr := volumedb.OnHost(tx, name)
	left, leftErr := volumedb.LeftBehind(tx, func(in volumedb.LeftIn) bool { return in.Host == name })
	unreleased, err := db.All[volumedb.Volume](tx.
		Where("backend = ? AND host = '' AND attached_at IS NOT NULL AND NOT delete_on_termination", cloud.LocalBackend).
		Where("server_id IN (SELECT id FROM servers WHERE host = ?)", name).Order("ordinal"))
	return slices.Concat(volumes, left, unreleased), snapshots, cmp.Or(ownErr, leftErr, err)
}

// giveVolumesUp prepares the removal of a host. It refuses one that has volumes unless forced, and then puts them in
// error. Those that are being deleted do not count.
func giveVolumesUp(tx *gorm.DB, name string, forced bool) error {
	volumes, snapshots, err := volumesAt(tx, name)
	cause := fault.New(fault.Conflict, "Its data was on a host that has been removed.").
		WithDetail("Its data was on host %s, which has been removed.", name)
	var labels []string
	giveUp := func(kind string, row any, data *volumedb.Stored) {
		if err != nil || data.Status == cloud.VolumeDeleting && data.OperationID != 0 {
			return
		}
		labels = append(labels, kind+" "+data.Label())
		if forced {
			data.Status, data.Fault, data.Host, data.Copy = cloud.VolumeError, cause, "", ""
			err = tx.Model(row).Where("id = ?", data.ID).Select("status", "fault", "host", "copy").Updates(row).Error
		}
	}
	for i := range volumes {
		v := &volumes[i]
		offloaded := v.Host != "" && v.AttachedAt != nil
		giveUp("volume", v, &v.Stored)
		// An attached volume with no host would pass for one that lies among its server's files.
		if err == nil && offloaded && v.Host == "" {
			v.AttachedAt = nil
			err = volumedb.Update(tx, v, "attached_at")
		}
	}
	for i := range snapshots {
		giveUp("snapshot", &snapshots[i], &snapshots[i].Stored)
	}
	if err != nil || forced || len(labels) == 0 {
		return err
	} else if len(labels) > maxNamed {
		labels = append(labels[:maxNamed], fmt.Sprintf("%d more", len(labels)-maxNamed))
	}
	return fault.New(fault.Conflict,
		"Host %s has the only data of %s. Start it and drain it, or delete those. `ferry host remove --force` gives "+
			"them up, and leaves them in error.", name, english.WordSeries(labels, "and"))
}
