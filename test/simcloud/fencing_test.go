package simcloud_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// dieAfter stops a host's agent right after its next call of a method, before the agent can answer. The
// returned function waits for that, and then powers the host off.
func (c *cloud) dieAfter(host, method string) (dead func()) {
	called := make(chan struct{})
	h, cancel := c.hosts[host], c.cancels[host]
	h.around.Store(new(func(name string, call func() error) error {
		err := call()
		if name == method {
			cancel()
			h.around.Store(nil)
			close(called)
		}
		return err
	}))
	return func() { <-called; c.powerOff(host) }
}

func waitingOf(s Server) string {
	var waiting string
	Until(s.T, "a step says what it waits for", func() bool {
		waiting = strings.Join(s.Latest().Each("steps", "waiting"), "")
		return waiting != ""
	})
	return waiting
}

func TestAMoveWaitsForASilentDestinationUntilItIsForcedDown(t *testing.T) {
	services.Need(t, "a long time")
	for layout, keeper := range map[string]string{"apart": "host2", "shared": "host1"} {
		t.Run(layout, func(t *testing.T) {
			c := newCloud(t, 2, "conductor.service_down_time=4s")
			if layout == "shared" {
				c.share()
			}
			s := c.admin.Boot("small", c.image)
			var lateTask atomic.Pointer[func()]
			c.link.intercept.Store(new(func(body []byte, deliver func()) {
				if bytes.Contains(body, []byte(`"kind":"finish_resize"`)) {
					lateTask.Store(&deliver)
				}
				deliver()
			}))
			dead := c.dieAfter("host2", "Start")
			s.Act(ResizeTo("large")).Want(http.StatusAccepted)
			dead()

			assert.Contains(
				t,
				waitingOf(s),
				"waiting for host2 to answer; start its agent, or make sure that it is powered off and run `ferry host force-down host2`",
			)
			Until(t, "host2 is down", func() bool { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/up") == "false" })
			assert.Equal(t, "RESIZE", s.Show().Text("status"), "silence alone is no reason to start the source")
			assert.Contains(t, c.runDoctor(`{}`).Each("findings", "kind"), "waiting")
			c.setService("host2", `{"forced_down": true}`)
			assert.Equal(t, "finish_resize on host2: the host was forced down", s.Settles("ACTIVE").Text("failure"))
			assert.Contains(t, s.Console(), "ram_mib=512\ndisk_mib=1024\nearlier_writes=2")
			assert.Equal(t, "512 0", c.usedRAM())

			// When the host returns, it gets the old task to start the guest, and the task to retire its copy is
			// dropped.
			var answered atomic.Bool
			c.link.intercept.Store(new(func(body []byte, deliver func()) {
				answered.CompareAndSwap(false, bytes.Contains(body, []byte(`"outcome"`)))
				if !bytes.Contains(body, []byte(`"kind":"retire"`)) {
					deliver()
				}
			}))
			time.Sleep(2500 * time.Millisecond) // tasks that are queued for the host expire
			c.startAgent("host2")
			(*lateTask.Load())()
			Until(t, "the late task is answered", answered.Load)
			c.link.intercept.Store(nil)
			c.recovers(t)

			found := c.runDoctor(`{"repair": true}`)
			require.Equal(t, []string{"quarantine"}, found.Each("findings", "kind"))
			assert.Equal(t, []string{"true", keeper}, []string{found.Text("agrees"), found.Text("findings/0/host")})
			kept := regexp.MustCompile(`in (\S+), which`).FindStringSubmatch(found.Text("findings/0/detail"))[1]
			disks, _ := filepath.Glob(filepath.Join(kept, "root*.qcow2"))
			var content []byte
			for _, disk := range disks {
				layer, err := os.ReadFile(disk)
				require.NoError(t, err)
				content = append(content, layer...)
			}
			assert.Contains(t, string(content), `"2":"boot"`, "what the guest wrote on host2 is kept")

			c.runDoctor(JSONf(`{"discard": %s}`, s.ID))
			c.recovers(t)
			assert.NoDirExists(t, kept)
			assert.Equal(t, []string{"repair", c.admin.ID}, []string{s.Latest().Text("action"), s.Latest().Text("user_id")})
			s.Does(Stop, "SHUTOFF")
			s.Does(Start, "ACTIVE")
			assert.Contains(t, s.Console(), "earlier_writes=4")
		})
	}
}

func TestAHostThatStillReportsIsNotWrittenOff(t *testing.T) {
	c := newCloud(t, 2, "bus.rpc_response_timeout=3s")
	s := c.admin.Boot("small", c.image)
	var resent atomic.Int64
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		if bytes.Contains(body, []byte(`"kind":"finish_resize"`)) {
			resent.Add(1)
		}
		if resent.Load() == 0 || !bytes.Contains(body, []byte("task_news")) {
			deliver()
		}
	}))
	s.Act(Migrate).Want(http.StatusAccepted)
	Until(t, "the destination has been told to start", func() bool { return resent.Load() > 0 })
	c.setService("host2", `{"forced_down": true}`)
	before := resent.Load()
	Until(t, "the conductor has thought again", func() bool {
		return resent.Load() > before+2 || s.Latest().Has("failure")
	})
	c.link.intercept.Store(nil)
	s.Settles("VERIFY_RESIZE")
	c.recovers(t)
}

func TestADecisionDoesWithoutAHostThatIsForcedDown(t *testing.T) {
	services.Need(t, "a long time")
	for _, test := range []struct{ decision, lost, home string }{
		{Revert, "host2", "host1"}, {Confirm, "host1", "host2"},
	} {
		t.Run(test.lost, func(t *testing.T) {
			c := newCloud(t, 2, "conductor.service_down_time=4s")
			s := c.admin.Boot("small", c.image)
			s.Does(Migrate, "VERIFY_RESIZE")
			c.powerOff(test.lost)
			c.setService(test.lost, `{"forced_down": true}`)
			s.Does(test.decision, "ACTIVE")
			assert.Equal(t, test.home, s.Host())
			assert.NotEmpty(t, c.files(test.lost))

			c.startAgent(test.lost)
			c.recovers(t)
			if test.decision == Revert { // nobody could choose to drop what the guest wrote on a host that is dead
				assert.Equal(t, []string{"quarantine"}, c.runDoctor(`{}`).Each("findings", "kind"))
				c.runDoctor(JSONf(`{"discard": %s}`, s.ID))
				c.recovers(t)
			}
			c.isOnlyOn(s, test.home, true)
		})
	}
}

func TestAfterARebootAHostStartsExactlyTheServersThatRanThere(t *testing.T) {
	c := newCloud(t, 2, "resize.same_host=prefer")
	c.setService("host2", `{"status": "disabled"}`)
	running, stopped, resized, departed := c.create(c.image), c.create(c.image), c.create(c.image), c.create(c.image)
	c.setService("host2", `{"status": "enabled"}`)
	stopped.Does(Stop, "SHUTOFF")
	resized.Does(ResizeTo("large"), "VERIFY_RESIZE")
	departed.Does(Migrate, "VERIFY_RESIZE")

	c.powerOff("host1")
	c.startAgent("host1")
	c.recovers(t)
	for s, want := range map[Server]string{
		running: "ACTIVE start", stopped: "SHUTOFF stop", resized: "VERIFY_RESIZE start", departed: "VERIFY_RESIZE migrate",
	} {
		assert.Equal(t, want, s.Show().Text("status")+" "+s.Latest().Text("action"))
	}
	assert.Contains(t, resized.Console(), "ram_mib=2048")
	departed.Does(Revert, "ACTIVE")
	assert.Contains(t, departed.Console(), "earlier_writes=2", "the copy that was kept for a revert survived the restart")
	c.recovers(t)
}
