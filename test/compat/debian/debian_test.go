//go:build compat

// This test moves a Debian guest, with cloud-init and sshd, on a bridge in a network namespace of its own.
package debian_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

var image string

// TestMain builds the image before it enters the network namespace, because the build needs the network. The
// image is cached under the hash of the build script.
func TestMain(m *testing.M) {
	recipe, err := os.ReadFile("build-image")
	if err != nil {
		log.Fatal(err)
	}
	cache, _ := os.UserCacheDir()
	sum := sha256.Sum256(recipe)
	image = filepath.Join(cache, "ferry", fmt.Sprintf("debian-%x.qcow2", sum[:6]))
	if _, err := os.Stat(image); err != nil {
		_ = os.MkdirAll(filepath.Dir(image), 0o755)
		if _, err := process.Output(exec.Command("./build-image", image)); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNET|syscall.CLONE_NEWNS))
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := process.Output(exec.Command(program, args...))
	require.NoError(t, err, output)
	return strings.TrimSpace(output)
}

// startCloud returns the administrator of a `ferry dev` whose network is on the bridge br-test.
func startCloud(t *testing.T, dir string) User {
	for _, line := range []string{
		"link set lo up", "link add br-test type bridge", "address add 192.0.2.1/24 dev br-test", "link set br-test up",
	} {
		run(t, "ip", strings.Fields(line)...)
	}
	cmd := exec.Command("../../../bin/ferry", "dev", "--dir", dir, "--hosts", "2",
		"--set", "resize.same_host=never", "--set", "conductor.service_down_time=60s",
		"--set", `network.flat=[{name="lan",bridge="br-test",cidr="192.0.2.0/24",gateway="192.0.2.1"}]`)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(3*time.Minute)) })
	openrc := filepath.Join(dir, "openrc")
	Until(t, "the cloud is ready", func() bool { _, err := os.Stat(openrc); return err == nil })
	login := strings.Fields(run(t, "sh", "-c",
		`. "$0" && echo "${OS_AUTH_URL%/identity/v3}" "$OS_USERNAME" "$OS_PASSWORD"`, openrc))
	return Login(t, login[0], login[1], login[2])
}

func TestADebianGuestIsTheSameMachineAfterAResize(t *testing.T) {
	dir := t.TempDir()
	admin, key := startCloud(t, filepath.Join(dir, "cloud")), filepath.Join(dir, "key")
	run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	admin.Post("os-keypairs", JSONf(`{"keypair": {"name": "test", "public_key": %s}}`, run(t, "cat", key+".pub"))).
		Want(http.StatusCreated)
	admin.NewFlavor("small", `"vcpus": 1, "ram": 512, "disk": 2`)
	admin.NewFlavor("large", `"vcpus": 2, "ram": 768, "disk": 5`)
	content, err := os.ReadFile(image)
	require.NoError(t, err)
	first, _ := resizeDebian(t, admin, content, key, "pc", "0x1237")
	first.Delete()
	s, ssh := resizeDebian(t, admin, content, key, "q35", "0x29c0")

	// Renaming the bridge takes it from both hosts, while the guest stays plugged into it.
	booted := ssh("cat /proc/sys/kernel/random/boot_id")
	run(t, "sh", "-ec", "ip link set br-test down; ip link set br-test name br-other; ip link set br-other up")
	// Until the next heartbeat the scheduler does not know, so the destination itself refuses the move.
	if s.Act(Migrate).Status == http.StatusAccepted {
		op := s.Settles("ACTIVE")
		assert.Contains(t, op.Text("failure"), "br-test")
		assert.NotContains(t, op.Each("steps", "name"), "resize_instance")
	}
	Until(t, "the scheduler knows", func() bool {
		return strings.Contains(string(s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", "{}").Body), "bridge br-test")
	})
	s.Act(Migrate).Refused(http.StatusBadRequest, "bridge")
	assert.Equal(t, booted, ssh("cat /proc/sys/kernel/random/boot_id"))
}

// resizeDebian boots the image on a machine type, resizes it to the other host, and returns a way to run
// commands in it. chipset is the PCI id of that type's host bridge.
func resizeDebian(
	t *testing.T, admin User, content []byte, key, machineType, chipset string,
) (s Server, ssh func(command string) string) {
	imageID, _ := admin.Upload(JSONf(`{"disk_format": "qcow2", "os_shutdown_timeout": "300", "hw_machine_type": %s}`,
		machineType), content)
	userData := base64.StdEncoding.EncodeToString([]byte("#!/bin/sh\necho once >>/var/first-boot\n"))
	s = Server{User: admin,
		ID: admin.Post("servers", JSONf(`{"server": {"name": "Web 1", "flavorRef": "small", "imageRef": %s,
		"networks": "auto", "key_name": "test", "user_data": %s}}`, imageID, userData)).
			Want(http.StatusAccepted).Text("server/id")}
	s.Settles("ACTIVE")
	address := s.Show().Text("addresses/lan/0/addr")

	// ssh learns the host key at the first login, and refuses another.
	knownHosts := filepath.Join(t.TempDir(), "known_hosts")
	ssh = func(command string) string {
		return run(t, "ssh", "-F", "/dev/null", "-i", key, "-o", "BatchMode=yes",
			"-o", "LogLevel=ERROR", "-o", "StrictHostKeyChecking=accept-new",
			"-o", "UserKnownHostsFile="+knownHosts, "debian@"+address, command)
	}
	const identity = `hostname; cat /var/lib/cloud/data/instance-id /var/first-boot /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; ip -br link; sudo cat /sys/class/dmi/id/product_uuid`
	logIn := func() (is string, freeMiB int) {
		deadline := time.Now().Add(20 * time.Minute)
		for ; !strings.Contains(s.Console(), " finished at "); time.Sleep(time.Second) {
			require.True(t, time.Now().Before(deadline), "cloud-init did not finish:\n%s", s.Console())
		}
		freeMiB, err := strconv.Atoi(ssh("df -m --output=size / | tail -1"))
		require.NoError(t, err)
		return ssh(identity), freeMiB
	}
	before, small := logIn()
	assert.True(t, strings.HasPrefix(before, "web-1\n"+s.ID+"\nonce\n"), before)
	assert.Regexp(t, "-cloud-amd64\nconfigdrive\n"+chipset,
		ssh("uname -r; cloud-id; cat /sys/bus/pci/devices/0000:00:00.0/device"))
	written, from := ssh("head -c 8M /dev/urandom >file && sha256sum file"), s.Host()

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.NotEqual(t, from, s.Host())
	after, large := logIn()
	assert.Equal(t, before, after)
	assert.Equal(t, written+"\n2", ssh("sha256sum file; nproc"))
	assert.Greater(t, large, small+2800)
	assert.Equal(t, "false", admin.Get("/ferry/v1/moves").Text("moves/0/forced_off"))
	s.Does(Confirm, "ACTIVE")
	t.Logf("%s moved from %s to %s, and its root filesystem grew from %d to %d MiB",
		address, from, s.Host(), small, large)
	return s, ssh
}
