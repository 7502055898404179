package libvirt

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/virt"
)

func TestWhatIsAdoptedStartsAtAnySize(t *testing.T) {
	h := startHost(t)
	for name, test := range map[string]struct {
		xmlParts
		vcpus int64
		// grown is text that the definition must contain once the guest has 6 vCPUs and 256 MiB.
		grown string
	}{
		"vCPUs to plug in": {xmlParts{settings: `<vcpu current="2">4</vcpu><cpu><topology sockets="4" cores="1" threads="1"/></cpu><vcpus>
			<vcpu id="0" enabled="yes" hotpluggable="no" order="1"/><vcpu id="1" enabled="yes" hotpluggable="yes" order="2"/>
			<vcpu id="2" enabled="no" hotpluggable="yes"/><vcpu id="3" enabled="no" hotpluggable="yes"/></vcpus>`},
			2, ">6</vcpu>"},
		"dies": {
			xmlParts{settings: `<vcpu>2</vcpu><cpu><topology sockets="1" dies="2" cores="1" threads="1"/></cpu>`},
			2, "dies='2'",
		},
		"a balloon, I/O threads and queues": {xmlParts{
			settings: `<vcpu>2</vcpu><currentMemory unit="MiB">48</currentMemory><iothreads>2</iothreads>`,
			devices:  `<controller type="scsi" model="virtio-scsi"><driver queues="2" iothread="2"/></controller>`,
		}, 2, "<currentMemory unit='KiB'>262144<"},
		"its own firmware": {
			xmlParts{
				os: `<os><type arch="x86_64" machine="pc">hvm</type><loader type="rom">/usr/share/seabios/bios-256k.bin</loader></os>`,
			}, 1, "bios-256k.bin",
		},
		"a feature removed": {
			xmlParts{settings: `<cpu mode="host-model"><feature policy="disable" name="aes"/></cpu>`},
			1, "policy='disable' name='aes'",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := h.foreignGuest(t, test.xmlParts).start().adopt()
			assert.Equal(t, test.vcpus, g.Machine.VCPUs)
			assert.Empty(t, g.changes())
			host, err := h.driver.Describe(t.Context(), virt.Fresh)
			require.NoError(t, err)
			assert.Subset(t, host.Facts.Offers, g.Machine.Hardware.Needs)
			for _, size := range [][2]int64{{test.vcpus, 64}, {6, 256}, {3, 256}} {
				g.Machine.VCPUs, g.Machine.RAMMiB = size[0], size[1]
				require.NoError(t, h.driver.Validate(t.Context(), g.Definition))
				h.Virsh("destroy", g.ID)
				assert.Empty(t, g.define().start().changes())
				if size[0] == 6 {
					assert.Contains(t, g.saved(), test.grown)
				}
			}
		})
	}

	// A daemon without privileges can define this one, but not start it.
	t.Run("limits", func(t *testing.T) {
		g := h.foreignGuest(t, xmlParts{settings: `<cputune><shares>512</shares></cputune>
			<memtune><hard_limit unit="MiB">164</hard_limit><swap_hard_limit unit="MiB">264</swap_hard_limit></memtune>`}).
			adopt()
		for range 2 {
			g.Machine.RAMMiB = 1024
			assert.Regexp(t, `(?s)<hard_limit unit='KiB'>1150976<.*<swap_hard_limit unit='KiB'>1253376<.*<shares>512<`,
				g.define().saved(), "each keeps its room above the memory")
			assert.Empty(t, g.changes())
		}
	})
	t.Run("firmware that libvirt picks", func(t *testing.T) {
		g := h.foreignGuest(t, xmlParts{os: `<os firmware="efi"><type arch="x86_64" machine="q35">hvm</type></os>`}).
			start().adopt()
		assert.Equal(t, []string{"nvram"}, g.Machine.Hardware.AuxFiles, "its variables travel")
		assert.FileExists(t, g.AuxFiles["nvram"])
		h.Virsh("destroy", g.ID)
		assert.Contains(t, g.define().start().saved(), g.AuxFiles["nvram"])
	})
	t.Run("a raw disk that ends within a sector", func(t *testing.T) {
		g := h.foreignGuest(t, xmlParts{
			devices: `<disk type="file"><source file="DIR/medium.iso"/><target dev="vdb"/></disk>`,
		})
		require.NoError(t, os.Truncate(g.dir+"/medium.iso", 1000))
		assert.Contains(t, h.Virsh("domblkinfo", g.start().ID, "vdb"), "Capacity:       1024")
		assert.EqualValues(t, 1024, g.findForeign().Domain.Disks["ephemeral"])
	})
}

func TestWhatCouldNotMoveOrGrowIsNotAdopted(t *testing.T) {
	h := startHost(t)
	for want, parts := range map[string]xmlParts{
		"threads pinned": {settings: `<cputune><emulatorpin cpuset="0"/></cputune>`},
		"a scheduler, cache": {
			settings: `<vcpu current="1">4</vcpu><cputune><vcpusched vcpus="0-3" scheduler="batch"/></cputune>`,
		},
		"host's block devices": {
			settings: `<blkiotune><device><path>/dev/null</path><weight>500</weight></device></blkiotune>`,
		},
		"a resource partition": {settings: `<resource><partition>/machine/web</partition></resource>`},
		"ACPI tables": {
			os: `<os><type arch="x86_64">hvm</type><acpi><table type="slic">DIR/medium.iso</table></acpi></os>`,
		},
		"UEFI variables that are": {
			os: `<os><type arch="x86_64">hvm</type><loader type="pflash" readonly="no">DIR/medium.iso</loader></os>`,
		},
		"it can write to (fda)": {
			devices: `<disk type="file" device="floppy"><source file="DIR/medium.iso"/><target dev="fda"/></disk>`,
		},
		"a channel that ends in": {
			devices: `<channel type="file"><source path="DIR/out"/><target type="virtio" name="out"/></channel>`,
		},
		"a source of randomness": {devices: `<rng model="virtio"><backend model="random">/dev/hwrng</backend></rng>`},
		"a fixed vsock address":  {devices: `<vsock model="virtio"><cid auto="no" address="7"/></vsock>`},
	} {
		t.Run(want, func(t *testing.T) { assert.Contains(t, h.foreignGuest(t, parts).findForeign().Refusal, want) })
	}
	t.Run("a device that only the running guest has", func(t *testing.T) {
		g := h.foreignGuest(t, xmlParts{}).start()
		h.Virsh("attach-device", g.ID, "--live", h.File(`<rng model="virtio"><backend model="builtin"/></rng>`))
		assert.Contains(t, g.findForeign().Refusal, "the rng was added")
	})
	t.Run("a disk that cannot grow", func(t *testing.T) {
		g := h.foreignGuest(t, xmlParts{})
		g.qemuImg("create", "-f", "qcow2", "-o", "compat=0.10", g.Disks[0].Path, "1M")
		require.Empty(t, g.findForeign().Refusal)
		g.qemuImg("snapshot", "-c", "monday", g.Disks[0].Path)
		require.Error(t, exec.Command("qemu-img", "resize", g.Disks[0].Path, "2M").Run())
		assert.Contains(t, g.findForeign().Refusal,
			"root.qcow2 cannot grow: it is of qcow2 version 2 and has internal snapshots")
	})
}
