package libvirt

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatWasDoneWithVirshIsNamed(t *testing.T) {
	h := startHost(t)
	const nic = `<interface type="user"><mac address="52:54:00:00:00:02"/><model type="virtio"/><link state="down"/></interface>`
	// One guest gets all the changes in turn, and each change must add its own message and no other.
	g := h.ferryGuest(t, map[string]string{"hw_disk_bus": "scsi"}).define().start()
	var before []string
	for _, test := range []struct {
		want string
		do   func()
	}{
		{"the disk vdx was added", func() { h.Virsh("attach-disk", g.ID, g.blank("x.img"), "vdx", "--live", "--config") }},
		{
			"the disk vdy was added in the running guest",
			func() { h.Virsh("attach-disk", g.ID, g.blank("y.img"), "vdy", "--live") },
		},
		{
			"the disk vdz was added in the saved definition",
			func() { h.Virsh("attach-disk", g.ID, "/dev/null", "vdz", "--sourcetype", "block", "--config") },
		},
		{"the disk vdn was added in the saved definition", func() {
			h.Virsh("attach-device", g.ID, "--config",
				h.File(`<disk type="network"><source protocol="nbd"><host transport="unix" socket="/none"/></source><target dev="vdn"/></disk>`))
		}},
		{
			"the interface 52:54:00:00:00:02 was added",
			func() { h.Virsh("attach-device", g.ID, h.File(nic), "--live", "--config") },
		},
		{"the disk sdb was removed", func() { h.Virsh("detach-disk", g.ID, "sdb", "--live", "--config") }},
		{
			"the cdrom hda was changed (source) in the running guest",
			func() { h.Virsh("change-media", g.ID, "hda", g.blank("other.iso"), "--update", "--live", "--force") },
		},
		{
			"the disk sda was changed (iotune) in the running guest",
			func() { h.Virsh("blkdeviotune", g.ID, "sda", "--total-iops-sec", "50", "--live") },
		},
		{"the pci hostdev was added in the saved definition", func() {
			h.Virsh("attach-device", g.ID, "--config",
				h.File(`<hostdev type="pci"><source><address bus="0xfe" slot="0x1f" function="7"/></source></hostdev>`))
		}},
		{"the rng was added in the running guest", func() {
			h.Virsh("attach-device", g.ID, "--live", h.File(`<rng model="virtio"><backend model="builtin"/></rng>`))
		}},
		{"the setting <iothreads> was added in the running guest", func() { h.Virsh("iothreadadd", g.ID, "1", "--live") }},
		{
			"the size was changed to 1 vCPUs and 96 MiB in the saved definition",
			func() { h.Virsh("setmaxmem", g.ID, "96M", "--config") },
		},
		{
			"the setting <clock> was changed (offset) in the saved definition",
			func() { g.edit("offset='utc'", "offset='localtime'") },
		},
		{"the setting <features> was changed (pae) in the saved definition", func() { g.edit("<acpi/>", "<acpi/><pae/>") }},
		{"autostart was turned on", func() { h.Virsh("autostart", g.ID) }},
	} {
		test.do()
		now := g.changes()
		assert.ElementsMatch(t, append(before, test.want), now)
		before = now
	}
	g.Copy = "2-1"
	assert.Empty(t, g.changes(), "the domain is not that copy's")

	t.Run("undone", func(t *testing.T) {
		g := h.ferryGuest(t, nil).define()
		h.Virsh("snapshot-create-as", g.ID, "monday")
		h.Virsh("attach-disk", g.ID, g.blank("x.img"), "sdx", "--targetbus", "scsi", "--config")
		h.Virsh("change-media", g.ID, "hda", "--eject", "--config")
		assert.Equal(t,
			[]string{"the cdrom hda was changed (driver, source)", "the disk sdx was added", "the snapshot monday was taken"},
			g.changes())
		h.Virsh("snapshot-delete", g.ID, "monday")
		h.Virsh("detach-disk", g.ID, "sdx", "--config")
		h.Virsh("change-media", g.ID, "hda", filepath.Join(g.dir, "config.img"), "--insert", "--config")
		h.Virsh("desc", g.ID, "--config", "a note")
		assert.Empty(t, g.changes(), "the controller that libvirt has added for the disk is harmless")
	})
	t.Run("a snapshot does not keep a domain from going", func(t *testing.T) {
		g := h.ferryGuest(t, nil).define()
		h.Virsh("snapshot-create-as", g.ID, "monday")
		require.NoError(t, h.driver.Undefine(t.Context(), g.ID))
	})
}

// desktop has the devices that virt-install and Nova give a guest.
const desktop = `<disk type="file" device="cdrom"><driver name="qemu" type="raw"/><target dev="sda" bus="sata"/></disk>
	<disk type="file" device="cdrom"><source file="DIR/medium.iso"/><target dev="sdb" bus="sata"/></disk>
	<interface type="user"><model type="virtio"/><link state="down"/></interface>
	<controller type="usb" model="qemu-xhci"/><input type="tablet" bus="usb"/><sound model="ich9"/><video><model type="virtio"/></video>
	<serial type="pty"><log file="DIR/serial.log"/></serial><console type="pty"/><console type="pty"><target type="virtio"/></console>
	<channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
	<graphics type="vnc" port="-1" websocket="-1" passwd="secret"/><memballoon model="virtio"><stats period="10"/></memballoon>
	<rng model="virtio"><backend model="random">/dev/urandom</backend></rng><watchdog model="i6300esb"/><panic model="isa"/>`

func TestWhatLibvirtAddsIsNoChange(t *testing.T) {
	h := startHost(t)
	for name, create := range map[string]func(*testing.T) *testGuest{
		"pc": func(t *testing.T) *testGuest { return h.ferryGuest(t, nil).define() },
		"q35": func(t *testing.T) *testGuest {
			return h.ferryGuest(t, map[string]string{
				"hw_machine_type": "q35", "hw_firmware_type": "uefi", "hw_qemu_guest_agent": "yes", "os_type": "windows",
			}).define()
		},
		"adopted": func(t *testing.T) *testGuest {
			return h.foreignGuest(t, xmlParts{
				settings: `<cpu mode="host-model"/><genid/><iothreads>2</iothreads><clock offset="variable" adjustment="60"/>`,
				os:       `<os firmware="efi"><type arch="x86_64" machine="q35">hvm</type></os>`, devices: desktop,
			}).start().adopt()
		},
		"pinned by the first release": func(t *testing.T) *testGuest {
			g := h.ferryGuest(t, map[string]string{"hw_machine_type": "q35", "hw_firmware_type": "uefi"})
			pin, err := os.ReadFile("testdata/pinned-q35.xml")
			require.NoError(t, err)
			released := strings.ReplaceAll(string(pin), "SERVER", g.ID)
			g.Machine.Hardware.Definition = released
			asReleased := g.Machine.Hardware
			g.define().Machine.Hardware = asReleased
			return g
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := create(t)
			assert.Empty(t, g.changes())
			assert.Empty(t, g.start().changes(), "running")
			assert.NoError(t, h.driver.Validate(t.Context(), g.Definition))
			top := filepath.Join(g.dir, "root.1.qcow2")
			require.NoError(t, h.driver.SnapshotDisks(t.Context(), g.ID, map[string]string{g.Disks[0].Path: top}))
			g.Disks[0].Path = top
			assert.Empty(t, g.changes(), "under a new layer")
			h.Virsh("destroy", g.ID)
			assert.Empty(t, g.changes(), "stopped again")
		})
	}
}
