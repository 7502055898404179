package e2e_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

// tpmResets returns the reset counter of the guest's TPM, which rises at each start.
func tpmResets(s Server) int {
	booted(s)
	found := regexp.MustCompile(`TPM resets=(\d+)`).FindStringSubmatch(s.Console())
	require.NotNil(s.T, found, s.Console())
	n, _ := strconv.Atoi(found[1])
	return n
}

func TestATPMAndAFlavorsDevicesFollowTheGuest(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2")
	image := c.addGuest("qcow2")
	c.admin.Post("flavors/small/os-extra_specs", `{"extra_specs": {"hw:tpm_version": "2.0"}}`).Want(http.StatusOK)
	c.admin.Post("flavors/large/os-extra_specs",
		`{"extra_specs": {"hw:cpu_cores": "2", "hw_rng:allowed": "true", "hw:watchdog_action": "reset",
		"quota:disk_total_iops_sec": "900"}}`).Want(http.StatusOK)
	s := c.admin.Create("server", "small", image, `, "host": "host1"`)
	s.Settles("ACTIVE")
	first := tpmResets(s)
	const plain, equipped = "DEVICES socket=0 rng=0 watchdog=0", "DEVICES socket=0-1 rng=1 watchdog=1"
	has := func(host, devices, iops string, resets int) {
		t.Helper()
		assert.Equal(t, []any{host, first + resets}, []any{s.Host(), tpmResets(s)})
		assert.Contains(t, s.Console(), devices)
		assert.Regexp(t, `total_iops_sec *: `+iops+`\n`, c.virsh(host, "blkdeviotune", s.ID, "vda"))
	}
	resizeInPlace := func() {
		c.run("ferry", "server", "resize", s.ID, "--flavor", "large", "--host", "host1")
		has("host1", equipped, "900", 1)
	}
	has("host1", plain, "0", 0)
	drive := regexp.MustCompile(`hd.\s+(.+)`).FindStringSubmatch(c.virsh("host1", "domblklist", s.ID))
	c.run("grep", "-q", `"availability_zone":"nova"`, drive[1])

	resizeInPlace()
	s.Does(Revert, "ACTIVE")
	has("host1", plain, "0", 1)
	first++
	resizeInPlace()
	s.Does(Confirm, "ACTIVE")

	s.Does(Migrate, "VERIFY_RESIZE")
	has("host2", equipped, "900", 2)
	s.Does(Revert, "ACTIVE")
	has("host1", equipped, "900", 2)
	c.isEmpty("host2")
	c.migratesLive(s, "host2")
	s.Does(HardReboot, "ACTIVE")
	has("host2", equipped, "900", 3)
	c.run("ferry", "doctor")
	s.Delete()
	assert.Empty(t, c.run("find", c.dir, "-name", "*.permall"), "the TPM's secrets go with the server")
}

func TestSecureBootTurnsAwayAnUnsignedLoaderOnEachHost(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2")
	tree, disk := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	c.run("install", "-D", "/usr/lib/systemd/boot/efi/systemd-bootx64.efi", filepath.Join(tree, "EFI/BOOT/BOOTX64.EFI"))
	c.run("qemu-img", "convert", "-O", "qcow2", "fat:16:"+tree, disk)
	content, err := os.ReadFile(disk)
	require.NoError(t, err)
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 256, "disk": 1`)
	image, _ := c.admin.Upload(
		`{"disk_format": "qcow2", "os_shutdown_timeout": "0", "hw_firmware_type": "uefi", "os_secure_boot": "required"}`,
		content,
	)
	s := c.admin.Boot("small", image)
	denies := func() {
		Until(t, "the firmware refuses the loader", func() bool { return strings.Contains(s.Console(), "Access Denied") })
	}
	denies()
	variables := func() []byte {
		files, _ := filepath.Glob(filepath.Join(c.dir, "hosts", s.Host(), "state/instances/*/nvram.*"))
		require.Len(t, files, 1)
		content, err := os.ReadFile(files[0])
		require.NoError(t, err)
		return content
	}
	written := variables()
	s.Does(MigrateLive, "ACTIVE")
	assert.True(t, bytes.Equal(written, variables()), "the UEFI variables follow a live migration")
	s.Does(Migrate, "VERIFY_RESIZE")
	denies()
}
