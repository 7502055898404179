//go:build soak

package live_test

import (
	"cmp"
	"net/http"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

func number(t *testing.T, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return value
}

// MOVES replaces the number of moves.
func TestAConnectionAndAWritingGuestSurviveAHundredMoves(t *testing.T) {
	c := bridged.Start(t, ferry)
	s := c.Boot(guest.Records)
	watchWrites(c, c.Path("hosts/*/state/instances"))
	end := converse(s)
	var pauses []float64
	for range int(number(t, cmp.Or(os.Getenv("MOVES"), "100"))) {
		from := s.Host()
		s.Does(MigrateLive, "ACTIVE")
		move := s.Move()
		require.Equal(t, []string{other(from), "false"}, []string{s.Host(), move.Text("live/restarted")})
		pauses = append(pauses, 1000*number(t, move.Text("live/pause_seconds")))
	}
	slices.Sort(pauses)
	t.Logf("%d moves and %d writes; pauses of %.0f to %.0f ms, median %.0f; the longest wait for an echo was %s",
		len(pauses), lastWrite(s), pauses[0], pauses[len(pauses)-1], pauses[len(pauses)/2], end().Round(time.Millisecond))
	settled(c, s)
	keepsItsWrites(s)
	assert.Equal(t, 2, bridged.Booted(s).Boot)
}

// follow returns the highest pause budget and throttle of a move, once it has ended. seen is called at each look.
func follow(t *testing.T, s Server, seen func(budget, throttle float64)) (budget, throttle float64) {
	for deadline := time.Now().Add(10 * time.Minute); s.Show().Text("status") == "MIGRATING"; {
		require.True(t, time.Now().Before(deadline), "the move never ends")
		live := s.Move().Part("live")
		if live.Has("pause_budget_seconds") {
			budget = max(budget, number(t, live.Text("pause_budget_seconds")))
		}
		throttle = max(throttle, number(t, live.Text("throttle_percent")))
		seen(budget, throttle)
		time.Sleep(100 * time.Millisecond)
	}
	return budget, throttle
}

func TestABusyGuestGetsALongerPauseAndIsThenThrottled(t *testing.T) {
	c := bridged.Start(t, ferry, "--set", "transfer.bandwidth=16MiB/s", "--set", "live_migration.max_pause_budget=200ms")
	s := c.Boot(guest.Records)
	bridged.Dial(s, guest.DirtyPort)
	plan := s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", `{"live": true}`).Want(http.StatusOK)
	assert.Equal(t, "true", plan.Text("plan/live/throttled"), "%s", plan.Part("plan/live").Body)

	s.Act(MigrateLive).Want(http.StatusAccepted)
	budget, throttle := follow(t, s, func(budget, throttle float64) {
		require.False(t, throttle >= 20 && budget < 0.2, "throttled by %v%% at a budget of %v s", throttle, budget)
	})
	move := s.Move()
	t.Logf("expected %s, got %s", plan.Part("plan/live").Body, move.Part("live").Body)
	assert.Equal(t, []any{"completed", 0.2}, []any{move.Text("status"), budget})
	assert.GreaterOrEqual(t, throttle, 20.0)
	settled(c, s)
}

func TestABusyGuestThatIsForcedIsPausedInsteadOfThrottled(t *testing.T) {
	c := bridged.Start(t, ferry, "--set", "transfer.bandwidth=16MiB/s")
	s := c.Boot(guest.Records)
	watchWrites(c, c.Path("hosts/*/state/instances"))
	bridged.Dial(s, guest.DirtyPort)
	s.Act(MigrateLive).Want(http.StatusAccepted)
	Until(t, "it is running", func() bool { return s.Move().Text("status") == "running" })
	s.Post("/ferry/v1/moves/"+s.Move().Text("id")+"/force-complete", "").Want(http.StatusAccepted)
	s.Settles("ACTIVE")
	assert.Equal(t, []string{"host2", "true"}, []string{s.Host(), s.Move().Text("live/forced")})
	settled(c, s)
}

func TestAPortThatIsSlowToForwardIsReadyBeforeTheGuestRuns(t *testing.T) {
	c := bridged.Start(t, ferry)
	s := c.Boot(guest.Records)
	// With the spanning tree protocol, a new port forwards only after twice this delay, which is in hundredths
	// of a second.
	c.Run("ip", "link", "set", bridged.Bridge, "type", "bridge", "forward_delay", "400", "stp_state", "1")
	defer c.Run("ip", "link", "set", bridged.Bridge, "type", "bridge", "stp_state", "0")
	end, began := converse(s), time.Now()
	s.Does(MigrateLive, "ACTIVE")
	assert.Greater(t, time.Since(began), 8*time.Second)
	lastWrite(s)
	assert.Less(t, end(), 2*time.Second, "the guest did not wait for its port")
}

func TestADestinationThatLacksAVirtioFeatureLeavesTheGuestRunning(t *testing.T) {
	c := bridged.Start(t, ferry)
	s := c.Boot(guest.Records)
	watchWrites(c, c.Path("hosts/*/state/instances"))
	end := converse(s)
	// libvirt lets a hook edit an incoming domain, but not what the guest sees. An argument for QEMU gets by.
	hooks := c.Path("hosts/host2/libvirt/etc/libvirt/hooks")
	require.NoError(t, os.MkdirAll(hooks, 0o755))
	require.NoError(t, os.WriteFile(hooks+"/qemu", []byte(`#!/bin/sh
[ "$2" != migrate ] || sed 's|</domain>|<commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0">\
<arg value="-global"/><arg value="virtio-net-device.mrg_rxbuf=off"/></commandline>&|'
`), 0o755))
	require.NoError(t, syscall.Kill(c.PID("run/libvirtd-host2.pid"), syscall.SIGHUP))
	time.Sleep(time.Second)

	s.Act(MigrateLive).Want(http.StatusAccepted)
	failure := s.Ends().Text("failure")
	t.Log(failure)
	assert.Regexp(t, "(?s)Features .* unsupported.*virtio-net", failure)
	require.Equal(t, "host1", s.Host())
	settled(c, s)
	end()
}
