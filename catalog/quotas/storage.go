package quotas

import (
	"cmp"
	"maps"

	"github.com/dustin/go-humanize"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// countDisk adds up the disk sizes of a holder's servers, in GiB. reserved is what their undecided moves may
// add to that.
func countDisk(query *gorm.DB, h Holder) (inUse, reserved int64, err error) {
	type sized struct {
		Flavor, OldFlavor, NewFlavor cloud.Flavor `gorm:"serializer:json"`
		Image                        cloud.Image  `gorm:"serializer:json"`
	}
	servers, err := db.All[sized](withOpenMoves(query, h).
		Select("servers.flavor, servers.image, moves.old_flavor, moves.new_flavor"))
	for _, s := range servers {
		disk := func(f cloud.Flavor) int64 { return charged(f, s.Image.Base).DiskGiB }
		inUse += disk(s.Flavor)
		reserved += max(disk(s.OldFlavor), disk(s.NewFlavor), disk(s.Flavor)) - disk(s.Flavor)
	}
	return inUse, reserved, err
}

// ImageUsage holds a project's image usage and its limits.
type ImageUsage struct {
	Count, Bytes int64
	limits       Amounts
}

// CountImages returns a project's image usage and limits. Deleted images do not count, although their files
// are kept while a server uses them.
func CountImages(query *gorm.DB, projectID string) (ImageUsage, error) {
	used, err := db.One[struct{ Count, Bytes int64 }](query.Table("images").
		Where("project_id = ? AND visibility <> 'deleted'", projectID).
		Select("COUNT(*) AS count, CAST(COALESCE(SUM(size), 0) AS SIGNED) AS bytes"), nil)
	if err != nil {
		return ImageUsage{}, err
	}
	limits, err := Limits(query, Holder{ProjectID: projectID})
	return ImageUsage{used.Count, used.Bytes, limits}, err
}

// Admit refuses to add images and bytes beyond the quota. The error is TooLarge, as in Glance, whereas Nova's
// quota errors are Forbidden.
func (r ImageUsage) Admit(images, bytes int64) error {
	limit := r.limits[Images]
	if limit != Unlimited && images > 0 && r.Count+images > limit {
		return fault.New(fault.TooLarge, "Quota exceeded for %s: the project has %d, and the limit is %d.",
			Images, r.Count, limit)
	}
	limit = r.limits[ImageGiB]
	if limit != Unlimited && bytes > 0 && bytes > limit*cloud.GiB-r.Bytes {
		return fault.New(fault.TooLarge, "Quota exceeded for %s: the project's images take %s, and the limit is %d GiB.",
			ImageGiB, humanize.IBytes(uint64(r.Bytes)), limit)
	}
	return nil
}

// AdmitImages locks the project's quota, counts its images, and calls Admit.
func AdmitImages(tx *gorm.DB, projectID string, images, bytes int64) error {
	if err := Lock(tx, projectID); err != nil {
		return err
	}
	room, err := CountImages(tx, projectID)
	if err != nil {
		return err
	}
	return room.Admit(images, bytes)
}

// CountAll is like Count, but also counts disks, images, snapshots, backups, volumes, protected servers and networks.
func CountAll(query *gorm.DB, h Holder) (Usage, error) {
	usage, err := Count(query, h)
	if err != nil {
		return usage, err
	}
	usage.InUse[Disk], usage.Reserved[Disk], err = countDisk(query, h)
	if err != nil {
		return usage, err
	}
	images, err := CountImages(query, h.ProjectID)
	usage.InUse[Images], usage.InUse[ImageGiB] = images.Count, cloud.WholeGiB(images.Bytes)
	backups, backupsErr := countBackups(query, h.ProjectID)
	usage.InUse[Backups], usage.InUse[BackupGiB] = backups.Count, cloud.WholeGiB(backups.Bytes)
	snapshots, snapshotsErr := countSnapshots(query, h.ProjectID)
	usage.InUse[Snapshots] = snapshots
	protected, protectedErr := countProtected(query, h.ProjectID)
	usage.InUse[Protected] = protected
	volumes, volumesErr := CountVolumes(query, h.ProjectID)
	maps.Copy(usage.InUse, volumes)
	networks, networksErr := CountNetworks(query, h.ProjectID)
	maps.Copy(usage.InUse, networks)
	return usage, cmp.Or(err, backupsErr, snapshotsErr, protectedErr, volumesErr, networksErr)
}
