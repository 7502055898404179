package simcloud_test

import (
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func migration(s Server) Reply {
	return s.Get("os-migrations?instance_uuid=" + s.ID).Want(http.StatusOK).Part("migrations/0")
}

// events lists an operation's events in time order.
func events(s Server, op Reply, field string) []string {
	list := s.Get("servers/"+s.ID+"/os-instance-actions/"+op.Text("request_id")).
		Want(http.StatusOK).Each("instanceAction/events", field)
	slices.Reverse(list)
	return list
}

func TestAResizeShowsNovasStatesAndHoldsBothHostsUntilConfirm(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	copying, copied := c.hold("host1", "SnapshotDisks")
	starting, started := c.hold("host2", "Start")
	state := func() []string {
		shown := s.Show()
		return []string{shown.Text("status"), shown.Text("OS-EXT-STS:task_state"), migration(s).Text("status"), c.usedRAM()}
	}

	accepted := s.Act(ResizeTo("large")).Want(http.StatusAccepted)
	assert.Empty(t, accepted.Body)
	assert.Equal(t, "RESIZE", s.Show().Text("status"), "it must be visible as soon as the 202 is")
	<-copying
	assert.Equal(t, []string{"RESIZE", "resize_migrating", "migrating", "512 2048"}, state())
	s.Act(Stop).Refused(http.StatusConflict, "task_state resize_migrating")
	copied()
	<-starting
	assert.Equal(t, []string{"RESIZE", "resize_finish", "post-migrating", "512 2048"}, state())
	started()
	op := s.Settles("VERIFY_RESIZE")
	assert.Equal(t, []string{"VERIFY_RESIZE", "null", "finished", "512 2048"}, state())
	assert.Equal(t, accepted.RequestID(), op.Text("request_id"))
	assert.Equal(t,
		[]string{
			"conductor_migrate_server", "cold_migrate", "compute_prep_resize",
			"compute_resize_instance", "compute_finish_resize",
		},
		events(s, op, "event"))
	assert.Equal(t, "This guest is simulated.\ncpus=2\nram_mib=2048\ndisk_mib=20480\nearlier_writes=2\n", s.Console())
	assert.Equal(t, "resize", migration(s).Text("migration_type"))

	s.Act(Confirm).Want(http.StatusNoContent)
	assert.Equal(t, []string{"compute_confirm_resize"}, events(s, s.Settles("ACTIVE"), "event"))
	assert.Equal(t, "confirmed", migration(s).Text("status"))
	c.isOnlyOn(s, "host2", true)
	s.Delete()
	c.isOnlyOn(s, "", false)
}

func TestEveryKindOfMoveEndsOnOneOverlayInTheFormerPowerState(t *testing.T) {
	for name, test := range map[string]struct{ sameHost, move, destination, flavor string }{
		"resize":    {"never", ResizeTo("large"), "host2", "large"},
		"migration": {"prefer", Migrate, "host2", "small"},
		"in place":  {"prefer", ResizeTo("large"), "host1", "large"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, 2, "resize.same_host="+test.sameHost)
			for _, status := range []string{"ACTIVE", "SHUTOFF"} {
				s, running := c.admin.Boot("small", c.image), status == "ACTIVE"
				if !running {
					s.Does(Stop, status)
				}
				steps := s.Does(test.move, "VERIFY_RESIZE").Each("steps", "name")
				assert.Equal(t, running && test.destination != "host1", slices.Contains(steps, "precopy"))
				assert.Equal(t, map[bool]string{true: "1", false: "4"}[running], s.Show().Text("OS-EXT-STS:power_state"))
				assert.Equal(t, test.destination, s.Host())

				assert.Equal(t, []string{"compute_revert_resize", "compute_finish_revert_resize"},
					events(s, s.Does(Revert, status), "event"))
				assert.Equal(t, "small", s.Show().Text("flavor/original_name"))
				assert.Equal(t, "reverted", migration(s).Text("status"))
				c.isOnlyOn(s, "host1", running)

				s.Does(test.move, "VERIFY_RESIZE")
				s.Does(Confirm, status)
				assert.Equal(t, test.flavor, s.Show().Text("flavor/original_name"))
				c.isOnlyOn(s, test.destination, running)
				if !running {
					s.Does(Start, "ACTIVE")
				}
				assert.Contains(t, s.Console(), map[bool]string{true: "earlier_writes=4", false: "earlier_writes=2"}[running])
				s.Delete()
			}
		})
	}
}

func TestARevertBringsBackAFlavorThatWasDeleted(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	c.admin.Do(http.MethodDelete, "flavors/small", "").Want(http.StatusAccepted)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	s.Does(Revert, "ACTIVE")
	assert.Equal(t, "small", s.At("2.1").Get("servers/"+s.ID).Text("server/flavor/id"))
	assert.Contains(t, s.Console(), "ram_mib=512\ndisk_mib=1024")
}

func TestInPlaceAFullHostStillTakesAResizeThatAddsOnlyACPU(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=allow")
	c.admin.NewFlavor("full", `"vcpus": 1, "ram": 16384, "disk": 200`)
	c.admin.NewFlavor("fuller", `"vcpus": 2, "ram": 16384, "disk": 200`)
	s := c.admin.Boot("full", c.image)
	s.Act(Migrate).Refused(http.StatusBadRequest, "host1: is the server's current host")
	s.Does(ResizeTo("fuller"), "VERIFY_RESIZE")
	usage := c.admin.Get("/ferry/v1/hosts/host1")
	assert.Equal(t, []string{"2", "200"}, []string{usage.Text("host/vcpus/used"), usage.Text("host/disk_gib/used")})
	assert.Equal(t, "0", c.admin.Get("/ferry/v1/moves").Text("moves/0/bytes_sent"))
}

func TestAServerStaysInItsZone(t *testing.T) {
	c := newCloud(t, 3)
	for zone, hosts := range map[string][]string{"east": {"host1", "host3"}, "west": {"host2"}} {
		id := c.admin.Post("os-aggregates", JSONf(`{"aggregate": {"name": %s, "availability_zone": %[1]s}}`, zone)).
			Want(http.StatusOK).Text("aggregate/id")
		for _, host := range hosts {
			c.admin.Post("os-aggregates/"+id+"/action", JSONf(`{"add_host": {"host": %s}}`, host)).Want(http.StatusOK)
		}
	}
	free := c.admin.Boot("small", c.image)
	free.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host3", free.Host(), "host2 weighs the same and comes first, but is in the west")
	free.Does(Revert, "ACTIVE")

	c.setService("host3", `{"status": "disabled"}`)
	free.Act(Migrate).Refused(http.StatusBadRequest, "host3: is disabled; host2: is in zone west, not east")
	free.Does(MigrateTo("host2"), "VERIFY_RESIZE")
	assert.Equal(t, "west", free.Show().Text("OS-EXT-AZ:availability_zone"))

	bound := c.admin.Create("bound", "small", c.image, `, "availability_zone": "east"`)
	bound.Settles("ACTIVE")
	bound.Act(MigrateTo("host2")).Refused(http.StatusBadRequest, "host2: is in zone west, not east")
}

func TestRacingRequestsHaveOneWinner(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	race := func(actions ...string) (accepted int) {
		statuses := make([]int, len(actions))
		var racers sync.WaitGroup
		for i, action := range actions {
			racers.Go(func() { statuses[i] = s.Act(action).Status })
		}
		racers.Wait()
		return len(slices.DeleteFunc(statuses, func(status int) bool { return status == http.StatusConflict }))
	}
	require.Equal(t, 1, race(Migrate, ResizeTo("large"), Migrate, ResizeTo("large")))
	s.Settles("VERIFY_RESIZE")
	require.Equal(t, 1, race(Confirm, Revert, Confirm, Revert))
	s.Settles("ACTIVE")
	c.isOnlyOn(s, s.Host(), true)
}

func TestABurstOfCreatesFillsTheHostsExactly(t *testing.T) {
	c := newCloud(t, 2, "compute.memory_mb=2048")
	servers := make([]Server, 16)
	var racers sync.WaitGroup
	for i := range servers {
		racers.Go(func() { servers[i] = c.admin.Create("server", "small", c.image, "") })
	}
	racers.Wait()
	for _, s := range servers {
		s.Ends()
	}
	assert.Equal(t, "3072 3072", c.usedRAM(), "2048 MiB at a ratio of 1.5")
	faults := c.admin.Get("servers/detail?status=ERROR").Each("servers", "fault/message")
	require.Len(t, faults, 4)
	assert.Contains(t, faults[0], "host1: needs 512 MiB of RAM, has 0")
}
