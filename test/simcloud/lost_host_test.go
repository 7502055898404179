package simcloud_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// host2Dies stops host2's minion, agent and guests, and expires its heartbeat.
func (c *cloud) host2Dies() {
	if stop := c.stops["minion-host2"]; stop != nil {
		stop()
	}
	c.powerOff("host2")
	c.expireHeartbeat("host2")
}

// stubReboot restarts a host's minion with a systemctl that only logs the reboot, so the reboot never ends.
func (c *cloud) stubReboot(host string) {
	c.stops["minion-"+host]()
	cfg := c.cfg
	systemctl := filepath.Join(c.dir, "systemctl")
	cfg.Minion.ID, cfg.Minion.StatePath = host, filepath.Join(c.dir, "minion-"+host)
	cfg.Minion.Systemctl = []string{systemctl}
	require.NoError(c.t,
		os.WriteFile(systemctl, []byte("#!/bin/sh\necho reboot:"+host+" >>'"+c.dir+"/patched'\n"), 0o700))
	Until(c.t, "the minion is offline", func() bool { return c.minionStatus(host) == "offline" })
	c.background("minion-"+host, func(ctx context.Context) error {
		return serve.Minion.Run(ctx, cfg, serve.Backends{}, c.log)
	})
	Until(c.t, "the minion is online", func() bool { return c.minionStatus(host) == "online" })
}

func (c *cloud) minionStatus(host string) string {
	return c.admin.Get("/ferry/v1/fleet/minions?name=" + host).Text("minions/0/status")
}

func (op hostOperation) awaitWaiting(words string) {
	op.T.Helper()
	Until(op.T, "the operation says "+words, func() bool {
		return strings.Contains(strings.Join(op.show().Each("hosts", "waiting"), " "), words)
	})
}

// hostTaskStages each start a maintenance, and kill host2 when its host task has reached that stage.
var hostTaskStages = map[string]func(c *cloud) hostOperation{
	"waiting": func(c *cloud) hostOperation {
		defer c.flag("hold-patch-host1")()
		m := c.startOperation("maintain", "*", `, "script": "patch"`)
		c.awaitLogged("patch:host1")
		c.host2Dies()
		return m
	},
	"script": func(c *cloud) hostOperation { return c.dieDuringScript("patch") },
	"check":  func(c *cloud) hostOperation { return c.dieDuringScript("check") },
	"reboot": func(c *cloud) hostOperation {
		c.stubReboot("host2")
		m := c.startOperation("maintain", "host2", `, "reboot": true`)
		c.awaitLogged("reboot:host2")
		c.host2Dies()
		return m
	},
}

func (c *cloud) dieDuringScript(word string) hostOperation {
	c.flag("hold-" + word + "-host2")
	m := c.startOperation("maintain", "*", `, "script": "patch", "check": "check"`)
	c.awaitLogged(word + ":host2")
	c.host2Dies()
	return m
}

func TestAHostThatIsLostAtAnyStageLeavesAWayOut(t *testing.T) {
	services.Need(t, "a long time")
	t.Parallel()
	for stage, reach := range hostTaskStages {
		for _, then := range []string{"stays dead", "is forced down", "is removed", "the operation is cancelled"} {
			t.Run(stage+"/"+then, func(t *testing.T) {
				settings := []string{"master.lost_after=2s"}
				if then == "stays dead" {
					settings = append(settings, "conductor.host_timeout=3s")
				}
				if then == "stays dead" && stage == "reboot" {
					settings = append(settings, "fleet.timeout=3s")
				}
				c := newCloud(t, 2, settings...)
				c.enableFleet(map[string]string{"patch": c.gatedScript("patch"), "check": c.gatedScript("check")})
				m := reach(c)
				switch then {
				case "is forced down":
					c.setService("host2", `{"forced_down": true}`)
				case "is removed":
					c.remove("host2")
				case "the operation is cancelled":
					m.control("cancel").ends("cancelled")
					return
				}
				assert.Regexp(t, `^host2: .*(is down|forced down|been removed|unknown|has not come back)`,
					m.ends("failed").Text("outcome"))
				if then != "is removed" {
					c.remove("host2")
				}
				phases := m.control("resume").ends("done").Each("hosts", "phase")
				assert.Equal(t, "removed", phases[len(phases)-1])
				assert.True(t, c.enabled("host1"))
			})
		}
	}
}

func TestADrainWhoseHostsDieUnderAMoveLeavesAWayOut(t *testing.T) {
	services.Need(t, "a long time")
	t.Parallel()
	// Each function leaves the drain of host1 waiting for a dead host, and returns the drain and that host.
	for stage, reach := range map[string]func(c *cloud) (hostOperation, string){
		"the source, as the guest stops": func(c *cloud) (hostOperation, string) {
			dead := c.dieAfter("host1", "PressPowerButton")
			defer dead()
			return c.startOperation("drain", "host1", ""), "host1"
		},
		"the destination, as the guest starts": func(c *cloud) (hostOperation, string) {
			dead := c.dieAfter("host2", "Start")
			defer dead()
			return c.startOperation("drain", "host1", ""), "host2"
		},
		"the source, in the confirm": func(c *cloud) (hostOperation, string) {
			dead := c.dieAfter("host1", "Undefine")
			defer dead()
			return c.startOperation("drain", "host1", ""), "host1"
		},
		"the destination, before a sign of life": func(c *cloud) (hostOperation, string) {
			c.addScript("life", c.gatedScript("life"))
			defer c.flag("hold-life-host2")()
			drain := c.startOperation("drain", "host1", `, "life": "script:life"`)
			c.awaitLogged("life:host2")
			c.host2Dies()
			return drain, "host2"
		},
	} {
		for _, then := range []string{"resumed", "cancelled"} {
			t.Run(stage+"/"+then, func(t *testing.T) {
				c := newCloud(t, 2, "conductor.host_timeout="+map[string]string{"resumed": "1s", "cancelled": "1h"}[then])
				c.enableFleet(nil)
				s := c.bootOn("host1", "small", "")
				drain, dead := reach(c)
				c.expireHeartbeat(dead)
				if then == "cancelled" {
					drain.awaitWaiting(dead + " is down")
					assert.Contains(t, drain.control("cancel").ends("cancelled").Text("moves/0/problem"),
						"stopped following its move")
					c.startAgent(dead)
					c.waitUntilIdle()
					return
				}
				assert.Regexp(t, "^host1: gave up waiting for .* small, since "+dead+" is down",
					drain.ends("failed").Text("outcome"))
				c.startAgent(dead)
				Until(t, dead+" is up", func() bool { return c.admin.Get("/ferry/v1/hosts/"+dead).Text("host/up") == "true" })
				c.waitUntilIdle()
				drain.resumeWith(`{"life": "disk"}`).Want(http.StatusAccepted)
				drain.ends("done")
				assert.Equal(t, "host2", s.Host())
				c.recovers(t)
			})
		}
	}
}
