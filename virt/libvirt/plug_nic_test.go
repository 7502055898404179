package libvirt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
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

func TestAStoppedGuestsInterfaceIsWhatItsDefinitionWouldGive(t *testing.T) {
	t.Parallel()
	started := startHost(t)
	cfg := started.Config()
	cfg.Networking = "bridge"
	h := hostWith(t, started.Host, cfg)
	for _, machineType := range []string{"pc", "q35"} {
		g := h.ferryGuest(t, map[string]string{"hw_machine_type": machineType})
		g.Machine.VCPUs, g.Machine.Extras.Multiqueue, g.Machine.Extras.Inbound.Average = 2, true, 1024
		plug := func(nic vm.NIC) {
			var err error
			g.Machine = g.Machine.WithNIC(nic)
			nic.Device, err = g.driver.PlugNIC(t.Context(), g.Definition, nic.MAC)
			require.NoError(t, err)
			g.Machine = g.Machine.WithNIC(nic)
		}
		first := g.define().Machine.Hardware.NICs[0]
		for i := 2; i <= vm.MaxNICs; i++ {
			plug(vm.NIC{MAC: fmt.Sprintf("52:54:00:00:00:%02x", i), ID: uuid.NewString()})
		}
		switched := first
		switched.Bridge, switched.MTU = "", 1400
		plug(switched)
		assert.Empty(t, g.changes())
		saved, placed := g.saved(), g.Machine.Hardware.NICs
		assert.Equal(t, first.Device, placed[0].Device)
		for _, part := range []string{"bridge='br-int'", "interfaceid=", "queues='2'", "average='1024'"} {
			assert.Equal(t, vm.MaxNICs, strings.Count(saved, part), part)
		}
		assert.Contains(t, saved, "<mtu size='1400'/>")

		g.Machine = g.Machine.WithoutNIC(first.MAC)
		require.NoError(t, g.driver.UnplugNIC(t.Context(), g.Definition, first.MAC))
		assert.Empty(t, g.changes())
		assert.Equal(t, placed[1:], g.define().Machine.Hardware.NICs)
	}
}
