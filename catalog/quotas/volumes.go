package quotas

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

// CountVolumes returns what a project uses of Volumes, VolumeSnapshots and VolumeGiB. Every row counts whatever its
// status, since a status can be reset.
func CountVolumes(query *gorm.DB, projectID string) (Amounts, error) {
	type sums struct{ Count, Size int64 }
	sum := func(table string) (sums, error) {
		return db.One[sums](query.Table(table).Where("project_id = ?", projectID).
			Select("COUNT(*) AS count, CAST(COALESCE(SUM(size_gib), 0) AS SIGNED) AS size"), nil)
	}
	volumes, volumesErr := sum("volumes")
	snapshots, err := sum("volume_snapshots")
	return Amounts{Volumes: volumes.Count, VolumeSnapshots: snapshots.Count, VolumeGiB: volumes.Size + snapshots.Size},
		cmp.Or(volumesErr, err)
}

// AdmitVolumes locks the project's quota, and refuses new volumes of these sizes if they would exceed it. Call it
// before their rows are stored.
func AdmitVolumes(tx *gorm.DB, projectID string, sizesGiB ...int64) error {
	if len(sizesGiB) == 0 {
		return nil
	}
	more := Amounts{Volumes: int64(len(sizesGiB)), PerVolumeGiB: slices.Max(sizesGiB)}
	for _, size := range sizesGiB {
		more[VolumeGiB] += size
	}
	return admitStorage(tx, projectID, more)
}

// AdmitVolumeGrowth is like AdmitVolumes, for a volume whose row still has the size fromGiB.
func AdmitVolumeGrowth(tx *gorm.DB, projectID string, fromGiB, toGiB int64) error {
	return admitStorage(tx, projectID, Amounts{VolumeGiB: toGiB - fromGiB, PerVolumeGiB: toGiB})
}

// AdmitVolumeSnapshots is like AdmitVolumes, for snapshots of volumes of these sizes.
func AdmitVolumeSnapshots(tx *gorm.DB, projectID string, sizesGiB ...int64) error {
	more := Amounts{VolumeSnapshots: int64(len(sizesGiB))}
	for _, size := range sizesGiB {
		more[VolumeGiB] += size
	}
	return admitStorage(tx, projectID, more)
}

// admitStorage refuses with TooLarge, as Cinder does.
func admitStorage(tx *gorm.DB, projectID string, more Amounts) error {
	if err := Lock(tx, projectID); err != nil {
		return err
	}
	limits, limitsErr := Limits(tx, Holder{ProjectID: projectID})
	used, err := CountVolumes(tx, projectID)
	if err := cmp.Or(limitsErr, err); err != nil {
		return err
	}
	for _, r := range []Resource{PerVolumeGiB, Volumes, VolumeSnapshots, VolumeGiB} {
		if total := used[r] + more[r]; more[r] > 0 && limits[r] != Unlimited && total > limits[r] {
			return fault.New(fault.TooLarge, "Quota exceeded for %s: that would make %d, and the limit is %d.",
				r, total, limits[r])
		}
	}
	return nil
}
