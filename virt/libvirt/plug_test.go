package libvirt

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// plug gives the guest one more volume, and records it as an agent would.
func (g *testGuest) plug() (vm.Disk, error) {
	disk := vm.Disk{
		Name: vm.VolumeDisk(uuid.NewString()), Bytes: cloud.MiB, Device: g.Machine.NextVolumeAddress(),
		Volume: vm.Volume{ID: uuid.NewString(), Backend: cloud.LocalBackend},
	}
	path := filepath.Join(g.dir, layers.Name(disk.Name, 0))
	g.qemuImg("create", "-f", "qcow2", path, "1M")
	with := g.Definition
	with.Machine = g.Machine.WithDisk(disk)
	with.Disks = append(
		slices.Clone(g.Disks),
		virt.Disk{Role: disk.Name, File: virt.File{Path: path, Format: cloud.Qcow2}},
	)
	address, err := g.driver.PlugDisk(g.t.Context(), with, disk.Name)
	if err != nil {
		return disk, err
	}
	again, err := g.driver.PlugDisk(g.t.Context(), with, disk.Name)
	assert.Equal(g.t, address, again, "a repeat changes nothing")
	disk.Device = address
	g.Machine, g.Disks = g.Machine.WithDisk(disk), with.Disks
	return disk, err
}

func (g *testGuest) unplug(disk vm.Disk) {
	require.NoError(g.t, g.driver.UnplugDisk(g.t.Context(), g.ID, disk))
	g.Machine = g.Machine.WithoutDisk(disk.Name)
	g.Disks = slices.DeleteFunc(g.Disks, func(d virt.Disk) bool { return d.Role == disk.Name })
}

func (g *testGuest) hasVolumes(disks ...vm.Disk) {
	g.t.Helper()
	guest, err := g.driver.Inspect(g.t.Context(), g.ID)
	require.NoError(g.t, err)
	var ids []string
	for _, disk := range disks {
		ids = append(ids, disk.Volume.ID)
	}
	assert.ElementsMatch(g.t, ids, guest.Volumes)
	changes, err := g.driver.Changes(g.t.Context(), g.Definition)
	require.NoError(g.t, err)
	assert.Empty(g.t, changes)
}

func TestVolumesKeepTheirAddressesOnEveryKindOfMachine(t *testing.T) {
	t.Parallel()
	started := startHost(t)
	cfg := started.Config()
	cfg.DetachTimeout.Duration = 0
	h := hostWith(t, started.Host, cfg)
	for name, kind := range map[string]struct {
		properties    map[string]string
		first, second string
		most          int
	}{
		"pc":   {nil, "vdc", "vdd", vm.MaxVolumes},
		"q35":  {map[string]string{"hw_machine_type": "q35"}, "vdc", "vdd", vm.MaxVolumes},
		"ide":  {map[string]string{"hw_disk_bus": "ide"}, "vda", "vdb", 2},
		"scsi": {map[string]string{"hw_disk_bus": "scsi", "hw_scsi_model": "virtio-scsi"}, "sdc", "sdd", 6},
	} {
		t.Run(name, func(t *testing.T) {
			g := h.ferryGuest(t, kind.properties)
			g.Machine.Extras.DiskLimits.TotalOps = 500
			g.define()
			first, err := g.plug()
			require.NoError(t, err)
			g.start()
			second, err := g.plug()
			require.NoError(t, err)
			assert.Equal(t, []string{kind.first, kind.second}, []string{first.Device.Target, second.Device.Target})
			g.hasVolumes(first, second)

			if name == "pc" { // The guest has no system that could answer.
				require.ErrorIs(t, g.driver.UnplugDisk(t.Context(), g.ID, first), virt.ErrNotReleased)
				g.hasVolumes(first, second)
			}
			require.NoError(t, g.driver.Kill(t.Context(), g.ID))
			g.unplug(first)
			g.hasVolumes(second)
			g.define().start().hasVolumes(second)
			kept, _ := g.Machine.Disk(second.Name)
			assert.Equal(t, second.Device, kept.Device, "the gap has not closed")

			disks := []vm.Disk{second}
			for len(disks) < kind.most {
				disk, err := g.plug()
				if name == "q35" && len(disks) >= 10 && fault.Is(err, fault.Conflict) {
					require.ErrorContains(t, err, "stop the server")
					require.NoError(t, g.driver.Kill(t.Context(), g.ID))
					disk, err = g.plug()
				}
				require.NoError(t, err)
				disks = append(disks, disk)
			}
			assert.Equal(t, first.Device, disks[1].Device)
			require.NoError(t, g.driver.Kill(t.Context(), g.ID))
			g.define().start().hasVolumes(disks...)
		})
	}
}
