//go:build hosts

package hosts_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMaintenanceDrainsPatchesAndRebootsEachHost(t *testing.T) {
	c := onLocalDisks(t)
	s := c.boot(c.host1)
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	boots := []string{c.host1.run(bootID), c.host2.run(bootID)}
	script := filepath.Join(t.TempDir(), "patch")
	require.NoError(t,
		os.WriteFile(script, []byte(`[ -z "$(virsh list --all --uuid)" ] && `+bootID+" > /root/patched"), 0o600))
	c.ferry("script", "add", "patch", script)

	s.noteWrites()
	summary := c.ferry("host", "maintain", "*", "--script", "patch", "--reboot", "--yes")
	assert.Regexp(t, `Hosts done +host2, host1\n`, summary)
	for i, host := range c.hosts {
		assert.Equal(t, boots[i], host.run("cat patched"), "%s was patched while empty, and before its reboot", host.name)
		assert.NotEqual(t, boots[i], host.run(bootID))
		host.awaitBoot()
		shown, err := c.api.Host(ctx, host.name)
		require.NoError(t, err)
		assert.True(t, shown.Enabled)
	}
	assert.Regexp(t, `Guests restarted +0\n`, summary)
	s.ranOn()
	s.settledOn(c.host2)
}
