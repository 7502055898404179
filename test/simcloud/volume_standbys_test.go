package simcloud_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/sim"
)

// stallStandbys makes a host fail every round that brings it data, until resume is called.
func (c *cloud) stallStandbys(host string) (resume func()) {
	c.hosts[host].fail("CreateLayer", math.MaxInt64)
	return func() { c.hosts[host].hooks.Delete("CreateLayer") }
}

// awaitStandbyDisks waits until a standby has exactly the named disks, and claims that many GiB.
func (c *cloud) awaitStandbyDisks(s Server, gib int64, disks ...string) {
	c.t.Helper()
	Until(c.t, fmt.Sprint("the standby has ", disks, " and claims ", gib), func() bool {
		_, own := c.standbyCopy(s)
		claim, err := db.One[ledger.Claim](c.backends.DB.Read(c.t.Context()).
			Where("server_id = ? AND purpose = ?", s.ID, ledger.Standby), nil)
		return err == nil && claim.Holds.DiskGiB == gib+c.serverRow(s).Flavor.SnapshotGiB &&
			slices.Equal(slices.Sorted(maps.Keys(own.Tops)), slices.Sorted(slices.Values(disks)))
	})
}

func (c *cloud) onStandby(s Server, disk string) (texts []string, bytes int64) {
	c.awaitRound(s)
	Until(c.t, "the standby's layers hold still", func() bool {
		dir, own := c.standbyCopy(s)
		top := filepath.Join(dir, own.Tops[disk])
		header, headerErr := c.hosts["host1"].plain.Disks.Header(top)
		written, err := sim.Written(top)
		texts, bytes = written, header.Size
		return cmp.Or(headerErr, err) == nil
	})
	return texts, bytes
}

func TestAStandbyFollowsItsServersVolumes(t *testing.T) {
	c := newCloud(t, 2, withCeph, fastRounds)
	c.addHost("host3", "ceph.rbd_pool=")
	s := c.protectedOn("host3", "")
	s.Succeeds(s.Snapshot("before"), "ACTIVE")

	// Its host must be able to run the server.
	c.preciousIn(s, "rbd")
	c.awaitStandby(s, "host2")
	assert.Contains(t, postProtect(s, "host3").Message(), "rbd")

	resume := c.stallStandbys("host2")
	v := c.preciousIn(s, "local")
	disk := c.volumeRow(v.ID).Disk
	assert.Equal(t, "copying", c.standbyOf(s).Text("state"))
	resume()
	c.awaitStandby(s, "host2")
	c.awaitStandbyDisks(s, 2, "root", disk)
	v.Extend(3).Want(http.StatusAccepted)
	v.Becomes("in-use")
	s.Succeeds(s.Snapshot("after"), "ACTIVE")
	c.write(s, "host1", "grown")
	c.awaitStandbyDisks(s, 4, "root", disk)
	texts, size := c.onStandby(s, disk)
	assert.ElementsMatch(t, c.writtenTo(v.ID), texts)
	assert.EqualValues(t, 3<<30, size)

	// The volume is newer than the snapshot, so it keeps its writes.
	s.Succeeds(s.RollBack("before", `{}`), "ACTIVE")
	texts, _ = c.onStandby(s, disk)
	assert.Contains(t, texts, "grown")
	s.Succeeds(verifyStandby(s), "ACTIVE")

	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == "forget_volume" })
	s.AskToDetach(v).Want(http.StatusAccepted)
	<-reached
	c.awaitStandbyProblem(s, "which the guest has released")
	release()
	v.Becomes("available")
	c.awaitStandbyDisks(s, 1, "root")
	Until(t, "its files have left the standby", func() bool {
		return !slices.ContainsFunc(c.files("host2"), func(name string) bool { return strings.HasPrefix(name, disk) })
	})
	_, own := c.standbyCopy(s)
	require.Len(t, own.Snapshots, 3)
	for _, tops := range own.Snapshots {
		assert.NotContains(t, tops, disk)
	}

	// A move does not wait for a round to bring the volume.
	s.Attach(v)
	c.write(s, "host1", "last")
	s.Does(MigrateTo("host2"), "VERIFY_RESIZE")
	assert.Equal(t, "true", s.Move().Text("from_standby"), "%s", s.Move().Body)
	s.Does(Confirm, "ACTIVE")
	assert.Subset(t, c.writtenTo(v.ID), []string{"grown", "last"})
	c.awaitStandby(s, "host1")
	s.Succeeds(verifyStandby(s), "ACTIVE")
	c.recovers(t)
}

func TestAServerThatBootsFromCephIsProtected(t *testing.T) {
	c := newCloud(t, 2, withCeph, fastRounds)
	s := c.volumeBacked("rbd", `, "host": "host1"`)
	s.Settles("ACTIVE")
	c.protect(s, "host2")
	c.awaitStandbyDisks(s, 0)
	s.Succeeds(verifyStandby(s), "ACTIVE")

	first := c.preciousIn(s, "local")
	s.Succeeds(s.Snapshot("one"), "ACTIVE")
	second := c.preciousIn(s, "local")
	s.Succeeds(s.Snapshot("two"), "ACTIVE")
	s.Detach(first) // This leaves the first snapshot with no disk.
	s.Succeeds(s.Snapshot("three"), "ACTIVE")
	unprotect(s).Want(http.StatusAccepted)
	c.protect(s, "host2")
	c.write(s, "host1", "replicated")
	c.awaitRound(s)
	resynced := c.standbyRow(s).ResyncAt
	s.Succeeds(verifyStandby(s), "ACTIVE")
	c.awaitRound(s)
	assert.Equal(t, resynced, c.standbyRow(s).ResyncAt, "no round reads a whole disk again")

	c.loseHost("host1")
	evacuate(s, false).Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	assert.Contains(t, c.writtenTo(second.ID), "replicated")
	assert.Equal(t, []string{"one", "two", "three"}, s.Snapshots().Each("snapshots", "name"))
	s.Succeeds(s.RollBack("three", `{"discard": true}`), "ACTIVE")
	assert.NotContains(t, c.writtenTo(second.ID), "replicated")
	c.reviveHost("host1")
	c.recovers(t)
}
