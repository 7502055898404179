//go:build bench

package scale_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const (
	python    = "/usr/bin/python3"
	novaImage = "11111111-2222-4333-8444-555555555555"
)

const novaSettings = `[DEFAULT]
my_ip = 127.0.0.1
state_path = {dir}
instances_path = {dir}
transport_url = rabbit://guest:guest@{broker}/
enabled_apis = osapi_compute
osapi_compute_listen = 127.0.0.1
osapi_compute_listen_port = {port}
osapi_compute_workers = 2
metadata_listen = 127.0.0.1
compute_driver = fake.FakeDriver
[api]
auth_strategy = noauth2
[wsgi]
api_paste_config = {dir}/paste.ini
[conductor]
workers = 2
[scheduler]
workers = 2
[quota]
instances = 100000
cores = 1000000
ram = 100000000
[oslo_concurrency]
lock_path = {dir}
[oslo_messaging_notifications]
driver = noop
[vnc]
enabled = false
[glance]
api_servers = {others}
[neutron]
auth_type = admin_token
token = admin
endpoint = {others}
endpoint_override = {others}
[placement]
auth_type = admin_token
token = admin
endpoint = http://{placement}
endpoint_override = http://{placement}
`

const novaPipeline = `[composite:osapi_compute]
use = call:nova.api.openstack.urlmap:urlmap_factory
/v2.1 = chain
[pipeline:chain]
pipeline = request_id faults log auth token router
[filter:request_id]
paste.filter_factory = nova.api.compute_req_id:ComputeReqIdMiddleware.factory
[filter:faults]
paste.filter_factory = nova.api.openstack:FaultWrapper.factory
[filter:log]
paste.filter_factory = nova.api.openstack.requestlog:RequestLog.factory
[filter:auth]
paste.filter_factory = nova.api.openstack.auth:NoAuthMiddleware.factory
[filter:token]
paste.filter_factory = __main__:pass_token
[app:router]
paste.app_factory = nova.api.openstack.compute:APIRouterV21.factory
`

// glanceAndNeutron is a stub of both services, with one image and no networks. Its work does not count
// towards Nova's figures, and no Keystone runs at all.
func glanceAndNeutron(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	path := strings.TrimSuffix(r.URL.Path, ".json")
	if collection, isNeutron := strings.CutPrefix(path, "/v2.0/"); isNeutron {
		_, _ = fmt.Fprintf(w, `{%q: []}`, strings.ReplaceAll(collection, "-", "_"))
		return
	}
	const image = `{"id": "` + novaImage + `", "name": "tiny", "status": "active", "visibility": "public", "size": 1024,
		"disk_format": "raw", "container_format": "bare", "min_ram": 0, "min_disk": 0, "tags": [], "owner": "bench", "protected": false,
		"checksum": "0", "created_at": "2020-01-01T00:00:00Z", "updated_at": "2020-01-01T00:00:00Z"}`
	if path != "/v2/schemas/image" {
		_, _ = io.WriteString(w, image)
		return
	}
	properties := regexp.MustCompile(`": ("[^"]*"|[^,}]+)`).ReplaceAllString(image, `": {}`)
	_, _ = fmt.Fprintf(w, `{"name": "image", "links": [], "properties": %s}`, properties)
}

// startNova runs Debian's Nova with two workers for each service, Placement, and hosts of its fake driver.
func startNova(t *testing.T, hosts int) *stack {
	s, others := newStack(t), httptest.NewServer(http.HandlerFunc(glanceAndNeutron))
	t.Cleanup(others.Close)
	port, placement := services.FreePort(t), "127.0.0.1:"+services.FreePort(t)
	s.write("paste.ini", novaPipeline)
	shared := s.write("nova.conf", strings.NewReplacer(
		"{dir}", s.dir, "{broker}", s.broker.Address, "{port}", port, "{others}", others.URL, "{placement}", placement).
		Replace(novaSettings))
	newDatabase := func() string {
		url := s.database.NewDatabase(t)
		database, err := db.Open(t.Context(), url)
		require.NoError(t, err)
		require.NoError(t,
			errors.Join(database.Read(t.Context()).Exec("ALTER DATABASE CHARACTER SET utf8").Error, database.Close()))
		return strings.Replace(url, "mysql:", "mysql+pymysql:", 1)
	}
	s.write("control.conf",
		"[DEFAULT]\nhost = control\n[api_database]\nconnection = "+
			newDatabase()+"\n[database]\nconnection = "+newDatabase())
	shim, err := filepath.Abs("nova_shim.py")
	require.NoError(t, err)
	nova := func(program, own string, args ...string) *exec.Cmd {
		return exec.Command(python,
			append([]string{shim, program, "--config-file", shared, "--config-file", filepath.Join(s.dir, own+".conf")},
				args...)...)
	}

	s.run(exec.Command(python, "/usr/bin/placement-manage", "--config-file",
		s.write("placement.conf",
			"[DEFAULT]\nuse_stderr = true\n[api]\nauth_strategy = noauth2\n[placement_database]\nconnection = "+
				newDatabase()), "db", "sync"))
	for _, step := range []string{
		"api_db sync", "cell_v2 map_cell0 --database_connection " + newDatabase(),
		"cell_v2 create_cell --name cell1", "db sync",
	} {
		s.run(nova("manage", "control", strings.Fields(step)...))
	}
	// The wrapper keeps Placement from parsing gunicorn's arguments. Keep-alive is off because Nova's workers
	// would otherwise share one connection.
	s.write("served.py", "import sys\ndel sys.argv[1:]\nfrom placement import wsgi\napp = wsgi.init_application()\n")
	s.spawn("placement",
		exec.Command(python, "-m", "gunicorn", "--bind", placement, "--workers", "2", "--threads", "4", "--keep-alive", "0",
			"--timeout", "120", "--env", "OS_PLACEMENT_CONFIG_DIR="+s.dir, "served:app"))
	apitest.Until(t, "Placement listens", func() bool { return services.Listens(placement) })
	for _, role := range []string{"conductor", "scheduler", "api"} {
		s.spawn(role, nova(role, "control"))
	}
	for n := range hosts {
		name := fmt.Sprint("host", n+1)
		s.write(name+".conf", "[DEFAULT]\nhost = "+name)
		s.spawn("agents", nova("compute", name))
	}
	s.driver = newDriver("http://127.0.0.1:"+port+"/v2.1", "admin:bench", novaImage)
	providers := apitest.User{
		T: t, URL: "http://" + placement, Token: "admin", Header: "OpenStack-API-Version: placement 1.10",
	}
	apitest.Until(t, "the hosts are up", func() bool {
		time.Sleep(time.Second)
		return s.servicesUp() == hosts &&
			len(providers.Get("/resource_providers?resources=VCPU:1").Each("resource_providers", "uuid")) == hosts
	})
	s.run(nova("manage", "control", "cell_v2", "discover_hosts"))
	s.addFlavors(t)
	return s
}
