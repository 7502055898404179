package serverdb

import (
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
)

type serverHardware struct {
	ServerID string      `gorm:"primaryKey"`
	Hardware vm.Hardware `gorm:"serializer:json"`
}

func (serverHardware) TableName() string { return "server_hardware" }

// SetHardware stores a server's platform and disks, and the places of its ports. The server's row must have its
// present flavor.
func SetHardware(tx *gorm.DB, serverID string, hardware vm.Hardware) error {
	server, err := db.One[Server](tx.Select("id", "project_id", "flavor", "image").Where("id = ?", serverID), db.ErrNoRow)
	if err != nil {
		return err
	}
	hardware, err = domainxml.Split(server.MachineWith(server.Flavor, hardware))
	if err != nil {
		return err
	}
	platform := serverHardware{serverID, hardware}
	platform.Hardware.Disks, platform.Hardware.NICs = nil, nil
	return errors.Join(
		tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&platform).Error,
		setDevices(tx, &server, hardware),
	)
}

// HardwareOf maps the ids of servers to their hardware.
func HardwareOf(query *gorm.DB, servers ...Server) (map[string]vm.Hardware, error) {
	ids, found := make([]string, len(servers)), map[string]vm.Hardware{}
	for i := range servers {
		ids[i] = servers[i].ID
	}
	rows, err := db.All[serverHardware](query.Where("server_id IN ?", ids))
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		found[row.ServerID] = row.Hardware
	}
	return found, addDevices(query, found)
}

// MachineOf describes a server at the size of a flavor, with its stored hardware.
func MachineOf(query *gorm.DB, s *Server, flavor cloud.Flavor) (vm.Machine, error) {
	hardware, err := HardwareOf(query, *s)
	return s.MachineWith(flavor, hardware[s.ID]), err
}

// MachineWith describes the server at the size of a flavor, with the given hardware.
func (s *Server) MachineWith(flavor cloud.Flavor, hardware vm.Hardware) vm.Machine {
	machine := vm.NewMachine(s.Name, flavor, s.Image.Base, hardware)
	if hardware.Adopted == nil {
		machine.Seed = &vm.Seed{
			Hostname: s.Hostname, ProjectID: s.ProjectID, LaunchIndex: s.LaunchIndex,
			KeyName: s.KeyName, PublicKey: s.PublicKey, Metadata: s.Metadata, UserData: s.UserData,
			FlavorName: flavor.Name, ReservationID: s.ReservationID,
		}
	}
	return machine
}
