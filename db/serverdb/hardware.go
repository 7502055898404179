package serverdb

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

type serverHardware struct {
	ServerID string      `gorm:"primaryKey"`
	Hardware vm.Hardware `gorm:"serializer:json"`
}

func (serverHardware) TableName() string { return "server_hardware" }

// SetHardware stores a server's hardware.
func SetHardware(tx *gorm.DB, serverID string, hardware vm.Hardware) error {
	return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&serverHardware{serverID, hardware}).Error
}

// HardwareOf maps servers' ids to their hardware, less its definition.
func HardwareOf(query *gorm.DB, servers []Server) (map[string]vm.Hardware, error) {
	ids, found := make([]string, len(servers)), map[string]vm.Hardware{}
	for i := range servers {
		ids[i] = servers[i].ID
	}
	rows, err := db.All[serverHardware](query.Where("server_id IN ?", ids))
	for _, row := range rows {
		row.Hardware.Definition = ""
		found[row.ServerID] = row.Hardware
	}
	return found, err
}

// MachineOf describes a server at the size of a flavor, with its stored hardware.
func MachineOf(query *gorm.DB, s *Server, flavor cloud.Flavor) (vm.Machine, error) {
	row, err := db.One[serverHardware](query.Where("server_id = ?", s.ID), nil)
	machine := vm.NewMachine(s.Name, flavor, s.Image.Base, row.Hardware)
	if row.Hardware.Adopted == nil {
		machine.Seed = &vm.Seed{
			Hostname: s.Hostname, ProjectID: s.ProjectID, LaunchIndex: s.LaunchIndex,
			KeyName: s.KeyName, PublicKey: s.PublicKey, Metadata: s.Metadata, UserData: s.UserData,
			FlavorName: flavor.Name, ReservationID: s.ReservationID,
		}
	}
	return machine, err
}
