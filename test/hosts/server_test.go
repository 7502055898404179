//go:build hosts

package hosts_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
)

const guestImage = "records"

// Both flavors have one vCPU, as their hosts do.
var (
	before = client.Flavor{ID: "before", Name: "before", VCPUs: 1, RAMMiB: 128, DiskGiB: 1}
	after  = client.Flavor{ID: "after", Name: "after", VCPUs: 1, RAMMiB: 192, DiskGiB: 2}
)

func addGuest(t *testing.T, api *client.Client) {
	for _, flavor := range []client.Flavor{before, after} {
		_, err := api.CreateFlavor(ctx, flavor)
		require.NoError(t, err)
	}
	file, err := os.Open(filepath.Join(os.Getenv("FERRY_TEST_FILES"), "guest.qcow2"))
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	_, err = api.CreateImage(ctx, client.Image{Name: guestImage, DiskFormat: "qcow2"}, file)
	require.NoError(t, err)
}

// server is the small guest, which writes ten records a second and checks them all at each boot.
type server struct {
	*cloud
	id string
	// checksum is what the guest reported at its first boot. written is the number of a record that its disk
	// must still have.
	checksum string
	written  int
}

// boot creates a server of the flavor "before", and waits until its guest writes.
func (c *cloud) boot(host *machine) *server {
	c.t.Helper()
	return c.bootAs(host, before)
}

func (c *cloud) bootAs(host *machine, flavor client.Flavor) *server {
	c.t.Helper()
	image, err := c.api.Image(ctx, guestImage)
	require.NoError(c.t, err)
	request, err := c.api.CreateServer(ctx, client.NewServer{
		Name: "guest", FlavorID: flavor.ID, ImageID: image.ID, Host: host.name,
	})
	s := &server{cloud: c, id: request.ServerID}
	s.does(request, err)
	s.booted(1, flavor)
	return s
}

// ends waits for a request's operation, however it ends.
func (s *server) ends(request client.Request) (op client.Operation) {
	s.t.Helper()
	until(s.t, "the operation ends", func() bool { op = s.operation(request); return op.FinishedAt != nil })
	s.t.Logf("%s was %s after %s %s", op.Action, op.State, op.FinishedAt.Sub(op.StartedAt).Round(time.Second), op.Failure)
	return op
}

func (s *server) operation(request client.Request) client.Operation {
	s.t.Helper()
	op, err := s.api.Operation(ctx, request)
	require.NoError(s.t, err)
	return op
}

// does waits for a request's operation, of which every step must succeed.
func (s *server) does(request client.Request, err error) {
	s.t.Helper()
	require.NoError(s.t, err)
	op := s.ends(request)
	require.Equal(s.t, "done", op.State, op.Failure)
	for _, step := range op.Steps {
		require.Empty(s.t, step.Error, step.Name)
	}
}

// beginResize asks for the flavor "after" on a host, which may be its own.
func (s *server) beginResize(host *machine) client.Request {
	s.t.Helper()
	s.noteWrites()
	request, err := s.api.StartMove(ctx, s.id, client.MoveOptions{FlavorID: after.ID, Host: host.name})
	require.NoError(s.t, err)
	return request
}

func (s *server) resize(host *machine) { s.t.Helper(); s.does(s.beginResize(host), nil) }
func (s *server) confirm()             { s.t.Helper(); s.does(s.api.Confirm(ctx, s.id)) }
func (s *server) revert()              { s.t.Helper(); s.does(s.api.Revert(ctx, s.id)) }

// reaches waits until an operation has a step that matches.
func (s *server) reaches(request client.Request, what string, matches func(client.Step) bool) {
	s.t.Helper()
	until(s.t, what, func() bool {
		op := s.operation(request)
		require.Nil(s.t, op.FinishedAt, "it ended before %s: %+v", what, op)
		return slices.ContainsFunc(op.Steps, matches)
	})
}

func (s *server) console() string {
	s.t.Helper()
	console, err := s.api.ConsoleLog(ctx, s.id)
	require.NoError(s.t, err)
	return console + "\n"
}

// noteWrites remembers the last record that the guest has announced. Every later boot must find it on the
// disk.
func (s *server) noteWrites() {
	s.t.Helper()
	s.written = guest.LastWrite(s.console())
	require.NotZero(s.t, s.written)
}

// booted waits for the guest's report. It checks that the guest has booted this many times, that its size is
// the flavor's, and that its data is intact.
func (s *server) booted(boots int, flavor client.Flavor) {
	s.t.Helper()
	began := time.Now()
	until(s.t, "the guest has booted", func() bool {
		time.Sleep(2 * time.Second)
		console := s.console()
		require.NotContains(s.t, console, "Kernel panic")
		return guest.LastWrite(console) > 0
	})
	report, err := guest.Await(ctx, func(context.Context) (string, error) { return s.console(), nil })
	require.NoError(s.t, err)
	s.t.Logf("after %s the guest reports %+v", time.Since(began).Round(time.Second), report)
	if s.checksum == "" {
		s.checksum = report.Checksum
	}
	require.Equal(s.t, []any{"ok", s.checksum, boots}, []any{report.Data, report.Checksum, report.Boot})
	require.GreaterOrEqual(s.t, report.Writes, s.written, "every record that it announced is there")
	assert.EqualValues(s.t, flavor.VCPUs, report.CPUs)
	assert.EqualValues(s.t, flavor.DiskGiB<<10, report.DiskMiB)
	kept := int64(32)
	if flavor.RAMMiB >= 512 { // With headroom for memory it also keeps a bounce buffer.
		kept += 64
	}
	assert.InDelta(s.t, flavor.RAMMiB-kept, report.MemoryMiB, 31, "its kernel keeps some memory")
}

// qemu returns the PID of the guest's QEMU on a host. It checks that QEMU uses KVM, is confined by its own
// AppArmor profile, and does not run as root.
func (s *server) qemu(host *machine) (pid string) {
	s.t.Helper()
	fields := strings.Fields(host.run(`pid=$(pgrep -f '[-]uuid ` + s.id + `'); echo $pid
		ps -o user:20= -p $pid; cat /proc/$pid/attr/current; ls -l /proc/$pid/fd | grep -o kvm-vm`))
	require.Equal(s.t, []string{"libvirt-qemu", "libvirt-" + s.id, "(enforce)", "kvm-vm"}, fields[1:])
	return fields[0]
}

func (s *server) domain(host *machine) (domain libvirtxml.Domain) {
	s.t.Helper()
	require.NoError(s.t, domain.Unmarshal(host.run("virsh dumpxml "+s.id)))
	return domain
}

// settledOn checks that the guest runs and writes on this host alone, on one overlay over its base, and that
// the doctor finds nothing.
func (s *server) settledOn(host *machine) (pid string) {
	s.t.Helper()
	s.healthy()
	shown, err := s.api.Server(ctx, s.id)
	require.NoError(s.t, err)
	require.Equal(s.t, []string{"ACTIVE", host.name}, []string{shown.Status, shown.Host})
	pid = s.runsOnOneOverlay(host)
	for _, other := range s.hosts {
		if other != host {
			assert.NotContains(s.t, other.run("virsh list --all --uuid; ls /var/lib/ferry/compute/instances"),
				s.id, "left on %s", other.name)
		}
	}
	return pid
}

// runsOnOneOverlay is the part of settledOn that asks only this host.
func (s *server) runsOnOneOverlay(host *machine) (pid string) {
	s.t.Helper()
	last := guest.LastWrite(s.console())
	disk := s.domain(host).Devices.Disks[0]
	top, base := disk.Source.File.File, disk.BackingStore.Source.File.File
	require.Equal(s.t, "/var/lib/ferry/compute/bases", filepath.Dir(base), "QEMU has more than one layer open under %s",
		top)
	var chain []struct{ Filename string }
	require.NoError(s.t, json.Unmarshal([]byte(host.run("qemu-img info -U --backing-chain --output=json "+top)), &chain))
	require.Equal(s.t, []struct{ Filename string }{{top}, {base}}, chain)
	assert.Equal(s.t, "libvirt-qemu "+top,
		host.run("stat -c '%U %n' "+filepath.Dir(top)+"/root*"), "no other layer is left")
	assert.Contains(s.t, base, strings.Fields(host.run("sha256sum " + base))[0], "the base has never been written")
	until(s.t, "the guest writes on", func() bool { return guest.LastWrite(s.console()) > last })
	return s.qemu(host)
}

// restarted stops and starts the guest, so that it reads its disk again. Only that shows that a live merge
// has kept its data.
func (s *server) restarted(boots int, flavor client.Flavor) {
	s.t.Helper()
	s.noteWrites()
	s.does(s.api.Stop(ctx, s.id))
	s.does(s.api.Start(ctx, s.id))
	s.booted(boots, flavor)
}
