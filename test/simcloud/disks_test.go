package simcloud_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func (c *cloud) bases(host string) []string {
	paths, err := filepath.Glob(filepath.Join(c.dir, host, "bases", "*"))
	require.NoError(c.t, err)
	return paths
}

func TestMovesQueueForBothHostsAndOppositeOnesDoNotDeadlock(t *testing.T) {
	c := newCloud(t, 2, "resize.max_concurrent_moves=1")
	servers := make([]Server, 4)
	for i := range servers {
		servers[i] = c.admin.Boot("small", c.image)
	}
	require.Equal(t, "1024 1024", c.usedRAM())
	reached, release := c.hold(servers[0].Host(), "SnapshotDisks")
	servers[0].Act(Migrate).Want(http.StatusAccepted)
	<-reached
	for _, s := range servers[1:] {
		s.Act(Migrate).Want(http.StatusAccepted)
		Until(t, "it is queued", func() bool { return s.Latest().Has("steps/0/waiting") })
		assert.Equal(t, "queued: host1 has no free slot (resize.max_concurrent_moves is 1)",
			s.Latest().Text("steps/0/waiting"))
	}
	c.admin.Post("/ferry/v1/moves/"+migration(servers[2]).Text("uuid")+"/cancel", "").Want(http.StatusAccepted)
	servers[2].Settles("ACTIVE")
	release()

	var previous time.Time
	for _, s := range slices.Delete(servers, 2, 3) {
		var op client.Operation
		require.NoError(t, json.Unmarshal(s.Settles("VERIFY_RESIZE").Body, &op))
		assert.False(t, op.Steps[1].StartedAt.Before(previous), "one at a time, oldest first")
		previous = *op.FinishedAt
	}
}

func TestADryRunChangesNothing(t *testing.T) {
	c := newCloud(t, 2)
	owner := c.admin.NewTenant("owner", "member").Boot("small", c.image)
	s, path := owner.As(c.admin), "/ferry/v1/servers/"+owner.ID+"/moves/dry-run"
	state := func() string {
		return fmt.Sprint(string(s.Show().Body), string(s.Get("os-migrations").Body),
			string(s.Latest().Body), c.usedRAM(), c.files("host1"), c.files("host2"), c.bases("host2"))
	}
	before := state()

	plan := s.Post(path, `{"flavor_id": "large"}`).Want(http.StatusOK).Part("plan")
	overlays, _ := filepath.Glob(filepath.Join(c.dir, "host1", "instances", "*", "root.qcow2"))
	overlay, err := os.Stat(overlays[0])
	require.NoError(t, err)
	assert.Equal(t, []string{"host2", fmt.Sprint(overlay.Size())}, []string{plan.Text("destination"), plan.Text("bytes")})
	assert.NotEqual(t, "0", plan.Text("off_seconds"))
	assert.NotRegexp(t, "host[12]", string(owner.Post(path, `{"flavor_id": "large"}`).Want(http.StatusOK).Body))
	owner.Post(path, `{}`).Refused(http.StatusForbidden, "admin role")
	assert.Equal(t, before, state())
}

func TestNoForceUndoesTheMoveOfAGuestThatWillNotStop(t *testing.T) {
	c := newCloud(t, 2)
	image, _ := c.admin.Upload(`{"disk_format": "raw", "os_shutdown_timeout": "1"}`, []byte("deaf"))
	s := c.admin.Boot("small", image)
	c.hosts["host1"].fail("PressPowerButton", 100)
	s.Post("/ferry/v1/servers/"+s.ID+"/moves", `{"no_force": true}`).Want(http.StatusAccepted)
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "did not shut down within 1s")
	assert.Contains(t, s.Console(), "earlier_writes=0", "it never stopped")
	c.isOnlyOn(s, "host1", true)
}

func TestABaseIsKeptForARevertAndEvictedAfterTheConfirm(t *testing.T) {
	c := newCloud(t, 2, "compute.unused_base_age=1ms")
	s := c.admin.Boot("small", c.image)
	s.Does(Migrate, "VERIFY_RESIZE")
	unused := filepath.Join(c.dir, "host1", "bases", strings.Repeat("0", 64)+".img")
	require.NoError(t, os.WriteFile(unused, nil, 0o600))
	Until(t, "host1 has evicted", func() bool { return !slices.Contains(c.bases("host1"), unused) })
	assert.Len(t, c.bases("host1"), 1)

	s.Does(Confirm, "ACTIVE")
	Until(t, "the base is evicted", func() bool { return len(c.bases("host1")) == 0 })
	assert.Len(t, c.bases("host2"), 1)
}

func TestAMoveWorksAgainAfterOneWhoseCleanUpFailed(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	c.hosts["host2"].fail("Start", 1)
	c.hosts["host2"].fail("Undefine", 2)
	c.hosts["host1"].fail("MergeLayers", 2)
	s.Act(ResizeTo("large")).Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	assert.Len(t, c.files("host1"), 2, "the failed merge has left a layer")

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	assert.Contains(t, s.Console(), "earlier_writes=4")
	c.recovers(t)
	c.isOnlyOn(s, "host2", true)
}

func TestACopyThatKeepsAdvancingOutlastsEveryTimeout(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 2, "transfer.bandwidth=64KiB/s", "transfer.stall_timeout=5s",
		"conductor.service_down_time=5s", "bus.rpc_response_timeout=5s")
	noise := make([]byte, 512<<10)
	_, _ = rand.Read(noise)
	image := c.admin.NewImage("raw", noise)
	s := c.admin.Boot("small", image)
	c.forgetImage(image)
	began := time.Now()
	assert.Contains(t, s.Does(Migrate, "VERIFY_RESIZE").Each("steps", "bytes_done"), fmt.Sprint(len(noise)))
	assert.Greater(t, time.Since(began), 7*time.Second, "the cap held it back")
}
