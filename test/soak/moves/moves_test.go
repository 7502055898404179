//go:build soak

package moves_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/invariant"
)

// limit bounds each run. One that has not made its moves by then fails.
const limit = 40 * time.Minute

func TestAThousandMovesOnSimulatedHosts(t *testing.T) {
	c := startCloud(t, config.DriverSim, 3, "sim.step_delay=50ms", "conductor.shutdown_timeout=2s")
	c.soak(c.admin.NewImage("raw", []byte("any bytes")), 12, 1000, 10)
}

func TestFiftyMovesOfRealGuestsThatWrite(t *testing.T) {
	path, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	c := startCloud(t, config.DriverLibvirt, 3, "transfer.bandwidth=1MiB/s")
	c.soak(c.admin.NewImage("qcow2", content), 2, 50, 1)
}

func (c *cloud) soak(image string, users, moves int, movesPerFault int64) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), fmt.Sprint(rand.Uint64())), 10, 64)
	require.NoError(c.t, err)
	c.t.Logf("SEED=%d", seed)
	c.admin.NewFlavor("a", `"vcpus": 1, "ram": 128, "disk": 1`)
	c.admin.NewFlavor("b", `"vcpus": 1, "ram": 160, "disk": 1`)

	ctx, stop := context.WithTimeout(c.t.Context(), limit)
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	for i := range users {
		u := &user{cloud: c, name: fmt.Sprint("server", i), image: image, random: rand.New(rand.NewPCG(seed, uint64(i+1)))}
		working.Go(func() { u.work(ctx) })
	}
	working.Go(func() {
		for c.movesEnded(ctx) < int64(moves) && ctx.Err() == nil {
			time.Sleep(time.Second)
		}
		stop()
	})
	began := time.Now()
	injected := c.injectFaults(ctx, rand.New(rand.NewPCG(seed, 0)), movesPerFault)
	working.Wait()

	assert.Empty(c.t, c.Await(c.t.Context(), 2*time.Minute))
	c.everyGuestStillWrites()
	assert.Empty(c.t, c.Check(c.t.Context()))
	apitest.Until(c.t, "every host is up", func() bool {
		return !slices.Contains(c.admin.Get("/ferry/v1/hosts").Each("hosts", "up"), "false")
	})
	diagnosis, err := c.apis[0].Examine(c.t.Context(), client.DoctorOptions{})
	require.NoError(c.t, err)
	assert.True(c.t, diagnosis.Agrees, "%+v", diagnosis.Findings)
	c.report(injected, moves, time.Since(began))
}

func (c *cloud) everyGuestStillWrites() {
	servers, err := c.apis[0].Servers(c.t.Context(), client.ServerFilter{})
	require.NoError(c.t, err)
	for _, server := range servers {
		if c.real && server.Host != "" {
			s := apitest.Server{User: c.admin, ID: server.ID}
			before := guest.LastWrite(s.Console())
			apitest.Until(c.t, server.Name+" writes", func() bool { return guest.LastWrite(s.Console()) > before })
		}
	}
}

// report logs the results, and checks that at least 90% of the moves that met a crash, but no full disk,
// completed.
func (c *cloud) report(injected []injectedFault, wanted int, took time.Duration) {
	moves, err := db.All[operationdb.Operation](c.DB.Read(c.t.Context()).Omit("data").Where("kind = 'move'"))
	require.NoError(c.t, err)
	var completed, crashed, survived int
	undone := map[string]int{}
	for _, m := range moves {
		var met []string
		for _, b := range injected {
			if m.FinishedAt != nil && b.from.Before(*m.FinishedAt) && m.CreatedAt.Before(b.till) {
				met = append(met, b.kind)
			}
		}
		onlyCrashes := len(met) > 0 && !slices.Contains(met, fullDisk)
		if onlyCrashes {
			crashed++
		}
		if m.State != operationdb.Done {
			undone[fmt.Sprintf("%s (only crashes: %t)", m.Failure.For(false), onlyCrashes)]++
			continue
		}
		completed++
		if onlyCrashes {
			survived++
		}
	}
	faultCounts := map[string]int{}
	for _, b := range injected {
		faultCounts[b.kind]++
	}
	events, err := c.Events()
	require.NoError(c.t, err)
	counted := slices.DeleteFunc(slices.Clone(events), func(e invariant.Event) bool {
		return !e.On || e.Writes == invariant.Unknown
	})
	c.t.Logf(
		"%d moves in %s, %d completed; %d of the %d that met only crashes completed; the writes of %d boots were checked",
		len(moves),
		took.Round(time.Second),
		completed,
		survived,
		crashed,
		len(counted),
	)
	for _, tally := range []map[string]int{faultCounts, undone} {
		for _, key := range slices.Sorted(maps.Keys(tally)) {
			c.t.Logf("%5d  %s", tally[key], key)
		}
	}
	assert.GreaterOrEqual(c.t, len(moves), wanted)
	assert.GreaterOrEqual(c.t, len(counted), completed*9/10)
	assert.Len(c.t, faultCounts, len(c.faults(nil)), "every kind of fault was dealt")
	assert.GreaterOrEqual(c.t, float64(survived)/float64(crashed), 0.9)
}

// user owns one server, and requests whatever its state allows. It ignores refusals and outages.
type user struct {
	*cloud
	name, image string
	random      *rand.Rand
}

func (u *user) work(ctx context.Context) {
	for backoff.Sleep(ctx, 100*time.Millisecond) == nil {
		// A request is not cancelled when the run ends, so that one which hangs is noticed.
		err := u.next(u.t.Context(), u.apis[u.random.IntN(len(u.apis))])
		refusal, ok := errors.AsType[*client.Error](err)
		if ok && refusal.Status == http.StatusInternalServerError || errors.Is(err, context.DeadlineExceeded) {
			u.t.Errorf("the API must answer 503 in an outage, but: %v", err)
		}
	}
}

func (u *user) next(ctx context.Context, api *client.Client) error {
	found, err := api.Servers(ctx, client.ServerFilter{Name: u.name})
	if err != nil {
		return err
	} else if len(found) == 0 {
		_, err = api.CreateServer(ctx, client.NewServer{Name: u.name, FlavorID: "a", ImageID: u.image})
		return err
	}
	s, roll := found[0], u.random.IntN(100)
	if s.Task != "" {
		return nil
	}
	if u.real && s.Running { // The guest must first have reported its data and begun to write.
		console, err := api.ConsoleLog(ctx, s.ID)
		if guest.LastWrite(console) == 0 {
			return err
		}
	}
	switch {
	case s.Status == "ERROR", roll < 1:
		_, err = api.DeleteServer(ctx, s.ID)
	case s.Status == "VERIFY_RESIZE" && roll < 30:
		_, err = api.Revert(ctx, s.ID)
	case s.Status == "VERIFY_RESIZE":
		_, err = api.Confirm(ctx, s.ID)
	case roll < 50:
		_, err = api.Migrate(ctx, s.ID, "")
	default:
		_, err = api.Resize(ctx, s.ID, map[string]string{"a": "b", "b": "a"}[s.Flavor.Name])
	}
	return err
}
