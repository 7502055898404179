//go:build hosts

package hosts_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
)

// flavor makes a flavor for the length of the test.
func (c *cloud) flavor(vcpus, ramMiB, diskGiB int64) client.Flavor {
	flavor, err := c.api.CreateFlavor(ctx, client.Flavor{
		Name: fmt.Sprint(vcpus, "-", ramMiB), VCPUs: vcpus, RAMMiB: ramMiB, DiskGiB: diskGiB,
	})
	require.NoError(c.t, err)
	c.ctl1.atEnd(". ./openrc; openstack flavor delete " + flavor.ID)
	return flavor
}

func TestARunningGuestGrowsShrinksAndKeepsItsWrites(t *testing.T) {
	c := onLocalDisks(t)
	for _, host := range c.hosts {
		host.atEnd("sed -i /^vcpus/d /etc/ferry/ferry.toml; " + restartAgent)
		host.run(`sed -i '/^\[compute\]/a vcpus = 2' /etc/ferry/ferry.toml; ` + restartAgent)
	}
	c.awaitHosts()
	first, second, third := c.flavor(1, 512, 1), c.flavor(2, 640, 2), c.flavor(2, 768, 2)
	s := c.bootAs(c.host1, first)
	atBoot := guest.LastSize(s.console()).MemoryMiB
	uses := func(flavor client.Flavor, diskGiB int64) {
		t.Helper()
		wanted := guest.Size{
			CPUs: int(flavor.VCPUs), MemoryMiB: atBoot + int(flavor.RAMMiB-first.RAMMiB), DiskMiB: int(diskGiB << 10),
		}
		_, err := guest.AwaitSize(ctx, func(context.Context) (string, error) { return s.console(), nil },
			func(size guest.Size) bool { return size == wanted })
		require.NoError(t, err)
	}
	resize := func(flavor client.Flavor, host *machine) {
		t.Helper()
		s.does(s.api.StartMove(ctx, s.id, client.MoveOptions{FlavorID: flavor.ID, Host: host.name, Live: true}))
		uses(flavor, 1)
	}

	resize(second, c.host1)
	s.revert()
	uses(first, 1)
	resize(third, c.host2)
	s.confirm()
	uses(third, 2)
	s.ranOn()
	s.settledOn(c.host2)

	s.noteWrites()
	s.does(s.api.StartMove(ctx, s.id, client.MoveOptions{}))
	s.booted(2, third)
	s.noteWrites()
	s.does(s.api.RevertWith(ctx, s.id, client.RevertOptions{KeepWrites: true}))
	s.booted(3, third)
	s.settledOn(c.host2)
	move, err := s.api.Move(ctx, s.id)
	require.NoError(t, err)
	assert.True(t, move.KeptWrites)
}
