package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
)

// faultyCloud wraps qemu-img. If a test has written a script that is named after a subcommand, the wrapper
// runs that script first, and fails if the script does.
type faultyCloud struct {
	*cloud
	scripts string
}

func startFaultyCloud(t *testing.T, flags ...string) faultyCloud {
	c := faultyCloud{newCloud(t, "cloud", flags...), t.TempDir()}
	real, err := process.Find("qemu-img")
	require.NoError(t, err)
	c.write("qemu-img",
		fmt.Sprintf("#!/bin/sh\n[ ! -e '%[1]s'/\"$1\" ] || sh '%[1]s'/\"$1\" || exit\nexec %s \"$@\"\n", c.scripts, real))
	c.env = []string{"PATH=" + c.scripts + ":" + os.Getenv("PATH")}
	c.start()
	return c
}

func (c faultyCloud) write(name, content string) (undo func()) {
	path := filepath.Join(c.scripts, name)
	require.NoError(c.t, os.WriteFile(path, []byte(content), 0o700))
	return func() { require.NoError(c.t, os.Remove(path)) }
}

const breaks = "echo 'the disk broke' >&2; exit 1"

func TestAMoveThatFailsAtAnyStepLeavesTheGuestAsItWas(t *testing.T) {
	t.Parallel()
	c := startFaultyCloud(t, "--hosts", "2", "--set", "resize.same_host=never",
		"--set", "host2:libvirt.timeout=8s", "--set", "fleet.before_move=before")
	c.write("before", "[ ! -e '"+c.scripts+"/veto' ]")
	c.run("ferry", "script", "add", "before", filepath.Join(c.scripts, "before"))
	s := c.admin.Boot("small", c.addGuest("raw"))
	first := booted(s)
	// With the image's file gone, the base has to come from the source.
	images, _ := filepath.Glob(filepath.Join(c.dir, "images", s.Show().Text("image/id")+"*"))
	require.NoError(t, os.Remove(images[0]))
	base := filepath.Join(c.dir, "hosts/host2/state/bases", filepath.Base(c.chain("host1", s)[1].Filename))
	c.write("squatter.xml",
		`<domain type="qemu"><name>ferry-`+s.ID+`</name><memory unit="MiB">64</memory><os><type>hvm</type></os></domain>`)
	squat := fmt.Sprintf("virsh -q -c '%s' define '%s/squatter.xml' >/dev/null", c.read("run", "host2.uri"), c.scripts)
	evict := func() { c.virsh("host2", "undefine", "ferry-"+s.ID) }

	boots := 1
	for _, test := range []struct {
		failure  string
		restarts bool
		cause    func() (repair func())
	}{
		{"check_source on host1: .*the disk vdx was added", false, func() func() {
			c.write("extra.img", "")
			c.virsh("host1", "attach-disk", s.ID, filepath.Join(c.scripts, "extra.img"), "vdx", "--config")
			return func() { c.virsh("host1", "detach-disk", s.ID, "vdx", "--config") }
		}},
		{"host2: failed at prep_resize: .*libvirtd has been silent", false, func() func() {
			c.signal("libvirtd-host2", syscall.SIGSTOP)
			return func() { c.signal("libvirtd-host2", syscall.SIGCONT) }
		}},
		{
			"host2: failed at prep_resize: .*has the name ferry-", false,
			func() func() { c.run("sh", "-c", squat); return evict },
		},
		{"host2: failed at send_base: .*did not take", false, func() func() {
			require.NoError(t, os.MkdirAll(filepath.Join(base, "in the way"), 0o700))
			return func() { require.NoError(t, os.RemoveAll(base)) }
		}},
		{"host2: failed at precopy: .*the disk broke", false, func() func() { return c.write("check", breaks) }},
		{"before_script on host1", false, func() func() { return c.write("veto", "") }},
		{"resize_instance on host.: .*the disk broke", true, func() func() { return c.write("commit", breaks) }},
		{"finish_resize on host2: .*already exists", true, func() func() {
			undo := c.write("commit", squat)
			return func() { undo(); evict() }
		}},
	} {
		qemu, announced := c.virsh("host1", "domid", s.ID), guest.LastWrite(s.Console())
		repair := test.cause()
		s.Act(ResizeTo("large")).Want(http.StatusAccepted)
		op := s.Ends()
		repair()
		require.Regexp(t, "(?s)"+test.failure, op.Text("failure"))
		require.Equal(t, test.restarts, qemu != c.virsh("host1", "domid", s.ID), test.failure)
		if test.restarts {
			boots++
			back := booted(s)
			assert.Equal(t, []any{boots, 1, 1024, first.Checksum}, []any{back.Boot, back.CPUs, back.DiskMiB, back.Checksum})
			assert.GreaterOrEqual(t, back.Writes, announced)
		}
		Until(t, "the guest writes on", func() bool { return guest.LastWrite(s.Console()) > announced })
		s.Settles("ACTIVE")
		c.runsOnOneOverlay("host1", s)
	}

	s.Does(Stop, "SHUTOFF")
	completed := c.lastWriteOn("host1", s)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "shut off", c.virsh("host2", "domstate", s.ID))
	s.Does(Confirm, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	moved := booted(s)
	assert.Equal(t, []int{boots + 1, 2, 2048, completed}, []int{moved.Boot, moved.CPUs, moved.DiskMiB, moved.Writes})
	c.runsOnOneOverlay("host2", s)
	assert.Equal(t, "raw", c.chain("host2", s)[1].Format)
	c.isEmpty("host1")
}

func TestARepairThatFailsSaysSoAndExitsNonZero(t *testing.T) {
	t.Parallel()
	c := startFaultyCloud(t, "--hosts", "1")
	c.addBlankGuest()
	c.admin.NewFlavor("large", `"vcpus": 1, "ram": 64, "disk": 2`)
	s := c.bootOn("host1")
	s.Does(Stop, "SHUTOFF")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	repair := c.write("commit", breaks)
	s.Does(Confirm, "SHUTOFF")

	output, err := c.try("ferry", "doctor", "--repair")
	require.ErrorContains(t, err, "1 repair failed")
	assert.NotContains(t, err.Error(), "agree")
	assert.Regexp(t, `PROBLEM .*several layers.*\n +the repair failed: .*the disk broke`, output)
	repair()
	c.run("ferry", "doctor", "--repair")
	assert.Len(t, c.chain("host1", s), 2)
}
