// Package ceph sets up a private Ceph of one node on loopback, for `ferry dev` and the tests. It keeps one copy of
// its data, and shares nothing with any other Ceph on the machine. Not for import by other programs.
package ceph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
)

const (
	// MadeFile is written once the cluster has been made.
	MadeFile = "made"
	pool     = "ferry"
	// osdPorts is how many ports the OSD may choose from.
	osdPorts = 200
	// diskBytes is the size of the OSD's sparse file.
	diskBytes   = 64 << 30
	stepTimeout = 2 * time.Minute
)

// confText is formatted with the directory, the cluster's id, the monitor's port, the OSD's ports and its size. The
// timers are short because one monitor and one OSD have nobody to wait for.
const confText = `[global]
fsid = %[2]s
mon_host = [v2:127.0.0.1:%[3]d]
ms_bind_msgr1 = false
ms_bind_port_min = %[4]d
ms_bind_port_max = %[5]d
auth_allow_insecure_global_id_reclaim = false
run_dir = %[1]s
crash_dir = %[1]s/crash
admin_socket =
log_file = %[1]s/$name.log
osd_pool_default_size = 1
osd_pool_default_min_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
[mon]
keyring = %[1]s/mon/keyring
mon_data = %[1]s/mon
mon_cluster_log_file = %[1]s/cluster.log
mon_warn_on_pool_no_redundancy = false
mon_data_avail_crit = 1
mon_data_avail_warn = 2
mon_mgr_mkfs_grace = 2000000000
paxos_propose_interval = 0.05
paxos_min_wait = 0.01
[osd]
keyring = %[1]s/admin.keyring
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
osd_data = %[1]s/osd
osd_objectstore = bluestore
bluestore_block_create = true
bluestore_block_size = %[6]d
bluestore_fsck_on_mkfs = false
osd_memory_target = 939524096
osd_crush_update_on_start = true
osd_class_update_on_start = false
[client]
log_file =
[client.admin]
keyring = %[1]s/admin.keyring
`

// cluster is one monitor and one OSD, with their files in one directory.
type cluster struct{ dir string }

// Settings are those with which a host uses the cluster in dir.
func Settings(dir string) config.Ceph {
	settings := config.Default().Ceph
	settings.Pool, settings.Conf = pool, filepath.Join(dir, "ceph.conf")
	settings.Keyring = filepath.Join(dir, "ferry.keyring")
	return settings
}

// Start runs the cluster in dir, which it makes first unless an earlier start has finished doing so. It returns once
// the pool takes writes. start must run a daemon until the caller is done with the cluster.
func Start(ctx context.Context, dir string, start func(daemon string, command func() *exec.Cmd)) error {
	for _, program := range []string{"ceph-mon", "ceph-osd", "rbd"} {
		if _, err := process.Find(program); err != nil {
			return fmt.Errorf("%w: install ceph-mon, ceph-osd, ceph-common and qemu-block-extra", err)
		}
	}
	c := cluster{dir}
	startMon := func() error { start("mon", c.daemon("ceph-mon", "a")); return nil }
	startOSD := func() error { start("osd", c.daemon("ceph-osd", "0")); return nil }
	run := func(program string, args ...string) func() error {
		return func() error { return c.run(ctx, program, args...) }
	}
	awaitPool := run("rbd", "pool", "init", pool)
	steps := []func() error{c.checkPort, startMon, startOSD, awaitPool}
	if _, err := os.Stat(c.path(MadeFile)); err != nil {
		osd := uuid.NewString()
		steps = []func() error{
			func() error { return c.prepare(ctx) },
			run("ceph-mon", "-i", "a", "--mkfs", "--monmap", c.path("monmap"), "--keyring", c.path("admin.keyring")),
			startMon, run("ceph", "osd", "new", osd),
			run("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", osd), startOSD,
			run("ceph", "osd", "pool", "create", pool, "4", "4"), awaitPool,
			func() error { return durable.WriteFile(c.path(MadeFile), nil, 0o600) },
		}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("start Ceph: %w; its logs are in %s", err, dir)
		}
	}
	return nil
}

func (c cluster) path(name string) string { return filepath.Join(c.dir, name) }

// prepare writes the configuration, the keys and the map of monitors, in the place of any that were half made.
func (c cluster) prepare(ctx context.Context) error {
	port, err := freePort()
	err = cmp.Or(err, os.RemoveAll(c.dir), os.MkdirAll(c.path("mon"), 0o700), os.MkdirAll(c.path("osd"), 0o700))
	id := uuid.NewString()
	conf := fmt.Appendf(nil, confText, c.dir, id, port, port+1, port+osdPorts, int64(diskBytes))
	err = cmp.Or(err, durable.WriteFile(c.path("ceph.conf"), conf, 0o600),
		durable.WriteFile(c.path("port"), fmt.Append(nil, port), 0o600))
	all, own := c.path("admin.keyring"), Settings(c.dir).Keyring
	newKey := func(keyring, name, mon, osd string) []string {
		return []string{keyring, "--gen-key", "--name", name, "--cap", "mon", mon, "--cap", "osd", osd}
	}
	for _, args := range [][]string{
		append(newKey(own, "client.ferry", "profile rbd", "profile rbd pool="+pool), "--create-keyring"),
		append(newKey(all, "mon.", "allow *", "allow *"), "--create-keyring"),
		newKey(all, "client.admin", "allow *", "allow *"),
		newKey(all, "osd.0", "allow profile osd", "allow *"),
		{all, "--import-keyring", own},
	} {
		if err == nil {
			err = c.run(ctx, "ceph-authtool", args...)
		}
	}
	if err != nil {
		return err
	}
	return c.run(ctx, "monmaptool", "--create", "--fsid", id, "--addv", "a", fmt.Sprintf("[v2:127.0.0.1:%d]", port),
		c.path("monmap"))
}

// freePort looks below the ports that the kernel gives out, because the monitor needs the same one at every start.
func freePort() (port int, err error) {
	const first, count, tries = 20000, 10000, 20
	for range tries {
		if port = first + rand.IntN(count); checkFree(port) == nil {
			return port, nil
		}
	}
	return 0, errors.New("no free port was found for the monitor")
}

func checkFree(port int) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// checkPort keeps the tools from talking to whatever else may have taken the monitor's port.
func (c cluster) checkPort() error {
	text, err := os.ReadFile(c.path("port"))
	port, parseErr := strconv.Atoi(string(text))
	if err := cmp.Or(err, parseErr); err != nil {
		return err
	}
	return checkFree(port)
}

// command shields a program from the variables and the files of any other Ceph on the machine.
func (c cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	path, _ := process.Find(program)
	cmd := exec.CommandContext(ctx, cmp.Or(path, program), args...)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "CEPH_CONF=" + c.path("ceph.conf")}
	return cmd
}

func (c cluster) daemon(program, id string) func() *exec.Cmd {
	return func() *exec.Cmd { return c.command(context.Background(), program, "-f", "-i", id) }
}

func (c cluster) run(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := process.Output(c.command(ctx, program, args...))
	return err
}
