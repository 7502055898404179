package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA ann@desk"

// terminalUser runs the ferry command as one user of a cloud.
type terminalUser struct {
	*cloud
	env []string
}

func (u terminalUser) output(args ...string) (string, error) {
	cmd := u.command("env", slices.Concat(u.env, []string{ferryCommand(u.t).Path}, args)...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (u terminalUser) must(args ...string) string {
	u.t.Helper()
	output, err := u.output(args...)
	require.NoError(u.t, err, output)
	return output
}

func (u terminalUser) refused(cause string, args ...string) string {
	u.t.Helper()
	output, err := u.output(args...)
	require.Error(u.t, err, output)
	require.Contains(u.t, output, cause)
	return output
}

func (u terminalUser) file(content string) string {
	path := filepath.Join(u.t.TempDir(), "file")
	require.NoError(u.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// The hosts are simulated: this is about the command line, and not about guests.
func TestTheCommandLineFinishesTheJob(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "10", "--zones", "2", "--set", "scheduler.ram_allocation_ratio=1.5")
	c.addFlavors()
	c.admin.NewImage("raw", []byte("any bytes"))
	web := c.admin.NewTenant("web", "member")
	admin := terminalUser{c, nil}
	member := terminalUser{c, []string{"OS_USERNAME=web", "OS_PASSWORD=pw", "OS_PROJECT_NAME=web"}}
	create := func(name string, more ...string) []string {
		return append([]string{"server", "create", name, "--flavor", "small", "--image", "image"}, more...)
	}

	t.Log("a server gets a key, a network and user data")
	member.refused("does not hold one public SSH key",
		create("web1", "--key-file", member.file("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n"))...)
	network := web.Get("/network/v2.0/networks").Text("networks/0/name")
	shown := member.must(create("web1", "--key-file",
		member.file("\ufeff"+publicKey+"\r\n"), "--key-name", "ann", "--network", network,
		"--user-data", member.file("#cloud-config\n"), "--property", "role=db")...)
	assert.Regexp(t, `(?s)Address +[\d.]+ on `+network+`.*Project +web\n.*Key +ann\n`, shown)
	first := Server{User: c.admin, ID: web.Get("servers").Text("servers/0/id")}
	assert.Equal(t, []string{"I2Nsb3VkLWNvbmZpZwo=", "db"}, []string{
		first.Show().Text("OS-EXT-SRV-ATTR:user_data"), first.Show().Text("metadata/role"),
	})
	assert.Regexp(t, `Key +ann\n`, member.must(create("web2", "--key-file", member.file(publicKey))...))
	member.must(create("db\u202egpj.exe")...)

	t.Log("others' text cannot steer a terminal")
	for _, format := range []string{"table", "json"} {
		list := admin.must("server", "list", "--all-projects", "--format", format)
		assert.Contains(t, list, `db\u202egpj.exe`)
		assert.NotContains(t, list, "\u202e")
	}

	t.Log("commands take several servers, or a filter")
	member.refused("give --yes", "server", "stop", "--filter", "name=web*")
	member.refused(`no key "colour"`, "server", "stop", "--filter", "colour=web*", "--yes")
	assert.Regexp(t, `web1 +web +VERIFY_RESIZE.*\nweb2 +web +VERIFY_RESIZE`,
		member.must("server", "resize", "--filter", "name=web*", "--flavor", "large", "--yes"))
	summary := member.refused("1 of 3 servers failed\nweb3: No server has", "server", "confirm", "web1", "web3", "web2")
	assert.Regexp(t, `web1 +web +ACTIVE\nweb3 +- +failed\nweb2 +web +ACTIVE`, summary)
	member.must("server", "reboot", "--hard", "web1")
	assert.Equal(t, "reboot", first.Latest().Text("action"))
	assert.Regexp(t, `web +web +POST .*/action \{"reboot".* done`, admin.must("audit", "--server", "web1", "--last", "1"))

	t.Log("hosts show the scheduler's limits, and plans name whom to warn")
	hosts := admin.must("host", "list")
	assert.Regexp(t, `(?s)\nhost2 [^\n]*/24576 .*\nhost10 .*\nTotal [^\n]* 3 [^\n]* 640/245760 `, hosts)
	assert.Regexp(t, `web1 .* web\n`, admin.must("host", "drain", first.Host(), "--dry-run"))
	admin.refused("host11", "host", "disable", "host1", "host11")
	assert.NotContains(t, admin.must("host", "list"), "disabled")
	admin.must("host", "disable", "host1", "host3", "--reason", "new fans")
	assert.Regexp(t, `(?s)Disabled because +new fans.*Traits .*CUSTOM_NVME`,
		admin.must("host", "trait", "add", "host1", "CUSTOM_NVME"))

	t.Log("no valid host is said once, with a line for each reason")
	c.admin.NewFlavor("vast", `"vcpus": 1, "ram": 99999, "disk": 1`)
	refusal := admin.refused("No valid host was found.\n  ", "server", "create",
		"vast", "--flavor", "vast", "--image", "image", "--availability-zone", "zone1")
	assert.Equal(t, 1, strings.Count(refusal, "No valid host"), refusal)
	assert.NotContains(t, refusal, "host2", "hosts of another zone are only counted")
	assert.NotContains(t, admin.must("host", "enable", "host1", "host3"), "disabled")

	t.Log("quotas, shared images and application credentials have commands")
	assert.Regexp(t, `disk_gigabytes +5 +50\n`, admin.must("quota", "set", "web", "disk_gigabytes=50"))
	lent, _ := c.admin.Upload(`{"name": "lent", "disk_format": "raw", "visibility": "shared"}`, []byte("x"))
	admin.must("image", "share", "lent", "web")
	assert.Contains(t, member.must("image", "list", "--offered"), lent)
	member.must("image", "accept", lent)
	assert.Contains(t, member.must("image", "list"), lent)
	web.Upload(`{"name": "image", "disk_format": "raw"}`, []byte("a trap"))
	assert.Contains(t, admin.must(create("own")...),
		c.admin.Get("/image/v2/images?visibility=public").Text("images/0/id"))

	_, keys, _ := strings.Cut(member.must("credential", "create", "ci", "--role", "reader", "--expires", "24h"), "\n")
	clouds := fmt.Sprintf(
		"clouds:\n  ci:\n    auth_type: v3applicationcredential\n    auth:\n      auth_url: %s/identity\n      %s",
		web.URL,
		strings.ReplaceAll(keys, "\n", "\n      "),
	)
	program := terminalUser{c, []string{"OS_CLOUD=ci", "OS_CLIENT_CONFIG_FILE=" + member.file(clouds)}}
	assert.Contains(t, program.must("server", "list"), "web2")
	program.refused("HTTP 403", "server", "stop", "web2")
	member.must("credential", "delete", "ci")
	program.refused("HTTP 401", "server", "list")

	assert.Regexp(t, `web1 +web +deleted\nweb2 +web +deleted`, member.must("server", "delete", "web1", "web2"))
	assert.NotContains(t,
		admin.refused("there is no section [telemetry]", "config", "check",
			"--config", member.file("[telemetry]\nstore = 'x'\n")), "did you mean")
}
