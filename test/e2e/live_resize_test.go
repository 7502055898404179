package e2e_test

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// uses waits until the guest itself says that it has these processors, and this much more memory than at its boot.
func uses(s Server, cpus, addedMiB, diskMiB int) guest.Size {
	s.T.Helper()
	atBoot := booted(s).MemoryMiB
	size, err := guest.AwaitSize(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil },
		func(size guest.Size) bool {
			return size.CPUs == cpus && size.MemoryMiB == atBoot+addedMiB && size.DiskMiB == diskMiB
		})
	require.NoError(s.T, err)
	return size
}

func (c *cloud) addGrowingFlavors() {
	c.admin.NewFlavor("first", `"vcpus": 1, "ram": 512, "disk": 1`)
	c.admin.NewFlavor("second", `"vcpus": 2, "ram": 640, "disk": 2`)
	c.admin.NewFlavor("third", `"vcpus": 2, "ram": 896, "disk": 2`)
}

func TestARunningGuestGrowsInPlaceAndThroughAMove(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "host1:compute.memory_mb=768",
		"--set", "scheduler.ram_allocation_ratio=1",
		"--set", "compute.reserved_host_memory_mb=0")
	image := c.addGuest("qcow2")
	c.addGrowingFlavors()
	c.admin.NewFlavor("too far", `"vcpus": 5, "ram": 512, "disk": 1`)
	s := c.admin.Create("server", "first", image, `, "host": "host1", "metadata": {"ferry:live_resize": "true"}`)
	s.Settles("ACTIVE")
	first := booted(s)
	s.ResizeLive("too far", "").Refused(http.StatusConflict, "headroom for vCPUs ends at 4")

	assert.Contains(t, c.run("ferry", "server", "resize", s.ID, "--flavor", "second", "--dry-run"), "live, in place")
	c.admin.NewFlavor("roomier", `"vcpus": 1, "ram": 640, "disk": 2`)
	s.Succeeds(s.ResizeLive("roomier", ""), "VERIFY_RESIZE")
	uses(s, 1, 128, 1024)
	s.Does(Revert, "ACTIVE")
	uses(s, 1, 0, 1024)

	c.run("openstack", "server", "resize", "--flavor", "second", "--wait", s.ID)
	s.Does(Confirm, "ACTIVE")
	uses(s, 2, 128, 2048)
	assert.Equal(t, "host1", s.Host())

	s.Does(ResizeTo("third"), "VERIFY_RESIZE")
	uses(s, 2, 384, 2048)
	assert.Equal(t, []string{"host2", "true"}, []string{s.Host(), s.Move().Text("resize/live")})
	c.run("ferry", "doctor")
	s.Does(Confirm, "ACTIVE")
	c.isEmpty("host1")
	announced := writesOn(s)

	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	again := booted(s)
	assert.Equal(t, []any{2, 2, 2048, first.Checksum}, []any{again.Boot, again.CPUs, again.DiskMiB, again.Checksum})
	assert.InDelta(t, first.MemoryMiB+384, again.MemoryMiB, 16)
	assert.GreaterOrEqual(t, again.Writes, announced)
	c.run("ferry", "doctor")
}

func TestTheGuestAgentBringsTheGrowthOnlineAndGrowsTheFilesystem(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "1", "--set", "live_resize.headroom_factor=1")
	path, err := guest.Image(t.Context(), guest.Agent, t.Output())
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	image, _ := c.admin.Upload(`{"name": "agent", "disk_format": "qcow2", "hw_qemu_guest_agent": "yes"}`, content)
	c.addGrowingFlavors()
	s := c.admin.Boot("first", image)
	booted(s)
	s.ResizeLive("second", "").Refused(http.StatusConflict, "new headroom at its next start")
	c.stop()
	c.flags = c.flags[:2]
	c.start()
	s.User = c.admin
	Until(t, "it has restarted", func() bool {
		return strings.Contains(c.virsh("host1", "dumpxml", s.ID), "virtio-mem") && strings.Contains(s.Console(), "boot=2")
	})
	assert.Less(t, uses(s, 1, 0, 1024).FilesystemMiB, 128)
	Until(t, "the agent is connected", func() bool {
		return strings.Contains(c.virsh("host1", "dumpxml", s.ID), "'connected'")
	})

	s.Succeeds(s.ResizeLive("second", `, "grow_filesystem": true`), "VERIFY_RESIZE")
	assert.Equal(t, "true", s.Move().Text("resize/online"))
	uses(s, 2, 128, 1024)
	c.run("ferry", "server", "confirm", s.ID)
	Until(t, "the filesystem has grown", func() bool { return guest.LastSize(s.Console()).FilesystemMiB > 1800 })

	// An emulated guest cannot give a vCPU back, so only a restart reverts this.
	c.admin.NewFlavor("wider", `"vcpus": 3, "ram": 640, "disk": 2`)
	c.run("ferry", "server", "resize", s.ID, "--flavor", "wider", "--live")
	uses(s, 3, 128, 2048)
	_, err = c.try("ferry", "server", "revert", s.ID)
	require.ErrorContains(t, err, "revert --restart")
	announced := writesOn(s)
	c.run("ferry", "server", "revert", s.ID, "--restart")
	again := booted(s)
	assert.Equal(t, []int{3, 2}, []int{again.Boot, again.CPUs})
	assert.GreaterOrEqual(t, again.Writes, announced)

	// This guest sits in its firmware, so it has no driver.
	blank, _ := c.admin.Upload(`{"name": "blank", "disk_format": "raw", "os_shutdown_timeout": "0"}`, make([]byte, 1<<20))
	c.admin.Boot("first", blank).ResizeLive("second", "").Refused(http.StatusConflict, "virtio_mem")
}

func TestARevertThatKeepsTheWritesSendsOnlyThoseBack(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "resize.same_host=never")
	s := c.admin.Create("server", "small", c.addGuest("qcow2"), `, "host": "host1"`)
	s.Settles("ACTIVE")
	first := booted(s)
	write := func(host, command string) {
		c.virsh(host, "qemu-monitor-command", s.ID, "--hmp",
			`qemu-io -d /machine/peripheral/virtio-disk0/virtio-backend "`+command+`"`)
	}
	noise := t.TempDir() + "/noise"
	c.run("sh", "-c", `head -c 32M /dev/urandom >"$0"`, noise)
	write("host1", "write -s "+noise+" 512M 32M")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	booted(s)
	write("host2", "write -z 520M 1M")
	write("host2", "write -P 7 1536M 100k")
	assert.NotEqual(t, "0", s.Decide("revert/dry-run", "").Want(http.StatusOK).Text("plan/bytes_written"))
	announced := guest.LastWrite(s.Console())

	c.run("ferry", "server", "revert", s.ID, "--keep-writes")
	again := booted(s)
	assert.Equal(t, []any{3, 1, 2048, first.Checksum}, []any{again.Boot, again.CPUs, again.DiskMiB, again.Checksum})
	assert.GreaterOrEqual(t, again.Writes, announced)
	c.runsOnOneOverlay("host1", s)
	c.isEmpty("host2")
	c.run("qemu-io", "-r", "-U", "-f", "qcow2", "-c", "read -P 0 520M 1M",
		"-c", "read -P 7 1536M 100k", c.disk("host1", s, "vda"))
	sent, err := strconv.Atoi(s.Move().Text("bytes_returned"))
	require.NoError(t, err)
	assert.Less(t, sent, 4<<20, "the 32 MiB that both hosts have stay where they are")
	assert.Equal(t, []string{"small", "2"}, []string{s.Show().Text("flavor/original_name"), s.Show().Text("flavor/disk")})
	c.run("ferry", "doctor")
}
