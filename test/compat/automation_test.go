//go:build compat

package compat_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	providerVersion = "3.4.0"
	providerModule  = "github.com/terraform-provider-openstack/terraform-provider-openstack/v3"
	publicKey       = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA test"
)

// automationTools installs Ansible, OpenTofu and its provider in the user's cache, once.
func automationTools(t *testing.T) (dir string) {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir = filepath.Join(cache, "ferry", "automation")
	if _, err := os.Stat(filepath.Join(dir, "tools/bin/tofu")); err != nil {
		_, err := process.Run(t.Context(), "micromamba", "create", "-qy", "-p",
			filepath.Join(dir, "tools"), "--override-channels", "-c", "conda-forge",
			"opentofu", "ansible", "openstacksdk")
		require.NoError(t, err, "these tools come from conda-forge, through micromamba")
	}
	if _, err := os.Stat(filepath.Join(dir, "bin/terraform-provider-openstack")); err != nil {
		_, err := process.Run(t.Context(), "env", "GOBIN="+filepath.Join(dir, "bin"),
			"go", "install", providerModule+"@v"+providerVersion)
		require.NoError(t, err)
	}
	return dir
}

// automatedCloud starts a cloud with an image and a member. It returns the environment variables with which a
// program logs in by the member's application credential.
func automatedCloud(t *testing.T, flags ...string) (c *cloud, member apitest.User, env []string) {
	c = startCloud(t, flags...)
	c.admin.NewImage("raw", []byte("any bytes"))
	member = c.admin.NewTenant("web", "member")
	made := member.Post("/identity/v3/users/"+member.ID+"/application_credentials",
		`{"application_credential": {"name": "ci"}}`).Want(http.StatusCreated)
	require.NoError(t, os.CopyFS(filepath.Join(c.dir, "work"), os.DirFS("automation")))
	return c, member, []string{
		"OS_AUTH_URL=" + c.url + "/identity/v3", "OS_AUTH_TYPE=v3applicationcredential", "OS_REGION_NAME=RegionOne",
		"OS_APPLICATION_CREDENTIAL_ID=" + made.Text("application_credential/id"),
		"OS_APPLICATION_CREDENTIAL_SECRET=" + made.Text("application_credential/secret"),
	}
}

// changesBy counts a user's requests that changed something.
func (c *cloud) changesBy(t *testing.T, u apitest.User) (n int) {
	for line := range bytes.Lines(c.admin.Get("/ferry/v1/audit?user_id=" + u.ID).Want(http.StatusOK).Body) {
		if !bytes.Contains(line, []byte(`"action":"login"`)) {
			n++
		}
	}
	require.Positive(t, n)
	return n
}

func TestAnsible(t *testing.T) {
	row(t, "Ansible, openstack.cloud", "a key, a server group and a server; a second run changes nothing")
	tools := filepath.Join(automationTools(t), "tools/bin")
	c, member, env := automatedCloud(t)
	play := func() string {
		return run(t, command(filepath.Join(c.dir, "work"), env, filepath.Join(tools, "ansible-playbook"), "play.yaml",
			"-e",
			apitest.JSONf(`{"public_key": %s, "ansible_python_interpreter": %s}`, publicKey, filepath.Join(tools, "python"))))
	}
	assert.Regexp(t, `ok=3 +changed=3 `, play())
	assert.Equal(t, []string{"ACTIVE"}, member.Get("servers/detail").Each("servers", "status"))
	changes := c.changesBy(t, member)
	assert.Regexp(t, `ok=3 +changed=0 `, play())
	assert.Equal(t, changes, c.changesBy(t, member))
}

func TestOpenTofu(t *testing.T) {
	row(t, "OpenTofu, provider "+providerVersion,
		"a key, a server group and two servers, then a resize and destroy; each second plan is empty")
	c, member, env := automatedCloud(t)
	tofu := initTofu(t, c, env)
	for _, step := range []struct{ flavor, outcome string }{
		{"m1.tiny", "4 added, 0 changed, 0 destroyed"}, {"m1.small", "0 added, 2 changed, 0 destroyed"},
	} {
		size := "-var=flavor=" + step.flavor
		assert.Contains(t, tofu("apply", "-auto-approve", size), step.outcome)
		assert.Contains(t, tofu("plan", "-detailed-exitcode", size), "No changes.")
	}
	assert.Equal(t, []string{"m1.small", "m1.small"},
		member.Get("servers/detail").Each("servers", "flavor/original_name"))
	assert.Contains(t, tofu("destroy", "-auto-approve"), "4 destroyed")
}

func TestOpenTofuResizesLive(t *testing.T) {
	row(t, "OpenTofu, real guests", "grows two running guests that have ferry:live_resize, with no restart")
	c, member, env := automatedCloud(t, "--driver", "libvirt")
	path, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	c.admin.Upload(`{"name": "guest", "visibility": "public", "disk_format": "qcow2"}`, content)
	tofu := initTofu(t, c, append(env, "TF_VAR_image=guest", "TF_VAR_live=true"))
	tofu("apply", "-auto-approve")
	var servers []apitest.Server
	for _, id := range member.Get("servers").Each("servers", "id") {
		servers = append(servers, apitest.Server{User: member, ID: id})
		bridged.Booted(servers[len(servers)-1])
	}
	require.Len(t, servers, 2)
	assert.Contains(t, tofu("apply", "-auto-approve", "-var=flavor=m1.small"), "2 changed")
	for _, s := range servers {
		bridged.Uses(s, 1, 2048-512)
		assert.Equal(t, 1, bridged.Booted(s).Boot)
	}
}

// initTofu returns a function that runs OpenTofu on the cloud's copy of main.tf.
func initTofu(t *testing.T, c *cloud, env []string) func(args ...string) string {
	tools := automationTools(t)
	work, mirror := filepath.Join(c.dir, "work"), filepath.Join(c.dir, "plugins")
	plugin := filepath.Join(mirror, "registry.terraform.io/terraform-provider-openstack/openstack",
		providerVersion, "linux_"+runtime.GOARCH)
	require.NoError(t, os.MkdirAll(plugin, 0o755))
	require.NoError(t,
		os.Symlink(filepath.Join(tools, "bin/terraform-provider-openstack"),
			filepath.Join(plugin, "terraform-provider-openstack_v"+providerVersion)))
	require.NoError(t,
		os.WriteFile(filepath.Join(work, ".tofurc"),
			fmt.Appendf(nil, "provider_installation {\n  filesystem_mirror { path = %q }\n}\n", mirror), 0o600))
	tofu := func(args ...string) string {
		return run(t,
			command(work, append(env, "TF_VAR_public_key="+publicKey, "TF_CLI_ARGS=-no-color"),
				filepath.Join(tools, "tools/bin/tofu"), args...))
	}
	tofu("init")
	return tofu
}
