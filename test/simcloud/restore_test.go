package simcloud_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/doctor"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func (c *cloud) stopControllers() {
	for _, role := range []string{"api", "conductor", "scheduler"} {
		c.stops[role]()
	}
}

// restore loads a backup and restarts the controllers. It returns how many operations the restore has ended.
func (c *cloud) restore(backup []string) int {
	services.Restore(c.t, c.backends.DB, backup)
	ended, err := doctor.AfterRestore(c.t.Context(), c.backends.DB, c.cfg.Failover.Enabled)
	require.NoError(c.t, err)
	c.start(0)
	assert.Equal(c.t, "false", c.runDoctor(`{}`).Text("agrees"))
	return ended
}

func (c *cloud) repairAll() {
	Until(c.t, "the repairs are made", func() bool {
		found := c.runDoctor(`{"repair": true}`)
		c.waitUntilIdle()
		return !slices.ContainsFunc(found.Each("findings", "kind"), func(kind string) bool { return kind != "quarantine" })
	})
}

func TestADatabaseFromABackupIsBroughtLevelWithTheHosts(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		boot := func() Server { return c.bootOn("host1", "small", "") }
		unchanged, moved, undecided, reverted, halfway, sealed := boot(), boot(), boot(), boot(), boot(), boot()
		reverted.Does(ResizeTo("large"), "VERIFY_RESIZE")
		reached, release := c.hold("host2", "Rebase")
		halfway.Act(Migrate).Want(http.StatusAccepted)
		<-reached
		backup := services.Dump(t, c.backends.DB, true)
		release()

		halfway.Settles("VERIFY_RESIZE")
		moved.Does(Stop, "SHUTOFF")
		moved.Does(ResizeTo("large"), "VERIFY_RESIZE")
		moved.Does(Confirm, "SHUTOFF")
		undecided.Does(ResizeTo("large"), "VERIFY_RESIZE")
		reverted.Does(Revert, "ACTIVE")
		// The database is lost while this one is off, and its disk has not all arrived.
		reached, release = c.hold("host1", "PressPowerButton")
		sealed.Act(Migrate).Want(http.StatusAccepted)
		<-reached
		c.stopControllers()
		release()
		Until(t, "the guest is off", func() bool {
			guest, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), sealed.ID)
			return err == nil && !guest.Running
		})

		assert.Equal(t, 1, c.restore(backup))
		c.repairAll()
		assert.Len(t, c.runDoctor(`{}`).Each("findings", "kind"), 2,
			"the copies that were kept for a revert are quarantined")

		for s, want := range map[Server]string{
			unchanged: "ACTIVE small host1", moved: "SHUTOFF large host2", undecided: "ACTIVE large host2",
			reverted: "ACTIVE small host1", halfway: "ACTIVE small host2", sealed: "SHUTOFF small host1",
		} {
			shown := s.Show()
			status := shown.Text("status")
			require.Equal(t, want, fmt.Sprint(status, " ", shown.Text("flavor/original_name"), " ", s.Host()))
			s.Does(Migrate, "VERIFY_RESIZE")
			s.Does(Confirm, status)
		}
		moved.Does(Start, "ACTIVE")
		assert.Contains(t, moved.Console(), "earlier_writes=2")
		assert.Contains(t, halfway.Console(), "earlier_writes=4", "with what it wrote after the backup")
		assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"))
	})
}

func TestServersBuiltAfterABackupAreRecordedFromTheJournals(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, sixAddresses, database)
		tenant := c.admin.NewTenant("shop", "member")
		create := func(u User, name, flavor, more string) Server {
			return u.Create(name, flavor, c.image, `, "networks": "auto"`+more)
		}
		gone := create(c.admin, "gone", "small", "")
		gone.Settles("ACTIVE")
		reached, release := c.hold("host1", "Start")
		halfBuilt := create(tenant, "half built", "small", "")
		<-reached
		backup := services.Dump(t, c.backends.DB, true)
		release()
		halfBuilt.Settles("ACTIVE")

		address := gone.Show().Text("addresses/lan/0/addr")
		gone.Delete()
		c.waitUntilIdle()
		c.admin.NewFlavor("odd", `"vcpus": 3, "ram": 640, "disk": 1`)
		lan := c.admin.Get("/network/v2.0/networks").Text("networks/0/id")
		heir := c.admin.Create("heir", "small", c.image,
			JSONf(`, "networks": [{"uuid": %s, "fixed_ip": %s}]`, lan, address))
		undecided := create(tenant, "dé1", "small", `, "metadata": {"role": "db"}`)
		stopped := create(tenant, "stopped", "odd", "")
		all := []Server{halfBuilt, heir, undecided, stopped}
		for _, s := range all {
			s.Settles("ACTIVE")
		}
		stopped.Does(Stop, "SHUTOFF")
		c.addHost("host2")
		undecided.Does(ResizeTo("large"), "VERIFY_RESIZE")
		describe := func() (lines []string) {
			for _, s := range all {
				shown := s.Show()
				lines = append(lines,
					fmt.Sprint(s.As(c.admin).Host(), shown.Text("name"), shown.Text("tenant_id"), shown.Text("metadata"),
						shown.Text("addresses"), shown.Text("image/id"),
						shown.Text("flavor/original_name"), shown.Text("OS-EXT-STS:power_state")))
			}
			return lines
		}
		before := describe()
		c.stopControllers()
		c.restore(backup)

		// Two of them need the operator's help, which holds up neither of the others.
		Until(t, "both hosts answer", func() bool {
			found := c.runDoctor(`{}`)
			return found.Text("hosts") == "2" && !slices.Contains(found.Each("findings", "kind"), "host")
		})
		refusal := c.admin.Post("/ferry/v1/doctor", `{"repair": true}`).
			Refused(http.StatusConflict, "3 vCPUs, 640 MiB of RAM")
		assert.Contains(t, refusal.Message(), address+", which is recorded for server "+gone.ID)
		undecided.Settles("ACTIVE")
		halfBuilt.Settles("ACTIVE")
		c.admin.NewFlavor("odd", `"vcpus": 3, "ram": 640, "disk": 1`)
		gone.Delete()
		c.waitUntilIdle()
		c.repairAll()

		assert.Equal(t, before, describe())
		assert.Equal(t, []string{undecided.ID},
			c.runDoctor(`{}`).Each("findings", "server_id"), "its old copy is quarantined")
		c.postServer(c.admin, JSONf(`, "networks": [{"uuid": %s, "fixed_ip": %s}]`, lan, address)).
			Refused(http.StatusBadRequest, "already in use")
		for _, s := range all {
			status := s.Show().Text("status")
			s.As(c.admin).Does(Migrate, "VERIFY_RESIZE")
			s.Does(Confirm, status)
		}
		assert.Contains(t, undecided.Console(), "earlier_writes=4")
		assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"))
	})
}
