//go:build soak

package e2e_test

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// killLibvirtd returns once host1 has another.
func (c *cloud) killLibvirtd(s Server) {
	c.signal("libvirtd-host1", syscall.SIGKILL)
	Until(c.t, "libvirtd is back", func() bool {
		_, err := c.try("virsh", "-c", c.read("run", "host1.uri"), "domstate", s.ID)
		return err == nil
	})
}

func TestMergesLoseNoWriteWhileLibvirtdIsKilled(t *testing.T) {
	c := startCloud(t, "--hosts", "1")
	s := c.admin.Boot("small", c.addGuest("qcow2"))
	booted(s)
	restart := func() {
		announced := guest.LastWrite(s.Console())
		if s.Show().Text("status") == "ACTIVE" {
			s.Does(Stop, "SHUTOFF")
		}
		s.Does(Start, "ACTIVE")
		require.GreaterOrEqual(t, booted(s).Writes, announced)
	}
	s.Succeeds(s.Snapshot("timed"), "ACTIVE")
	began := time.Now()
	s.Succeeds(s.DeleteSnapshot("timed"), "ACTIVE")
	merge := time.Since(began)
	for round := range 60 {
		s.Succeeds(s.Snapshot("merged"), "ACTIVE")
		time.Sleep(2 * time.Second) // The guest writes, and `ferry dev` gives up a libvirtd that keeps dying at once.
		s.DeleteSnapshot("merged").Want(http.StatusAccepted)
		time.Sleep(rand.N(merge))
		c.killLibvirtd(s)
		s.Ends()
		diagnosis, _ := c.try("ferry", "doctor") // It fails if libvirt has lost track of the disk.
		switch {
		case c.virsh("host1", "domstate", s.ID) == "shut off":
			t.Logf("round %d: libvirt has forgotten the guest", round)
			require.NoError(t, syscall.Kill(qemuOf(t, s), syscall.SIGKILL))
			Until(t, "the server is SHUTOFF", func() bool { return s.Show().Text("status") == "SHUTOFF" })
			restart()
		case strings.Contains(diagnosis, "libvirt has lost track"):
			t.Logf("round %d: libvirt has missed the switch", round)
			restart()
		}
	}
	restart()
}
