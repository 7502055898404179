package simcloud_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func TestABadActionNamesItsCauseAndChangesNothing(t *testing.T) {
	c := newCloud(t, 2)
	c.admin.NewFlavor("less-disk", `"vcpus": 4, "ram": 4096, "disk": 10`)
	c.admin.NewFlavor("no-disk", `"vcpus": 4, "ram": 4096, "disk": 0`)
	c.admin.NewFlavor("less-ram", `"vcpus": 4, "ram": 1024, "disk": 20`)
	c.admin.NewFlavor("less-cpu", `"vcpus": 1, "ram": 4096, "disk": 20`)
	c.admin.NewFlavor("private", `"vcpus": 4, "ram": 4096, "disk": 20, "os-flavor-access:is_public": false`)
	owner := c.admin.NewTenant("owner", "member").Boot("large", c.image)
	s := owner.As(c.admin)
	state := func() string {
		return string(s.Show().Body) + string(s.Get("os-migrations").Body) + string(s.Latest().Body) + c.usedRAM()
	}
	before := state()

	for _, test := range []struct {
		body   string
		status int
		cause  string
	}{
		{`{"resize": {"flavorRef": `, 400, "not valid JSON"},
		{``, 400, "not valid JSON"},
		{`{"os-stop": null} trailing`, 400, "not valid JSON"},
		{`["os-stop"]`, 400, "must be a JSON object"},
		{"{\"resize\": {\"flavorRef\": \"\xff\"}}", 400, "must be UTF-8"},
		{`{"os-stop": "` + strings.Repeat("x", 1<<20) + `"}`, 413, "the limit is 1 MiB"},
		{`{"os-stop": ` + strings.Repeat("[", 1<<19) + `}`, 400, "the limit is 32 levels"},
		{`{"os-stop": [` + strings.Repeat("1,", 10_000) + `1]}`, 413, "the limit is 10000"},
		{`{"os-getConsoleOutput": {"length": 1e999999}}`, 400, "a number that is too large"},
		{`{}`, 400, "exactly one action"},
		{`{"os-stop": null, "migrate": null}`, 400, "exactly one action"},
		{`{"dance": null}`, 400, "no such action: dance"},
		{`{"trigger_crash_dump": null}`, 400, "Ferry does not support crash dumps"},
		{`{"os-migrateLive": {"host": null}}`, 400, "block_migration: it is required"},
		{`{"os-migrateLive": {"host": null, "block_migration": "maybe"}}`, 400, `it must be true, false or`},
		{`{"os-migrateLive": {"host": "nowhere", "block_migration": true}}`, 400, "nowhere"},
		{`{"reboot": {"type": "WARM"}}`, 400, "reboot.type: it must be SOFT or HARD"},
		{`{"unpause": null}`, 409, "Cannot 'unpause'"},
		{`{"resize": {"FlavorRef": "huge"}}`, 400, "flavorRef: it is required"},
		{`{"resize": null}`, 400, "flavorRef: it is required"},
		{`{"resize": {"flavorRef": ""}}`, 400, "flavorRef: it is required"},
		{`{"resize": {"flavorRef": ["2"]}}`, 400, "flavorRef: it must be a string"},
		{`{"resize": {"flavorRef": "huge", "force": true}}`, 400, "resize.force: there is no such field"},
		{`{"resize": {"flavorRef": 99}}`, 400, "Flavor 99 could not be found"},
		{ResizeTo("large"), 400, "must change flavor"},
		{ResizeTo("less-disk"), 400, "10 GiB against 20. A disk never shrinks"},
		{ResizeTo("no-disk"), 400, "A disk never shrinks"},
		{
			ResizeTo("less-ram"), 400,
			"1024 MiB of RAM against 2048. A resize only grows, unless the setting resize.allow_downsize",
		},
		{ResizeTo("less-cpu"), 400, "1 vCPUs against 2"},
		{ResizeTo("huge"), 400, "No valid host was found. host2: needs 32768 MiB of RAM, has 16384"},
		{MigrateTo("host"), 400, "Compute host host could not be found"},
		{MigrateTo("host1"), 400, "already on host1"},
		{Confirm, 409, "Cannot 'confirmResize' instance " + s.ID + " while it is in vm_state active"},
		{Revert, 409, "Cannot 'revertResize'"},
		{Start, 409, "Cannot 'start'"},
		{`{"os-getConsoleOutput": {"length": "many"}}`, 400, "length: it must be a whole number"},
	} {
		reply := s.Act(test.body).Refused(test.status, test.cause)
		assert.True(t,
			reply.Has(map[int]string{400: "badRequest", 409: "conflictingRequest", 413: "overLimit"}[test.status]+"/code"))
	}
	s.As(c.admin.At("2.55")).Act(MigrateTo("host2")).Refused(400, "needs microversion 2.56")
	owner.Act(Migrate).Refused(403, "admin role")
	owner.Act(ResizeTo("private")).Refused(400, "Flavor private could not be found")
	assert.Equal(t, "No valid host was found. 1 host: is the server's current host; 1 host: no room for 32768 MiB of RAM",
		owner.Act(ResizeTo("huge")).Want(400).Message())
	assert.Equal(t, before, state())

	s.Does(Migrate, "VERIFY_RESIZE")
	for _, action := range []string{Stop, Migrate, ResizeTo("private")} {
		s.Act(action).Refused(409, "vm_state resized")
	}
	s.Delete()
	c.isOnlyOn(s, "", false)
}

func TestAMoveNeedsHostsThatAreUp(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 2, "conductor.service_down_time=5s")
	s := c.admin.Boot("small", c.image)
	c.setService("host1", `{"forced_down": true}`)
	s.Act(ResizeTo("large")).Refused(409, "its host, host1, is forced down")
	c.setService("host1", `{"forced_down": false, "status": "disabled", "disabled_reason": "patching"}`)
	s.Does(Migrate, "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")

	c.setService("host1", `{"status": "enabled"}`)
	c.stops["host1"]()
	Until(t, "host1 is down", func() bool {
		return c.admin.Get("os-services?host=host1").Text("services/0/state") == "down"
	})
	s.Act(MigrateTo("host1")).Refused(400, "host1: is down")
}

func TestADownsizeNeedsItsSetting(t *testing.T) {
	c := newCloud(t, 1, "resize.allow_downsize=true", "resize.same_host=allow")
	c.admin.NewFlavor("lean", `"vcpus": 1, "ram": 512, "disk": 20`)
	s := c.admin.Boot("large", c.image)
	s.Act(ResizeTo("small")).Refused(400, "A disk never shrinks")
	s.Does(ResizeTo("lean"), "VERIFY_RESIZE")
	assert.Equal(t, "2048", c.usedRAM(), "a revert still needs the larger size")
	s.Does(Confirm, "ACTIVE")
	assert.Equal(t, "512", c.usedRAM())
}

func TestABadCreateIsRefused(t *testing.T) {
	c := newCloud(t, 1)
	queued := c.admin.Post("/image/v2/images", `{"disk_format": "raw"}`).Text("id")
	demanding, _ := c.admin.Upload(`{"disk_format": "raw", "min_ram": 1024}`, []byte("x"))
	for change, cause := range map[string]string{
		`"name": ""`:         "name must not be empty",
		`"name": " padded"`:  "white space",
		`"name": "a\u0000b"`: "control characters",
		JSONf(`"name": %s`, strings.Repeat("é", 256)): "256 characters; the limit is 255",
		`"name": 7`:                        "server.name: it must be a string",
		`"flavorRef": "none"`:              "Flavor none could not be found",
		`"imageRef": "none"`:               "No image found",
		`"imageRef": ""`:                   "imageRef: it is required",
		JSONf(`"imageRef": %s`, queued):    "is not active",
		JSONf(`"imageRef": %s`, demanding): "the image needs at least 1024",
		`"availability_zone": "mars"`:      `no host is in zone "mars"`,
		`"max_count": 201`:                 "between 1 and 200",
		`"user_data": "#!/bin/sh"`:         "user_data: it must be in base64",
		`"networks": [{"uuid": "n"}]`:      "Network n could not be found",
		`"min_count": "3", "max_count": 2`: "not be more than max_count",
		`"key_name": "none"`:               "Keypair none not found",
		`"name": null`:                     "not null",
		`"accessIPv4": "::1"`:              "an IPv4 address",
		`"tags": ["a/b"]`:                  "a slash or a comma",
		`"personality": []`:                "gone from microversion 2.57 on",
		`"networks": [{"port": "p"}]`:      "Port p could not be found",
		`"block_device_mapping_v2": [{"source_type": "volume"}]`: "uuid is required",
		`"colour": "red"`: "no such field",
	} {
		c.admin.Post("servers",
			JSONf(`{"server": {"name": "n", "flavorRef": "small", "imageRef": %s, "networks": "none", `, c.image)+
				change+"}}").Refused(400, cause)
	}
	assert.Empty(t, c.admin.Get("servers").Each("servers", "id"))
}

func TestAnImageThatRefersToAnOutsideFileIsRefused(t *testing.T) {
	services.Need(t, "qemu-img")
	c := newCloud(t, 0, "images.image_size_cap=1MiB")
	dir := t.TempDir()
	qcow2 := func(options ...string) []byte {
		path := filepath.Join(dir, "image")
		_, err := process.Run(t.Context(), "qemu-img",
			append(append([]string{"create", "-f", "qcow2"}, options...), path, "1M")...)
		require.NoError(t, err)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return content
	}
	backed := qcow2("-u", "-b", filepath.Join(dir, "secret"), "-F", "raw")
	for _, test := range []struct {
		format  string
		content []byte
		status  int
		cause   string
	}{
		{"qcow2", backed, 400, "outside backing file"},
		{"qcow2", qcow2("-o", "data_file="+filepath.Join(dir, "data")), 400, "outside data file"},
		{"raw", backed, 400, "declared raw"},
		{"qcow2", []byte("plain text"), 400, "does not start with a qcow2 header"},
		{"raw", nil, 400, "empty"},
		{"raw", make([]byte, 1<<20+1), 413, "images.image_size_cap"},
	} {
		id, reply := c.admin.Upload(JSONf(`{"disk_format": %s}`, test.format), test.content)
		reply.Refused(test.status, test.cause)
		assert.Equal(t, "queued", c.admin.Get("/image/v2/images/"+id).Text("status"))
	}
	stored, err := os.ReadDir(filepath.Join(c.dir, "images"))
	require.NoError(t, err)
	assert.Len(t, stored, 1, "only the cloud's own image")
	c.admin.Post("/image/v2/images", `{"disk_format": "vmdk"}`).Refused(400, "must be qcow2 or raw")

	id, reply := c.admin.Upload(`{"disk_format": "qcow2", "owner_specified.openstack.md5": ""}`, qcow2())
	reply.Want(http.StatusNoContent)
	shown := c.admin.Get("/image/v2/images/" + id)
	assert.Equal(t, []string{"active", "1048576", ""}, []string{
		shown.Text("status"), shown.Text("virtual_size"), shown.Text("owner_specified.openstack.md5"),
	})
	c.admin.With("Content-Type: application/octet-stream").
		Do(http.MethodPut, "/image/v2/images/"+id+"/file", "again").Refused(409, "never changes")
}

func TestAnotherProjectsPrivateFlavorIsAsUnknownAsAnyOther(t *testing.T) {
	c := newCloud(t, 2)
	c.admin.NewFlavor("theirs", `"vcpus": 2, "ram": 1024, "disk": 2, "os-flavor-access:is_public": false`)
	c.admin.Post("flavors/theirs/action", JSONf(`{"addTenantAccess": {"tenant": %s}}`, c.admin.ProjectID)).
		Want(http.StatusOK)
	s := c.admin.NewTenant("owner", "member").Boot("small", c.image)
	for path, body := range map[string]string{
		"servers/" + s.ID + "/action":                  ResizeTo("FLAVOR"),
		"/ferry/v1/servers/" + s.ID + "/moves":         `{"flavor_id": "FLAVOR"}`,
		"/ferry/v1/servers/" + s.ID + "/moves/dry-run": `{"flavor_id": "FLAVOR"}`,
		"/ferry/v1/servers/dry-run":                    JSONf(`{"flavor_id": "FLAVOR", "image_id": %s}`, c.image),
		"servers": JSONf(`{"server": {"name": "n", "flavorRef": "FLAVOR", "imageRef": %s, "networks": "none"}}`,
			c.image),
	} {
		for _, flavor := range []string{"theirs", "unknown"} {
			s.Post(path, strings.Replace(body, "FLAVOR", flavor, 1)).Refused(400, "Flavor "+flavor+" could not be found.")
		}
	}
}

func TestAnOwnerReadsNoDetailOfADriversFailure(t *testing.T) {
	c := newCloud(t, 1)
	c.hosts["host1"].fail("Start", 1)
	s := c.admin.NewTenant("owner", "member").Create("db1", "small", c.image, "")
	request := s.Settles("ERROR").Text("request_id")
	assert.NotEmpty(t, s.Show().Text("fault/message"))
	for _, path := range []string{
		"servers/" + s.ID, "servers/" + s.ID + "/os-instance-actions/" + request,
		"/ferry/v1/servers/" + s.ID + "/operations/" + request,
	} {
		assert.Contains(t, string(c.admin.Get(path).Body), "Start broke at 10.1.2.3")
		assert.NotRegexp(t, `10\.1\.2\.3|host1`, string(s.Get(path).Want(http.StatusOK).Body))
	}
}
