//go:build compat

package compat_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The client's 2.latest is 2.92, and it refuses to send 2.93.
func TestOpenstackAtTheLatestMicroversion(t *testing.T) {
	row(t, "openstack at 2.latest", "images and backups of a server, keypairs, hypervisors and hostnames")
	c := startCloud(t)
	do := func(line string) string {
		return run(t, c.command("openstack", strings.Fields("--os-compute-api-version 2.latest "+line)...))
	}
	image := c.admin.NewImage("raw", []byte("any bytes"))

	assert.Contains(t, do("keypair create ann@shop.example"), "PRIVATE KEY")
	do("server create --flavor m1.tiny --network private --hostname db --key-name ann@shop.example --wait db1 --image " +
		image)
	do("server set --hostname db-one db1")
	assert.Equal(t, "db-one", do("server show -f value -c OS-EXT-SRV-ATTR:hostname db1"))
	assert.Equal(t, "active", do("server image create --wait --name gold --property k=v -f value -c status db1"))
	for _, name := range []string{"monday", "tuesday"} {
		do("server backup create --wait --type daily --rotate 1 db1 --name " + name)
	}
	assert.Equal(t, "gold\ntuesday", do("image list --private -f value -c Name"))
	assert.Contains(t, do("hypervisor list --long"), "host3")
	assert.Contains(t, do("hypervisor show host1"), "load_average")
	do("flavor set --property hw:cpu_sockets=1 m1.tiny")
}
