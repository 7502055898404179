package compute

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt"
)

// wholePins pins a guest with its interfaces, as early releases did.
type wholePins struct{ virt.Hypervisor }

func (h wholePins) Define(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	hardware, err := h.Hypervisor.Define(ctx, d)
	hardware.Definition = `<domain type="kvm"><devices>
		<interface type="bridge"><mac address="52:54:00:00:00:01"/><source bridge="br0"/></interface>
		<interface type="bridge"><mac address="52:54:00:00:00:02"/><source bridge="br0"/>
			<address type="pci" domain="0" bus="0" slot="7" function="0"/></interface></devices></domain>`
	return hardware, err
}

func TestAnEarlyReleasesPinBringsNoInterfaceBack(t *testing.T) {
	h := prepareHost(t, nil, "transfer.listen=127.0.0.1:0")
	h.driver.Hypervisor = wholePins{h.driver.Hypervisor}
	h.start()
	detached, switched := vm.NIC{MAC: "52:54:00:00:00:01", Bridge: "br0"}, vm.NIC{MAC: "52:54:00:00:00:02", Bridge: "br0"}
	old := machine.WithNIC(detached).WithNIC(switched)
	old.Name, old.VCPUs, old.RAMMiB = "old", 1, 64
	require.Nil(t, give(h, wire.Fence{Generation: 1}, wire.Spawn, wire.NewCopy{CopyRef: first, Machine: old}))
	switched.Bridge = ""
	require.Nil(t, give(h, wire.Fence{Generation: 2}, wire.PlugInterface, wire.NICArgs{CopyRef: first, NIC: switched}))
	require.Nil(t, give(h, wire.Fence{Generation: 3}, wire.UnplugInterface, wire.NICArgs{CopyRef: first, NIC: detached}))

	now, err := rpc.Call(t.Context(), h.conductor, wire.AgentQueue(h.cfg.Compute.Host), wire.DescribeCopy,
		wire.CopyQuery{GuestQuery: wire.GuestQuery{ServerID: h.serverID}, CopyRef: first})
	require.NoError(t, err)
	domain, err := domainxml.Parse(now.Hardware.Pin())
	require.NoError(t, err)
	domainxml.RenderDevices(domain, now)
	require.Len(t, domain.Devices.Interfaces, 1)
	assert.Equal(t, domainxml.IntegrationBridge, domainxml.BridgeOf(&domain.Devices.Interfaces[0]))
	address, _ := domainxml.NICAddress(domain, switched.MAC)
	assert.Equal(t, "pci:0000:00:07.0", address.Slot)
}
