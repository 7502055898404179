package quotas

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/fault"
)

// OfType returns the resource that limits Volumes, VolumeSnapshots or VolumeGiB for one volume type. It has no limit
// unless one has been set.
func OfType(r Resource, typeID string) Resource { return r + "/" + Resource(typeID) }

// ByType lists the resources that can be limited for each volume type.
var ByType = []Resource{Volumes, VolumeSnapshots, VolumeGiB}

// Limit returns one of a holder's limits.
func (a Amounts) Limit(r Resource) int64 {
	if limit, set := a[r]; set {
		return limit
	}
	return Unlimited
}

// CountVolumes returns what a project uses of the resources in ByType, in all and for each type. Every row counts
// whatever its status, since a status can be reset.
func CountVolumes(query *gorm.DB, projectID string) (Amounts, error) {
	type sum struct {
		TypeID      string
		Count, Size int64
	}
	used := Amounts{Volumes: 0, VolumeSnapshots: 0, VolumeGiB: 0}
	for table, counted := range map[string]Resource{"volumes": Volumes, "volume_snapshots": VolumeSnapshots} {
		sums, err := db.All[sum](query.Table(table).Where("project_id = ?", projectID).Group("type_id").
			Select("type_id, COUNT(*) AS count, CAST(SUM(size_gib) AS SIGNED) AS size"))
		if err != nil {
			return used, err
		}
		for _, s := range sums {
			used.add(counted, s.TypeID, s.Count)
			used.add(VolumeGiB, s.TypeID, s.Size)
		}
	}
	return used, nil
}

func (a Amounts) add(r Resource, typeID string, amount int64) {
	a[r] += amount
	a[OfType(r, typeID)] += amount
}

// AdmitVolume locks the project's quota, and refuses one more volume if that would exceed it. Call it before the
// volume's row is stored.
func AdmitVolume(tx *gorm.DB, projectID, typeID string, sizeGiB int64) error {
	more := Amounts{PerVolumeGiB: sizeGiB}
	more.add(Volumes, typeID, 1)
	more.add(VolumeGiB, typeID, sizeGiB)
	return admitStorage(tx, projectID, more)
}

// AdmitVolumeGrowth is like AdmitVolume, for a volume whose row still has the size fromGiB.
func AdmitVolumeGrowth(tx *gorm.DB, projectID, typeID string, fromGiB, toGiB int64) error {
	more := Amounts{PerVolumeGiB: toGiB}
	more.add(VolumeGiB, typeID, toGiB-fromGiB)
	return admitStorage(tx, projectID, more)
}

// AdmitVolumeSnapshot is like AdmitVolume, for a snapshot of a volume.
func AdmitVolumeSnapshot(tx *gorm.DB, projectID, typeID string, sizeGiB int64) error {
	more := Amounts{}
	more.add(VolumeSnapshots, typeID, 1)
	more.add(VolumeGiB, typeID, sizeGiB)
	return admitStorage(tx, projectID, more)
}

// AdmitRetype is like AdmitVolume, for a volume that is to get another type.
func AdmitRetype(tx *gorm.DB, projectID, toTypeID string, sizeGiB int64) error {
	return admitStorage(tx, projectID, Amounts{OfType(Volumes, toTypeID): 1, OfType(VolumeGiB, toTypeID): sizeGiB})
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
	for _, r := range slices.Sorted(maps.Keys(more)) {
		if total, limit := used[r]+more[r], limits.Limit(r); more[r] > 0 && limit != Unlimited && total > limit {
			return fault.New(fault.TooLarge, "Quota exceeded for %s: that would make %d, and the limit is %d.",
				strings.Replace(string(r), "/", " of the type ", 1), total, limit)
		}
	}
	return nil
}

// ResetVolumes returns a project to the default limits on volumes, and leaves its other limits alone.
func ResetVolumes(tx *gorm.DB, projectID string) error {
	return Holder{ProjectID: projectID}.rows(tx).Where("resource LIKE '%volume%'").Delete(&accountdb.QuotaLimit{}).Error
}

// ForgetType deletes every limit on a volume type.
func ForgetType(tx *gorm.DB, typeID string) error {
	return tx.Where("resource LIKE ?", OfType("%", typeID)).Delete(&accountdb.QuotaLimit{}).Error
}
