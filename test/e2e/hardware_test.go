package e2e_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
)

// terminal is a `ferry server console`.
type terminal struct {
	t      *testing.T
	keys   *os.File
	screen lockedBuffer
	child  *process.Child
}

func (c *cloud) attach(s Server) *terminal {
	input, keys, err := os.Pipe()
	require.NoError(c.t, err)
	term, cmd := &terminal{t: c.t, keys: keys}, c.command("ferry", "server", "console", s.ID)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &term.screen, &term.screen
	term.child, err = process.Start(cmd)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _, _ = input.Close(), keys.Close() })
	return term
}

// enter types a line, and returns the first match of answer in what follows.
func (term *terminal) enter(line, answer string) (found string) {
	before := len(term.screen.String())
	_, err := io.WriteString(term.keys, line+"\r")
	require.NoError(term.t, err)
	Until(term.t, "the console answers "+line, func() bool {
		select {
		case <-term.child.Done():
			term.t.Fatalf("the console closed: %s", term.screen.String())
		default:
		}
		found = regexp.MustCompile(answer).FindString(term.screen.String()[before:])
		return found != ""
	})
	return found
}

func (term *terminal) detach() {
	_, err := term.keys.Write([]byte{0x1d})
	require.NoError(term.t, err)
	require.NoError(term.t, term.child.Wait(), term.screen.String())
}

// The disk is blank, so the firmware drops into the UEFI shell. The test thus also uses the console of a
// guest that does not boot.
func TestAUEFIVariableMovesAndRevertsWithTheDisk(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "resize.same_host=never")
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 128, "disk": 1`)
	image, _ := c.admin.Upload(
		`{"disk_format": "raw", "os_shutdown_timeout": "0", "hw_firmware_type": "uefi", "hw_machine_type": "q35",
		"hw_disk_bus": "scsi", "hw_qemu_guest_agent": "yes", "os_type": "windows"}`,
		make([]byte, 1<<20),
	)
	s := c.admin.Boot("small", image)

	const variable = "setvar Ferry -guid 6f1c2a9e-3d54-4b7a-9c01-5e8d7f20b4a3"
	// swap returns the variable's value, in hexadecimal, and gives it a new one.
	swap := func(value string) string {
		Until(t, "the firmware's shell starts", func() bool { return strings.Contains(s.Console(), "startup.nsh") })
		term := c.attach(s)
		defer term.detach()
		term.enter("", "Shell>")
		// The read waits for its own prompt, which the write would otherwise take for the end of its work.
		const content = `(?is)\b(C0 DE \w\w|Unable to get)`
		old := regexp.MustCompile(content).FindString(term.enter(variable, content+`.*Shell>`))
		term.enter(variable+" -nv -bs ="+value, `(?s)\n.*Shell>`)
		return old
	}
	assert.Equal(t, "Unable to get", swap("C0DE01"))
	ownFiles := regexp.MustCompile(`(file='|<nvram[^>]*>)[^\n]*`)
	machine := func(host string) string {
		return regexp.MustCompile(`copy="[^"]*"`).
			ReplaceAllString(ownFiles.ReplaceAllString(c.virsh(host, "dumpxml", "--inactive", s.ID), ""), "")
	}
	before := machine("host1")
	for _, part := range []string{
		"machine='pc-q35-", "type='pflash'", "bus='scsi'", "org.qemu.guest_agent.0",
		"offset='localtime'", "<entry name='serial'>" + s.ID,
	} {
		assert.Contains(t, before, part)
	}

	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, before, machine("host2"), "only the paths differ")
	assert.Equal(t, "C0 DE 01", swap("C0DE02"))
	s.Does(Revert, "ACTIVE")
	assert.Equal(t, "C0 DE 01", swap("C0DE03"), "what was set after the move went with the revert")
	c.isEmpty("host2")

	stranger := c.admin.NewTenant("stranger", "member")
	stranger.Post("/ferry/v1/servers/"+s.ID+"/console", "").Want(http.StatusNotFound)
	s.Delete()
	c.isEmpty("host1")
}

func TestAHostThatLacksACPUFeatureIsRefusedWhileTheGuestRuns(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "host1:libvirt.cpu_mode=custom", "--set", "host2:libvirt.cpu_mode=custom",
		"--set", "host1:libvirt.cpu_models=Westmere", "--set", "host2:libvirt.cpu_models=Nehalem")
	c.addBlankGuest()
	newer, older := c.bootOn("host1"), c.bootOn("host2")
	qemu := c.virsh("host1", "domid", newer.ID)

	newer.Act(Migrate).Refused(http.StatusBadRequest, "CPU feature")
	plan, _ := c.try("ferry", "server", "migrate", "--dry-run", newer.ID)
	assert.Regexp(t, `host2 .*aes`, plan)
	assert.Equal(t, qemu, c.virsh("host1", "domid", newer.ID))

	older.Does(Migrate, "VERIFY_RESIZE")
	assert.Contains(t, c.virsh("host1", "dumpxml", older.ID), ">Nehalem<", "it keeps its processor on a newer host")
}

// addBlankGuest adds the flavor small, and an image named blank that boots nothing.
func (c *cloud) addBlankGuest() {
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 64, "disk": 1`)
	c.admin.Upload(`{"name": "blank", "disk_format": "raw", "os_shutdown_timeout": "0"}`, make([]byte, 1<<20))
}

func (c *cloud) bootOn(host string) Server {
	s := c.admin.Create("server", "small",
		c.admin.Get("/image/v2/images?name=blank").Text("images/0/id"), JSONf(`, "host": %s`, host))
	s.Settles("ACTIVE")
	return s
}
