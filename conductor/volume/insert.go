package volume

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Draft checks a request and describes its volume. It stores nothing. Given db.Locked, it locks the source and the
// type.
func (s *Service) Draft(query *gorm.DB, r wire.NewVolume) (volumedb.Volume, error) {
	query = query.Session(&gorm.Session{})
	v := volumedb.Volume{
		Stored: volumedb.Stored{
			ID: r.ID, ProjectID: r.Caller.ProjectID, UserID: r.Caller.UserID, Name: r.Name, Description: r.Description,
			Metadata: r.Metadata, SizeGiB: r.SizeGiB, Status: cloud.VolumeCreating,
			Zone: cmp.Or(r.Zone, s.cfg.Scheduler.DefaultZone), ZoneRequested: r.Zone != "",
		},
		SnapshotID: r.SnapshotID, SourceID: r.SourceID,
	}
	// The hosts and the images are only read.
	read := query.Session(&gorm.Session{NewDB: true})
	var err error
	switch sources := slices.DeleteFunc([]string{r.Image.ID, r.SnapshotID, r.SourceID}, isEmpty); {
	case len(sources) > 1:
		err = fault.New(fault.Invalid, "A volume is made from only one of an image, a snapshot and a volume.")
	case r.Image.ID != "":
		err = describeImage(read, &v, r.Image)
	case len(sources) == 1:
		err = describeSource(query, &v, r)
	}
	if err != nil {
		return v, err
	} else if v.SizeGiB < 1 || v.SizeGiB > cloud.MaxVolumeGiB {
		return v, fault.New(fault.Invalid, "A volume's size must be from 1 to %d GiB.", cloud.MaxVolumeGiB)
	}
	kind, err := volumes.TypeForVolume(query, r.Caller, cmp.Or(r.Type, v.TypeID))
	v.TypeID, v.Backend = kind.ID, kind.Backend
	if err == nil && !v.IsLocal() {
		_, err = RBDHost(read, "")
	}
	return v, cmp.Or(err, placement.CheckZone(read, r.Zone, s.cfg.Scheduler.DefaultZone))
}

func isEmpty(text string) bool { return text == "" }

// Insert stores a new volume that has no data, no host and no operation. The caller holds it, and calls Make.
func (s *Service) Insert(tx *gorm.DB, r wire.NewVolume) (volumedb.Volume, error) {
	v, err := s.Draft(db.Locked(tx), r)
	if err == nil {
		err = quotas.AdmitVolume(tx, v.ProjectID, v.TypeID, v.SizeGiB)
	}
	if err != nil {
		return v, err
	}
	return v, db.Insert(tx, &v, fault.New(fault.Conflict, "A volume with ID %s already exists.", v.ID))
}

// The keys of a volume's image metadata that are not properties of the image.
var imageKeys = []string{
	"image_id", "image_name", "checksum", "container_format", "disk_format", "min_disk", "min_ram", "size",
}

func describeImage(read *gorm.DB, v *volumedb.Volume, image cloud.Image) error {
	if image.Base.SHA256 == "" {
		return fault.New(fault.Invalid, "Image %s has no file, so no volume can be made from it.", image.ID)
	}
	if least := max(image.MinDiskGiB, cloud.WholeGiB(image.Base.VirtualSize)); v.SizeGiB < least {
		return fault.New(fault.Invalid, "A volume of %d GiB is too small for image %s, which needs at least %d GiB.",
			v.SizeGiB, image.ID, least)
	}
	stored, err := db.One[catalogdb.Image](read.Select("name", "project_id", "md5", "container_format", "disk_format").
		Where("id = ?", image.ID), nil)
	if stored.ProjectID == "" {
		stored.Name = "" // A copy of an image in Glance has its digests there.
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	v.Base, v.Bootable, v.ImageMetadata = image.Base, true, map[string]string{}
	maps.Copy(v.ImageMetadata, image.Properties)
	maps.Copy(v.ImageMetadata, map[string]string{
		"image_id": image.ID, "image_name": stored.Name, "checksum": stored.MD5,
		"container_format": stored.ContainerFormat, "disk_format": string(stored.DiskFormat),
		"min_disk": number(image.MinDiskGiB), "min_ram": number(image.MinRAMMiB), "size": number(image.Base.Size),
	})
	return err
}

func describeSource(query *gorm.DB, v *volumedb.Volume, r wire.NewVolume) error {
	source, err := findSource(query, r)
	if err := cmp.Or(err, requireReadable(&source, "copy")); err != nil {
		return err
	}
	v.SizeGiB = cmp.Or(v.SizeGiB, source.SizeGiB)
	switch {
	case v.SizeGiB < source.SizeGiB:
		return refuse(fault.Invalid, &source, "copy", "it has %d GiB, and the new volume only %d",
			source.SizeGiB, v.SizeGiB)
	case !v.ZoneRequested:
		v.Zone = source.Zone
	case source.IsLocal() && v.Zone != source.Zone:
		return refuse(fault.Invalid, &source, "copy", "it is in the availability zone %s, and not in %s",
			source.Zone, v.Zone)
	}
	v.TypeID, v.Bootable, v.ImageMetadata, v.CopyingFrom = source.TypeID, source.Bootable, source.ImageMetadata, source.ID
	return nil
}

func findSource(query *gorm.DB, r wire.NewVolume) (volumedb.Volume, error) {
	if r.SourceID != "" {
		return volumes.Get(query, r.Caller, r.SourceID)
	}
	snapshot, err := volumes.GetSnapshot(query, r.Caller, r.SnapshotID)
	return snapshot.AsVolume(), err
}

// requireReadable does not mind other copies, so many can be made of one source at once.
func requireReadable(source *volumedb.Volume, verb string) error {
	return cmp.Or(requireUnheld(source, verb), RequireStatus(source, verb, cloud.VolumeAvailable, cloud.VolumeInUse))
}

// InsertSnapshot stores a snapshot of a locked volume, with no data and no operation. The caller holds it, and calls
// Make. It belongs to the volume's project.
func InsertSnapshot(tx *gorm.DB, source *volumedb.Volume, r wire.NewVolumeSnapshot) (volumedb.Volume, error) {
	const verb = "take a snapshot of"
	if err := requireReadable(source, verb); err != nil {
		return volumedb.Volume{}, err
	} else if source.ServerID != "" && !r.Force {
		return volumedb.Volume{}, refuse(fault.Invalid, source, verb, "it is attached, and the request does not force it")
	} else if err := quotas.AdmitVolumeSnapshot(tx, source.ProjectID, source.TypeID, source.SizeGiB); err != nil {
		return volumedb.Volume{}, err
	}
	snapshot := volumedb.Snapshot{VolumeID: source.ID, Stored: volumedb.Stored{
		ID: r.ID, ProjectID: source.ProjectID, UserID: r.Caller.UserID, Name: r.Name, Description: r.Description,
		Metadata: r.Metadata, SizeGiB: source.SizeGiB, TypeID: source.TypeID, Zone: source.Zone,
		Status: cloud.VolumeCreating, Location: volumedb.Location{Backend: source.Backend}, CopyingFrom: source.ID,
		ImageMetadata: source.ImageMetadata, Bootable: source.Bootable,
	}}
	err := db.Insert(tx, &snapshot, fault.New(fault.Conflict, "A snapshot with ID %s already exists.", r.ID))
	return snapshot.AsVolume(), err
}
