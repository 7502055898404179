package e2e_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The hosts are simulated: this is about the command line, and not about guests.
func TestTheVolumeCommands(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "2")
	c.addFlavors()
	image := c.admin.NewImage("raw", []byte("any bytes"))
	web := c.admin.NewTenant("web", "member")
	web.Create("db", "small", image, `, "networks": "auto"`).Settles("ACTIVE")
	web.Create("greedy", "small", image, `, "networks": "auto", "metadata": {"sim_hotplug": "greedy"}`).Settles("ACTIVE")
	admin := terminalUser{c, nil}
	member := terminalUser{c, []string{"OS_USERNAME=web", "OS_PASSWORD=pw", "OS_PROJECT_NAME=web"}}
	volume := func(words string) []string { return strings.Fields("volume " + words) }

	assert.Regexp(t, `(?s)status +available.*size +2 GiB.*metadata +role=db`,
		member.must(volume("create data --size 2 --property role=db")...))
	assert.NotContains(t, member.must(volume("list")...), "HOST")
	before := regexp.MustCompile(`(?m)^host +(\w+)$`).FindString(admin.must(volume("show data")...))
	require.NotEmpty(t, before)
	member.refused("admin role", volume("move data")...)
	assert.NotContains(t, admin.must(volume("move data")...), before)
	assert.Regexp(t, `attached to +db as /dev/vdb`, member.must(volume("attach data db")...))
	member.refused("attached", volume("delete data")...)
	assert.Regexp(t, `size +3 GiB`, member.must(volume("extend data --size 3")...))
	assert.Regexp(t, `monday +data +available +3 GiB +20`, member.must(volume("snapshot create data monday")...))
	assert.Regexp(t, `size +3 GiB`, member.must(volume("create copy --snapshot monday --near db")...))
	assert.Regexp(t, `status +available`, member.must(volume("create twin --source data")...))
	assert.Regexp(t, `status +available`, member.must(volume("detach data")...))
	member.refused("is not attached", volume("detach data")...)

	admin.must(volume("type create plain")...)
	assert.Regexp(t, `plain +yes +volume_backend_name=local`, member.must(volume("type list")...))
	assert.Regexp(t, `type +plain`, member.must(volume("retype copy --type plain")...))
	admin.refused("in use", volume("type delete plain")...)
	member.must(volume("upload copy saved")...)
	assert.Contains(t, member.must(volume("create system --image saved --size 3 --format json")...), `"bootable": true`)
	assert.Regexp(t, `volumes +4 +10\nvolume_gigabytes +15 +1000`, member.must("quota", "show"))
	assert.Regexp(t, `system +available +3 GiB +local +- +host\d +web`, admin.must(volume("list --all-projects")...))

	member.must(volume("attach twin greedy")...)
	member.refused("release", volume("detach twin")...)
	assert.Regexp(t, `status +in-use\nfault +.*release`, member.must(volume("show twin")...))
	member.must("server", "delete", "greedy")

	member.refused(`No volume has the name or id "nothing"`, volume("delete copy nothing")...)
	member.must(volume("snapshot delete monday")...)
	member.must(volume("delete data copy twin system")...)
	assert.JSONEq(t, "[]", member.must(volume("list --format json")...))
}
