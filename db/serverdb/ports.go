package serverdb

import (
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Port is a server's connection to a network. Position orders a server's ports.
type Port struct {
	ID, ProjectID, ServerID string
	Position                int
	NetworkID               string
	MAC                     string       `gorm:"column:mac"`
	Settings                PortSettings `gorm:"serializer:json"`
	Bus, Slot, DeviceTag    string
}

// PortSettings are what a guest and its host need to know of a port's network and addresses.
type PortSettings struct {
	Bridge  string       `json:"bridge"`
	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	DNS     []netip.Addr `json:"dns,omitempty"`
	vm.NetworkDetails
}

// SettingsOf picks the settings out of a NIC.
func SettingsOf(nic vm.NIC) PortSettings {
	return PortSettings{
		Bridge: nic.Bridge, Address: nic.Address, Gateway: nic.Gateway, DNS: nic.DNS, NetworkDetails: nic.NetworkDetails,
	}
}

// NIC is the port as a device of its server.
func (p Port) NIC() vm.NIC {
	s := p.Settings
	nic := vm.NIC{
		NetworkID: p.NetworkID, MAC: p.MAC, Bridge: s.Bridge, Address: s.Address, Gateway: s.Gateway, DNS: s.DNS,
		NetworkDetails: s.NetworkDetails, Device: vm.DeviceAddress{Bus: p.Bus, Slot: p.Slot}, Tag: p.DeviceTag,
	}
	if p.ID != nic.PortID(p.ServerID) {
		nic.ID = p.ID
	}
	return nic
}

// NICsOf lists a server's ports as its devices. The list is never nil, so that JSON tells it from a missing one.
func NICsOf(query *gorm.DB, serverID string) ([]vm.NIC, error) {
	ports, err := db.All[Port](query.Where("server_id = ?", serverID).Order("position"))
	nics := make([]vm.NIC, len(ports))
	for i, port := range ports {
		nics[i] = port.NIC()
	}
	return nics, err
}

// PlaceNIC records where the guest sees a port, if the NIC says so and the server has that port.
func PlaceNIC(tx *gorm.DB, serverID string, nic vm.NIC) error {
	if nic.Device == (vm.DeviceAddress{}) {
		return nil
	}
	return tx.Model(&Port{}).Where("id = ? AND server_id = ?", nic.PortID(serverID), serverID).
		Select("bus", "slot").Updates(&Port{Bus: nic.Device.Bus, Slot: nic.Device.Slot}).Error
}
