package simcloud_test

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/doctor"
	"github.com/ferry/ferry/internal/fault"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/sim"
)

func TestAStandbyStaysWhileTheGuestsHostCannotSend(t *testing.T) {
	c := newCloud(t, 3, fastRounds, "log.level=error")
	s := c.protectedOn("host2", "")
	first := c.standbyRow(s).Copy
	for kind, cause := range map[fault.Kind]string{
		fault.Refused: "not enough free disk space", fault.Unavailable: "libvirt does not answer",
	} {
		c.hosts["host1"].hooks.Store("CreateLayer", func() error { return fault.New(kind, "%s", cause) })
		c.write(s, "host1", cause)
		c.awaitStandbyProblem(s, cause)
		postProtect(s, "host3").Refused(http.StatusConflict, "could not fill another standby")
		Until(t, "the standby's host is not blamed", func() bool { return c.standbyRow(s).TroubledSince == 0 })
		assert.Equal(t, first, c.standbyRow(s).Copy)
	}
	c.hosts["host1"].hooks.Delete("CreateLayer")
	c.replicates(s)

	c.addOldHost("old")
	s.Does(MigrateTo("old"), "VERIFY_RESIZE")
	c.stops["old"]() // Only its report is that of an earlier release.
	Until(t, "the status says why nothing is sent", func() bool {
		require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
			return tx.Exec("UPDATE standbys SET sender = ''").Error
		}))
		return strings.Contains(problemOf(c.standbyOf(s)), "The agent of old is too old")
	})
	c.startAgent("old")
}

// A standby's host dies as it starts the guest, so that the new copy is quarantined on the standby's layers.
func TestAStandbyUnderAQuarantinedDiskSaysSoAndLeavesItAlone(t *testing.T) {
	c := newCloud(t, 2, fastRounds, "log.level=error")
	s := c.protectedOn("host2", "")
	c.loseHost("host1")
	starting := make(chan struct{})
	tried := sync.OnceFunc(func() { close(starting) })
	c.hosts["host2"].hooks.Store("Start", func() error {
		tried()
		return fault.New(fault.Unavailable, "libvirt does not answer")
	})
	evacuate(s, false).Want(http.StatusAccepted)
	<-starting
	c.loseHost("host2")
	Until(t, "the evacuation is undone", func() bool { return c.serverRow(s).OperationID == 0 })
	c.hosts["host2"].hooks.Delete("Start")
	c.reviveHost("host2")
	c.reviveHost("host1")
	c.awaitStandbyProblem(s, "a quarantined disk lies on the standby's layers")

	quarantined := c.standbyTop(s)
	c.loseHost("host1")
	evacuate(s, false).Want(http.StatusAccepted)
	Until(t, "it is evacuated", func() bool { return c.serverRow(s).OperationID == 0 })
	c.write(s, "host2", "later")
	texts, err := sim.Written(quarantined)
	require.NoError(t, err)
	assert.NotContains(t, texts, "later")
	c.reviveHost("host1")
	c.waitUntilIdle()
	c.runDoctor(JSONf(`{"discard": %s}`, s.ID))
	c.waitUntilIdle()
	assert.Contains(t, c.writesOf(s), "later")
	s.Does(Stop, "SHUTOFF") // This merges the layers.
	c.recovers(t)
}

// The standby's host dies before it can report that it has started the guest. The old host then comes back.
func TestWritesOnAStandbyWhoseHostDiedTooAreQuarantined(t *testing.T) {
	c := newCloud(t, 2, fastRounds, "log.level=error")
	s := c.protectedOn("host2", "")
	c.loseHost("host1")
	started := make(chan struct{})
	noteStart := sync.OnceFunc(func() { close(started) })
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		if bytes.Contains(body, []byte(`"promoted"`)) {
			noteStart()
		} else {
			deliver()
		}
	}))
	evacuate(s, false).Want(http.StatusAccepted)
	<-started
	c.write(s, "host2", "in between")
	c.loseHost("host2")
	Until(t, "the evacuation is undone", func() bool { return c.serverRow(s).OperationID == 0 })
	c.link.intercept.Store(nil)
	c.reviveHost("host2")
	time.Sleep(time.Second) // The invariants take a start that comes sooner for a part of the undo.
	c.reviveHost("host1")
	Until(t, "the guest runs on its old host", func() bool { return c.runsOn(s, "host1") })
	c.recovers(t)
	assert.NotContains(t, c.writesOf(s), "in between")
	assert.Contains(t, c.writesLeftOn(s, "host2"), "in between")
}

// The backup has a guest on a host that it has since left, and that has been switched off.
func TestARestoredDatabaseStartsNoStandbyOfAGuestThatHasMoved(t *testing.T) {
	t.Parallel()
	r := newRack(t, 4, "failover.enabled=true")
	s := r.protectedOn("host2", "")
	r.admin.Post("/ferry/v1/hosts/host4/fences", `{}`).Want(http.StatusAccepted)
	Until(t, "host4 is fenced", func() bool { return r.hostRow("host4").FenceID != 0 })
	backup := services.Dump(t, r.backends.DB, true)
	r.bringAllUp()
	s.Does(MigrateLiveTo("host3"), "ACTIVE")
	r.awaitRound(s)
	r.stopControllers()
	r.machines["host1"].cutPower()
	services.Restore(t, r.backends.DB, backup)
	_, err := doctor.AfterRestore(t.Context(), r.backends.DB, true)
	require.NoError(t, err)
	assert.False(t, r.hostRow("host4").ForcedDown, "it has been turned on since")
	r.start(0)
	assert.Contains(t, r.isHeld("host1", "disarmed"), "restored from a backup")
	assert.False(t, r.runsOn(s, "host2"))
	r.bringAllUp()
	Until(t, "the doctor agrees", func() bool { return r.runDoctor(`{"repair": true}`).Text("agrees") == "true" })
	assert.Equal(t, "host3", s.Host())
	r.awaitRound(s)
}
