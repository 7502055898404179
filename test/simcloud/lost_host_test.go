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
)

// host2Dies ends all that runs on it.
func (c *cloud) host2Dies() {
	if stop := c.stops["minion-host2"]; stop != nil {
		stop()
	}
	c.powerOff("host2")
	c.outliveHeartbeat("host2")
}

// rebootsForEver gives a host a minion whose reboot does nothing but say that it was asked for.
func (c *cloud) rebootsForEver(host string) {
	c.stops["minion-"+host]()
	cfg := c.cfg
	systemctl := filepath.Join(c.dir, "systemctl")
	cfg.Minion.ID, cfg.Minion.StatePath, cfg.Minion.Systemctl = host, filepath.Join(c.dir,
		"minion-"+host), []string{systemctl}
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

func (u upkeep) says(words string) {
	u.T.Helper()
	Until(u.T, "the operation says "+words, func() bool {
		return strings.Contains(strings.Join(u.show().Each("hosts", "waiting"), " "), words)
	})
}

// Each stage leaves a maintenance of host1 and host2 at that point of host2's turn, with host2 dead.
var stagesOfATurn = map[string]func(c *cloud) upkeep{
	"waiting": func(c *cloud) upkeep {
		defer c.flag("hold-patch-host1")()
		m := c.begin("maintain", "*", `, "script": "patch"`)
		c.awaitLogged("patch:host1")
		c.host2Dies()
		return m
	},
	"script": func(c *cloud) upkeep { return c.dieIn("patch") },
	"check":  func(c *cloud) upkeep { return c.dieIn("check") },
	"reboot": func(c *cloud) upkeep {
		c.rebootsForEver("host2")
		m := c.begin("maintain", "host2", `, "reboot": true`)
		c.awaitLogged("reboot:host2")
		c.host2Dies()
		return m
	},
}

func (c *cloud) dieIn(word string) upkeep {
	c.flag("hold-" + word + "-host2")
	m := c.begin("maintain", "*", `, "script": "patch", "check": "check"`)
	c.awaitLogged(word + ":host2")
	c.host2Dies()
	return m
}

func TestAHostThatIsLostAtAnyStageLeavesAWayOut(t *testing.T) {
	t.Parallel()
	for stage, reach := range stagesOfATurn {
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
				c.maintainable(map[string]string{"patch": c.steered("patch"), "check": c.steered("check")})
				m := reach(c)
				switch then {
				case "is forced down":
					c.setService("host2", `{"forced_down": true}`)
				case "is removed":
					c.remove("host2")
				case "the operation is cancelled":
					m.steer("cancel").ends("cancelled")
					return
				}
				assert.Regexp(t, `^host2: .*(is down|forced down|been removed|unknown|has not come back)`,
					m.ends("failed").Text("outcome"))
				if then != "is removed" {
					c.remove("host2")
				}
				phases := m.steer("resume").ends("done").Each("hosts", "phase")
				assert.Equal(t, "removed", phases[len(phases)-1])
				assert.True(t, c.enabled("host1"))
			})
		}
	}
}

func TestADrainWhoseHostsDieUnderAMoveLeavesAWayOut(t *testing.T) {
	t.Parallel()
	// Each leaves the drain of host1 waiting for a dead host, which it returns.
	for stage, reach := range map[string]func(c *cloud) (upkeep, string){
		"the source, as the guest stops": func(c *cloud) (upkeep, string) {
			dead := c.dieAfter("host1", "PressPowerButton")
			defer dead()
			return c.begin("drain", "host1", ""), "host1"
		},
		"the destination, as the guest starts": func(c *cloud) (upkeep, string) {
			dead := c.dieAfter("host2", "Start")
			defer dead()
			return c.begin("drain", "host1", ""), "host2"
		},
		"the source, in the confirm": func(c *cloud) (upkeep, string) {
			dead := c.dieAfter("host1", "Undefine")
			defer dead()
			return c.begin("drain", "host1", ""), "host1"
		},
		"the destination, before a sign of life": func(c *cloud) (upkeep, string) {
			c.addScript("life", c.steered("life"))
			defer c.flag("hold-life-host2")()
			drain := c.begin("drain", "host1", `, "life": "script:life"`)
			c.awaitLogged("life:host2")
			c.host2Dies()
			return drain, "host2"
		},
	} {
		for _, then := range []string{"resumed", "cancelled"} {
			t.Run(stage+"/"+then, func(t *testing.T) {
				c := newCloud(t, 2, "conductor.host_timeout="+map[string]string{"resumed": "1s", "cancelled": "1h"}[then])
				c.maintainable(nil)
				s := c.on("host1", "small", "")
				drain, dead := reach(c)
				c.outliveHeartbeat(dead)
				if then == "cancelled" {
					drain.says(dead + " is down")
					assert.Contains(t, drain.steer("cancel").ends("cancelled").Text("moves/0/problem"),
						"stopped following its move")
					c.startAgent(dead)
					c.rests()
					return
				}
				assert.Regexp(t, "^host1: gave up waiting for .* small, since "+dead+" is down",
					drain.ends("failed").Text("outcome"))
				c.startAgent(dead)
				Until(t, dead+" is up", func() bool { return c.admin.Get("/ferry/v1/hosts/"+dead).Text("host/up") == "true" })
				c.rests()
				if s.Show().Text("OS-EXT-STS:power_state") != "1" {
					t.Log("the guest lost its power with its host")
				}
				drain.resumeWith(`{"life": "disk"}`).Want(http.StatusAccepted)
				drain.ends("done")
				assert.Equal(t, "host2", s.Host())
				c.recovers(t)
			})
		}
	}
}
