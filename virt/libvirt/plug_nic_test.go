package libvirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/vm"
)

func TestUserModeInterfacesChangeOnlyWhileTheGuestIsStopped(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	for _, machineType := range []string{"pc", "q35"} {
		g := h.ferryGuest(t, map[string]string{"hw_machine_type": machineType}).define()
		plug := func(nic vm.NIC) (err error) {
			with := g.Definition
			with.Machine = g.Machine.WithNIC(nic)
			if nic.Device, err = g.driver.PlugNIC(t.Context(), with, nic.MAC); err == nil {
				g.Machine = g.Machine.WithNIC(nic)
			}
			return err
		}
		unplug := func(mac string) error {
			without := g.Definition
			without.Machine = g.Machine.WithoutNIC(mac)
			err := g.driver.UnplugNIC(t.Context(), without, mac)
			if err == nil {
				g.Machine = without.Machine
			}
			return err
		}
		first := g.Machine.Hardware.NICs[0]
		second, third := vm.NIC{MAC: "52:54:00:00:00:02", Bridge: "br0"}, vm.NIC{MAC: "52:54:00:00:00:03", Bridge: "br0"}
		require.NoError(t, plug(second))
		require.NoError(t, unplug(first.MAC))
		require.NoError(t, plug(third))
		require.Error(t, plug(vm.NIC{MAC: "52:54:00:00:00:04"}), "it is under OVN")
		assert.Empty(t, g.changes())
		assert.NotContains(t, g.saved(), first.MAC)
		placed := g.Machine.Hardware.NICs
		assert.Equal(t, []string{"pci:0000:00:10.0", first.Device.Slot},
			[]string{placed[0].Device.Slot, placed[1].Device.Slot})

		g.define().start()
		assert.Equal(t, placed, g.Machine.Hardware.NICs)
		require.ErrorIs(t, plug(first), errUserNIC)
		require.ErrorIs(t, unplug(second.MAC), errUserNIC)
		assert.Empty(t, g.changes())
	}
}
