//go:build hosts

package hosts_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

const (
	controllerUnits   = "ferry-api ferry-conductor ferry-scheduler ferry-master"
	restartController = "systemctl restart " + controllerUnits +
		"; for port in 9771 9772 9773 9774; do " + awaitReady + "$port/readyz; done"
)

func TestSystemdRatesTheControllersRolesThreeOrBetter(t *testing.T) {
	c := onLocalDisks(t)
	for unit := range strings.FieldsSeq(controllerUnits) {
		t.Log(regexp.MustCompile("Overall exposure.*").
			FindString(c.ctl1.run("systemd-analyze security --threshold=30 " + unit)))
		status := c.ctl1.run("cat /proc/$(systemctl show --value -p MainPID " + unit + ")/status")
		assert.Regexp(t, `(?s)Uid:\s+8774\s.*CapBnd:\s+0+\n.*NoNewPrivs:\s+1\nSeccomp:\s+2\n`, status, unit)
	}
}

func TestASchedulerPluginRunsInTheSandbox(t *testing.T) {
	c := onLocalDisks(t)
	c.ctl1.upload(filepath.Join(checkout, "examples/program-plugin/gpu_hosts.py"))
	c.ctl1.atEnd("mv ferry.toml /etc/ferry; " + restartController)
	c.ctl1.feed(`
		[scheduler]
		plugin_timeout = "5m"
		filters = [{ name = "gpu", command = ["python3", "/etc/ferry/gpu_hosts.py"] }]`,
		"install gpu_hosts.py /etc/ferry; cp -p /etc/ferry/ferry.toml .; cat >> /etc/ferry/ferry.toml; "+restartController)
	flavor, err := c.api.CreateFlavor(ctx, client.Flavor{Name: "gpu", VCPUs: 1, RAMMiB: 128, DiskGiB: 1})
	require.NoError(t, err)
	c.ctl1.atEnd(". ./openrc; openstack flavor delete " + flavor.ID)
	c.ctl1.run(". ./openrc; openstack flavor set --property acme:gpu=true " + flavor.ID)

	c.ferry("server", "create", "plain", "--flavor", before.Name, "--image", guestImage, "--dry-run")
	explanation, err := c.tryFerry("server", "create", "gpu", "--flavor", flavor.Name, "--image", guestImage, "--dry-run")
	require.Error(t, err)
	assert.Contains(t, explanation+err.Error(), "GPU hosts and GPU flavors go only with each other")
}

func TestTheRolesShareSQLiteInTheSandbox(t *testing.T) {
	c := onLocalDisks(t)
	t.Cleanup(c.login)
	c.ctl1.atEnd("rm /etc/default/ferry; " + restartController + "; rm /var/lib/ferry/db/*")
	use := func(path string) string {
		return "echo FERRY_DATABASE__CONNECTION=sqlite://" + path + ` > /etc/default/ferry; export $(cat /etc/default/ferry)
			ferry db migrate; ferry db bootstrap --password-file admin.password; `
	}
	c.ctl1.run(use("/var/lib/ferry/ferry.db") + "systemctl restart ferry-scheduler")
	until(t, "a database outside the sandbox is refused by name", func() bool {
		return strings.Contains(c.ctl1.run("journalctl -n 20 -u ferry-scheduler"), "/var/lib/ferry/db or ReadWritePaths=")
	})

	c.ctl1.run("rm /var/lib/ferry/ferry.db*; " + use("/var/lib/ferry/db/ferry.db") + restartController)
	c.login()
	for _, host := range c.hosts {
		host.run(restartAgent)
	}
	s := c.boot(c.host1)
	s.resize(c.host2)
	s.confirm()
	s.booted(2, after)
	s.settledOn(c.host2)
	s.does(c.api.DeleteServer(ctx, s.id))
}
