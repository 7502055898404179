package e2e_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// written is a volume, and what guests have said of it so far.
type written struct {
	Volume
	last guest.Volume
}

// goesOn waits for the guest's next records.
func (v *written) goesOn(s Server) {
	s.T.Helper()
	now := writesToVolume(s, v.Volume)
	v.last.Wrote, v.last.SizeMiB = now.Wrote, now.SizeMiB
}

// isFoundBy requires that a guest which has just got the volume finds all that was announced before.
func (v *written) isFoundBy(s Server) (device string) {
	s.T.Helper()
	announced := v.last.Wrote
	v.goesOn(s)
	now := guest.LastVolume(s.Console(), v.ID)
	if announced == 0 {
		require.Zero(s.T, now.Found, "a new volume is empty")
		v.last.Checksum = booted(s).Checksum
	}
	require.Equal(s.T, v.last.Checksum, now.Checksum)
	require.GreaterOrEqual(s.T, now.Found, announced)
	return "/dev/" + now.Device
}

// volumesFollowTheirGuest takes one guest with a volume of each type through every kind of move.
func volumesFollowTheirGuest(t *testing.T, c *cloud, image string, types ...string) {
	s := c.admin.Create("first", "small", image, `, "host": "host1"`)
	second := c.admin.Create("second", "small", image, `, "host": "host1"`)
	s.Settles("ACTIVE")
	booted(s)
	volumes, devices := make([]*written, len(types)), make([]string, len(types))
	for i, name := range types {
		volumes[i] = &written{Volume: c.admin.NewVolume(JSONf(`"size": 1, "volume_type": %s`, name))}
		devices[i] = s.Attach(volumes[i].Volume)
	}
	findsAll := func() {
		t.Helper()
		for i, v := range volumes {
			assert.Equal(t, devices[i], v.isFoundBy(s))
		}
	}
	findsAll()

	s.Does(MigrateTo("host2"), "VERIFY_RESIZE")
	atMove := booted(s).Writes
	findsAll()
	s.Does(Revert, "ACTIVE")
	assert.Equal(t, atMove, booted(s).Writes, "the root disk has gone back, and the volumes have not")
	findsAll()
	c.runsOnOneOverlay("host1", s)
	c.isEmpty("host2")

	s.Does(MigrateLiveTo("host2"), "ACTIVE")
	c.run("ferry", "snapshot", "create", s.ID, "before")
	for _, v := range volumes {
		v.Extend(2).Want(http.StatusAccepted)
		v.Becomes("in-use")
		Until(t, "the guest writes to the new end", func() bool { v.goesOn(s); return v.last.SizeMiB == 2048 })
	}

	second.Settles("ACTIVE")
	assert.NotEqual(t, booted(second).Checksum, volumes[0].last.Checksum)
	for _, v := range volumes {
		v.goesOn(s)
		s.Detach(v.Volume)
		v.last.Wrote = guest.LastVolume(s.Console(), v.ID).Wrote
		assert.Equal(t, second.Attach(v.Volume), v.isFoundBy(second))
		assert.Equal(t, 2048, v.last.SizeMiB)
	}
	c.run("ferry", "doctor")
	s.Delete()
	second.Delete()
	for _, v := range volumes {
		v.Becomes("available").Delete()
	}
}
