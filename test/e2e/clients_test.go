package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
)

func TestTheOpenStackClientMovesARealGuest(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2")
	openstack := func(line string) string { return c.run("openstack", strings.Fields(line)...) }
	c.run("openstack", "image", "create", "--disk-format", "qcow2", "--file", guestImage(t), "guest")
	s := apitest.Server{User: c.admin, ID: openstack("server create --flavor m1.tiny --image guest -f value -c id db1")}
	s.Settles("ACTIVE")
	first := booted(s)

	assert.Contains(t, openstack("server resize --flavor m1.small --wait db1"), "Complete")
	assert.Equal(t, "host2\nm1.small (2)\nVERIFY_RESIZE",
		openstack("server show db1 -f value -c status -c flavor -c OS-EXT-SRV-ATTR:host"))
	openstack("server resize confirm db1")
	s.Settles("ACTIVE")

	openstack("server migrate --wait db1")
	assert.Equal(t, "host1", s.Host())
	openstack("server resize revert db1")
	s.Settles("ACTIVE")
	assert.Equal(t, "reverted\nconfirmed", openstack("server migration list --server db1 -f value -c Status"))
	last := booted(s)
	assert.Equal(t, []any{20 << 10, first.Checksum}, []any{last.DiskMiB, last.Checksum})

	_, err := c.try("openstack", "--os-compute-api-version", "2.56", "server", "migrate", "--host", "host9", "db1")
	require.ErrorContains(t, err, "Compute host host9 could not be found")
	assert.Equal(t, "db1 ACTIVE", openstack("server list -f value -c Name -c Status"))
}

func TestTheFerryCommandsDriveAMove(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "4", "--zones",
		"2", "--host-size", "ram=2048", "--set", "sim.step_delay=300ms")
	ferry := func(line string) string { return c.run("ferry", strings.Fields(line)...) }
	refused := func(line, cause string) {
		t.Helper()
		_, err := c.try("ferry", strings.Fields(line)...)
		require.ErrorContains(t, err, cause)
	}
	server := func(line string) (s client.Server) {
		require.NoError(t, json.Unmarshal([]byte(ferry(line+" --format json")), &s))
		return s
	}
	c.admin.NewImage("raw", []byte("any bytes"))
	assert.Regexp(t, `host3 +zone1 +up +simulated +0 +0/64 +0/3072 +0/200\n`, ferry("host list"))
	assert.Equal(t, "host1", server("server create db.1 --flavor m1.tiny --image image").Host)
	refused("server show dbx1", `No server has the name or id "dbx1"`)
	refused("server resize db.1 --flavor m1.large", "host3: needs 8192 MiB of RAM, has 2048")
	refused("server create big --flavor m1.large --image image", "No valid host was found")
	refused("server confirm db.1", "vm_state active")
	refused("server resise db.1", `unknown command "resise"`)

	resized := server("server resize db.1 --flavor m1.small")
	assert.Equal(t, []string{"VERIFY_RESIZE", "host3", "m1.small"},
		[]string{resized.Status, resized.Host, resized.Flavor.Name})
	assert.Regexp(t, `(?s)m1.tiny -> m1.small.*host1 -> host3.*was off for.*finish_resize +host3`,
		ferry("move show db.1"))
	assert.Equal(t, "ACTIVE", server("server confirm db.1").Status)
	assert.Regexp(t, `Decided by:? +admin\n`, ferry("move show db.1"))
	assert.Contains(t, ferry("host show host3"), "db.1")
	assert.Equal(t, "host2", server("server migrate db.1 --host host2").Host)
	assert.Equal(t, "host3", server("server revert db.1").Host)
	assert.Regexp(t, `db.1 +migration +reverted +host3 +host2\n.* resize +confirmed`, ferry("move list --server db.1"))

	fromFile := ferryCommand(t, "server", "list", "--os-cloud", "ferry")
	fromFile.Dir = c.dir
	listed, err := process.Output(fromFile)
	require.NoError(t, err)
	assert.Regexp(t, `db.1 +ACTIVE +m1.small +host3 +zone1`, listed)
	ferry("server delete db.1 big")
	assert.Equal(t, "[]", ferry("server list -f json"))
}

func TestACommandThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	settings := filepath.Join(dir, "ferry.toml")
	require.NoError(t,
		os.WriteFile(settings,
			[]byte("bus.transport_url = 'amqp://127.0.0.1:1/'\ndatabase.connection = 'sqlite://"+dir+"/db'\n"), 0o600))
	dev := "dev --driver sim --listen 127.0.0.1:0 --dir " + filepath.Join(dir, "cloud")
	for line, cause := range map[string]string{
		dev + " --split":                                  "--split needs --db and --bus",
		dev + " --host-size ram=lots":                     `--host-size has "ram=lots"`,
		dev + " --set resize.samehost=never":              `did you mean "resize.same_host"`,
		dev + " --set scheduler.enabled_filters=RamFiltr": `did you mean "RamFilter"`,
		"serve conductor --config " + settings:            "run `ferry db migrate`",
		"server list":                                     "OS_AUTH_URL is not set",
	} {
		_, err := process.Output(ferryCommand(t, strings.Fields(line)...))
		require.ErrorContains(t, err, cause, line)
	}
	assert.NoDirExists(t, filepath.Join(dir, "cloud"))

	password := filepath.Join(dir, "password")
	require.NoError(t, os.WriteFile(password, []byte("secret\r\n"), 0o600))
	for _, line := range []string{"db migrate", "db migrate", "db bootstrap --password-file " + password} {
		_, err := process.Output(ferryCommand(t, strings.Fields(line+" --config "+settings)...))
		require.NoError(t, err, line)
	}
}
