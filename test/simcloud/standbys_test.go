package simcloud_test

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

func TestAnOwnerProtectsAServer(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database, fastRounds)
		owner, stranger := c.admin.NewTenant("owner", "member"), c.admin.NewTenant("stranger", "member")
		s := owner.Boot("small", c.image)
		assert.Equal(t, "unprotected", showStandby(s).Text("state"))
		postProtect(s, "").Refused(http.StatusBadRequest, "No valid host was found. 1 host: is the server's current host")
		assert.Equal(t, "unprotected", showStandby(s).Text("state"))
		verifyStandby(s).Refused(http.StatusConflict, "has no whole standby")

		c.addHost("host2")
		postProtect(s, "host2").Want(http.StatusForbidden)
		postProtect(s.As(c.admin), "host1").Refused(http.StatusBadRequest, "its standby needs another host")
		postProtect(s.As(c.admin), "nowhere").Refused(http.StatusBadRequest, "could not be found")
		for _, reply := range []Reply{
			postProtect(s.As(stranger), ""), unprotect(s.As(stranger)), verifyStandby(s.As(stranger)),
			stranger.Get("/ferry/v1/servers/" + s.ID + "/standby"),
		} {
			reply.Want(http.StatusNotFound)
		}
		s.Act(`{"lock": null}`).Want(http.StatusAccepted)
		postProtect(s, "").Refused(http.StatusConflict, "is locked")
		s.Act(`{"unlock": null}`).Want(http.StatusAccepted)

		assert.Equal(t, "host2", c.protect(s, "").Text("host"))
		assert.Equal(t, "protect", s.Latest().Text("action"))
		assert.False(t, showStandby(s).Has("host"))
		assert.True(t, showStandby(s).Has("instant"))
		assert.Equal(t, "512 512", c.usedRAM())
		first := c.standbyRow(s).Copy
		c.protect(s, "")
		assert.Equal(t, first, c.standbyRow(s).Copy)
		for range 3 {
			c.replicates(s)
			assert.Equal(t, "[]", c.runDoctor(`{"repair": true}`).Text("findings"))
		}
		s.Succeeds(verifyStandby(s), "ACTIVE")
		assert.NotEqual(t, "0", showStandby(s).Text("verification/bytes_compared"))
		assert.Equal(t, "0", showStandby(s).Text("verification/bytes_repaired"))
		Until(t, "a verification finds a block that was damaged", func() bool {
			// A merge may replace the layer meanwhile.
			disk, err := c.hosts["host2"].plain.Disks.WriteDisk(t.Context(), virt.File{Path: c.standbyTop(s)})
			if err == nil {
				_, err = disk.WriteAt([]byte("rot"), 0)
				err = cmp.Or(err, disk.Close())
			}
			verifyStandby(s).Want(http.StatusAccepted)
			return s.Ends().Has("failure") && err == nil
		})
		assert.Contains(t, s.Latest().Text("failure"), "differed from the guest's disks, and has been sent again")
		assert.NotEqual(t, "0", showStandby(s).Text("verification/bytes_repaired"))
		s.Succeeds(verifyStandby(s), "ACTIVE")

		// The quota counts a protection that a flavor asks for too.
		c.admin.NewFlavor("safe", `"vcpus": 1, "ram": 1024, "disk": 1`)
		specs := func(value string) Reply {
			return c.admin.Post("flavors/safe/os-extra_specs", JSONf(`{"extra_specs": {"ferry:protect": %s}}`, value))
		}
		create := func() Reply {
			return owner.Post("servers",
				JSONf(`{"server": {"name": "s", "flavorRef": "safe", "imageRef": %s, "networks": "none"}}`, c.image))
		}
		specs("perhaps")
		create().Refused(http.StatusBadRequest, "ferry:protect")
		specs("true").Want(http.StatusOK)
		quota := "/ferry/v1/quotas/" + owner.ProjectID
		c.admin.Do(http.MethodPut, quota, `{"limits": {"protected_servers": 1}}`).Want(http.StatusNoContent)
		other := owner.Boot("small", c.image)
		const exceeded = "Quota exceeded for protected_servers"
		postProtect(other, "").Refused(http.StatusForbidden, exceeded)
		other.Act(ResizeTo("safe")).Refused(http.StatusForbidden, exceeded)
		create().Refused(http.StatusForbidden, exceeded)

		unprotect(s).Want(http.StatusAccepted)
		assert.Equal(t, "unprotected", showStandby(s).Text("state"))
		other.Does(ResizeTo("safe"), "VERIFY_RESIZE")
		other.Does(Confirm, "ACTIVE")
		c.awaitStandby(other, "")
		other.Delete()
		born := owner.Boot("safe", c.image)
		c.awaitStandby(born, "")
		born.Delete()
		c.recovers(t)
		c.isOnlyOn(s, "host1", true)
	})
}

func TestAStandbyFollowsEverythingThatIsDoneToItsServer(t *testing.T) {
	c := newCloud(t, 2, fastRounds, "resize.same_host=allow", "conductor.shelved_offload_time=0s")
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")
	first := c.standbyRow(s)
	kept := c.replicates(s)
	s.Succeeds(s.Snapshot("a"), "ACTIVE")
	dropped := c.replicates(s)
	c.recovers(t)
	s.Succeeds(s.RollBack("a", `{"discard": true}`), "ACTIVE")
	c.replicates(s)
	Until(t, "the standby has gone back too", func() bool {
		hasKept, _ := c.standbyHas(s, kept)
		hasDropped, readable := c.standbyHas(s, dropped)
		return hasKept && readable && !hasDropped
	})
	s.Succeeds(s.DeleteSnapshot("a"), "ACTIVE")
	backUp(s, "available")

	// A protected server that may stay does, and its standby's claim follows.
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "host1", s.Host())
	Until(t, "the claim has grown", func() bool { return c.usedRAM() == "2048 2048" })
	c.replicates(s)
	s.Does(Revert, "ACTIVE")
	Until(t, "the claim has shrunk", func() bool { return c.usedRAM() == "512 512" })
	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	s.Does(RebuildFrom(c.image, ""), "ACTIVE")
	c.replicates(s)
	assert.Equal(t, first.Copy, c.standbyRow(s).Copy)

	s.Does(RebuildFrom(c.admin.NewImage("raw", []byte("other bytes")), ""), "ACTIVE")
	c.awaitStandby(s, "host2")
	assert.NotEqual(t, first.Copy, c.standbyRow(s).Copy)
	c.replicates(s)

	s.Succeeds(s.Act(Shelve), "SHELVED_OFFLOADED")
	c.recovers(t)
	assert.Equal(t, "0 0", c.usedRAM())
	assert.Contains(t, c.standbyOf(s).Text("problem"), "until the server is unshelved")
	s.Does(Unshelve, "ACTIVE")
	c.awaitStandby(s, "")
	c.replicates(s)
	s.Delete()
	c.recovers(t)
	c.isOnlyOn(s, "", false)
}

func TestALostStandbyIsRebuiltButTheLastCopyIsKept(t *testing.T) {
	c := newCloud(t, 2, fastRounds, "replication.rebuild_after=1h", "replication.lag_warning=1s",
		"conductor.service_down_time=1h")
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")
	first := c.standbyRow(s).Copy
	standbyFindings := func() (details string) {
		findings := c.runDoctor(`{"repair": true}`)
		for i, kind := range findings.Each("findings", "kind") {
			if kind == "standby" {
				details += findings.Text(fmt.Sprint("findings/", i, "/detail")) + "\n"
			}
		}
		return details
	}

	// A reboot of its host costs nothing, and the lag shows meanwhile.
	c.addHost("host3")
	c.powerOff("host2")
	c.expireHeartbeat("host2")
	assert.Equal(t, "The standby's host, host2, is down.", c.standbyOf(s).Text("problem"))
	Until(t, "the doctor reports the lag", func() bool { return strings.Contains(standbyFindings(), "behind") })
	Until(t, "the grace has begun", func() bool { return c.standbyRow(s).TroubledSince != 0 })
	service := "os-services/" + c.admin.Get("os-services?host=host2").Text("services/0/id")
	c.admin.Do(http.MethodDelete, service, "").Refused(http.StatusConflict, "keeps 1 standby")
	c.startAgent("host2")
	c.replicates(s)
	assert.Equal(t, first, c.standbyRow(s).Copy)
	Until(t, "the grace has ended", func() bool { return c.standbyRow(s).TroubledSince == 0 })

	// While the guest's host is silent the standby stays, even before that host counts as down.
	c.stops["host1"]()
	c.loseHost("host2")
	c.awaitStandbyProblem(s, "does not answer, so its standby stays as it is")
	postProtect(s, "host3").Refused(http.StatusConflict, "does not answer")
	c.expireHeartbeat("host1")
	lag := func() float64 {
		seconds, err := strconv.ParseFloat(c.standbyOf(s).Text("lag_seconds"), 64)
		require.NoError(t, err)
		return seconds
	}
	before := lag()
	Until(t, "the lag has grown over a sweep", func() bool { return lag() > before+1.5 })
	assert.Equal(t, first, c.standbyRow(s).Copy)
	c.startAgent("host1")
	c.awaitStandby(s, "host3")

	// With no other host it stays too, and says why. Once the grace is over, it goes to the first that has room.
	c.powerOff("host3")
	c.expireHeartbeat("host3")
	Until(t, "the grace is over", func() bool {
		require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
			return tx.Exec("UPDATE standbys SET troubled_since = 1").Error
		}))
		return strings.Contains(problemOf(c.standbyOf(s)), "is on a host that is down, and cannot be replaced")
	})
	c.reviveHost("host2")
	c.awaitStandby(s, "host2")
	c.replicates(s)
	c.startAgent("host3")
	c.recovers(t)
	assert.Empty(t, c.files("host3"))

	// A standby that the database has forgotten is deleted only on request.
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return cmp.Or(standbydb.Unprotect(tx, s.ID), tx.Exec("DELETE FROM standbys").Error)
	}))
	Until(t, "the doctor finds it", func() bool {
		return strings.Contains(standbyFindings(), "which the database does not know of")
	})
	c.waitUntilIdle()
	assert.NotEmpty(t, c.files("host2"))
	Until(t, "it is discarded", func() bool {
		return c.admin.Status(http.MethodPost, "/ferry/v1/doctor", JSONf(`{"discard": %s}`, s.ID)) == http.StatusOK
	})
	c.recovers(t)
	c.isOnlyOn(s, "host1", true)
}

func TestAHostThatRefusesAStandbyIsPassedOver(t *testing.T) {
	c := newCloud(t, 2, fastRounds, "replication.rebuild_after=0s", "log.level=error")
	s := c.bootOn("host1", "small", "")
	c.hosts["host2"].fail("CreateLayer", math.MaxInt64)
	api, err := client.Login(t.Context(), client.Credentials{
		AuthURL: c.admin.URL + "/identity", Username: "admin", Password: "pw", ProjectID: c.admin.ProjectID,
	})
	require.NoError(t, err)
	_, err = api.Protect(t.Context(), s.ID, client.ProtectOptions{})
	require.NoError(t, err)
	status, err := api.WaitForStandby(t.Context(), s.ID, nil)
	require.ErrorContains(t, err, "and cannot be replaced. No valid host was found.")
	assert.Equal(t, "failed", status.State)
	assert.Contains(t, c.runDoctor(`{}`).Text("findings"), "is to be protected, but has no whole standby")
	c.addHost("host3")
	c.awaitStandby(s, "host3")
	c.recovers(t)
}

func TestADamagedStandbyIsMadeAgain(t *testing.T) {
	c := newCloud(t, 2, fastRounds)
	s := c.bootOn("host1", "small", "")
	s.Succeeds(s.Snapshot("a"), "ACTIVE")
	c.protect(s, "host2")
	text := c.replicates(s)

	c.stops["host2"]()
	dir, _ := c.standbyCopy(s)
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.Remove(filepath.Join(c.dir, "host2", "journal", s.ID+".json")))
	c.startAgent("host2")
	c.replicates(s)
	has, _ := c.standbyHas(s, text)
	assert.True(t, has)
	c.awaitStandby(s, "host2")

	// Nothing but a new standby mends a snapshot.
	first := c.standbyRow(s).Copy
	dir, own := c.standbyCopy(s)
	layer := filepath.Join(dir, own.Snapshots[s.Snapshots().Text("snapshots/0/id")][vm.RootDisk])
	disk, err := c.hosts["host2"].plain.Disks.WriteDisk(t.Context(), virt.File{Path: layer})
	require.NoError(t, err)
	_, err = disk.WriteAt([]byte("rot"), 0)
	require.NoError(t, cmp.Or(err, disk.Close()))
	verifyStandby(s).Want(http.StatusAccepted)
	assert.Contains(t, s.Ends().Text("failure"), "differs in 1 snapshot")
	Until(t, "it is replaced", func() bool { return c.standbyRow(s).Copy != first })
	assert.False(t, c.awaitStandby(s, "host2").Has("verification"))
	s.Succeeds(verifyStandby(s), "ACTIVE")
	c.recovers(t)
}

func TestAGroupsRuleHoldsAfterAnyOneHostFails(t *testing.T) {
	c := newCloud(t, 3, fastRounds)
	c.startConductor("another conductor", &interceptor{})
	member := func(hint, host string) Server {
		s := c.createWithHints(c.admin, JSONf(`, "host": %s`, host), hint)
		s.Settles("ACTIVE")
		return s
	}
	_, apart := newGroup(c.admin, `"policy": "anti-affinity"`)
	a, b := member(apart, "host1"), member(apart, "host2")
	postProtect(a, "host2").Refused(http.StatusBadRequest, "more than its share of the anti-affinity group")
	assert.Equal(t, "host3", c.protect(a, "").Text("host"))
	assert.Equal(t, "host3", c.protect(b, "").Text("host"))
	assert.Contains(t, failure(c.createWithHints(c.admin, "", apart)), "for members whose standbys it has")

	// A member may move to its standby, and the other's then makes way.
	a.Does(MigrateLive, "ACTIVE")
	assert.Equal(t, "host3", a.Host())
	c.awaitStandby(a, "host1")
	c.awaitStandby(b, "host1")

	_, together := newGroup(c.admin, `"policy": "affinity"`)
	x, y := member(together, "host1"), member(together, "host1")
	c.protect(x, "host3")
	postProtect(y, "host2").Refused(http.StatusBadRequest, "does not have the affinity group's other standbys")
	assert.Equal(t, "host3", c.protect(y, "").Text("host"))
	c.loseHost("host3")
	c.awaitStandby(x, "host2")
	c.awaitStandby(y, "host2")
}

func TestAReportOnStandbysIsChecked(t *testing.T) {
	c := newCloud(t, 3, "replication.interval=1h")
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")
	node, err := rpc.NewNode(t.Context(), c.backends.Transport, time.Minute, c.log)
	require.NoError(t, err)
	defer node.Close()
	send := func(host string, status wire.ReplicationStatus) (wire.StandbyPlan, error) {
		status.StandbyRef = new(c.standbyRow(s)).Ref()
		return rpc.Call(t.Context(), node, wire.ConductorQueue, wire.SyncStandbys, wire.StandbyReport{
			Host: host, Address: "127.0.0.1:1", Fingerprint: "f",
			Sending: []wire.ReplicationStatus{status}, Dropped: []wire.StandbyRef{status.StandbyRef},
		})
	}
	long := fault.New(fault.Conflict, "%s", strings.Repeat("x", 100_000))

	plan, err := send("host3", wire.ReplicationStatus{Problem: long})
	require.NoError(t, err)
	assert.Zero(t, plan, "a host with no part learns no ticket")
	assert.Nil(t, c.standbyRow(s).Problem)
	_, err = send("host1", wire.ReplicationStatus{Lag: -time.Hour})
	require.ErrorContains(t, err, "negative count")
	Until(t, "the report is stored, within bounds", func() bool {
		plan, err = send("host1", wire.ReplicationStatus{At: time.Now(), Lag: time.Minute, Problem: long})
		require.NoError(t, err)
		status := c.standbyOf(s)
		return len(problemOf(status)) == 4000 && strings.HasPrefix(status.Text("lag_seconds"), "6")
	})
	assert.Len(t, plan.Send, 1)

	// Disks that no host can take end the wait for the standby.
	c.hosts["host3"].fail("CreateLayer", math.MaxInt64)
	postProtect(s, "host3").Want(http.StatusAccepted)
	Until(t, "the protection has failed", func() bool {
		_, err = send("host1", wire.ReplicationStatus{Problem: fault.New(fault.Invalid, "the disk is raw")})
		require.NoError(t, err)
		status := c.standbyOf(s)
		return status.Text("state") == "failed" && problemOf(status) == "the disk is raw"
	})
}
