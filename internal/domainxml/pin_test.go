package domainxml

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

const mac = "fa:16:3e:00:00:01"

// wholeDefinition is a pin as schema 7 stored it, with the devices inside.
const wholeDefinition = `<domain type="qemu">
  <os><type machine="pc-i440fx-7.2">hvm</type></os>
  <devices>
    <disk type="file" device="disk">
      <source file="/ferry/root"/><target dev="vda" bus="virtio"/>
      <address type="pci" domain="0" bus="0" slot="4" function="0"/>
    </disk>
    <disk type="file" device="disk">
      <source file="/ferry/ephemeral"/><target dev="vdb" bus="virtio"/>
      <address type="pci" domain="0" bus="0" slot="5" function="0"/>
    </disk>
    <disk type="file" device="disk">
      <source file="/ferry/swap"/><target dev="vdc" bus="virtio"/>
      <address type="pci" domain="0" bus="0" slot="6" function="0"/>
    </disk>
    <interface type="bridge">
      <mac address="` + mac + `"/><source bridge="br0"/>
      <address type="pci" domain="0" bus="0" slot="3" function="0"/>
    </interface>
  </devices>
</domain>`

func storedMachine(t *testing.T) vm.Machine {
	m := vm.Machine{RootBytes: cloud.GiB, EphemeralBytes: cloud.GiB, SwapBytes: cloud.MiB}
	m.Hardware = vm.Hardware{Definition: wholeDefinition, NICs: []vm.NIC{{MAC: mac, Bridge: "br0"}}}
	var err error
	m.Hardware, err = Split(m)
	require.NoError(t, err)
	return m
}

// rendered maps each device to the target and the slot that the machine's domain gives it.
func rendered(t *testing.T, m vm.Machine) map[string]string {
	hardware, err := Join(m)
	require.NoError(t, err)
	domain, err := Parse(hardware.Definition)
	require.NoError(t, err)
	devices := map[string]string{}
	for _, disk := range domain.Devices.Disks {
		devices[PathOf(disk.Source)] = disk.Target.Dev + " " + formatSlot(disk.Address)
	}
	for _, port := range domain.Devices.Interfaces {
		devices[port.MAC.Address] = port.Source.Bridge.Bridge + " " + formatSlot(port.Address)
	}
	return devices
}

func TestAWholeDefinitionBecomesAPlatformAndItsDevicesKeepTheirAddresses(t *testing.T) {
	m := storedMachine(t)
	assert.Empty(t, m.Hardware.Definition)
	assert.Contains(t, m.Hardware.Platform, "pc-i440fx-7.2")
	assert.NotRegexp(t, "<disk|<interface", m.Hardware.Platform)
	assert.Equal(t, map[string]string{
		"/ferry/root":      "vda pci:0000:00:04.0",
		"/ferry/ephemeral": "vdb pci:0000:00:05.0",
		"/ferry/swap":      "vdc pci:0000:00:06.0",
		mac:                "br0 pci:0000:00:03.0",
	}, rendered(t, m))
}

func TestADiskThatGoesLeavesAGapWhichTheNextOneFills(t *testing.T) {
	m := storedMachine(t)
	m.EphemeralBytes = 0
	assert.NotContains(t, rendered(t, m), "/ferry/ephemeral")
	assert.Equal(t, "vdc pci:0000:00:06.0", rendered(t, m)["/ferry/swap"])

	m.Hardware.Disks = append(m.Disks(), vm.Disk{Name: "data", Bytes: cloud.GiB}, vm.Disk{Name: "logs", Bytes: cloud.GiB})
	devices := rendered(t, m)
	assert.Equal(t, []string{"vdb ", "vdc pci:0000:00:06.0", "vdd "},
		[]string{devices["/ferry/data"], devices["/ferry/swap"], devices["/ferry/logs"]})
}

func TestAnAdoptedGuestKeepsItsDevicesInItsPin(t *testing.T) {
	m := vm.Machine{RootBytes: cloud.GiB, EphemeralBytes: cloud.GiB, SwapBytes: cloud.MiB}
	m.Hardware = vm.Hardware{Definition: wholeDefinition, Adopted: map[string]int64{"root": cloud.GiB}}
	hardware, err := Split(m)
	require.NoError(t, err)
	assert.Empty(t, hardware.Platform)
	assert.Contains(t, hardware.Definition, mac)
	assert.Equal(t, vm.DeviceAddress{Bus: "virtio", Target: "vda", Slot: "pci:0000:00:04.0"}, hardware.Disks[0].Device)
}

func TestTheDiskAfterVdzIsVdaa(t *testing.T) {
	m := storedMachine(t)
	for n := len(m.Disks()); n < 28; n++ {
		m.Hardware.Disks = append(m.Hardware.Disks, vm.Disk{Name: fmt.Sprint("data", n), Bytes: cloud.GiB})
	}
	devices := rendered(t, m)
	assert.Equal(t, []string{"vdz ", "vdaa ", "vdab "},
		[]string{devices["/ferry/data25"], devices["/ferry/data26"], devices["/ferry/data27"]})
}
