package simcloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db/ledger"
	domain "github.com/ferry/ferry/internal/cloud"
	. "github.com/ferry/ferry/test/apitest"
)

// withUnmergedLayers returns a running server on host1 for which the doctor has a merge to make.
func (c *cloud) withUnmergedLayers() Server {
	s := c.admin.Boot("small", c.image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	c.hosts["host1"].fail("MergeLayers", 1)
	s.Does(Confirm, "ACTIVE")
	require.Len(c.t, c.files("host1"), 2)
	return s
}

func TestAnOwnerCanRebootButNotResizeWhileTheDoctorMerges(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=prefer")
	s := c.withUnmergedLayers()
	reached, release := c.hold("host1", "MergeLayers")
	c.runDoctor(`{"repair": true}`)
	<-reached

	s.Act(ResizeTo("huge")).Refused(http.StatusConflict, "repair")
	s.Act(`{"reboot": {"type": "HARD"}}`).Want(http.StatusAccepted)
	release()
	c.waitUntilIdle()
	c.isOnlyOn(s, "host1", true)
	assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
}

func TestADeleteEndsBackgroundWork(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=prefer")
	s := c.withUnmergedLayers()
	reached, release := c.hold("host1", "MergeLayers")
	c.runDoctor(`{"repair": true}`)
	<-reached

	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	release()
	c.waitUntilIdle()
	c.isOnlyOn(s, "", false)
	c.recovers(t)
}

func TestAClaimForAnotherPurposeTakesRoomAndOutlastsTheDoctor(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		s := c.bootOn("host1", "small", "")
		standby := ledger.Claim{ServerID: s.ID, Host: "host2", Purpose: "other", Holds: domain.Resources{DiskGiB: 190}}
		require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error { return ledger.Set(tx, standby) }))
		diskUsed := func() string { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/disk_gib/used") }

		assert.Equal(t, "[]", c.runDoctor(`{"repair": true}`).Text("findings"))
		assert.Equal(t, "190", diskUsed())
		s.Act(ResizeTo("large")).Want(http.StatusBadRequest)

		s.Does(Migrate, "VERIFY_RESIZE")
		assert.Equal(t, "191", diskUsed())
		s.Does(Revert, "ACTIVE")
		assert.Equal(t, "190", diskUsed())
		s.Delete()
		c.waitUntilIdle()
		assert.Equal(t, "0", diskUsed())
	})
}
