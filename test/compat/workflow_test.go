//go:build compat

package compat_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
)

// dialect holds one command-line client's format string for each thing that an operator does.
type dialect struct {
	program string
	// These take a server's name first.
	create, show, stop, resize, confirm, revert, migrate, migrateTo, migrations, events, event string
	// These take a host's name, and then its service's id.
	disable, enable, service, hypervisor, serversOn, leaving string
	deleteFlavor                                             string
}

var openstack = dialect{
	program:      "openstack",
	create:       "server create --flavor small --image guest --network private --wait %s",
	show:         "server show %s",
	stop:         "server stop %s",
	resize:       "server resize --flavor %[2]s --wait %[1]s",
	confirm:      "server resize confirm %s",
	revert:       "server resize revert %s",
	migrate:      "server migrate --wait %s",
	migrateTo:    "server migrate --host %[2]s --wait %[1]s",
	migrations:   "server migration list --server %s",
	events:       "server event list %s --long",
	event:        "server event show %s %s",
	disable:      "compute service set --disable --disable-reason kernel-patch %[1]s nova-compute",
	enable:       "compute service set --enable %[1]s nova-compute",
	service:      "compute service list --long --host %[1]s",
	hypervisor:   "hypervisor show %[1]s",
	serversOn:    "server list --all-projects --host %[1]s",
	leaving:      "server migration list --host %[1]s --status finished",
	deleteFlavor: "flavor delete %s",
}

var nova = dialect{
	program: "nova",
	create:  "boot --flavor small --image guest --nic net-name=private --poll %s", show: "show %s", stop: "stop %s",
	resize: "resize --poll %s %s", confirm: "resize-confirm %s", revert: "resize-revert %s",
	migrate: "migrate --poll %s", migrateTo: "migrate --host %[2]s --poll %[1]s",
	migrations: "migration-list --instance-uuid %s", events: "instance-action-list %s", event: "instance-action %s %s",
	disable: "service-disable --reason kernel-patch %[2]s", enable: "service-enable %[2]s",
	service: "service-list --host %[1]s", hypervisor: "hypervisor-show %[1]s",
	serversOn: "list --all-tenants --host %[1]s", leaving: "migration-list --host %[1]s --status finished",
	deleteFlavor: "flavor-delete %s",
}

func TestAnOperatorsDayWithOpenstack(t *testing.T) { runWorkflow(t, openstack) }

func TestAnOperatorsDayWithNova(t *testing.T) { runWorkflow(t, nova) }

// workflow is a cloud of two hosts with real guests, and the command-line client that drives it.
type workflow struct {
	*cloud
	dialect
	t *testing.T
	// db1 runs, and idle is stopped.
	db1, idle apitest.Server
}

func (d *workflow) try(format string, args ...any) (string, error) {
	return process.Output(d.command(d.program, strings.Fields(fmt.Sprintf(format, args...))...))
}

func (d *workflow) do(format string, args ...any) string {
	d.t.Helper()
	output, err := d.try(format, args...)
	require.NoError(d.t, err, "%s\n%s", format, output)
	return output
}

func (d *workflow) onHost1(format string) string {
	d.t.Helper()
	return d.do(format, "host1", d.admin.Get("os-services?host=host1").Text("services/0/id"))
}

func (d *workflow) newServer(name string) apitest.Server {
	d.do(d.create, name)
	return apitest.Server{User: d.admin, ID: d.admin.Get("servers?name=" + name).Text("servers/0/id")}
}

// booted waits for the guest's own report of its size and its data.
func booted(s apitest.Server) guest.Report {
	s.T.Helper()
	report, err := guest.Await(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(s.T, err)
	require.Equal(s.T, "ok", report.Data)
	return report
}

func guestImage(t *testing.T) string {
	path, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	return path
}

func runWorkflow(t *testing.T, commands dialect) {
	row(t, commands.program, "on real guests: upgrade, undo, empty a host, bring it back, find out why a move failed")
	d := &workflow{
		cloud: startCloud(t, "--driver", "libvirt", "--hosts", "2",
			"--host-size", "ram=2048", "--set", "resize.same_host=never"),
		dialect: commands,
		t:       t,
	}
	run(t, d.command("openstack", "image", "create", "--disk-format", "qcow2", "--file", guestImage(t), "guest"))
	d.admin.NewFlavor("small", `"vcpus": 1, "ram": 128, "disk": 1`)
	d.admin.NewFlavor("medium", `"vcpus": 2, "ram": 192, "disk": 2`)
	d.admin.NewFlavor("large", `"vcpus": 2, "ram": 256, "disk": 3`)
	d.db1, d.idle = d.newServer("db1"), d.newServer("idle")
	booted(d.idle)
	d.do(d.stop, "idle")
	d.idle.Settles("SHUTOFF")
	first, addresses := booted(d.db1), d.db1.Show().Text("addresses")
	require.Contains(t, addresses, "OS-EXT-IPS-MAC:mac_addr")

	d.upgrade()
	d.undo()
	d.emptyHost()
	d.bringBack()
	d.diagnoseFailure()
	assert.Equal(t, first.Checksum, booted(d.db1).Checksum)
	assert.Equal(t, addresses, d.db1.Show().Text("addresses"))
}

func (d *workflow) upgrade() {
	_, err := d.try(d.resize, "db1", "m1.large")
	require.ErrorContains(d.t, err, "host2: needs 8192 MiB of RAM, has 2048")
	d.do(d.resize, "db1", "medium")
	assert.Regexp(d.t, `(?s)host2.*medium.*VERIFY_RESIZE`, d.do(d.show, "db1"))
	assert.Equal(d.t, 2, booted(d.db1).CPUs)
	d.do(d.confirm, "db1")
	d.db1.Settles("ACTIVE")

	d.do(d.resize, "idle", "medium")
	d.do(d.confirm, "idle")
	d.idle.Settles("SHUTOFF")
	require.Equal(d.t, []string{"host2", "host1"}, []string{d.db1.Host(), d.idle.Host()})
}

func (d *workflow) undo() {
	d.do(d.resize, "db1", "large")
	d.do(d.deleteFlavor, "medium")
	d.do(d.revert, "db1")
	d.db1.Settles("ACTIVE")
	assert.Regexp(d.t, `(?s)host2.*medium.*ACTIVE`, d.do(d.show, "db1"))
	assert.Contains(d.t, d.do(d.migrations, d.db1.ID), "reverted")
	assert.Equal(d.t, 2048, booted(d.db1).DiskMiB)
}

func (d *workflow) emptyHost() {
	d.onHost1(d.disable)
	_, err := d.try(d.migrate, "db1")
	require.ErrorContains(d.t, err, "host1: is disabled")
	assert.Contains(d.t, d.onHost1(d.serversOn), d.idle.ID)
	d.do(d.migrate, d.idle.ID)
	assert.Contains(d.t, d.onHost1(d.leaving), d.idle.ID)
	d.do(d.confirm, d.idle.ID)
	d.idle.Settles("SHUTOFF")
	assert.NotContains(d.t, d.onHost1(d.serversOn)+d.onHost1(d.leaving), d.idle.ID)
}

func (d *workflow) bringBack() {
	assert.Regexp(d.t, `disabled +\| up .* kernel-patch`, d.onHost1(d.service))
	d.onHost1(d.enable)
	assert.NotContains(d.t, d.onHost1(d.service), "kernel-patch")
	assert.Regexp(d.t, `memory_mb_used +\| 0 `, d.onHost1(d.hypervisor))
	left, err := os.ReadDir(d.instancesOf("host1"))
	require.NoError(d.t, err)
	assert.Empty(d.t, left)
	d.do(d.migrateTo, "db1", "host1")
	d.do(d.confirm, "db1")
	d.db1.Settles("ACTIVE")
	assert.Equal(d.t, "host1", d.db1.Host())
	booted(d.db1)
}

func (d *workflow) instancesOf(host string) string {
	return filepath.Join(d.dir, "hosts", host, "state", "instances")
}

// diagnoseFailure makes a move fail, by putting a file in place of the destination's instances directory, and
// checks that the client shows the cause.
func (d *workflow) diagnoseFailure() {
	instances := d.instancesOf("host2")
	require.NoError(d.t, os.Rename(instances, instances+".away"))
	require.NoError(d.t, os.WriteFile(instances, nil, 0o600))
	_, _ = d.try(d.migrateTo, "db1", "host2") // The exit status of a client's wait is not Ferry's to decide.
	request := d.db1.Settles("ACTIVE").Text("request_id")
	assert.Regexp(d.t, `\| error +\|`, d.do(d.migrations, d.db1.ID))
	assert.Regexp(d.t, request+`.* Error `, d.do(d.events, "db1"))
	// nova wraps the text over lines of a table.
	assert.Regexp(d.t, `(?s)prep_resize.*on.*host2.*not.*a.*directory`, d.do(d.event, "db1", request))
	assert.Equal(d.t, "host1", d.db1.Host())

	require.NoError(d.t, os.Remove(instances))
	require.NoError(d.t, os.Rename(instances+".away", instances))
	apitest.Until(d.t, "host2 has checked itself again, and takes the server", func() bool {
		_, err := d.try(d.migrateTo, "db1", "host2")
		if err != nil {
			require.ErrorContains(d.t, err, "cannot start guests")
		}
		return err == nil
	})
	d.db1.Act(apitest.Confirm).Want(http.StatusNoContent)
	d.db1.Settles("ACTIVE")
}

// The operator's workflow uses few of the client's commands. This test runs the other common ones, each with
// a text that it must print.
func TestTheOtherOpenstackCommands(t *testing.T) {
	summary := row(t, "openstack, the rest", "did not run")
	d := &workflow{cloud: startCloud(t), dialect: openstack, t: t}
	require.NoError(t, os.WriteFile(filepath.Join(d.dir, "disk"), []byte("any bytes"), 0o600))
	lines := [][2]string{
		{"project create shop", "shop"},
		{"user create --project shop --password pw ann", "ann"},
		{"role add --project shop --user ann member", ""},
		{"role assignment list --names --user ann", "shop@Default"},
		{"user set --email ann@example.org ann", ""},
		{"catalog list", "/compute/v2.1"},
		{"quota set --cores 7 shop", ""},
		{"quota show shop -f value -c cores", "7"},
		{"limits show --absolute", "maxTotalCores"},
		{"image create --file disk --tag a one", "owner_specified"},
		{"image set --property os_distro=debian --name two one", ""},
		{"image list --tag a --status active", "two"},
		{"keypair create key", "PRIVATE KEY"},
		{"server group create --policy anti-affinity apart", "anti-affinity"},
		{"aggregate create --zone nova fast", "fast"},
		{"flavor create --ram 64 --private --project shop tiny", "tiny"},
		{
			"server create --flavor m1.tiny --image two --network private --key-name key --user-data disk --max 2 --tag web --wait web",
			"private=10.88.0.2",
		},
		{"server set --name 网站 --property a=b --description text web-1", ""},
		{"server list --tags web --long", "网站"},
		{"server lock --reason audit web-2", ""},
		{"server list --locked", "web-2"},
		{"server reboot --hard --wait web-2", "Complete"},
		{"console log show --lines 2 web-2", "earlier_writes=1"},
		{"usage list", "admin"},
		{"availability zone list", "nova"},
		{"subnet list", "10.88.0.0/16"},
		{"port list --server web-2", "10.88.0.3"},
		{"hypervisor show host1", "load_average"},
		{"server delete --wait web-2 网站", ""},
	}
	for _, line := range lines {
		assert.Contains(t, d.do("%s", line[0]), line[1], line[0])
	}
	*summary = fmt.Sprint(len(lines), " commands for accounts, quotas, images, keypairs, groups, flavors and servers")
}
