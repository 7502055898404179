package domainxml

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

func TestAPortUnderOVNIsPluggedInByItsID(t *testing.T) {
	const serverID = "6f1c2a9e-3d54-4b7a-9c01-5e8d7f20b4a3"
	domain := &libvirtxml.Domain{UUID: serverID, Devices: &libvirtxml.DomainDeviceList{}}
	m := vm.Machine{Hardware: vm.Hardware{Adopted: map[string]int64{}, NICs: []vm.NIC{
		{MAC: "fa:fe:00:00:00:01", ID: "kept", NetworkDetails: vm.NetworkDetails{MTU: 1442}},
		{MAC: "fa:fe:00:00:00:02"},
		{MAC: "fa:fe:00:00:00:03", Bridge: "br0"},
	}}}
	RenderDevices(domain, m)
	kept, own, flat := domain.Devices.Interfaces[0], domain.Devices.Interfaces[1], domain.Devices.Interfaces[2]
	assert.Equal(t, []string{"br-int", "br-int", "br0"}, []string{BridgeOf(&kept), BridgeOf(&own), BridgeOf(&flat)})
	assert.Equal(t, VirtualPort("kept"), kept.VirtualPort)
	assert.EqualValues(t, 1442, kept.MTU.Size)
	assert.Equal(t, VirtualPort(cloud.PortID(serverID, own.MAC.Address)), own.VirtualPort)
	assert.Nil(t, flat.VirtualPort)

	pinned, err := Pin(domain, m)
	require.NoError(t, err)
	assert.NotContains(t, pinned.Definition, "fa:fe", "an adopted guest's ports can be detached again")
}

func TestANewUserModeInterfacePassesOverASlotThatIsTaken(t *testing.T) {
	domain := &libvirtxml.Domain{Devices: &libvirtxml.DomainDeviceList{}}
	user := func(mac, slot string) vm.NIC {
		return vm.NIC{MAC: mac, Bridge: "br0", Device: vm.DeviceAddress{Bus: vm.UserNetworking, Slot: slot}}
	}
	m := vm.Machine{Hardware: vm.Hardware{NICs: []vm.NIC{user("a", slotAt(0, 0x10)), user("b", ""), user("c", "")}}}
	RenderDevices(domain, m)
	for i, nic := range m.Hardware.NICs {
		address, _ := NICAddress(domain, nic.MAC)
		assert.Equal(t, slotAt(0, 0x10+uint(i)), address.Slot)
	}
}

func TestAnAdoptedGuestsPortKeepsItsSlotWhenStored(t *testing.T) {
	nics := []vm.NIC{{MAC: "52:54:00:00:00:01", Device: vm.DeviceAddress{Slot: "pci:0000:00:07.0"}}}
	stored, err := Split(vm.Machine{Hardware: vm.Hardware{
		Definition: "<domain><devices/></domain>", Adopted: map[string]int64{}, NICs: nics,
	}})
	require.NoError(t, err)
	assert.Equal(t, nics, stored.NICs)
}
