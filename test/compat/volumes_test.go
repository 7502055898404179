//go:build compat

package compat_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/test/apitest"
)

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
