//go:build soak

package live_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/cloud/vm"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
	"github.com/ferry/ferry/test/services"
)

// moment is an event of the guest's domain on one end of a migration, and a delay after it.
type moment struct {
	onSource bool
	event    lv.DomainEventType
	delay    time.Duration
}

func (m moment) String() string {
	return fmt.Sprint(m.delay, " after ", map[lv.DomainEventType]string{
		lv.DomainEventStarted: "the destination's start", lv.DomainEventSuspended: "the pause",
		lv.DomainEventResumed: "the resume",
	}[m.event])
}

// moments are while the memory is being sent, and all through the handover.
var moments = []moment{
	{false, lv.DomainEventStarted, 300 * time.Millisecond},
	{true, lv.DomainEventSuspended, 0},
	{true, lv.DomainEventSuspended, 15 * time.Millisecond},
	{true, lv.DomainEventSuspended, 30 * time.Millisecond},
	{true, lv.DomainEventSuspended, 45 * time.Millisecond},
	{true, lv.DomainEventSuspended, 60 * time.Millisecond},
	{false, lv.DomainEventResumed, 0},
}

// migrateUntil begins a live migration, and returns at the given moment.
func migrateUntil(c *bridged.Cloud, s Server, at moment) {
	host := s.Host()
	if !at.onSource {
		host = other(host)
	}
	uri, err := url.Parse(c.URI(host))
	require.NoError(c.T, err)
	conn, err := lv.ConnectToURI(uri)
	require.NoError(c.T, err)
	ctx, cancel := context.WithTimeout(c.T.Context(), time.Minute)
	events, err := conn.LifecycleEvents(ctx)
	require.NoError(c.T, err)
	defer func() {
		go func() { // The caller is in a hurry.
			_ = conn.Disconnect()
			cancel()
		}()
	}()
	s.Act(MigrateLive).Want(http.StatusAccepted)
	for event := range events {
		// A snapshot pauses the guest too, for another reason.
		if lv.DomainEventType(event.Event) == at.event &&
			(at.event != lv.DomainEventSuspended || event.Detail == int32(lv.DomainEventSuspendedMigrated)) {
			time.Sleep(at.delay)
			return
		}
	}
	c.T.Fatalf("the migration never came to %s: %s", at, s.Move().Body)
}

// KILL selects the processes by a regular expression.
func TestKillingAnyProcessAroundTheHandoverLeavesOneGuest(t *testing.T) {
	for _, layout := range []string{"local", "shared"} {
		t.Run(layout, func(t *testing.T) {
			shared := map[string]string{"shared": t.TempDir()}[layout]
			c := bridged.Start(t, ferry, "--split", "--db", services.StartMariaDB(t).NewDatabase(t),
				"--bus", services.StartRabbitMQ(t).URL(), "--set", "log.level=error", "--set", "compute.instances_path="+shared)
			s := c.Boot(guest.Records)
			watchWrites(c, cmp.Or(shared, c.Path("hosts/*/state/instances")))
			qemu := "hosts/%s/libvirt/system-run/libvirt/qemu/" + vm.DomainName(s.ID) + ".pid"
			for _, victim := range []struct{ name, pidFile string }{
				{"source's agent", "run/%s.pid"}, {"destination's agent", "run/%s.pid"},
				{"source's libvirtd", "run/libvirtd-%s.pid"}, {"destination's libvirtd", "run/libvirtd-%s.pid"},
				{"conductor", "run/conductor.pid%.0s"}, {"source's QEMU", qemu}, {"destination's QEMU", qemu},
			} {
				if regexp.MustCompile(os.Getenv("KILL")).MatchString(victim.name) {
					killAtEachMoment(c, s, victim.name, victim.pidFile)
				}
			}
			keepsItsWrites(s)
		})
	}
}

func killAtEachMoment(c *bridged.Cloud, s Server, victim, pidFile string) {
	// Only the death of a QEMU may cost the guest its memory.
	isQEMU := strings.HasSuffix(victim, "QEMU")
	if !isQEMU {
		defer converse(s)()
	}
	for _, at := range moments {
		host := s.Host()
		if strings.HasPrefix(victim, "destination") {
			host = other(host)
		}
		path := c.Path(fmt.Sprintf(pidFile, host))
		migrateUntil(c, s, at)
		// A source's QEMU may be gone by now.
		text, _ := os.ReadFile(path)
		if pid, _ := strconv.Atoi(strings.TrimSpace(string(text))); pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		began := time.Now()
		s.Ends()
		move := s.Move()
		c.T.Logf("the %s, %s: %s in %.1f s, restarted %s", victim, at, move.Text("status"), time.Since(began).Seconds(),
			move.Text("live/restarted"))
		require.True(c.T, isQEMU || move.Text("live/restarted") == "false", "%s", move.Body)
		settled(c, s)
	}
}

func TestALinkThatIsCutAtAnyMomentLeavesOneGuest(t *testing.T) {
	var flags []string
	var cut atomic.Bool
	for _, host := range []string{"host1", "host2"} {
		listen := "127.0.0.1:" + services.FreePort(t)
		proxy := services.StartProxy(t, listen)
		// A cut link says nothing: it swallows what is sent for as long as it lasts.
		proxy.Alter.Store(new(func([]byte) bool {
			was := cut.Load()
			for cut.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			return !was
		}))
		flags = append(flags, "--set", host+":transfer.listen="+listen, "--set", host+":transfer.advertise="+proxy.Address)
	}
	c := bridged.Start(t, ferry, append(flags, "--set", "live_migration.stall_timeout=2s",
		"--set", "transfer.stall_timeout=3s", "--set", "log.level=error")...)
	defer cut.Store(false)
	s := c.Boot(guest.Records)
	watchWrites(c, c.Path("hosts/*/state/instances"))
	end := converse(s)

	cut.Store(true)
	s.Act(MigrateLive).Want(http.StatusAccepted)
	assert.Contains(t, s.Ends().Text("failure"), "made no progress")
	cut.Store(false)
	settled(c, s)
	for _, at := range moments {
		migrateUntil(c, s, at)
		cut.Store(true)
		failure := s.Ends().Part("failure").Body
		t.Logf("%s: %s %.200s", at, s.Move().Text("status"), failure)
		cut.Store(false)
		settled(c, s)
	}
	t.Log("the longest wait for an echo was", end().Round(time.Millisecond))
	keepsItsWrites(s)
}
