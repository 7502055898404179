// These tests run every real role in one process, on simulated hosts whose drivers can be made to
// fail or to wait. What a real disk and a real guest do is proven in test/e2e.
package simcloud_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/compute"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

type cloud struct {
	t           *testing.T
	cfg         config.Config
	dir         string
	backends    serve.Backends
	log         *slog.Logger
	hosts       map[string]*host
	link        *link
	interceptor *interceptor
	// cancels holds a function that tells each role to stop. Those in stops also wait until it has stopped.
	cancels, stops map[string]func()

	admin apitest.User
	image string
}

type host struct {
	outrun atomic.Int64
	cfg    config.Config
	// driver is the one that the agent uses, and runs the hooks. plain is the same driver without them.
	driver, plain virt.Driver
	// around, when set, wraps every driver call that can have a hook.
	around atomic.Pointer[func(method string, call func() error) error]
	// hooks maps a driver's method to a func() error that runs before it.
	hooks sync.Map
	// hung, while set, blocks Inspect until the channel is closed, even if the context ends. Every task thus
	// hangs when it first inspects its guest.
	hung atomic.Pointer[chan struct{}]
	// features, when set, are the host's CPU features.
	features atomic.Pointer[[]string]
	// withheld, if set, is an offer that the host does not make.
	withheld atomic.Pointer[hosttrait.Trait]
}

// newCloud starts a cloud with the hosts host1, host2 and so on, the flavors small, large and huge, and one
// image.
func newCloud(t *testing.T, hosts int, settings ...string) *cloud {
	return emptyCloud(t, settings...).populate(hosts)
}

func (c *cloud) populate(hosts int) *cloud {
	t := c.t
	_, err := schema.Migrate(t.Context(), c.backends.DB)
	require.NoError(t, err)
	require.NoError(t, identity.New(c.backends.DB, c.cfg.API).Bootstrap(t.Context(), "pw"))
	c.start(hosts)
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 512, "disk": 1`)
	c.admin.NewFlavor("large", `"vcpus": 2, "ram": 2048, "disk": 20`)
	c.admin.NewFlavor("huge", `"vcpus": 4, "ram": 32768, "disk": 20`)
	c.image = c.admin.NewImage("raw", []byte("any bytes will do"))
	return c
}

// emptyCloud marks the test as parallel, and returns a cloud with no roles running and no users.
func emptyCloud(t *testing.T, settings ...string) *cloud {
	t.Parallel()
	return serialEmptyCloud(t, settings...)
}

// serialEmptyCloud is emptyCloud without t.Parallel, for a test that runs its subtests concurrently itself.
func serialEmptyCloud(t *testing.T, settings ...string) *cloud {
	c := &cloud{
		t:       t,
		cfg:     config.Default(),
		dir:     t.TempDir(),
		hosts:   map[string]*host{},
		cancels: map[string]func(){},
		stops:   map[string]func(){},
	}
	address := "127.0.0.1:" + services.FreePort(t)
	require.NoError(t, c.cfg.Override(append([]string{
		"api.listen=" + address, "images.url=http://" + address + "/image", "images.path=" + filepath.Join(c.dir, "images"),
		"compute.driver=sim", "compute.disk_gb=200", "compute.report_interval=500ms", "transfer.listen=127.0.0.1:0",
		"conductor.service_down_time=20s", "resize.same_host=never", "log.level=warn",
		"backup.store=" + filepath.Join(c.dir, "backups"), "sim.upload_time=0s", "api.password_hash_rounds=4",
		"sim.ceph_path=" + filepath.Join(c.dir, "ceph"),
	}, settings...)...))
	c.log = serve.NewLogger(t.Output(), c.cfg.Log)
	connection := c.cfg.Database.Connection
	if connection == "" {
		connection = newSQLite(t, c.dir)
	}
	database, err := db.Open(t.Context(), connection)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, database.Close()) })
	c.link = &link{Transport: rpc.InProcess()}
	c.backends = serve.Backends{DB: database, Transport: c.link}
	return c
}

func (c *cloud) start(hosts int) {
	for _, role := range []serve.Role{serve.Conductor, serve.Scheduler, serve.API} {
		c.startRole(role)
	}
	apitest.Until(c.t, "the API listens", func() bool { return services.Listens(c.cfg.API.Listen) })
	c.admin = apitest.Login(c.t, "http://"+c.cfg.API.Listen, "admin", "pw")
	for i := range hosts {
		c.addHost(fmt.Sprint("host", i+1))
	}
}

// onBothDatabases runs test on SQLite and on MariaDB, and passes it the setting that selects the database.
func onBothDatabases(t *testing.T, test func(t *testing.T, setting string)) {
	t.Parallel()
	for engine, newDatabase := range services.Engines(t) {
		connection := newDatabase(t)
		t.Run(engine, func(t *testing.T) { test(t, "database.connection="+connection) })
	}
}

func (c *cloud) background(name string, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); ctx.Err() == nil {
			assert.NoError(c.t, err, name)
		}
	})
	c.cancels[name], c.stops[name] = cancel, func() { cancel(); running.Wait() }
	c.t.Cleanup(c.stops[name])
}

func (c *cloud) startRole(role serve.Role) {
	cfg, log := c.cfg, c.log
	c.background(string(role), func(ctx context.Context) error { return role.Run(ctx, cfg, c.backends, log) })
}

func (c *cloud) addHost(name string, settings ...string) {
	h := &host{cfg: c.cfg}
	require.NoError(c.t,
		h.cfg.Override(append([]string{"compute.host=" + name, "compute.state_path=" + filepath.Join(c.dir, name)},
			settings...)...))
	driver, err := sim.NewWithCeph(h.cfg)
	require.NoError(c.t, err)
	h.plain = driver
	h.driver = virt.Driver{Hypervisor: hookedHypervisor{driver.Hypervisor, h}, Disks: hookedDisks{driver.Disks, h}}
	if driver.Pool != nil {
		h.driver.Pool = hookedPool{driver.Pool, h}
	}
	c.hosts[name] = h
	c.startAgent(name)
	apitest.Until(c.t, name+" registers", func() bool {
		return c.admin.Get("/ferry/v1/hosts/"+name).Status == http.StatusOK
	})
}

func (c *cloud) startAgent(name string) {
	cfg, driver, log := c.hosts[name].cfg, c.hosts[name].driver, c.log
	c.background(name, func(ctx context.Context) error { return c.runAgent(ctx, cfg, driver, log) })
}

func (c *cloud) runAgent(ctx context.Context, cfg config.Config, driver virt.Driver, log *slog.Logger) error {
	transport := rpc.Through(cable.Of(ctx), c.backends.Transport)
	node, err := rpc.NewNode(ctx, transport, cfg.Bus.ResponseTimeout.Duration, log)
	if err != nil {
		return err
	}
	return compute.Run(ctx, cfg, driver, node, log.With("host", cfg.Compute.Host))
}

func (c *cloud) setService(host, change string) {
	id := c.admin.Get("os-services?host=" + host).Text("services/0/id")
	c.admin.Do(http.MethodPut, "os-services/"+id, change).Want(http.StatusOK)
}

// usedRAM lists what the ledger charges each host, in MiB.
func (c *cloud) usedRAM() string {
	return strings.Join(c.admin.Get("os-hypervisors/detail").Each("hypervisors", "memory_mb_used"), " ")
}

// files lists the disk files on a host.
func (c *cloud) files(host string) (names []string) {
	paths, err := filepath.Glob(filepath.Join(c.dir, host, "instances", "*", "*"))
	require.NoError(c.t, err)
	for _, path := range paths {
		name := filepath.Base(path)
		if strings.HasSuffix(name, ".qcow2") || strings.HasSuffix(name, ".part") {
			names = append(names, name)
		}
	}
	return names
}

// isOnlyOn checks the state that every operation must end in: one guest on one overlay on the host home, and
// nothing on any other host. If home is "", every host must be empty.
func (c *cloud) isOnlyOn(s apitest.Server, home string, running bool) {
	c.t.Helper()
	if home != "" {
		require.Equal(c.t, home, s.As(c.admin).Host())
	}
	for name, h := range c.hosts {
		guest, err := h.driver.Hypervisor.Inspect(c.t.Context(), s.ID)
		require.NoError(c.t, err)
		dirs, err := os.ReadDir(filepath.Join(c.dir, name, "instances"))
		require.NoError(c.t, err)
		used := c.admin.Get("/ferry/v1/hosts/" + name).Text("host/ram_mib/used")
		if name != home {
			require.Empty(c.t, guest.ID, "a domain is left on %s", name)
			require.Empty(c.t, dirs, "a directory is left on %s", name)
			require.Equal(c.t, "0", used, "%s is still charged", name)
			continue
		}
		require.Equal(c.t, running, guest.Running)
		require.Equal(c.t, []string{"root.qcow2"}, c.files(name))
		require.Equal(c.t, s.Show().Text("flavor/ram"), used)
	}
}

// fail makes a driver's method fail that many times.
func (h *host) fail(method string, times int64) {
	var calls atomic.Int64
	h.hooks.Store(method, func() error {
		if calls.Add(1) <= times {
			return fmt.Errorf("%s broke at 10.1.2.3", method)
		}
		return nil
	})
}

// hold makes the next call of a driver's method wait for release.
func (c *cloud) hold(host, method string) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	h := c.hosts[host]
	h.hooks.Store(method, func() error {
		if _, first := h.hooks.LoadAndDelete(method); first {
			close(arrived)
			select {
			case <-released:
			case <-c.t.Context().Done():
			}
		}
		return nil
	})
	return arrived, release
}

func (h *host) before(method string, call func() error) error {
	if around := h.around.Load(); around != nil {
		return (*around)(method, func() error { return h.hooked(method, call) })
	}
	return h.hooked(method, call)
}

func (h *host) hooked(method string, call func() error) error {
	if hook, ok := h.hooks.Load(method); ok {
		if err := hook.(func() error)(); err != nil {
			return err
		}
	}
	return call()
}

type hookedHypervisor struct {
	virt.Hypervisor
	*host
}

func (h hookedHypervisor) Define(ctx context.Context, d virt.Definition) (pinned vm.Hardware, err error) {
	err = h.before("Define", func() (err error) { pinned, err = h.Hypervisor.Define(ctx, d); return err })
	return h.pinFeatures(d, pinned), err
}

func (h hookedHypervisor) Inspect(ctx context.Context, id string) (virt.Guest, error) {
	if released := h.hung.Load(); released != nil {
		<-*released
	}
	return h.Hypervisor.Inspect(ctx, id)
}

func (h hookedHypervisor) Undefine(ctx context.Context, id string) error {
	return h.before("Undefine", func() error { return h.Hypervisor.Undefine(ctx, id) })
}

func (h hookedHypervisor) Start(ctx context.Context, id string) error {
	return h.before("Start", func() error { return h.Hypervisor.Start(ctx, id) })
}

func (h hookedHypervisor) PressPowerButton(ctx context.Context, id string) error {
	return h.before("PressPowerButton", func() error { return h.Hypervisor.PressPowerButton(ctx, id) })
}

func (h hookedHypervisor) SnapshotDisks(ctx context.Context, id string, layers map[string]string) error {
	return h.before("SnapshotDisks", func() error { return h.Hypervisor.SnapshotDisks(ctx, id, layers) })
}

func (h hookedHypervisor) MergeLayers(
	ctx context.Context, id, top, into string, beforeSwitch func() error, progress virt.Progress,
) error {
	return h.before(
		"MergeLayers",
		func() error { return h.Hypervisor.MergeLayers(ctx, id, top, into, beforeSwitch, progress) },
	)
}

// PullLayers shares the hook of MergeLayers, so that a test breaks a live merge whichever way it is made.
func (h hookedHypervisor) PullLayers(ctx context.Context, id, top, base string, progress virt.Progress) error {
	return h.before("MergeLayers", func() error { return h.Hypervisor.PullLayers(ctx, id, top, base, progress) })
}

func (h hookedHypervisor) Kill(ctx context.Context, id string) error {
	return h.before("Kill", func() error { return h.Hypervisor.Kill(ctx, id) })
}

func (h hookedHypervisor) PrepareMigration(
	ctx context.Context, d virt.Definition, offer virt.MigrationOffer,
) (cookie []byte, err error) {
	err = h.before("PrepareMigration", func() (err error) {
		cookie, err = h.Hypervisor.PrepareMigration(ctx, d, offer)
		return err
	})
	return cookie, err
}

func (h hookedHypervisor) PerformMigration(
	ctx context.Context, id string, cookie []byte, relay func(string, net.Conn),
) (sent virt.Migrated, err error) {
	err = h.before("PerformMigration", func() (err error) {
		sent, err = h.Hypervisor.PerformMigration(ctx, id, cookie, relay)
		return err
	})
	return sent, err
}

func (h hookedHypervisor) FinishMigration(ctx context.Context, id string, cookie []byte) error {
	return h.before("FinishMigration", func() error { return h.Hypervisor.FinishMigration(ctx, id, cookie) })
}

// MigrationProgress shows a guest that rewrites as much in each pass as in the one before, while the host's
// outrun is set.
func (h hookedHypervisor) MigrationProgress(ctx context.Context, id string) (virt.MigrationProgress, error) {
	if h.outrun.Load() > 0 {
		pass := h.outrun.Add(1)
		return virt.MigrationProgress{Pass: pass, Memory: virt.MigrationBytes{Processed: pass << 20}}, nil
	}
	return h.Hypervisor.MigrationProgress(ctx, id)
}

func (h hookedHypervisor) RequestMemory(ctx context.Context, id string, ramMiB int64) error {
	return h.before("RequestMemory", func() error { return h.Hypervisor.RequestMemory(ctx, id, ramMiB) })
}

func (h hookedHypervisor) RequestVCPUs(ctx context.Context, id string, vcpus int64) error {
	return h.before("RequestVCPUs", func() error { return h.Hypervisor.RequestVCPUs(ctx, id, vcpus) })
}

func (h hookedHypervisor) GrowDisk(ctx context.Context, id, path string, size int64) error {
	return h.before("GrowDisk", func() error { return h.Hypervisor.GrowDisk(ctx, id, path, size) })
}

func (h hookedHypervisor) Unpause(ctx context.Context, id string) error {
	return h.before("Unpause", func() error { return h.Hypervisor.Unpause(ctx, id) })
}

func (h hookedHypervisor) StopMigrated(ctx context.Context, id string) error {
	return h.before("StopMigrated", func() error { return h.Hypervisor.StopMigrated(ctx, id) })
}

type hookedDisks struct {
	virt.DiskTool
	*host
}

func (d hookedDisks) Rebase(ctx context.Context, path string, backing virt.File) error {
	return d.before("Rebase", func() error { return d.DiskTool.Rebase(ctx, path, backing) })
}

func (d hookedDisks) Commit(ctx context.Context, top, into string) error {
	return d.before("Commit", func() error { return d.DiskTool.Commit(ctx, top, into) })
}

func (d hookedDisks) CreateLayer(ctx context.Context, path string, backing virt.File, size int64) error {
	return d.before("CreateLayer", func() error { return d.DiskTool.CreateLayer(ctx, path, backing, size) })
}

func (d hookedDisks) Check(ctx context.Context, path string) error {
	return d.before("Check", func() error { return d.DiskTool.Check(ctx, path) })
}
