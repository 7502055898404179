package simcloud_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const asksForLive = `, "metadata": {"ferry:live_resize": "True"}`

const mayStay = "resize.same_host=allow"

func behaves(how string) string { return JSONf(`, "metadata": {"sim_hotplug": %s}`, how) }

// hasSize checks the size of the running guest, and the sizes that it booted with.
func (c *cloud) hasSize(s Server, vcpus, ramMiB int64, booted string) {
	c.t.Helper()
	size, err := c.hosts[s.Host()].plain.Hypervisor.ReadSize(c.t.Context(), s.ID)
	require.NoError(c.t, err)
	assert.Equal(c.t, []int64{vcpus, ramMiB}, []int64{size.Has.VCPUs, size.Has.RAMMiB})
	assert.Contains(c.t, s.Console(), booted)
	c.recovers(c.t)
}

const bootedSmall, bootedLarge = "cpus=1\nram_mib=512\ndisk_mib=1024\n", "cpus=2\nram_mib=2048\ndisk_mib=20480\n"

func TestALiveResizeIsRevertedAndConfirmedWithoutARestart(t *testing.T) {
	c := newCloud(t, 2, mayStay)
	owner := c.admin.NewTenant("owner", "member")
	s := owner.Boot("small", c.image)
	seen, home := s.As(c.admin), s.As(c.admin).Host()
	plan := s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", `{"flavor_id": "large"}`).Want(http.StatusOK)
	assert.Equal(t, "A live resize was not asked for.", plan.Text("plan/resize/why_cold"))

	s.Succeeds(s.ResizeLive("large", ""), "VERIFY_RESIZE")
	c.hasSize(seen, 2, 2048, bootedSmall)
	assert.JSONEq(t, `{"live": true, "vcpus": 2, "ram_mib": 2048, "online": false, "disk_grows": true,
		"grow_filesystem": false, "restarted": false}`, string(s.Move().Part("resize").Body))
	assert.Equal(t, "true", s.Decide("revert/dry-run", "").Want(http.StatusOK).Text("plan/keeps_writes"))
	s.Does(Revert, "ACTIVE")
	c.hasSize(seen, 1, 512, bootedSmall)

	s.Succeeds(s.ResizeLive("large", ""), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	c.hasSize(seen, 2, 2048, bootedSmall)
	assert.Equal(t, home, seen.Host())
	seen.Does(MigrateLive, "ACTIVE")
	c.hasSize(seen, 2, 2048, bootedSmall)
	s.Does(HardReboot, "ACTIVE")
	c.hasSize(seen, 2, 2048, bootedLarge)
}

func TestAGuestWhoseHostHasNoRoomMigratesAndThenGrows(t *testing.T) {
	c := newCloud(t, 1, mayStay)
	c.addHost("tight", "compute.memory_mb=1536")
	s := c.bootOn("tight", "small", asksForLive)
	tag(s, "no-live-migration")
	s.ResizeLive("large", "").Refused(http.StatusBadRequest, "It cannot migrate live to another, since it has the tag")
	plan := s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", `{"flavor_id": "large"}`)
	assert.Equal(t, 1, strings.Count(plan.Text("plan/resize/why_cold"), "It cannot migrate live"), "%s", plan.Body)
	s.Do(http.MethodDelete, "servers/"+s.ID+"/tags", "").Want(http.StatusNoContent)

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	c.hasSize(s, 2, 2048, bootedSmall)
	c.isOnlyOn(s, "host1", true)
	s.Does(Revert, "ACTIVE")
	c.hasSize(s, 1, 512, bootedSmall)
	assert.Equal(t, "host1", s.Host())
}

func TestAResizeThatCannotBeLiveIsRefusedOrElseCold(t *testing.T) {
	c := newCloud(t, 2, mayStay, "resize.allow_downsize=true")
	for name, sizes := range map[string]string{
		"wide": `"vcpus": 5, "ram": 512`, "deep": `"vcpus": 1, "ram": 4096`, "odd": `"vcpus": 1, "ram": 513`,
		"swapping": `"vcpus": 1, "ram": 512, "swap": 64`, "shallow": `"vcpus": 1, "ram": 256`,
	} {
		c.admin.NewFlavor(name, sizes+`, "disk": 1`)
	}
	s := c.bootOn("host1", "small", asksForLive)
	for flavor, why := range map[string]string{
		"wide": "headroom for vCPUs ends at 4", "deep": "headroom for memory ends at 2048 MiB", "odd": "steps of 2 MiB",
		"swapping": "changes the size of its swap", "shallow": "started with 512 MiB",
	} {
		s.ResizeLive(flavor, "").Refused(http.StatusConflict, why)
	}
	s.ResizeLive("large", `, "grow_filesystem": true`).Refused(http.StatusConflict, "guest agent")
	s.Post("/ferry/v1/servers/"+s.ID+"/moves", `{"flavor_id": "large", "grow_filesystem": true}`).
		Refused(http.StatusBadRequest, "is for a live resize")
	c.bootOn("host1", "small", behaves("no_driver")).ResizeLive("large", "").Refused(http.StatusConflict, "virtio_mem")
	c.bootOn("host1", "small", `, "metadata": {"ferry:live_resize": "maybe"}`).Act(ResizeTo("large")).
		Refused(http.StatusBadRequest, "neither true nor false")
	fixed, _ := c.admin.Upload(`{"name": "fixed", "disk_format": "raw", "ferry_headroom": "false"}`, []byte("bytes"))
	c.admin.Boot("small", fixed).ResizeLive("large", "").Refused(http.StatusConflict, "ferry_headroom=false")

	s.Does(ResizeTo("wide"), "VERIFY_RESIZE")
	assert.Contains(t, s.Move().Text("resize/why_cold"), "headroom for vCPUs ends at 4")
	c.hasSize(s, 5, 512, "cpus=5")
}

func TestAGuestThatDoesNotTakeItsMemoryKeepsItsOldSize(t *testing.T) {
	c := newCloud(t, 1, mayStay, "live_resize.timeout=100ms")
	s := c.bootOn("host1", "small", behaves("deaf"))
	s.ResizeLive("large", "").Want(http.StatusAccepted)
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "has 1 vCPU and 512 MiB of memory in place of 2 vCPUs")
	c.hasSize(s, 1, 512, bootedSmall)
	s.Does(HardReboot, "ACTIVE")
	c.hasSize(s, 1, 512, bootedSmall)
}

func TestAGuestThatGivesNothingBackIsRestartedOnlyOnRequest(t *testing.T) {
	c := newCloud(t, 1, mayStay, "live_resize.timeout=100ms", "resize.allow_downsize=true")
	c.admin.NewFlavor("narrow", `"vcpus": 1, "ram": 2048, "disk": 20`)
	s := c.bootOn("host1", "small", behaves("greedy"))
	s.Succeeds(s.ResizeLive("large", ""), "VERIFY_RESIZE")
	s.Act(Revert).Want(http.StatusAccepted)
	assert.Contains(t, s.Settles("VERIFY_RESIZE").Text("failure"), "revert --restart")
	c.hasSize(s, 2, 2048, bootedSmall)
	s.Succeeds(s.Decide("revert", `{"restart": true}`), "ACTIVE")
	c.hasSize(s, 1, 512, bootedSmall+"earlier_writes=2")

	s = c.bootOn("host1", "large", behaves("greedy"))
	s.Succeeds(s.ResizeLive("narrow", ""), "VERIFY_RESIZE")
	assert.Equal(t, "2", s.Move().Text("resize/vcpus"))
	s.Act(Confirm).Want(http.StatusNoContent)
	assert.Contains(t, s.Settles("VERIFY_RESIZE").Text("failure"), "confirm --restart")
	c.hasSize(s, 2, 2048, bootedLarge)
	s.Succeeds(s.Decide("confirm", `{"restart": true}`), "ACTIVE")
	c.hasSize(s, 1, 2048, "cpus=1")
}

// The guest gives its vCPU back only after the first revert has given up, and while the second waits.
func TestASlowUnplugIsAwaitedAndNothingIsPluggedMeanwhile(t *testing.T) {
	c := newCloud(t, 1, mayStay, "live_resize.timeout=100ms")
	s, host := c.admin.Boot("small", c.image), c.hosts["host1"]
	s.Succeeds(s.ResizeLive("large", ""), "VERIFY_RESIZE")
	var requests atomic.Int64
	asked, removed := make(chan struct{}), make(chan struct{})
	host.around.Store(new(func(method string, real func() error) error {
		if method != "RequestVCPUs" {
			return real()
		} else if requests.Add(1) == 1 {
			return nil
		}
		host.around.Store(nil)
		close(asked)
		<-removed
		return real()
	}))
	s.Act(Revert).Want(http.StatusAccepted)
	assert.Equal(t, "undone", s.Settles("VERIFY_RESIZE").Text("state"))
	c.hasSize(s, 2, 2048, bootedSmall)

	s.Act(Revert).Want(http.StatusAccepted)
	<-asked
	s.ResizeLive("large", "").Refused(http.StatusConflict, "resize_reverting")
	s.Act(Confirm).Refused(http.StatusConflict, "resize_reverting")
	s.Act(Revert).Refused(http.StatusConflict, "resize_reverting")
	require.NoError(t, host.plain.Hypervisor.RequestVCPUs(t.Context(), s.ID, 1))
	close(removed)
	assert.Equal(t, "done", s.Settles("ACTIVE").Text("state"))
	c.hasSize(s, 1, 512, bootedSmall+"earlier_writes=0")
}

func TestAnEvacuationBeforeTheConfirmGrowsTheDisk(t *testing.T) {
	c := newCloud(t, 2, mayStay)
	c.share()
	s := c.bootOn("host1", "small", "")
	s.Succeeds(s.ResizeLive("large", ""), "VERIFY_RESIZE")
	c.loseHost("host1")
	s.Succeeds(evacuate(s, false), "ACTIVE")
	c.reviveHost("host1")
	c.hasSize(s, 2, 2048, bootedLarge)
}

const keepWrites = `{"keep_writes": true}`

func TestARevertCanKeepTheWritesAndIsChargedForTheGrownDisk(t *testing.T) {
	for _, layout := range []string{"apart", "in place", "shared"} {
		t.Run(layout, func(t *testing.T) {
			c := newCloud(t, 2, "resize.same_host="+map[bool]string{true: "prefer", false: "never"}[layout == "in place"])
			if layout == "shared" {
				c.share()
			}
			c.admin.NewFlavor("two disks", `"vcpus": 2, "ram": 2048, "disk": 20, "OS-FLV-EXT-DATA:ephemeral": 1`)
			s := c.bootOn("host1", "small", "")
			s.Does(ResizeTo("two disks"), "VERIFY_RESIZE")
			s.Succeeds(s.Decide("revert", keepWrites), "ACTIVE")
			c.hasSize(s, 1, 512, "cpus=1\nram_mib=512\ndisk_mib=20480\nearlier_writes=4")
			assert.Equal(t, "host1", s.Host())
			flavor := s.Show().Part("flavor")
			assert.Equal(t, []string{"small", "20", "1", "reverted"},
				[]string{flavor.Text("original_name"), flavor.Text("disk"), flavor.Text("ephemeral"), s.Move().Text("status")})
		})
	}
}

func TestARevertThatKeepsTheWritesNeedsRoomForTheGrownDisk(t *testing.T) {
	c := newCloud(t, 1)
	c.addHost("tight", "compute.disk_gb=10")
	s := c.bootOn("tight", "small", "")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	s.Decide("revert", keepWrites).Refused(http.StatusBadRequest, "No valid host")
	s.Does(Revert, "ACTIVE")
}
