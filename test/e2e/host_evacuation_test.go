package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The hosts are simulated: this is about the command line, and not about guests.
func TestTheCommandLineEvacuatesAHost(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--set", "failover.enabled=true", "--set", "replication.interval=200ms")
	c.addFlavors()
	c.admin.NewImage("raw", []byte("any bytes"))
	admin := terminalUser{c, nil}
	for _, name := range []string{"db", "web"} {
		admin.must("server", "create", name, "--flavor", "small", "--image", "image", "--host", "host1")
	}
	admin.must("server", "protect", "db", "--host", "host2")
	admin.must("failover", "disarm", "--reason", "new switches")
	assert.Regexp(t, `(?s)Failover +disarmed.*by admin.*new switches`, admin.must("failover", "status"))
	admin.refused("ferry host drain host1", "host", "evacuate", "host1", "--yes")

	admin.must("dev", "fail", "host1", "--dir", c.dir, "--how", "network")
	const plan = `(?s)db +0 +planned +standby +host2 +disks as of .*web +0 +waiting .*--lose-disks.*power of host1 is cut`
	assert.Regexp(t, plan, admin.must("host", "evacuate", "host1", "--dry-run"))
	assert.Regexp(t, plan, admin.refused("give --yes", "host", "evacuate", "host1"))
	assert.NotContains(t, admin.must("failover", "list"), "host1")

	shown := admin.refused("not every server could be started", "host", "evacuate", "host1", "--yes")
	assert.Regexp(t, `db +0 +evacuated +standby +host2 +disks as of `, shown)
	assert.Regexp(t, `Standby +disks as of .*later writes are lost`, admin.must("move", "show", "db"))
	assert.Regexp(t, `host1 +incomplete .* admin`, admin.must("failover", "list"))
	assert.Regexp(t, `web +0 +waiting`, admin.must("failover", "show", "host1"))
	assert.Contains(t, string(c.admin.Get("/metrics").Body), "ferry_failover_waiting_servers 1")

	admin.must("server", "evacuate", "web", "--lose-disks")
	assert.Regexp(t, `State +done`, admin.must("host", "evacuate", "host1", "--yes"))
	admin.must("failover", "arm")
	assert.Regexp(t, `Failover +armed`, admin.must("failover", "status"))
}
