package simcloud_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	. "github.com/ferry/ferry/test/apitest"
)

func TestAProjectSeesOnlyItsOwn(t *testing.T) {
	c := newCloud(t, 2)
	alice, bob := c.admin.NewTenant("alice", "member"), c.admin.NewTenant("bob", "member")
	image, _ := alice.Upload(`{"disk_format": "raw"}`, []byte("hers"))
	s := alice.Boot("small", image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	move := alice.Get("/ferry/v1/moves").Text("moves/0/id")

	for _, path := range []string{
		"servers/" + s.ID, "servers/" + s.ID + "/os-instance-actions",
		"/ferry/v1/moves/" + move, "/image/v2/images/" + image + "/file",
	} {
		alice.Get(path).Want(http.StatusOK)
		bob.Get(path).Want(http.StatusNotFound)
	}
	for _, action := range []string{Confirm, Revert, Stop, ResizeTo("huge"), `{"os-getConsoleOutput": {}}`} {
		s.As(bob).Act(action).Want(http.StatusNotFound)
	}
	bob.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNotFound)
	bob.Post("/ferry/v1/moves/"+move+"/cancel", "").Want(http.StatusNotFound)
	bob.Do(http.MethodDelete, "/image/v2/images/"+c.image, "").Want(http.StatusForbidden)
	bob.Get("servers?all_tenants=1").Want(http.StatusForbidden)
	assert.Empty(t, bob.Get("servers?project_id="+alice.ProjectID).Each("servers", "id"))
	assert.Empty(t, bob.Get("/ferry/v1/moves").Each("moves", "id"))
	assert.Equal(t, []string{c.image}, bob.Get("/image/v2/images").Each("images", "id"))
	assert.NotContains(t, string(s.Show().Body), "host2")
	assert.NotContains(t, string(alice.Get("/ferry/v1/moves/"+move).Body), "user_name")
	assert.Equal(t, "alice", c.admin.Get("/ferry/v1/moves/"+move).Text("move/operations/0/user_name"))
	assert.Empty(t, c.admin.Get("servers").Each("servers", "id"))
	assert.Equal(t, []string{s.ID}, c.admin.Get("servers?all_tenants=&host=host2").Each("servers", "id"))

	c.admin.Do(http.MethodDelete, "/identity/v3/projects/"+alice.ProjectID, "").Refused(409, "still has servers")
	c.admin.Do(http.MethodDelete, "/identity/v3/projects/"+alice.ProjectID+"/users/"+alice.ID+"/roles/member", "").
		Want(http.StatusNoContent)
	alice.Get("servers").Want(http.StatusUnauthorized)
	bob.With("X-Subject-Token: "+bob.Token).
		Do(http.MethodDelete, "/identity/v3/auth/tokens", "").Want(http.StatusNoContent)
	bob.Get("servers").Want(http.StatusUnauthorized)
	for name, password := range map[string]string{"bob": "wrong", "nobody": "pw"} {
		bob.Post("/identity/v3/auth/tokens",
			JSONf(`{"auth": {"identity": {"methods": ["password"], "password": {"user": {"name": %s, "password": %s}}}}}`,
				name, password)).Refused(401, "user name or the password is wrong")
	}
}

func TestMicroversionsAreNegotiated(t *testing.T) {
	c := newCloud(t, 1)
	version := User{T: t, URL: c.admin.URL}.Get("/compute/v2.1/").Want(http.StatusOK)
	assert.Equal(t, []string{"2.1", "2.93"}, []string{
		version.Text("version/min_version"), version.Text("version/version"),
	})
	for header, want := range map[string]string{
		"":                                      "2.1",
		"OpenStack-API-Version: compute latest": "2.93",
		"OpenStack-API-Version: volume 3.0, compute 2.10": "2.10",
		"X-OpenStack-Nova-API-Version: 2.47":              "2.47",
		"OpenStack-API-Version: volume 3.0":               "2.1",
	} {
		reply := c.admin.At("").With(header).Get("flavors").Want(http.StatusOK)
		assert.Equal(t, "compute "+want, reply.Header.Get("OpenStack-API-Version"))
		assert.Equal(t, want, reply.Header.Get("X-OpenStack-Nova-API-Version"))
		assert.Contains(t, reply.Header.Get("Vary"), "OpenStack-API-Version")
	}
	for asked, status := range map[string]int{"2.94": 406, "2.0": 406, "3.1": 406, "2": 400, "2.01": 400, "two": 400} {
		c.admin.At(asked).Get("flavors").Refused(status, asked)
	}

	s := c.admin.Boot("small", c.image)
	server, action := "servers/"+s.ID, "servers/"+s.ID+"/os-instance-actions/"+s.Latest().Text("request_id")
	for _, test := range []struct{ path, key, before, from string }{
		{server, "server/OS-EXT-SRV-ATTR:root_device_name", "2.2", "2.3"}, {server, "server/locked", "2.8", "2.9"},
		{server, "server/host_status", "2.15", "2.16"}, {server, "server/description", "2.18", "2.19"},
		{server, "server/tags", "2.25", "2.26"}, {server, "server/flavor/original_name", "2.46", "2.47"},
		{server, "server/flavor/id", "2.47", "2.46"}, {server, "server/trusted_image_certificates", "2.62", "2.63"},
		{server, "server/server_groups", "2.70", "2.71"}, {server, "server/locked_reason", "2.72", "2.73"},
		{"flavors/small", "flavor/description", "2.54", "2.55"}, {"flavors/small", "flavor/extra_specs", "2.60", "2.61"},
		{"os-services", "services/0/forced_down", "2.10", "2.11"},
		{"os-hypervisors/detail", "hypervisors/0/cpu_info/arch", "2.27", "2.28"},
		{action, "instanceAction/updated_at", "2.57", "2.58"}, {action, "instanceAction/events/0/hostId", "2.61", "2.62"},
		{action, "instanceAction/events/0/details", "2.83", "2.84"},
	} {
		assert.False(t, c.admin.At(test.before).Get(test.path).Want(http.StatusOK).Has(test.key), "%s at %s",
			test.key, test.before)
		assert.True(t, c.admin.At(test.from).Get(test.path).Want(http.StatusOK).Has(test.key), "%s at %s",
			test.key, test.from)
	}
	assert.Empty(t, c.admin.At("2.74").Get("flavors/small").Text("flavor/swap"))
	assert.Equal(t, "0", c.admin.At("2.75").Get("flavors/small").Text("flavor/swap"))
	assert.Equal(t, "1", string(c.admin.At("2.52").Get("os-hypervisors").Part("hypervisors/0/id").Body))
	assert.Len(t, c.admin.At("2.53").Get("os-hypervisors").Text("hypervisors/0/id"), 36)
	assert.Regexp(t, `^[\d-]{10}T[\d:]{8}Z$`, s.Show().Text("created"))
	assert.Regexp(t, `^[\d-]{10}T[\d:]{8}\.\d{6}$`, s.Show().Text("OS-SRV-USG:launched_at"))
	assert.Equal(t, "ram_mib=512\ndisk_mib=1024\nearlier_writes=0",
		s.Act(`{"os-getConsoleOutput": {"length": "3"}}`).Text("output"))
}

func TestServersAreFilteredAndPaged(t *testing.T) {
	c := newCloud(t, 1)
	names := []string{`<b>"db" & 'co' 🚢`, "web10", "web1"}
	for _, name := range names {
		c.admin.Create(name, "small", c.image, "").Settles("ACTIVE")
	}
	slices.Reverse(names)
	list := func(query string) []string {
		return c.admin.Get("servers?"+query).Want(http.StatusOK).Each("servers", "name")
	}
	assert.Equal(t, names, list(""))
	assert.Equal(t, names[:2], list("name=web1"))
	assert.Equal(t, names[:1], list("name="+url.QueryEscape("^web1$")))
	assert.Equal(t, names[2:], list("name="+url.QueryEscape("🚢")+"&status=active&flavor=small"))
	assert.Empty(t, list("status=SHUTOFF"))

	first := c.admin.Get("servers/detail?limit=2")
	second := c.admin.Get(strings.TrimPrefix(first.Text("servers_links/0/href"), c.admin.URL))
	assert.Equal(t, names, append(first.Each("servers", "name"), second.Each("servers", "name")...))
	assert.False(t, second.Has("servers_links"))
	for query, cause := range map[string]string{
		"marker=x":                "marker [x] not found",
		"limit=-1":                "limit",
		"name=(":                  "regular expression",
		"status=ASLEEP":           "Invalid status",
		"changes-since=yesterday": "changes-since",
		"name=%ff":                "UTF-8",
	} {
		c.admin.Get("servers?"+query).Refused(400, cause)
	}
	c.admin.Get("servers/web1").Want(http.StatusNotFound)
}

func TestFlavorsAndTheirExtraSpecsSteerPlacement(t *testing.T) {
	c := newCloud(t, 2)
	c.admin.NewFlavor("pinned", `"vcpus": "1", "ram": "512", "disk": 1, "os-flavor-access:is_public": "false"`)
	c.admin.Post("flavors/pinned/os-extra_specs", `{"extra_specs": {"capabilities:host": "host2", "my:x": 1}}`).
		Want(http.StatusOK)
	assert.Equal(t, "host2", c.admin.Boot("pinned", c.image).Host())
	c.admin.Do(http.MethodDelete, "flavors/pinned/os-extra_specs/capabilities:host", "").Want(http.StatusOK)
	assert.JSONEq(t, `{"my:x": "1"}`, c.admin.Get("flavors/pinned/os-extra_specs").Text("extra_specs"))

	user := c.admin.NewTenant("user", "member")
	assert.Equal(t, []string{"huge", "large", "small"}, user.Get("flavors?is_public=None").Each("flavors", "id"))
	c.admin.Post("flavors/pinned/action", JSONf(`{"addTenantAccess": {"tenant": %s}}`, user.ProjectID)).
		Want(http.StatusOK)
	assert.Equal(t, []string{"pinned"}, user.Get("flavors?marker=large&limit=1").Each("flavors", "id"))
	c.admin.Post("flavors", `{"flavor": {"name": "small", "vcpus": 1, "ram": 1, "disk": 1}}`).
		Refused(409, "already exists")
	c.admin.Post("flavors", `{"flavor": {"name": "none", "vcpus": 0, "ram": 1, "disk": 1}}`).Refused(400, "vcpus is 0")
	c.admin.Post("flavors", `{"flavor": {"name": "half", "vcpus": 1, "ram": 1.5, "disk": 1}}`).
		Refused(400, "flavor.ram: it must be a whole number")
}

func TestAHostWithServersCannotChangeZone(t *testing.T) {
	c := newCloud(t, 2)
	create := func(zone string) string {
		return "os-aggregates/" +
			c.admin.Post("os-aggregates", JSONf(`{"aggregate": {"name": %s, "availability_zone": %[1]s}}`, zone)).
				Want(200).Text("aggregate/id")
	}
	east, west := create("east"), create("west")
	c.admin.Boot("small", c.image)
	c.admin.Post(east+"/action", `{"add_host": {"host": "host1"}}`).Refused(409, "has servers in zone nova")
	c.admin.Post(east+"/action", `{"add_host": {"host": "host2"}}`).Want(200)
	c.admin.Post(west+"/action", `{"add_host": {"host": "host2"}}`).Refused(409, "both zone east and zone west")
	c.admin.Post(west+"/action", `{"add_host": {"host": "host9"}}`).Want(404)
	assert.Equal(t, []string{"east", "nova"},
		c.admin.Get("os-availability-zone").Each("availabilityZoneInfo", "zoneName"))

	s := c.admin.Create("eastern", "small", c.image, `, "availability_zone": "east"`)
	s.Settles("ACTIVE")
	c.admin.Post(east+"/action", `{"remove_host": {"host": "host2"}}`).Refused(409, "has servers in zone east")
	c.admin.Post(east+"/action", `{"set_metadata": {"metadata": {"availability_zone": null}}}`).
		Refused(409, "has servers in zone east")
	c.admin.Do(http.MethodDelete, east, "").Refused(400, "still has hosts")
	c.admin.Post("os-aggregates", `{"aggregate": {"name": "odd", "availability_zone": "a:b"}}`).Refused(400, "colon")
	s.Delete()
	c.admin.Post(east+"/action", `{"remove_host": {"host": "host2"}}`).Want(200)
	c.admin.Do(http.MethodDelete, east, "").Want(200)
	assert.Equal(t, []string{"nova", "nova"}, c.admin.Get("os-services").Each("services", "zone"))
}

func TestAnImageIsChangedOnlyWithinItsOwnersRights(t *testing.T) {
	c := newCloud(t, 0)
	ann, bob := c.admin.NewTenant("ann", "member"), c.admin.NewTenant("bob", "member")
	id, _ := ann.Upload(`{"name": "old", "disk_format": "raw", "a": "1"}`, []byte("hers"))
	path := "/image/v2/images/" + id
	replace := func(key, value string) Reply {
		return ann.Do(http.MethodPatch, path, JSONf(`[{"op": "replace", "path": %s, "value": %s}]`, "/"+key, value))
	}
	replace("visibility", "public").Refused(403, "Only an administrator")
	replace("owner", bob.ProjectID).Refused(403, "Only an administrator")
	replace("disk_format", "qcow2").Refused(403, "nor do its formats")
	replace("checksum", "0").Refused(403, "read-only")
	replace("b", "2").Refused(409, "no property b")
	bob.Get(path).Want(http.StatusNotFound)

	replace("visibility", "community").Want(http.StatusOK)
	ann.Do(http.MethodPatch, path, `[{"op": "remove", "path": "/a"}, {"op": "add", "path": "/x~1y", "value": "2"}]`).
		Want(http.StatusOK)
	seen := string(bob.Get(path).Want(http.StatusOK).Body)
	assert.Contains(t, seen, `"x/y":"2"`)
	assert.NotContains(t, seen, `"a":`)
	bob.Do(http.MethodPut, path+"/tags/mine", "").Refused(403, "another project")
}

func TestAHostIsForgottenOnlyOnceItIsEmptyAndSilent(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	s.Does(Migrate, "VERIFY_RESIZE")
	service := "os-services/" + c.admin.Get("os-services?host=host1").Text("services/0/id")
	c.admin.Do(http.MethodDelete, service, "").Refused(409, "unconfirmed moves")
	s.Does(Confirm, "ACTIVE")
	c.admin.Do(http.MethodDelete, service, "").Refused(409, "still reporting")

	c.stops["host1"]()
	Until(t, "host1 is removed", func() bool { // in a loop, since a last heartbeat may still be on its way
		require.NoError(t,
			c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
				return tx.Exec("UPDATE hosts SET alive_until = 0 WHERE name = 'host1'").Error
			}))
		return c.admin.Do(http.MethodDelete, service, "").Status == http.StatusNoContent
	})
	c.admin.Do(http.MethodDelete, service, "").Want(http.StatusNotFound)
}

func TestOldAndNewClientsGetTheirOwnForms(t *testing.T) {
	c := newCloud(t, 1, oneNetwork)
	c.admin.Post("os-keypairs", JSONf(`{"keypair": {"name": "key", "public_key": %s}}`, publicKey)).
		Want(http.StatusCreated)
	s := c.admin.Create("db1", "small", c.image, `, "networks": "auto", "key_name": "key", "user_data": "aGk="`)
	s.Settles("ACTIVE")
	c.admin.At("2.1").Do(http.MethodDelete, "os-keypairs/key", "").Want(http.StatusAccepted)
	stored, err := db.One[serverdb.Server](c.backends.DB.Read(t.Context()), db.ErrNoRow)
	require.NoError(t, err)
	assert.Equal(t, []string{"key", publicKey, "aGk="}, []string{stored.KeyName, stored.PublicKey, stored.UserData})

	update := func(version string) Reply {
		return s.At(version).Do(http.MethodPut, "servers/"+s.ID, `{"server": {}}`).Part("server")
	}
	for _, key := range []string{"key_name", "OS-EXT-SRV-ATTR:host", "addresses/lan/0/OS-EXT-IPS-MAC:mac_addr"} {
		assert.Equal(t, []bool{false, true}, []bool{update("2.74").Has(key), update("2.75").Has(key)}, key)
	}
	for path, first := range map[string]string{
		"servers":        "2.75",
		"flavors":        "2.75",
		"os-keypairs":    "2.75",
		"limits":         "2.75",
		"os-migrations":  "2.59",
		"os-hypervisors": "2.53",
	} {
		c.admin.At("2.52").Get(path + "?colour=red").Want(http.StatusOK)
		c.admin.At(first).Get(path+"?colour=red").Refused(400, "there is no colour here")
	}
	c.admin.At("2.36").Get("os-networks").Refused(404, "gone from microversion 2.36 on")
	c.admin.Post("os-volumes", "{}").Refused(400, "does not support Nova's proxy for volumes")

	legacy := c.admin.Get("/compute/v2/" + c.admin.ProjectID + "/servers/" + s.ID).Want(http.StatusOK)
	assert.Equal(t, "small", legacy.Text("server/flavor/id"), "/v2 ignores the microversion")
	assert.Equal(t, []string{s.ID},
		c.admin.Get("/network/v2.0/ports?admin_state_up=True&device_id=x&device_id="+s.ID).Each("ports", "device_id"))
	assert.Empty(t, c.admin.Get("/network/v2.0/networks?name=LAN").Each("networks", "id"))
}
