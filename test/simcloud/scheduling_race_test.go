package simcloud_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// burst asks for n small servers at once, and waits until every build has ended.
func (c *cloud) burst(n int, hints string) {
	var racers sync.WaitGroup
	for range n {
		racers.Go(func() { c.postWithHints(c.admin, "", hints).Want(http.StatusAccepted) })
	}
	racers.Wait()
	c.awaitIdle()
}

func (c *cloud) awaitIdle() {
	Until(c.t, "every operation ends", func() bool {
		working, err := db.Exists[operationdb.Operation](c.backends.DB.Read(c.t.Context()).
			Where("state IN ?", []string{"doing", "undoing"}))
		require.NoError(c.t, err)
		return !working
	})
}

func (c *cloud) deleteAll() {
	for _, id := range c.admin.Get("servers").Each("servers", "id") {
		c.admin.Do(http.MethodDelete, "servers/"+id, "").Want(http.StatusNoContent)
	}
	c.awaitIdle()
}

func (c *cloud) count(query string) int {
	return strings.Count(c.admin.Get("servers?"+query).Want(http.StatusOK).Text("servers"), `"id"`)
}

// SQLite runs one transaction at a time, so only MariaDB can show a race.
func TestTwoSchedulersAndTwoConductorsOnMariaDB(t *testing.T) {
	url := services.StartMariaDB(t).NewDatabase(t)
	c := newCloud(t, 0, "database.connection="+url, "compute.vcpus=64", "scheduler.ram_allocation_ratio=1",
		"bus.rpc_response_timeout=3m", "conductor.service_down_time=5m", "compute.report_interval=1m")
	for _, role := range []serve.Role{serve.Conductor, serve.Scheduler} {
		backends := c.backends
		var err error
		backends.DB, err = db.Open(t.Context(), url)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, backends.DB.Close()) })
		c.background("second "+string(role), func(ctx context.Context) error {
			return role.Run(ctx, c.cfg, backends, c.log)
		})
	}
	for i, slots := range []int{16, 18, 20, 22, 24} {
		c.addHost(fmt.Sprint("host", i+1), fmt.Sprint("compute.memory_mb=", slots*512))
	}

	const few = 22
	for range few {
		c.admin.Boot("small", c.image)
	}
	oneByOne := c.usedRAM()
	c.deleteAll()
	c.burst(few, "")
	assert.Equal(t, oneByOne, c.usedRAM(), "a burst must spread as the same requests do one by one")
	c.deleteAll()

	for policy, wanted := range map[string]struct{ active, hosts int }{"anti-affinity": {5, 5}, "affinity": {10, 1}} {
		_, hint := newGroup(c.admin, JSONf(`"policy": %s`, policy))
		c.burst(10, hint)
		assert.Equal(t, wanted.active, c.count("status=ACTIVE"), policy)
		assert.Equal(t, wanted.hosts, 5-strings.Count(" "+c.usedRAM(), " 0"), policy)
		c.deleteAll()
	}

	c.burst(500, "")
	assert.Equal(t, 100, c.count("status=ACTIVE"))
	assert.Equal(t, "8192 9216 10240 11264 12288", c.usedRAM())
	assert.Equal(t, 400,
		strings.Count(c.admin.Get("servers/detail?status=ERROR").Text("servers"), `"message":"No valid host was found.`))
	var conductors []string
	require.NoError(t, c.backends.DB.Read(t.Context()).
		Model(&operationdb.Operation{}).Distinct().Pluck("owner", &conductors).Error)
	assert.Len(t, conductors, 2)
}
