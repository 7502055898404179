package simcloud_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestMicroversionsAfter84(t *testing.T) {
	c := newCloud(t, 2)
	extraSpecsAreValidated(c)
	hostnamesCanBeSet(c)

	c.admin.At("2.91").Post("os-keypairs", `{"keypair": {"name": "made"}}`).Want(http.StatusCreated)
	c.admin.At("2.92").Post("os-keypairs", `{"keypair": {"name": "none"}}`).Refused(400, "public_key")
	key := c.admin.Get("os-keypairs/made").Text("keypair/public_key")
	c.admin.At("2.92").Post("os-keypairs", JSONf(`{"keypair": {"name": "ann@shop.example", "public_key": %s}}`, key)).
		Want(http.StatusCreated)

	before, after := c.admin.At("2.87"), c.admin.At("2.88")
	c.setService("host2", `{"forced_down": true}`)
	listed := after.Get("os-hypervisors/detail").Want(http.StatusOK)
	one := "os-hypervisors/" + listed.Text("hypervisors/0/id")
	for _, view := range []Reply{listed.Part("hypervisors/0"), after.Get(one).Part("hypervisor")} {
		var keys map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(view.Body, &keys))
		assert.ElementsMatch(t, strings.Fields(`id hypervisor_hostname state status hypervisor_type hypervisor_version
			host_ip service uptime`), slices.Collect(maps.Keys(keys)))
		assert.Contains(t, view.Text("uptime"), "load average")
	}
	assert.Equal(t, "null", listed.Text("hypervisors/1/uptime"))
	assert.False(t, before.Get(one).Has("hypervisor/uptime") || after.Get("os-hypervisors").Has("hypervisors/0/uptime"))
	for _, route := range []string{one + "/uptime", "os-hypervisors/statistics"} {
		before.Get(route).Want(http.StatusOK)
		after.Get(route).Refused(404, "2.88")
	}
}

func extraSpecsAreValidated(c *cloud) {
	set := func(version, key, value string) Reply {
		return c.admin.At(version).Post("flavors/huge/os-extra_specs", JSONf(`{"extra_specs": {%s: %s}}`, key, value))
	}
	for _, bad := range [][3]string{
		{"hw:cpu_polciy", "shared", "no such key"},
		{"hw:cpu_policy", "pinned", "dedicated, shared or mixed"},
		{"hw:cpu_sockets", "two", "a whole number"},
		{"hw:numa_nodes", "0", "a whole number"},
		{"hw:numa_cpus.0", "all", "a set of vCPUs"},
		{"resources1:VGPU", "some", "a whole number"},
		{"trait:CUSTOM_A", "yes", "required or forbidden"},
		{"trait:NO_SUCH_TRAIT", "required", "no host reports"},
	} {
		set("2.86", bad[0], bad[1]).Refused(400, bad[2])
		c.admin.At("2.86").Do(http.MethodPut, "flavors/huge/os-extra_specs/"+bad[0], JSONf(`{%s: %s}`, bad[0], bad[1])).
			Refused(400, bad[0])
		set("2.85", bad[0], bad[1]).Want(http.StatusOK)
	}
	for key, value := range map[string]string{
		"hw:cpu_sockets": "2", "hw:numa_nodes": "1", "hw:cpu_policy": "dedicated", "hw:mem_page_size": "2MB",
		"capabilities:vcpus_total": ">= 2", "trait:CUSTOM_A": "required", "mine:colour": "red", "colour": "red",
	} {
		set("2.86", key, value).Want(http.StatusOK)
	}
}

func hostnamesCanBeSet(c *cloud) {
	const shown = "OS-EXT-SRV-ATTR:hostname"
	t, u := c.t, c.admin.NewTenant("namer", "member").At("2.90")
	create := func(u User, more string) Reply {
		return u.Post("servers",
			JSONf(`{"server": {"name": "A b", "flavorRef": "small", "networks": "none", "imageRef": %s, `, c.image)+more+"}}")
	}
	create(u.At("2.89"), `"hostname": "db1"`).Refused(400, "hostname")
	create(u, `"hostname": "db1", "max_count": 2`).Refused(400, "several servers")
	s := Server{User: u, ID: create(u, `"hostname": "db1"`).Want(http.StatusAccepted).Text("server/id")}
	s.Settles("ACTIVE")
	assert.Equal(t, []string{"db1"}, u.Get("servers/detail").Each("servers", shown))
	assert.False(t, s.As(u.At("2.89")).Show().Has(shown))
	drives, err := filepath.Glob(filepath.Join(c.dir, "*", "instances", s.ID+"*", "config.*"))
	require.NoError(t, err)
	require.Len(t, drives, 1)
	drive, err := os.ReadFile(drives[0])
	require.NoError(t, err)
	var files map[string][]byte
	require.NoError(t, json.Unmarshal(drive, &files))
	assert.Contains(t, string(files["openstack/latest/meta_data.json"]), `"db1"`)

	update := func(fields string) Reply { return u.Do(http.MethodPut, "servers/"+s.ID, `{"server": {`+fields+"}}") }
	for _, bad := range []string{"", "a", "-db", "db-", "db.example.org", "db_1", strings.Repeat("a", 64)} {
		create(u, JSONf(`"hostname": %s`, bad)).Refused(400, "hostname")
		update(JSONf(`"hostname": %s`, bad)).Refused(400, "hostname")
	}
	assert.Equal(t, "db1", update(`"name": "renamed"`).Text("server/"+shown))
	assert.Equal(t, "DB-2", update(`"hostname": "DB-2"`).Text("server/"+shown))
}
