//go:build soak

package live_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

func TestAConnectionSurvivesThreeGrowthsAndAMove(t *testing.T) {
	c := bridged.Start(t, ferry, "--set", "host1:compute.memory_mb=768", "--set", "scheduler.ram_allocation_ratio=1",
		"--set", "compute.reserved_host_memory_mb=0")
	for n := range 4 {
		c.Admin.NewFlavor(fmt.Sprint("size", n), fmt.Sprintf(`"vcpus": %d, "ram": %d, "disk": %[1]d`, n+1, 512+128*n))
	}
	s := c.BootAs(guest.Records, "size0")
	s.Post("servers/"+s.ID+"/metadata", `{"metadata": {"ferry:live_resize": "true"}}`).Want(http.StatusOK)
	watchWrites(c, c.Path("hosts/*/state/instances"))
	first, end := bridged.Booted(s), converse(s)
	for n, host := range []string{"host1", "host1", "host2"} {
		c.Run("sh", "-c", `. "$0" && openstack server resize --flavor "$1" --wait "$2"`,
			c.Path("openrc"), fmt.Sprint("size", n+1), s.ID)
		bridged.Uses(s, n+2, 128*(n+1))
		s.Does(Confirm, "ACTIVE")
		require.Equal(t, host, s.Host())
		settled(c, s)
	}
	t.Log("the longest wait for an echo was", end())
	require.Equal(t, 1, bridged.Booted(s).Boot)

	announced := lastWrite(s)
	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	again := bridged.Booted(s)
	assert.Equal(t, []int{2, 4, 4096}, []int{again.Boot, again.CPUs, again.DiskMiB})
	assert.InDelta(t, first.MemoryMiB+384, again.MemoryMiB, 16)
	assert.GreaterOrEqual(t, again.Writes, announced)
}
