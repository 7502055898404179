package simcloud_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/sim"
)

func TestAFailureUndoesTheMoveAndSaysWhy(t *testing.T) {
	for _, test := range []struct{ sameHost, host, method, failure, writes string }{
		{"never", "host1", "SnapshotDisks", "precopy on host1: the disk could not be copied", "earlier_writes=0"},
		{"never", "host2", "Rebase", "host2: failed at precopy: the destination did not take the disk", "earlier_writes=0"},
		{"never", "host2", "Commit", "resize_instance on host1: the destination did not take the disk", "earlier_writes=2"},
		{
			"never", "host2", "Define",
			"finish_resize on host2: the destination could not start the guest", "earlier_writes=2",
		},
		{
			"never", "host2", "Start",
			"finish_resize on host2: the destination could not start the guest", "earlier_writes=2",
		},
		{
			"prefer", "host1", "Start",
			"finish_resize on host1: the destination could not start the guest", "earlier_writes=2",
		},
	} {
		t.Run(test.method+" on "+test.host, func(t *testing.T) {
			c := newCloud(t, 2, "resize.same_host="+test.sameHost)
			owner := c.admin.NewTenant("owner", "member").Boot("small", c.image)
			s := owner.As(c.admin)
			c.hosts[test.host].fail(test.method, 1)
			owner.Act(ResizeTo("large")).Want(http.StatusAccepted)

			op := s.Settles("ACTIVE")
			assert.Contains(t, op.Text("failure"), test.failure+": "+test.method+" broke at 10.1.2.3")
			assert.Equal(t, "error", migration(s).Text("status"))
			assert.Contains(t, events(s, op, "result"), "Error")
			assert.Contains(t, slices.Compact(events(s, op, "details"))[1], "10.1.2.3")
			assert.Contains(t, s.Console(), "ram_mib=512\ndisk_mib=1024\n"+test.writes)
			c.isOnlyOn(s, "host1", true)
			for _, path := range []string{
				"servers/" + s.ID + "/os-instance-actions/" + op.Text("request_id"),
				"/ferry/v1/moves/" + migration(s).Text("uuid"),
			} {
				assert.NotRegexp(t, `10\.1\.2\.3|host[12]`,
					string(owner.Get(path).Want(http.StatusOK).Body), "owners are told of no host")
			}
			s.Does(ResizeTo("large"), "VERIFY_RESIZE")
		})
	}
}

func TestADestinationThatRefusesIsReplacedUpToThreeTimes(t *testing.T) {
	c := newCloud(t, 5)
	s := c.admin.Boot("small", c.image)
	for _, name := range []string{"host2", "host3", "host4"} {
		c.hosts[name].fail("Rebase", 1)
	}
	s.Act(Migrate).Want(http.StatusAccepted)
	tried := slices.DeleteFunc(s.Settles("ACTIVE").Each("steps", "host"), func(host string) bool {
		return host == "host1" || host == ""
	})
	assert.Equal(t, []string{"host2", "host3", "host4"}, slices.Compact(tried), "host5 would be a fourth")
	c.isOnlyOn(s, "host1", true)

	// A file where the directories belong makes prep_resize itself fail.
	instances := filepath.Join(c.dir, "host2", "instances")
	require.NoError(t, os.Remove(instances))
	require.NoError(t, os.WriteFile(instances, nil, 0o600))
	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host3", s.Host(), "an earlier move's refusals are forgotten")
	assert.Equal(t, "512 0 512 0 0", c.usedRAM())
	assert.Equal(t, "host3", migration(s).Text("dest_compute"))
}

func TestABuildThatFailsMovesOnAndThenSaysWhy(t *testing.T) {
	c := newCloud(t, 2)
	c.hosts["host1"].fail("Start", 2)
	s := c.admin.Boot("small", c.image)
	c.isOnlyOn(s, "host2", true)
	s.Delete()

	c.hosts["host2"].fail("Define", 1)
	s = c.admin.Create("doomed", "small", c.image, "")
	s.Settles("ERROR")
	assert.Regexp(t, "host1: .*Start broke.*; host2: .*Define broke", s.Show().Text("fault/message"))
	c.isOnlyOn(s, "", false)
	s.Delete()
}

func TestASilentDestinationIsReplacedAndCleanedUpWhenItReturns(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 3, "conductor.service_down_time=6s")
	s := c.admin.Boot("small", c.image)
	reached, release := c.hold("host1", "SnapshotDisks")
	s.Act(MigrateTo("host2")).Want(http.StatusAccepted)
	<-reached
	c.stops["host2"]()
	c.admin.Post("/ferry/v1/moves/"+migration(s).Text("uuid")+"/cancel", "").Want(http.StatusAccepted)
	release()
	s.Settles("ACTIVE")
	assert.Equal(t, "512 0 0", c.usedRAM())
	left := func() []string {
		dirs, _ := filepath.Glob(filepath.Join(c.dir, "host2", "instances", "*"))
		return dirs
	}
	require.NotEmpty(t, left())
	c.startAgent("host2")
	Until(t, "host2 is tidied", func() bool { return len(left()) == 0 })

	Until(t, "host2 is up", func() bool { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/up") == "true" })
	c.stops["host2"]()
	assert.Contains(t, s.Does(Migrate, "VERIFY_RESIZE").Each("steps", "host"), "host2")
	assert.Equal(t, "host3", s.Host())
}

func TestABuildSaysWhyItsImageCouldNotBeDownloaded(t *testing.T) {
	c := newCloud(t, 1)
	file := filepath.Join(c.dir, "images", c.image)
	require.NoError(t, errors.Join(os.Remove(file), os.Symlink(file, file))) // Not even root can open a symlink loop.
	s := c.admin.Create("web", "small", c.image, "")
	s.Settles("ERROR")
	assert.Contains(t, s.Show().Text("fault/message"), "The API cannot read the image's file")
}

func TestTheBaseComesFromTheSourceIfTheImageIsGoneOrWrong(t *testing.T) {
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "images", c.image), []byte("ANY BYTES WILL DO"), 0o600))
	for _, host := range []string{"host2", "host3"} {
		assert.Contains(t, s.Does(MigrateTo(host), "VERIFY_RESIZE").Each("steps", "name"), "send_base")
		s.Does(Confirm, "ACTIVE")
		bases, _ := filepath.Glob(filepath.Join(c.dir, host, "bases", "*"))
		require.Len(t, bases, 1)
		content, err := os.ReadFile(bases[0])
		require.NoError(t, err)
		assert.Equal(t, "any bytes will do", string(content))
		c.forgetImage(c.image)
	}

	bases, _ := filepath.Glob(filepath.Join(c.dir, "host3", "bases", "*"))
	require.NoError(t, os.Remove(bases[0]))
	require.NoError(t, os.WriteFile(bases[0], []byte("some other content"), 0o600))
	s.Act(Migrate).Want(http.StatusAccepted)
	assert.Regexp(t, "check_source on host3: .* has SHA-256", s.Settles("ACTIVE").Text("failure"))
	c.isOnlyOn(s, "host3", true)
}

func TestTheOldCopyGoesOnlyWhenTheOtherIsKnownToWork(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")

	c.hosts["host1"].fail("Start", 1)
	s.Act(Revert).Want(http.StatusAccepted)
	assert.Contains(t, s.Settles("VERIFY_RESIZE").Text("failure"), "finish_revert_resize on host1")
	assert.Equal(t, []string{"host2", "1"}, []string{s.Host(), s.Show().Text("OS-EXT-STS:power_state")})

	overlays, _ := filepath.Glob(filepath.Join(c.dir, "host2", "instances", "*", "root.qcow2"))
	require.NoError(t, os.WriteFile(overlays[0], []byte("ruined"), 0o600))
	s.Act(Confirm).Want(http.StatusNoContent)
	assert.Contains(t, s.Settles("VERIFY_RESIZE").Text("failure"), "check_destination on host2")
	assert.Equal(t, "512 2048", c.usedRAM())

	s.Does(Revert, "ACTIVE")
	assert.Contains(t, s.Console(), "earlier_writes=2")
	c.isOnlyOn(s, "host1", true)
}

func TestAConfirmWaitsForItsSourceAndRetriesItsCleanUp(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	s.Does(Migrate, "VERIFY_RESIZE")
	c.stops["host1"]()
	c.setService("host1", `{"forced_down": true}`)
	s.Act(Revert).Refused(http.StatusConflict, "its former host, host1, is forced down")
	c.setService("host1", `{"forced_down": false}`)
	s.Act(Confirm).Want(http.StatusNoContent)
	Until(t, "the confirm says what it waits for", func() bool { return s.Latest().Has("steps/1/waiting") })
	assert.Contains(t, s.Latest().Text("steps/1/waiting"), "waiting for host1")
	assert.Equal(t, "0 512", c.usedRAM())
	s.Act(Revert).Refused(http.StatusConflict, "being confirmed")

	c.hosts["host1"].fail("Undefine", 2)
	c.startAgent("host1")
	s.Settles("ACTIVE")
	c.isOnlyOn(s, "host2", true)
}

func TestLayersThatCannotBeMergedLiveAreMergedAtTheNextStop(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	s.Does(Migrate, "VERIFY_RESIZE")
	c.hosts["host1"].fail("MergeLayers", 1)
	s.Does(Revert, "ACTIVE")
	assert.Equal(t, []string{"root.1.qcow2", "root.qcow2"}, c.files("host1"))
	s.Does(Stop, "SHUTOFF")
	c.isOnlyOn(s, "host1", false)
	s.Does(Start, "ACTIVE")
	assert.Contains(t, s.Console(), "earlier_writes=4")
}

func TestAGuestThatIgnoresThePowerButtonIsForcedOffAndTheRecordSaysSo(t *testing.T) {
	c := newCloud(t, 2)
	image, _ := c.admin.Upload(`{"disk_format": "raw", "os_shutdown_timeout": "1"}`, []byte("deaf"))
	s := c.admin.Boot("small", image)
	c.hosts["host1"].fail("PressPowerButton", 100)
	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "true", c.admin.Get("/ferry/v1/moves").Text("moves/0/forced_off"))
}

// stages are the points of a move at which its driver can be held.
var stages = []struct{ host, method string }{
	{"host1", "SnapshotDisks"}, {"host2", "Rebase"}, {"host1", "PressPowerButton"},
	{"host2", "Commit"}, {"host2", "Define"}, {"host2", "Start"},
}

func atEachStage(t *testing.T, test func(c *cloud, s Server, stage string, release func())) {
	for _, stage := range stages {
		t.Run(stage.method, func(t *testing.T) {
			c := newCloud(t, 2)
			s := c.admin.Boot("small", c.image)
			reached, release := c.hold(stage.host, stage.method)
			s.Act(ResizeTo("large")).Want(http.StatusAccepted)
			<-reached
			test(c, s, stage.method, release)
		})
	}
}

func TestDeleteWorksInTheMiddleOfAMove(t *testing.T) {
	atEachStage(t, func(c *cloud, s Server, _ string, release func()) {
		s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
		release()
		s.Ends()
		s.Get("servers/" + s.ID).Want(http.StatusNotFound)
		assert.Equal(c.t, "cancelled", migration(s).Text("status"))
		c.isOnlyOn(s, "", false)
	})
}

func TestCancelWorksUntilTheDestinationMayStartTheGuest(t *testing.T) {
	atEachStage(t, func(c *cloud, s Server, stage string, release func()) {
		reply := s.Post("/ferry/v1/moves/"+migration(s).Text("uuid")+"/cancel", "")
		release()
		if stage == "Define" || stage == "Start" {
			reply.Refused(http.StatusConflict, "Revert it instead")
			s.Settles("VERIFY_RESIZE")
			return
		}
		reply.Want(http.StatusAccepted)
		s.Settles("ACTIVE")
		assert.Equal(c.t, "cancelled", migration(s).Text("status"))
		c.isOnlyOn(s, "host1", true)
	})
}

func TestAMoveCarriesOnAfterItsConductorAndAgentsRestart(t *testing.T) {
	atEachStage(t, func(c *cloud, s Server, _ string, release func()) {
		c.stops["conductor"]()
		release()
		for _, name := range []string{"host1", "host2"} {
			c.stops[name]()
			c.startAgent(name)
		}
		c.startRole(serve.Conductor)
		s.Settles("VERIFY_RESIZE")
		assert.Contains(c.t, s.Console(), "earlier_writes=2")
		s.Does(Confirm, "ACTIVE")
		c.isOnlyOn(s, "host2", true)
	})
}

func TestDeleteOnAHostThatIsDownFreesTheHostWhenItReturns(t *testing.T) {
	c := newCloud(t, 1)
	s := c.admin.Boot("small", c.image)
	c.stops["host1"]()
	c.setService("host1", `{"forced_down": true}`)
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	Until(t, "the server is gone", func() bool { return s.Get("servers/"+s.ID).Status == http.StatusNotFound })
	assert.Equal(t, "512", c.usedRAM())
	c.startAgent("host1")
	s.Ends()
	c.isOnlyOn(s, "", false)
}

func TestAGuestThatStopsByItselfShowsAsShutOff(t *testing.T) {
	c := newCloud(t, 1)
	s := c.admin.Boot("small", c.image)
	require.NoError(t, c.hosts["host1"].driver.Hypervisor.Kill(t.Context(), s.ID))
	Until(t, "the server is SHUTOFF", func() bool { return s.Show().Text("status") == "SHUTOFF" })
	s.Does(Start, "ACTIVE")
}

func TestASecondMachineCannotTakeAHostsName(t *testing.T) {
	c := newCloud(t, 1)
	cfg := c.hosts["host1"].cfg
	require.ErrorContains(t, c.runAgent(t.Context(), cfg, c.hosts["host1"].driver, c.log), "another agent is using")
	cfg.Compute.StatePath = t.TempDir()
	driver, err := sim.New(cfg.Compute.StatePath)
	require.NoError(t, err)
	require.ErrorContains(t, c.runAgent(t.Context(), cfg, driver, c.log),
		"the name host1 belongs to an agent with another state directory")
}
