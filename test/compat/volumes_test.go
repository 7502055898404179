//go:build compat

package compat_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
)

func TestOpenTofuWithVolumes(t *testing.T) {
	row(t, "OpenTofu, volumes", "boots from a volume, attaches another, grows it and destroys; each second plan is empty")
	c, member, env := automatedCloud(t)
	example, err := os.ReadFile("../../examples/opentofu/volumes.tf")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "work/main.tf"), example, 0o600))
	tofu := initTofu(t, c, env)
	for _, step := range []struct{ size, outcome string }{
		{"1", "3 added, 0 changed, 0 destroyed"}, {"3", "0 added, 1 changed, 0 destroyed"},
	} {
		size := "-var=data_gib=" + step.size
		assert.Contains(t, tofu("apply", "-auto-approve", size), step.outcome)
		assert.Contains(t, tofu("plan", "-detailed-exitcode", size), "No changes.")
	}
	volumes := member.Get("/volume/v3/volumes/detail?sort=size:asc")
	assert.Equal(t, []string{"2", "3"}, volumes.Each("volumes", "size"))
	assert.Equal(t, []string{"/dev/vda", "/dev/vdb"}, volumes.Each("volumes", "attachments/0/device"))
	assert.Contains(t, tofu("destroy", "-auto-approve"), "3 destroyed")
	apitest.Until(t, "the boot volume has gone with its server", func() bool {
		return !member.Get("/volume/v3/volumes").Has("volumes/0")
	})
}

func TestAnsibleWithVolumes(t *testing.T) {
	row(t, "Ansible, volumes", "attaches a volume, which the inventory shows; a second run changes nothing")
	tools := filepath.Join(automationTools(t), "tools/bin")
	c, _, env := automatedCloud(t)
	ansible := func(program string, args ...string) string {
		return run(t, command(filepath.Join(c.dir, "work"), env, filepath.Join(tools, program), args...))
	}
	interpreter := "ansible_python_interpreter=" + filepath.Join(tools, "python")
	assert.Regexp(t, `ok=3 +changed=3 `, ansible("ansible-playbook", "volumes.yaml", "-e", interpreter))
	assert.Regexp(t, `ok=3 +changed=0 `, ansible("ansible-playbook", "volumes.yaml", "-e", interpreter))
	inventory := ansible("ansible-inventory", "-i", "openstack.yaml", "--list")
	assert.Contains(t, inventory, "/dev/vdb")
	assert.Contains(t, inventory, "ansible-data")
}

func TestOpenstackVolumeCommands(t *testing.T) {
	row(t, "openstack volume", "create, attach, snapshot, clone, extend, upload, types, quotas, detach, delete")
	c := startCloud(t)
	server := c.admin.Boot("1", c.admin.NewImage("raw", []byte("any bytes"))).ID
	for _, step := range []struct{ command, shows string }{
		{"volume type create --property volume_backend_name=local plain", "plain"},
		{"volume create --size 1 --type plain --property role=db data", "role='db'"},
		{"server add volume " + server + " data", "/dev/vdb"},
		{"volume list --long", "on /dev/vdb"},
		{"volume snapshot create --volume data --force monday", "monday"},
		{"volume create --snapshot monday --size 1 copy", "copy"},
		{"volume set --size 2 copy", ""},
		{"volume set --type local copy", ""},
		{"image create --volume copy --disk-format raw saved", "saved"},
		{"volume show copy -f value -c size -c type", "2\nlocal"},
		{"quota show -f value -c gigabytes_plain", "-1"},
		{"server remove volume " + server + " data", ""},
		{"volume delete --purge data copy", ""},
	} {
		assert.Contains(t, run(t, c.command("openstack", strings.Fields(step.command)...)), step.shows, step.command)
		c.awaitVolumes(t)
	}
	assert.Empty(t, c.admin.Get("/volume/v3/volumes").Each("volumes", "id"))
}

// awaitVolumes waits until no volume and no snapshot is being worked on, which the openstack command does not.
func (c *cloud) awaitVolumes(t *testing.T) {
	apitest.Until(t, "the volumes are at rest", func() bool {
		statuses := append(c.admin.Get("/volume/v3/volumes/detail").Each("volumes", "status"),
			c.admin.Get("/volume/v3/snapshots").Each("snapshots", "status")...)
		return !slices.ContainsFunc(statuses, func(status string) bool {
			return status != "available" && status != "in-use"
		})
	})
}
