package simcloud_test

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

// defineForeign starts a guest that is not Ferry's.
func (c *cloud) defineForeign(host string) {
	driver, id, dir := c.hosts[host].plain, uuid.NewString(), c.t.TempDir()
	disk := virt.Disk{Role: "root", File: virt.File{Path: filepath.Join(dir, "disk"), Format: "qcow2"}}
	require.NoError(c.t, driver.Disks.CreateLayer(c.t.Context(), disk.Path, virt.File{}, 1<<30))
	_, err := driver.Hypervisor.Define(c.t.Context(), virt.Definition{
		ID: id, Disks: []virt.Disk{disk}, Console: filepath.Join(dir, "console"),
	})
	require.NoError(c.t, err)
	require.NoError(c.t, driver.Hypervisor.Start(c.t.Context(), id))
}

// dropForeign removes a host's foreign domains. It first checks that they are unharmed, as they must be after
// an adoption was undone.
func (c *cloud) dropForeign(host string, mayBeOff bool) {
	found, err := c.hosts[host].plain.Hypervisor.ListForeign(c.t.Context())
	require.NoError(c.t, err, "its disk is gone")
	for _, f := range found {
		require.True(c.t, f.Running || mayBeOff)
		require.NoError(c.t, c.hosts[host].plain.Hypervisor.Undefine(c.t.Context(), f.ID))
	}
}

// loseHost powers a host off, forces it down, and expires its last heartbeat.
func (c *cloud) loseHost(host string) {
	c.powerOff(host)
	c.setService(host, `{"forced_down": true}`)
	c.expireHeartbeat(host)
}

func (c *cloud) expireHeartbeat(host string) {
	Until(c.t, "it is silent", func() bool { // a heartbeat may still be on its way
		require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
			return tx.Model(&hostdb.Host{}).Where("name = ?", host).Update("alive_until", 0).Error
		}))
		time.Sleep(300 * time.Millisecond)
		row, err := db.One[hostdb.Host](hostdb.Query(c.backends.DB.Read(c.t.Context())).Where("name = ?", host), nil)
		return err == nil && !row.Alive
	})
}

func (c *cloud) reviveHost(host string) {
	c.stops[host]() // The agent still runs if the host was only forced down.
	c.startAgent(host)
	c.setService(host, `{"forced_down": false}`)
}

func evacuate(s Server, loseDisks bool) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", JSONf(`{"lose_disks": %s}`, loseDisks))
}

func evacuation(loseDisks bool) scenario {
	return scenario{"evacuate", func(c *cloud) func() {
		s := c.admin.Create("server", "small", c.image, `, "host": "host1"`)
		c.waitUntilIdle()
		c.loseHost("host1")
		return func() { evacuate(s, loseDisks).Want(http.StatusAccepted) }
	}}
}

func TestLocalDisksAreLostOnlyWhenThatIsAskedForByName(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Create("a", "small", c.image, `, "host": "host1"`)
	left := c.admin.Create("b", "small", c.image, `, "host": "host1"`)
	c.waitUntilIdle()
	s.Act(`{"evacuate": {}}`).Refused(http.StatusBadRequest, "has not been forced down")
	c.loseHost("host1")
	s.Act(`{"evacuate": {}}`).Refused(http.StatusBadRequest, "--lose-disks")
	evacuate(s.As(c.admin.NewTenant("member", "member")), true).Want(http.StatusForbidden)

	evacuate(s, true).Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	assert.Equal(t, []string{"host2", "evacuation", "done"}, []string{
		s.Host(), migration(s).Text("migration_type"), migration(s).Text("status"),
	})
	assert.Contains(t, s.Console(), "earlier_writes=0")

	c.reviveHost("host1")
	c.recovers(t)
	assert.Equal(t, []string{"quarantine"}, c.runDoctor(`{}`).Each("findings", "kind"),
		"the old disks are kept, and not started")

	c.loseHost("host1")
	service := "os-services/" + c.admin.Get("os-services?host=host1&binary=nova-compute").Text("services/0/id")
	c.admin.Do(http.MethodDelete, service, "").Refused(http.StatusConflict, "still has servers")
	left.Do(http.MethodDelete, "servers/"+left.ID, "").Want(http.StatusNoContent)
	Until(t, "the host can be removed", func() bool {
		return c.admin.Status(http.MethodDelete, service, "") == http.StatusNoContent
	})
	c.waitUntilIdle()
}

func TestAConsoleIsItsOwnersAlone(t *testing.T) {
	c := newCloud(t, 1)
	owner := c.admin.NewTenant("owner", "member")
	s := owner.Boot("small", c.image)
	console := "/ferry/v1/servers/" + s.ID + "/console"
	session := console + "/" + owner.Post(console, "").Want(http.StatusCreated).Text("session")
	for range 2 { // a repeated request types nothing twice
		owner.Post(session, JSONf(`{"input": %s}`, []byte("ls\r"))).Want(http.StatusOK)
	}
	assert.Equal(t, "3", owner.Post(session, `{}`).Want(http.StatusOK).Text("console/seen"))

	c.admin.NewTenant("other", "member").Post(session, `{}`).Want(http.StatusNotFound)
	c.admin.NewUser("reader", owner.ProjectID, "reader").Post(console, "").Want(http.StatusForbidden)
	s.Does(Stop, "SHUTOFF")
	owner.Post(console, "").Refused(http.StatusConflict, "not running")
}
