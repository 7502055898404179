//go:build hosts

package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

func TestTheDocsLeadToAFirstMove(t *testing.T) {
	c := onLocalDisks(t)
	doc := c.deployDoc().SkipTo("A first server")
	doc.FollowUntil("A first move")
	db1, err := c.api.Server(ctx, "db1")
	require.NoError(t, err)
	s := &server{cloud: c, id: db1.ID}
	s.booted(1, client.Flavor{VCPUs: 1, RAMMiB: 256, DiskGiB: 1})
	s.settledOn(c.host1)

	s.noteWrites()
	doc.FollowUntil("A second controller")
	s.booted(2, client.Flavor{VCPUs: 1, RAMMiB: 512, DiskGiB: 2})
	s.settledOn(c.host2)

	// Every test relies on AppArmor's denials being detected, so this provokes one on each host.
	c.host2.run("! aa-exec -p libvirt-" + s.id + " cat /etc/ferry/ferry.toml")
	c.host1.run("! aa-exec -p virt-aa-helper cat /etc/ferry/ferry.toml")
	for _, host := range c.hosts {
		var denials []string
		until(t, "the denial is seen", func() bool { denials = host.denials(); return len(denials) > 0 })
		for _, line := range denials {
			assert.Regexp(t, `comm="(cat|aa-exec)"`, line)
		}
	}
}
