package backup

import (
	"cmp"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// requireLocalDisks refuses a server of which a backup would hold no disk.
func requireLocalDisks(tx *gorm.DB, server *serverdb.Server) error {
	if !server.Flavor.RootOnVolume {
		return nil
	}
	machine, err := serverdb.MachineOf(tx, server, server.Flavor)
	if err != nil || len(machine.Sizes()) > 0 {
		return err
	}
	volumes, err := describeVolumes(tx, server.ID, machine)
	_, inCeph := labelsOf(volumes)
	return cmp.Or[error](err, fault.New(fault.Invalid,
		"A backup holds no volume in Ceph, and instance %s has no other disk than %s. Take snapshots of the volumes, "+
			"or make images of them.", server.ID, english.WordSeries(inCeph, "and")))
}

func describeVolumes(read *gorm.DB, serverID string, machine vm.Machine) (described []wire.BackupVolume, _ error) {
	if len(machine.Volumes()) == 0 {
		return nil, nil
	}
	volumes, err := db.All[volumedb.Volume](read.Where("server_id = ? AND attached_at IS NOT NULL", serverID).
		Order("device"))
	for _, v := range volumes {
		described = append(described, wire.BackupVolume{
			ID: v.ID, Name: v.Name, Description: v.Description, Metadata: v.Metadata, SizeGiB: v.SizeGiB,
			Backend: v.Backend, TypeID: v.TypeID, Bootable: v.Bootable, ImageMetadata: v.ImageMetadata,
			Disk: v.Disk, Device: v.Device, Tag: v.Tag, DeleteOnTermination: v.DeleteOnTermination,
		})
	}
	return described, err
}

func labelsOf(volumes []wire.BackupVolume) (held, leftOut []string) {
	for _, v := range volumes {
		if label := volumedb.Label(v.Name, v.ID); v.Backend == cloud.LocalBackend {
			held = append(held, label)
		} else {
			leftOut = append(leftOut, label)
		}
	}
	return held, leftOut
}
