//go:build hosts

package hosts_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
)

func TestALocalVolumeFollowsItsGuestAndThenAnother(t *testing.T) {
	c := onLocalDisks(t)
	first := c.boot(c.host1)
	request, err := c.api.CreateVolume(ctx, client.VolumeOptions{Name: "data", SizeGiB: 1})
	require.NoError(t, err)
	id := request.VolumeID
	becomes := func(status string) {
		t.Helper()
		until(t, "the volume is "+status, func() bool {
			volume, err := c.api.Volume(ctx, id)
			require.NoError(t, err)
			require.Empty(t, volume.Fault)
			return volume.Status == status
		})
	}
	var last guest.Volume
	// writesOn requires that the guest has found, or has written itself, every record that was announced before.
	writesOn := func(s *server) {
		t.Helper()
		beyond := guest.LastVolume(s.console(), id).Wrote
		now, err := guest.AwaitVolume(ctx, func(context.Context) (string, error) { return s.console(), nil }, id, beyond)
		require.NoError(t, err)
		assert.Equal(t, []string{"vdb", first.checksum}, []string{now.Device, now.Checksum})
		if now.Found != last.Found {
			require.GreaterOrEqual(t, now.Found, last.Wrote)
		}
		require.Greater(t, now.Wrote, last.Wrote)
		last = now
	}
	becomes("available")
	first.does(c.api.AttachVolume(ctx, first.id, id, client.AttachOptions{}))
	writesOn(first)

	first.resize(c.host2)
	first.booted(2, after)
	writesOn(first)
	onHost2 := last.Wrote
	first.revert()
	first.booted(2, before)
	writesOn(first)
	require.GreaterOrEqual(t, last.Found, onHost2, "the revert has not rolled the volume back")
	first.settledOn(c.host1)

	first.does(c.api.StartMove(ctx, first.id, client.MoveOptions{Host: c.host2.name, Live: true}))
	_, err = c.api.ExtendVolume(ctx, id, 2)
	require.NoError(t, err)
	becomes("in-use")
	until(t, "the guest writes to the new end", func() bool { writesOn(first); return last.SizeMiB == 2048 })
	first.settledOn(c.host2)
	first.does(c.api.DetachVolume(ctx, first.id, id, false))
	released := guest.LastVolume(first.console(), id).Wrote
	first.does(c.api.Stop(ctx, first.id))

	second := c.boot(c.host1)
	second.does(c.api.AttachVolume(ctx, second.id, id, client.AttachOptions{}))
	writesOn(second)
	assert.GreaterOrEqual(t, last.Found, released)
	second.settledOn(c.host1)
	second.does(c.api.DetachVolume(ctx, second.id, id, false))
	_, err = c.api.DeleteVolume(ctx, id, false)
	require.NoError(t, err)
}
