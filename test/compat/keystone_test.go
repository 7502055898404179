//go:build compat

package compat_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// existing is a Keystone and a Glance that were there before Ferry.
type existing struct{ Dir, Keystone, GlancePort, Password string }

func (e existing) glance() string { return "http://127.0.0.1:" + e.GlancePort }

func (e existing) as(user string) []string {
	return []string{
		"OS_AUTH_URL=" + e.Keystone, "OS_USERNAME=" + user, "OS_PASSWORD=" + e.Password, "OS_PROJECT_NAME=" + user,
		"OS_USER_DOMAIN_NAME=Default", "OS_PROJECT_DOMAIN_NAME=Default", "OS_COMPUTE_API_VERSION=2.84",
	}
}

func (e existing) openstack(t *testing.T, user, line string, more ...string) string {
	t.Helper()
	return run(t, command(e.Dir, e.as(user), "openstack", append(strings.Fields(line), more...)...))
}

func startExisting(t *testing.T) existing {
	port := services.FreePort(t)
	e := existing{
		Dir: t.TempDir(), Keystone: "http://127.0.0.1:" + port + "/v3", GlancePort: services.FreePort(t), Password: "pw",
	}
	for _, name := range []string{"keystone.conf", "glance-api.conf", "glance-paste.ini"} {
		render(t, filepath.Join("services", name), filepath.Join(e.Dir, name), e)
	}
	owner := []string{"--keystone-user", strconv.Itoa(os.Getuid()), "--keystone-group", strconv.Itoa(os.Getgid())}
	for _, args := range [][]string{
		{"db_sync"}, append([]string{"fernet_setup"}, owner...),
		{
			"bootstrap", "--bootstrap-password", e.Password, "--bootstrap-region-id",
			"RegionOne", "--bootstrap-public-url", e.Keystone,
		},
	} {
		run(t, command(e.Dir, nil, "keystone-manage", append([]string{"--config-file", "keystone.conf"}, args...)...))
	}
	// Without WAL mode, a query that Keystone has not yet closed blocks its next write.
	run(t,
		command(e.Dir, nil, python, "-c",
			"import sqlite3; sqlite3.connect('keystone.db').execute('PRAGMA journal_mode=WAL')"))
	serve(t, "keystone",
		command(e.Dir, []string{"OS_KEYSTONE_CONFIG_DIR=" + e.Dir},
			"keystone-wsgi-public", "--host", "127.0.0.1", "--port", port),
		func() bool { return services.Listens("127.0.0.1:" + port) })

	run(t, command(e.Dir, nil, python, "-m", "glance.cmd.manage", "--config-file", "glance-api.conf", "db_sync"))
	serve(t, "glance", command(e.Dir, nil, python, "-m", "glance.cmd.api", "--config-file", "glance-api.conf"),
		func() bool { return services.Listens("127.0.0.1:" + e.GlancePort) })
	return e
}

func TestAnExistingKeystoneAndGlance(t *testing.T) {
	row(t, "Keystone and Glance",
		"a member with Keystone's token resizes a real guest from Glance's image, with openstack and with ferry")
	e := startExisting(t)
	c := startFerry(t, services.FreePort(t), "--driver", "libvirt", "--hosts", "2", "--set", "resize.same_host=never",
		"--set", "keystone.auth_url="+e.Keystone, "--set", "glance.endpoint_override="+e.glance())
	for _, line := range []string{
		"service create --name nova compute",
		"endpoint create --region RegionOne compute public " + c.url + "/compute/v2.1/%(project_id)s",
		"service create --name glance image", "endpoint create --region RegionOne image public " + e.glance(),
		"project create shop", "user create --password pw shop", "role add --project shop --user shop member",
		"flavor create --ram 128 --disk 1 small",
		"flavor create --ram 256 --vcpus 2 --disk 2 --private --project shop large",
	} {
		e.openstack(t, "admin", line)
	}
	image := e.openstack(t, "shop", "image create -f value -c id --disk-format qcow2 guest --file", guestImage(t))
	hidden := e.openstack(t, "admin", "image create -f value -c id --private hidden --file glance-paste.ini")
	shop := apitest.User{
		T: t, URL: c.url, Microversion: "2.84", Token: e.openstack(t, "shop", "token issue -f value -c id"),
	}

	s := apitest.Server{
		User: shop,
		ID:   e.openstack(t, "shop", "server create --flavor small --image guest --network private -f value -c id db1"),
	}
	s.Settles("ACTIVE")
	first := booted(s)
	e.openstack(t, "shop", "server resize --flavor large --wait db1")
	s.Settles("VERIFY_RESIZE")
	resized := booted(s)
	assert.Equal(t, []any{2, first.Checksum}, []any{resized.CPUs, resized.Checksum})
	program, err := os.Executable()
	require.NoError(t, err)
	assert.Contains(t,
		run(t,
			command(e.Dir, append(e.as("shop"), "FERRY_TEST_AS_MAIN=1"), program,
				"server", "confirm", "db1", "--format", "json")), `"ACTIVE"`)

	id := e.openstack(t, "shop", "application credential create -f value -c id --secret s3cret robot")
	robot := []string{
		"FERRY_TEST_AS_MAIN=1", "OS_AUTH_URL=" + e.Keystone,
		"OS_APPLICATION_CREDENTIAL_ID=" + id, "OS_APPLICATION_CREDENTIAL_SECRET=s3cret",
	}
	assert.Contains(t, run(t, command(e.Dir, robot, program, "server", "list")), "db1")

	create := func(image string) apitest.Reply {
		return shop.Post("servers",
			apitest.JSONf(`{"server": {"name": "n", "flavorRef": "1", "imageRef": %s, "networks": "none"}}`, image))
	}
	create(hidden).Refused(400, "No image found")
	s.Act(`{"createImage": {"name": "n"}}`).Refused(400, "createImage with an external Glance")
	proxy, metadata := shop.At("2.35"), "images/"+image+"/metadata"
	proxy.Do(http.MethodPut, metadata, `{"metadata": {"a/b": "1", "c": "2"}}`).Want(http.StatusOK)
	proxy.Post(metadata, `{"metadata": {"c": "3"}}`).Want(http.StatusOK)
	assert.JSONEq(t, `{"a/b": "1", "c": "3"}`, proxy.Get(metadata).Text("metadata"))
	proxy.Do(http.MethodDelete, metadata+"/a/b", "").Want(http.StatusNoContent)
	assert.JSONEq(t, `{"c": "3"}`, proxy.Get(metadata).Text("metadata"))
	proxy.Do(http.MethodDelete, "images/"+hidden, "").Refused(404, "No image found")
	proxy.Do(http.MethodDelete, "images/"+image, "").Want(http.StatusNoContent)
	create(image).Refused(400, "No image found")
	s.Act(apitest.Migrate).Refused(403, "admin role")
	shop.Post("/identity/v3/auth/tokens", "{}").Want(http.StatusNotFound)
	shop.Token = shop.Token[:len(shop.Token)-8] + "AAAAAAAA"
	assert.Contains(t, shop.Get("servers").Want(http.StatusUnauthorized).Header.Get("WWW-Authenticate"), e.Keystone)
}
