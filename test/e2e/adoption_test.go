package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// handmade is a domain as an operator would define it with virsh.
type handmade struct {
	Server
	name, console string
}

func (c *cloud) defineByHand(name, disk, format, settings, devices string) handmade {
	h, file := handmade{name: name, console: disk + ".log"}, filepath.Join(c.t.TempDir(), "domain.xml")
	require.NoError(c.t, os.WriteFile(file, fmt.Appendf(nil, `<domain type="qemu"><name>%s</name>%s
		<memory unit="MiB">128</memory><os><type arch="x86_64" machine="pc">hvm</type></os><features><acpi/></features>
		<devices><disk type="file"><driver name="qemu" type="%s"/><source file="%s"/><target dev="vda"/></disk>
		<serial type="file"><source path="%s"/></serial>%s</devices></domain>`,
		name, settings, format, disk, h.console, devices), 0o600))
	c.virsh("host1", "define", file)
	h.Server = Server{User: c.admin, ID: c.virsh("host1", "domuuid", name)}
	return h
}

const novaMetadata = `<metadata><nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.1"><nova:name>shop</nova:name>
	<nova:flavor name="m1.old"><nova:memory>128</nova:memory><nova:disk>1</nova:disk><nova:vcpus>1</nova:vcpus></nova:flavor>
	<nova:owner><nova:user uuid="u-1">u</nova:user><nova:project uuid="p-1">p</nova:project></nova:owner></nova:instance></metadata>`

// spareVCPUs lists more vCPUs than the server will have. The server's next definition must drop the spare
// ones.
const spareVCPUs = `<vcpu current="1">3</vcpu><vcpus><vcpu id="0" enabled="yes" hotpluggable="no"/>
	<vcpu id="1" enabled="no" hotpluggable="yes"/><vcpu id="2" enabled="no" hotpluggable="yes"/></vcpus>`

func TestDomainsMadeByHandAreAdoptedWhileTheyRun(t *testing.T) {
	t.Parallel()
	c, dir := startCloud(t, "--hosts", "2", "--set", "resize.same_host=never"), t.TempDir()
	c.admin.NewFlavor("large", `"vcpus": 2, "ram": 256, "disk": 2`)
	at := func(name string) string { return filepath.Join(dir, name) }
	c.run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", guestImage(t), at("plain.img"))
	c.run("cp", guestImage(t), at("base.qcow2"))
	c.run("qemu-img", "create", "-f", "qcow2", "-b", "base.qcow2", "-F", "qcow2", at("middle.qcow2"), "200M")
	c.run("qemu-io", "-f", "qcow2", "-c", "write -P 7 190M 1M", at("middle.qcow2"))
	c.run("qemu-img", "create", "-f", "qcow2", "-b", at("middle.qcow2"), "-F", "qcow2", at("top.qcow2"))
	for _, name := range []string{"left.img", "tied.img"} {
		c.run("qemu-img", "create", "-f", "raw", at(name), "1M")
	}
	const mac = "52:54:00:12:34:57"
	plain := c.defineByHand("plain", at("plain.img"), "raw", spareVCPUs,
		`<interface type="user"><mac address="`+mac+`"/><model type="virtio"/><link state="down"/></interface>`)
	layered := c.defineByHand("instance-0000002a", at("top.qcow2"), "qcow2", novaMetadata, "")
	left := c.defineByHand("left", at("left.img"), "raw", "", "")
	c.defineByHand("tied", at("tied.img"), "raw", "",
		`<disk type="block"><source dev="/dev/null"/><target dev="vdb"/></disk>`)
	qemus := func() string { return c.virsh("host1", "list", "--id") }
	for _, h := range []handmade{plain, layered, left} {
		c.virsh("host1", "start", h.name)
	}
	running, untouched := qemus(), c.virsh("host1", "dumpxml", left.name)

	plan, err := c.try("ferry", "host", "adopt", "host1", "--all", "--dry-run")
	require.Error(t, err)
	assert.Regexp(t,
		`(?s)m1.old \(new\) +would be adopted as shop.*tied +- +refused: it has a block device \(vdb\)`, plan)
	_, err = c.try("ferry", "host", "adopt", "host1", plain.name)
	require.ErrorContains(t, err, "--yes")
	plain.Get("servers/" + plain.ID).Want(http.StatusNotFound)

	c.run("ferry", "host", "adopt", "host1", plain.name, layered.name, "--yes")
	assert.Equal(t, running, qemus(), "nothing was restarted")
	shown := layered.Show()
	assert.Equal(t, []string{"ACTIVE", "shop", "p-1", "m1.old"}, []string{
		shown.Text("status"), shown.Text("name"), shown.Text("tenant_id"), shown.Text("flavor/original_name"),
	})

	// One goes there and back live first, and so its log is no longer the file that it came with.
	c.migratesLive(layered.Server, "host2")
	c.migratesLive(layered.Server, "host1")
	oldQEMU := regexp.MustCompile(`QEMU [78]\.`).MatchString(c.virsh("host1", "version"))
	assert.Equal(t, fmt.Sprint(oldQEMU), layered.Move().Text("live/whole_memory"), "it was not started by Ferry")
	layered.console = filepath.Join(filepath.Dir(c.disk("host1", layered.Server, "vda")), "console.log")
	for _, h := range []handmade{plain, layered} {
		first := booted(h.Server)
		h.Does(Migrate, "VERIFY_RESIZE")
		console, err := os.ReadFile(h.console)
		require.NoError(t, err)
		moved := booted(h.Server)
		assert.Equal(t, []any{2, first.Checksum, guest.LastWrite(string(console))},
			[]any{moved.Boot, moved.Checksum, moved.Writes})
		assert.Equal(t, h.name, c.virsh("host2", "domname", h.ID))
		h.Does(Confirm, "ACTIVE")
		announced := guest.LastWrite(h.Console())

		h.Does(ResizeTo("large"), "VERIFY_RESIZE")
		h.Does(Confirm, "ACTIVE")
		resized := booted(h.Server)
		assert.Equal(t, []any{3, 2, 2048, first.Checksum}, []any{
			resized.Boot, resized.CPUs, resized.DiskMiB, resized.Checksum,
		})
		assert.GreaterOrEqual(t, resized.Writes, announced)
		h.Does(Stop, "SHUTOFF")
	}
	assert.Contains(t, c.virsh("host1", "domiflist", plain.ID), mac)
	c.run("qemu-io", "-r", "-f", "qcow2", "-c", "read -P 7 190M 1M", c.disk("host1", layered.Server, "vda"))
	assert.NoFileExists(t, at("plain.img"), "the copy that the guest left is gone")
	assert.FileExists(t, at("base.qcow2"), "others may use a backing file")

	c.run("ferry", "run", "host1", "service.restart", "ferry-compute")
	plain.Does(Start, "ACTIVE")
	assert.Contains(t, c.run("ferry", "doctor", "--repair"), left.name)
	assert.Equal(t, untouched, c.virsh("host1", "dumpxml", left.name))
	assert.True(t, strings.HasPrefix(untouched, "<domain type='qemu' id="), "and it still runs")
	c.virsh("host1", "destroy", left.name)
}
