//go:build soak

package moves_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/test/apitest"
)

func TestAMaintenancePatchesEachHostOnceWhileRolesAreKilled(t *testing.T) {
	const hosts, servers = 10, 30
	c := startCloud(t, config.DriverSim, hosts, "sim.step_delay=100ms")
	api, ctx, image := c.apis[0], t.Context(), c.admin.NewImage("raw", []byte("any bytes"))
	for i := range servers {
		c.admin.Create("server", "1", image, apitest.JSONf(`, "host": %s`, c.names[i%(hosts-1)])).Settles("ACTIVE")
	}
	_, err := api.AddScript(ctx, "patch",
		fmt.Appendf(nil,
			`cd '%s'; sleep 1; [ -z "$(ls "hosts/$FERRY_MINION_ID/state/instances")" ] && echo "$FERRY_MINION_ID" >>patched`,
			c.dir))
	require.NoError(t, err)
	op, err := api.StartHostOperation(ctx, client.HostRequest{
		Kind: "maintain", Target: "*", Script: "patch", Reboot: true,
	})
	require.NoError(t, err)

	kills := map[string]int{}
	for deadline := time.Now().Add(20 * time.Minute); op.FinishedAt == nil; {
		require.True(t, time.Now().Before(deadline), "it is stuck: %+v", op)
		time.Sleep(time.Second + rand.N(2*time.Second))
		role := []string{"conductor", "master", "agent"}[rand.IntN(3)]
		names := map[string][]string{
			"conductor": {"conductor", "conductor-2"}, "master": {"master"}, "agent": c.names,
		}[role]
		if c.signal(names[rand.IntN(len(names))], syscall.SIGKILL) != 0 {
			kills[role]++
		}
		op, err = api.HostOperation(ctx, op.ID)
		require.NoError(t, err)
	}
	t.Logf("it took %s, with these kills: %v", op.FinishedAt.Sub(op.CreatedAt).Round(time.Second), kills)
	require.Equal(t, "done", op.State, op.Outcome)
	assert.Len(t, kills, 3)
	patched, err := os.ReadFile(c.path("patched"))
	require.NoError(t, err)
	assert.ElementsMatch(t, c.names, strings.Fields(string(patched)))
	assert.Len(t, slices.DeleteFunc(op.Moves, func(m client.HostMove) bool { return m.Phase != "moved" }), servers)
	assert.Empty(t, c.Await(ctx, time.Minute))
}
