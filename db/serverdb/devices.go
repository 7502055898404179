package serverdb

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Disk is a disk that a project owns and a server uses. Position orders a server's disks.
type Disk struct {
	ID, ProjectID, ServerID string
	Position                int
	Name                    string
	Bytes                   int64
	Device                  vm.DeviceAddress `gorm:"embedded"`
	Volume                  vm.Volume        `gorm:"serializer:json"`
}

// addDevices fills in the disks and the ports of each server's hardware.
func addDevices(query *gorm.DB, byServer map[string]vm.Hardware) error {
	ids := slices.Collect(maps.Keys(byServer))
	disks, disksErr := db.All[Disk](query.Where("server_id IN ?", ids).Order("position, name"))
	for _, disk := range disks {
		hardware := byServer[disk.ServerID]
		hardware.Disks = append(hardware.Disks, vm.Disk{
			ID: disk.ID, Name: disk.Name, Bytes: disk.Bytes, Device: disk.Device, Volume: disk.Volume,
		})
		byServer[disk.ServerID] = hardware
	}
	ports, err := db.All[Port](query.Where("server_id IN ?", ids).Order("position"))
	for _, port := range ports {
		hardware := byServer[port.ServerID]
		hardware.NICs = append(hardware.NICs, port.NIC())
		byServer[port.ServerID] = hardware
	}
	return cmp.Or(disksErr, err)
}

// setDevices writes a server's disk and port rows. It deletes only the disks that the flavor no longer
// provides, so a host that does not know of a disk cannot make the database forget it. Of a volume or a port it
// writes only the place, so no report can attach one, or bring back its old size or settings.
func setDevices(tx *gorm.DB, s *Server, hardware vm.Hardware) error {
	var disks []Disk
	dropped := slices.Clone(vm.OptionalDisks)
	for i, disk := range hardware.Disks {
		row := diskRow(s, disk, i)
		if !disk.IsVolume() {
			disks = append(disks, row)
		} else if err := tx.Model(&row).Select("position", "bus", "target", "slot").Updates(&row).Error; err != nil {
			return err
		}
		dropped = slices.DeleteFunc(dropped, func(name string) bool { return name == disk.Name })
	}
	for _, nic := range hardware.NICs {
		if err := PlaceNIC(tx, s.ID, nic); err != nil {
			return err
		}
	}
	return errors.Join(
		tx.Where("server_id = ? AND name IN ?", s.ID, dropped).Delete(&Disk{}).Error,
		upsert(tx, disks, "position", "bytes", "bus", "target", "slot"),
	)
}

func diskRow(s *Server, disk vm.Disk, position int) Disk {
	return Disk{
		ID: cmp.Or(disk.ID, vm.DiskID(s.ID, disk.Name)), ProjectID: s.ProjectID, ServerID: s.ID, Position: position,
		Name: disk.Name, Bytes: disk.Bytes, Device: disk.Device, Volume: disk.Volume,
	}
}

// PutVolumeDisk gives a server a disk that is a volume, or changes its size and where its data lies.
func PutVolumeDisk(tx *gorm.DB, s *Server, disk vm.Disk) error {
	var position int
	if disk.Name != vm.RootDisk {
		// A new server's other disks may have no rows yet, and come first.
		const afterFlavorDisks = 8
		err := tx.Model(&Disk{}).Where("server_id = ?", s.ID).
			Select("COALESCE(MAX(position), 0) + ?", afterFlavorDisks).Scan(&position).Error
		if err != nil {
			return err
		}
	}
	return upsert(tx, []Disk{diskRow(s, disk, position)}, "bytes", "volume")
}

// DeleteVolumeDisk takes a volume out of its server's hardware.
func DeleteVolumeDisk(tx *gorm.DB, attachmentID string) error {
	return tx.Where("id = ?", attachmentID).Delete(&Disk{}).Error
}

// upsert inserts rows. If a row already exists, only the named columns are updated.
func upsert[Row any](tx *gorm.DB, rows []Row, columns ...string) error {
	if len(rows) == 0 {
		return nil
	}
	onConflict := clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.AssignmentColumns(columns)}
	return tx.Clauses(onConflict).Create(&rows).Error
}

// DeleteDisks deletes the disks of a server that is gone.
func DeleteDisks(tx *gorm.DB, serverID string) error {
	return tx.Where("server_id = ?", serverID).Delete(&Disk{}).Error
}
