//go:build compat

package compat_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
)

// hasTheExample checks what both examples promise, and returns the server's id and its floating address.
func hasTheExample(t *testing.T, member apitest.User, flavor string) (serverID, floating string) {
	t.Helper()
	servers := member.Get("servers/detail")
	assert.Equal(t, []string{flavor}, servers.Each("servers", "flavor/original_name"))
	assert.Equal(t, []string{"ACTIVE"}, servers.Each("servers", "status"))
	serverID = servers.Text("servers/0/id")
	addresses := member.Get("/network/v2.0/floatingips").Each("floatingips", "floating_ip_address")
	require.Len(t, addresses, 1)
	assert.Equal(t, "/dev/vdb",
		member.Get("/volume/v3/volumes/detail?name=web-data").Text("volumes/0/attachments/0/device"))
	for port, allowed := range map[string]string{"443": "true", "22": "false"} {
		answer := member.Get("/ferry/v1/servers/" + serverID + "/traffic?from=198.51.100.7&port=" + port).
			Want(http.StatusOK)
		assert.Equal(t, []string{allowed, addresses[0]},
			[]string{answer.Text("traffic/allowed"), answer.Text("traffic/to")},
			string(answer.Body))
	}
	return serverID, addresses[0]
}

func hasNothing(t *testing.T, member apitest.User) {
	t.Helper()
	assert.Empty(t, member.Get("servers").Each("servers", "id"))
	for _, kind := range []string{"networks", "subnets", "ports", "routers", "floatingips"} {
		assert.Empty(t,
			member.Get("/network/v2.0/"+kind+"?project_id="+member.ProjectID).Want(http.StatusOK).Each(kind, "id"))
	}
	assert.Equal(t, []string{"default"}, member.Get("/network/v2.0/security-groups").Each("security_groups", "name"))
	apitest.Until(t, "the volumes have gone", func() bool { return !member.Get("/volume/v3/volumes").Has("volumes/0") })
}

func TestTheOpenTofuExample(t *testing.T) {
	row(t, "OpenTofu, the example", "builds, resizes, grows a volume and destroys; each second plan is empty")
	c, member, env := automatedCloud(t, "--network", "ovn")
	example, err := os.ReadFile("../../examples/opentofu/main.tf")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "work/main.tf"), example, 0o600))
	tofu := initTofu(t, c, append(env, "TF_VAR_image=image"))

	assert.Contains(t, tofu("apply", "-auto-approve"), "12 added, 0 changed, 0 destroyed")
	assert.Contains(t, tofu("plan", "-detailed-exitcode"), "No changes.")
	server, floating := hasTheExample(t, member, "m1.tiny")
	assert.Equal(t, floating, tofu("output", "-raw", "address"))

	flavor, size := "-var=flavor=m1.small", "-var=data_gib=3"
	assert.Contains(t, tofu("apply", "-auto-approve", flavor, size), "0 added, 2 changed, 0 destroyed")
	assert.Contains(t, tofu("plan", "-detailed-exitcode", flavor, size), "No changes.")
	sameServer, sameFloating := hasTheExample(t, member, "m1.small")
	assert.Equal(t, []string{server, floating}, []string{sameServer, sameFloating})
	volumes := member.Get("/volume/v3/volumes/detail?sort=size:asc")
	assert.Equal(t, []string{"2", "3"}, volumes.Each("volumes", "size"))
	assert.Equal(t, []string{"/dev/vda", "/dev/vdb"}, volumes.Each("volumes", "attachments/0/device"))

	assert.Contains(t, tofu("destroy", "-auto-approve"), "12 destroyed")
	hasNothing(t, member)
}

func TestTheAnsibleExample(t *testing.T) {
	row(t, "Ansible, the example", "builds, resizes, lists its inventory and destroys; each second run changes nothing")
	tools := filepath.Join(automationTools(t), "tools/bin")
	c, member, env := automatedCloud(t, "--network", "ovn")
	example, err := filepath.Abs("../../examples/ansible/web.yaml")
	require.NoError(t, err)
	ansible := func(program string, args ...string) string {
		return run(t, command(filepath.Join(c.dir, "work"), env, filepath.Join(tools, program), args...))
	}
	playTwice := func(variables, changed string) {
		t.Helper()
		args := []string{example, "-e", variables, "-e", "ansible_python_interpreter=" + filepath.Join(tools, "python")}
		assert.Contains(t, ansible("ansible-playbook", args...), " changed="+changed+" ")
		changes := c.changesBy(t, member)
		assert.Contains(t, ansible("ansible-playbook", args...), " changed=0 ")
		assert.Equal(t, changes, c.changesBy(t, member))
	}

	playTwice("image=image", "10")
	server, floating := hasTheExample(t, member, "m1.tiny")
	playTwice("image=image flavor=m1.small", "2")
	sameServer, sameFloating := hasTheExample(t, member, "m1.small")
	assert.Equal(t, []string{server, floating}, []string{sameServer, sameFloating})
	inventory := ansible("ansible-inventory", "-i", "openstack.yaml", "--list")
	assert.Regexp(t, `"ansible_host": [^,]*"`+floating+`"`, inventory)
	assert.Contains(t, inventory, "web-data")
	playTwice("state=absent", "5")
	hasNothing(t, member)
}
