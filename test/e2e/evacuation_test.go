package e2e_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

func TestAGuestOnASharedDirectoryOutlivesItsHost(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	c := startCloud(t, "--split", "--hosts", "2", "--db", mariaDB(t), "--bus", rabbitMQ(t),
		"--set", "compute.instances_path="+shared, "--set", "conductor.service_down_time=8s")
	image := c.addGuest("qcow2")
	c.admin.Post("flavors/small/os-extra_specs", `{"extra_specs": {"hw:tpm_version": "2.0"}}`).Want(http.StatusOK)
	s := c.admin.Create("server", "small", image, `, "host": "host2"`)
	s.Settles("ACTIVE")
	c.migratesLive(s, "host1")
	assert.Equal(t, filepath.Join(shared, s.ID+".1-1", "root.qcow2"), c.disk("host1", s, "vda"), "no disk was copied")
	first, announced := booted(s), guest.LastWrite(s.Console())
	resets := tpmResets(s)
	_, err := c.try("ferry", "server", "evacuate", s.ID)
	require.ErrorContains(t, err, "has not been forced down")

	c.signal("host1", syscall.SIGSTOP)
	defer c.signal("host1", syscall.SIGCONT)
	c.run("ferry", "host", "force-down", "host1")
	evacuate := func() Reply { return s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", "{}") }
	Until(t, "its heartbeats have lapsed", func() bool {
		return !strings.Contains(evacuate().Message(), "its agent has reported")
	})
	evacuate().Refused(http.StatusBadRequest, "root.qcow2 is locked")
	c.virsh("host1", "destroy", s.ID)
	evacuate().Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	moved := booted(s)
	assert.Equal(t, []any{"host2", 2, first.Checksum}, []any{s.Host(), moved.Boot, moved.Checksum})
	assert.GreaterOrEqual(t, moved.Writes, announced)
	assert.Equal(t, resets+1, tpmResets(s))

	c.signal("host1", syscall.SIGCONT)
	c.run("ferry", "host", "force-down", "--undo", "host1")
	Until(t, "the host that came back lets go of it", func() bool {
		return c.virsh("host1", "list", "--all", "--uuid") == ""
	})
	c.runsOnOneOverlay("host2", s)

	// With --split, a cut and a fence have to reach other processes.
	c.run("ferry", "dev", "fail", "host2", "--dir", c.dir, "--how", "network")
	Until(t, "it is down", func() bool { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/up") == "false" })
	require.Len(t, qemusOf(s), 1)
	c.run("ferry", "host", "fence", "host2", "--yes")
	assert.Empty(t, processesUsing(filepath.Join(c.dir, "run", "host2.cable")), "its agent and its minion are gone")
	assert.Empty(t, qemusOf(s))
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	c.run("ferry", "dev", "mend", "host2", "--dir", c.dir)
	Until(t, "the host deletes it", func() bool { return c.virsh("host2", "list", "--all", "--uuid") == "" })
}
