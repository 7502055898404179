package e2e_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/layers"
)

const (
	modelBytes = 8 << 20
	cluster    = 64 << 10
)

// modelled is a server whose guest boots nothing. The test writes to its disks through QEMU, as a guest would, and
// keeps a model of what they and each snapshot and backup must hold.
type modelled struct {
	*cloud
	s      Server
	random *rand.Rand
	disks  diskModel
	// snapshots and backups map their ids to their models.
	snapshots, backups map[string]diskModel
	// tracked is true while nothing has happened that allows the next backup to read everything.
	tracked bool
	shared  bool
	// discard is the command of qemu-io that frees clusters.
	discard string
	rootGiB int
}

// diskModel has the start of the root disk, of the ephemeral one, and of a volume if there is one. The rest of them is
// zeros.
type diskModel [][]byte

func (m diskModel) clone() (cloned diskModel) {
	for _, disk := range m {
		cloned = append(cloned, slices.Clone(disk))
	}
	return cloned
}

// attachVolume gives the server its third disk.
func (m *modelled) attachVolume() {
	m.s.Attach(m.admin.NewVolume(`"size": 1`))
	m.disks = append(m.disks, make([]byte, modelBytes))
}

func startModelled(t *testing.T, seed uint64, shared bool, flags ...string) *modelled {
	flags = append(flags, "--hosts", "2", "--set", "conductor.shutdown_timeout=1ms", "--set", "resize.same_host=prefer")
	if shared {
		flags = append(flags, "--set", "compute.instances_path="+t.TempDir())
	}
	m := &modelled{
		cloud: startCloud(
			t,
			flags...),
		random:    rand.New(rand.NewPCG(seed, 0)),
		rootGiB:   1,
		shared:    shared,
		discard:   "discard",
		disks:     diskModel{make([]byte, modelBytes), make([]byte, modelBytes)},
		snapshots: map[string]diskModel{},
		backups:   map[string]diskModel{},
	}
	base := bytes.Repeat([]byte("the base"), modelBytes/16)
	copy(m.disks[0], base)
	m.s = m.admin.Boot(m.newFlavor(), m.admin.NewImage("raw", base))
	m.qemuIO(1, "write -z -u 0 1G") // This clears the ephemeral disk's filesystem.
	return m
}

func (m *modelled) newFlavor() string {
	name := uuid.NewString()
	m.admin.NewFlavor(name, fmt.Sprintf(`"vcpus": 1, "ram": 32, "disk": %d, "OS-FLV-EXT-DATA:ephemeral": 1`, m.rootGiB))
	return name
}

func (m *modelled) qemuIO(disk int, commands ...string) {
	var script []string
	for _, command := range append(commands, "flush") {
		script = append(script, fmt.Sprintf(
			`qemu-monitor-command %s --hmp 'qemu-io -d /machine/peripheral/virtio-disk%d/virtio-backend "%s"'`,
			m.s.ID, disk, command))
	}
	assert.NotContains(m.t, m.virsh(m.s.Host(), strings.Join(script, "; ")), "rror")
}

// write writes, zeroes and discards a few parts of each disk.
func (m *modelled) write() {
	for disk, model := range m.disks {
		var commands []string
		for range 1 + m.random.IntN(3) {
			verb, unit, pattern := "write -z", 512<<m.random.IntN(8), 0
			switch m.random.IntN(4) {
			case 0:
			case 1: // A part of a cluster need not be discarded.
				verb, unit = m.discard, cluster
			default:
				pattern = 1 + m.random.IntN(255)
				verb = fmt.Sprint("write -P ", pattern)
			}
			length := unit * (1 + m.random.IntN(8))
			offset := unit * m.random.IntN((modelBytes-length)/unit)
			copy(model[offset:], bytes.Repeat([]byte{byte(pattern)}, length))
			commands = append(commands, fmt.Sprintf("%s -q %d %d", verb, offset, length))
		}
		m.qemuIO(disk, commands...)
	}
}

// copyOf returns the copy that a server runs on, and its directory.
func (m *modelled) copyOf(s Server) (own journal.Copy, dir string) {
	host := s.Host()
	file := durable.DoubleBufferedFile{Path: filepath.Join(m.dir, "hosts", host, "state", "journal", s.ID+".json")}
	encoded, err := file.Read()
	var record journal.Record
	require.NoError(m.t, cmp.Or(err, json.Unmarshal(encoded, &record)))
	require.Len(m.t, record.Copies, 1)
	top := regexp.MustCompile(`vda\s+(.+)`).FindStringSubmatch(m.virsh(host, "domblklist", s.ID))
	return record.Copies[0], filepath.Dir(top[1])
}

func (m *modelled) holds(what, dir string, tops map[string]string, model diskModel) {
	names := []string{"root", "ephemeral"}
	for name := range tops {
		if strings.HasPrefix(name, "vol-") {
			names = append(names, name)
		}
	}
	require.Len(m.t, names, len(model), "the disks of %s", what)
	for disk, name := range names {
		path := filepath.Join(m.t.TempDir(), "model")
		require.NoError(m.t, os.WriteFile(path, model[disk], 0o600))
		output, err := process.Run(m.t.Context(), "qemu-img", "compare", "-U", "-f", "raw", "-F", "qcow2",
			path, filepath.Join(dir, tops[name]))
		require.NoError(m.t, err, "the %s disk of %s: %s", name, what, output)
	}
}

// check compares the disks and all snapshots with their models, and finds no layer that nothing needs.
func (m *modelled) check() {
	own, dir := m.copyOf(m.s)
	m.holds("the guest", dir, own.Tops, m.disks)
	require.Len(m.t, own.Snapshots, len(m.snapshots))
	for id, model := range m.snapshots {
		m.holds("a snapshot", dir, own.Snapshots[id], model)
	}
	diagnosis := m.admin.Post("/ferry/v1/doctor", `{}`).Part("diagnosis")
	require.Empty(
		m.t,
		slices.DeleteFunc(diagnosis.Each("findings", "server_id"), func(id string) bool { return id != m.s.ID }),
		"%s",
		diagnosis.Body,
	)
}

// checkBackups restores each backup to a new server.
func (m *modelled) checkBackups() {
	for id, model := range m.backups {
		var restored client.Server
		require.NoError(
			m.t,
			json.Unmarshal([]byte(m.run("ferry", "backup", "restore", id, "--name", id, "-f", "json")), &restored),
		)
		s := Server{User: m.admin, ID: restored.ID}
		own, dir := m.copyOf(s)
		m.holds("a backup", dir, own.Tops, model)
		s.Delete()
	}
}

func (m *modelled) anySnapshot() string {
	ids := m.s.Snapshots().Each("snapshots", "id")
	if len(ids) == 0 {
		m.snapshot()
		m.write()
		return m.anySnapshot()
	}
	return ids[m.random.IntN(len(ids))]
}

func (m *modelled) noteNewestSnapshot() {
	ids := m.s.Snapshots().Each("snapshots", "id")
	m.snapshots[ids[len(ids)-1]] = m.disks.clone()
}

func (m *modelled) snapshot() {
	m.s.Succeeds(m.s.Snapshot(""), m.s.Show().Text("status"))
	m.noteNewestSnapshot()
}

func (m *modelled) deleteSnapshot(id string) {
	m.s.Succeeds(m.s.DeleteSnapshot(id), m.s.Show().Text("status"))
	m.noteDeleted(id)
}

// noteDeleted stops the guest if the deletion has said that it needs that. Only a live migration in a shared directory
// leads there, since these hosts keep their bases under different paths.
func (m *modelled) noteDeleted(id string) {
	delete(m.snapshots, id)
	if strings.Contains(string(m.s.Latest().Body), "the layers name another host's paths") {
		require.True(m.t, m.shared)
		m.whileStopped(func() {})
	}
}

func (m *modelled) rollBack(discard bool) {
	id := m.anySnapshot()
	m.s.Succeeds(m.s.RollBack(id, fmt.Sprintf(`{"discard": %t}`, discard)), "ACTIVE")
	if !discard {
		m.noteNewestSnapshot()
	}
	m.disks, m.tracked = m.snapshots[id].clone(), false
}

func (m *modelled) backUp() {
	backup := m.admin.Post("/ferry/v1/servers/"+m.s.ID+"/backups", `{}`).Want(http.StatusAccepted).Part("backup")
	require.Equal(m.t, "done", m.s.Ends().Text("state"))
	backup = m.admin.Get("/ferry/v1/backups/" + backup.Text("id")).Part("backup")
	if m.tracked {
		require.Equal(m.t, "true", backup.Text("incremental"), "%s", backup.Body)
	}
	m.backups[backup.Text("id")], m.tracked = m.disks.clone(), true
}

func (m *modelled) whileStopped(do func()) {
	m.s.Does(Stop, "SHUTOFF")
	do()
	m.s.Does(Start, "ACTIVE")
}

// moveCold lets the guest write before the move is decided.
func (m *modelled) moveCold(action, decision, options string) {
	before := m.disks.clone()
	m.s.Does(action, "VERIFY_RESIZE")
	m.write()
	m.s.Succeeds(m.s.Decide(decision, options), "ACTIVE")
	if decision == "revert" && options == `{}` {
		copy(m.disks, before[:2]) // A volume keeps its writes.
	}
}

func (m *modelled) crashGuest() {
	pidFiles, _ := filepath.Glob(filepath.Join(m.dir, "hosts", m.s.Host(), "*", "run", "libvirt", "qemu", "run", "*.pid"))
	pidFiles = slices.DeleteFunc(pidFiles, func(path string) bool { return filepath.Base(path) == "driver.pid" })
	require.Len(m.t, pidFiles, 1)
	text, err := os.ReadFile(pidFiles[0])
	pid, parseErr := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(m.t, cmp.Or(err, parseErr))
	require.NoError(m.t, syscall.Kill(pid, syscall.SIGKILL))
	Until(m.t, "libvirt has noticed", func() bool { return m.virsh(m.s.Host(), "domstate", m.s.ID) == "shut off" })
	Until(m.t, "it reboots", func() bool { return m.s.Act(HardReboot).Status == http.StatusAccepted })
	m.s.Settles("ACTIVE")
	m.tracked = false
}

// killCloud kills the conductor, the agents and their libvirtds at some moment of an operation that has begun, and
// returns the operation once it has ended.
func (m *modelled) killCloud(begun Reply) Reply {
	begun.Want(http.StatusAccepted)
	time.Sleep(time.Duration(m.random.IntN(250)) * time.Millisecond)
	require.NoError(m.t, syscall.Kill(m.child.PID(), syscall.SIGKILL))
	<-m.child.Done()
	m.start()
	m.s.User = m.admin
	return m.s.Ends()
}

// killRoles is killCloud that spares the libvirtds, which do not survive a kill as they begin a backup job.
func (m *modelled) killRoles(begun Reply) {
	begun.Want(http.StatusAccepted)
	time.Sleep(time.Duration(m.random.IntN(250)) * time.Millisecond)
	for _, role := range []string{"conductor", "host1", "host2"} {
		m.signal(role, syscall.SIGKILL)
	}
	require.Equal(m.t, "done", m.s.Ends().Text("state"))
}

// loseASnapshot does to QEMU what libvirtd does just before it records a snapshot, as if it had died then.
func (m *modelled) loseASnapshot() {
	own, dir := m.copyOf(m.s)
	files := layers.Dir{Path: dir}
	name, err := files.NextName("root")
	require.NoError(m.t, err)
	m.run("qemu-img", "create", "-u", "-f", "qcow2", "-F", "qcow2", "-b", files.Join(own.Tops["root"]),
		files.Join(name), fmt.Sprint(m.rootGiB, "G"))
	host := m.s.Host()
	index := regexp.MustCompile(`root[^']*' index='(\d+)'`).FindStringSubmatch(m.virsh(host, "dumpxml", m.s.ID))[1]
	for _, command := range []string{
		JSONf(`{"execute": "blockdev-add", "arguments": {"node-name": "lost", "driver": "qcow2", "backing": null,
			"discard": "unmap", "file": {"driver": "file", "filename": %s}}}`, files.Join(name)),
		`{"execute": "blockdev-snapshot", "arguments": {"node": "libvirt-` + index + `-format", "overlay": "lost"}}`,
	} {
		require.NotContains(m.t, m.virsh(host, "qemu-monitor-command", m.s.ID, command), "error")
	}
	m.write()
	m.s.Snapshot("").Want(http.StatusAccepted)
	m.mendLostSnapshot(m.s.Ends())
}

// mendLostSnapshot does what a snapshot says to do after libvirtd has died in the middle of it.
func (m *modelled) mendLostSnapshot(failed Reply) {
	require.Contains(m.t, failed.Text("failure"), "stop and start the server")
	m.write()
	m.whileStopped(func() {})
	m.tracked = false
}

var modelActions = map[string]func(*modelled){
	"snapshot":         (*modelled).snapshot,
	"snapshot stopped": func(m *modelled) { m.whileStopped(m.snapshot) },
	"delete":           func(m *modelled) { m.deleteSnapshot(m.anySnapshot()) },
	"delete the oldest": func(m *modelled) {
		m.anySnapshot()
		m.deleteSnapshot(m.s.Snapshots().Text("snapshots/0/id"))
	},
	"delete stopped": func(m *modelled) {
		id := m.anySnapshot()
		m.whileStopped(func() { m.deleteSnapshot(id) })
	},
	"roll back":         func(m *modelled) { m.rollBack(false) },
	"roll back to drop": func(m *modelled) { m.rollBack(true) },
	"back up":           (*modelled).backUp,
	"back up stopped":   func(m *modelled) { m.whileStopped(m.backUp) },
	"delete a backup": func(m *modelled) {
		if ids := slices.Sorted(maps.Keys(m.backups)); len(ids) > 1 {
			id := ids[m.random.IntN(len(ids))]
			m.run("ferry", "backup", "delete", "--yes", id)
			delete(m.backups, id)
			m.tracked = false
		}
	},
	"migrate":         func(m *modelled) { m.moveCold(Migrate, "confirm", `{}`) },
	"revert":          func(m *modelled) { m.moveCold(Migrate, "revert", `{}`) },
	"keep the writes": func(m *modelled) { m.moveCold(Migrate, "revert", `{"keep_writes": true}`) },
	"migrate live":    func(m *modelled) { m.s.Does(MigrateLive, "ACTIVE") },
	"grow": func(m *modelled) {
		m.rootGiB++
		m.moveCold(ResizeTo(m.newFlavor()), "confirm", `{}`)
	},
	"grow live": func(m *modelled) {
		m.rootGiB++
		m.s.Succeeds(m.s.ResizeLive(m.newFlavor(), ""), "VERIFY_RESIZE")
		m.s.Does(Confirm, "ACTIVE")
	},
	"lose a snapshot": (*modelled).loseASnapshot,
	"crash the guest": (*modelled).crashGuest,
	"kill a snapshot": func(m *modelled) {
		if ended := m.killCloud(m.s.Snapshot("")); ended.Text("state") == "done" {
			m.noteNewestSnapshot()
		} else {
			m.mendLostSnapshot(ended)
		}
	},
	"kill a move": func(m *modelled) { m.killRoles(m.s.Act(MigrateLive)) },
	"kill a delete": func(m *modelled) {
		id := m.anySnapshot()
		require.Equal(m.t, "done", m.killCloud(m.s.DeleteSnapshot(id)).Text("state"))
		m.noteDeleted(id)
	},
	"kill a backup": func(m *modelled) {
		begun := m.admin.Post("/ferry/v1/servers/"+m.s.ID+"/backups", `{}`)
		m.killRoles(begun)
		m.backups[begun.Text("backup/id")], m.tracked = m.disks.clone(), true
	},
}

// playModel writes to the disks before each action, and checks them and the snapshots after it.
func playModel(t *testing.T, seed uint64, shared bool, actions []string, flags ...string) {
	m := startModelled(t, seed, shared, flags...)
	for _, action := range actions {
		began := time.Now()
		m.write()
		t.Log(action)
		modelActions[action](m)
		m.check()
		t.Log(" took", time.Since(began).Round(time.Millisecond))
	}
	m.checkBackups()
}

func TestSnapshotsAndBackupsEqualAModelThroughMovesAndACrash(t *testing.T) {
	t.Parallel()
	playModel(t, 1, false, []string{
		"back up", "snapshot", "snapshot", "migrate live", "delete the oldest", "grow", "delete", "snapshot", "migrate",
		"back up", "crash the guest", "back up", "lose a snapshot", "roll back",
	})
}

// RAPID_CHECKS sets the number of cases, as `make soak` does. Each takes about a minute.
func TestSnapshotsAndBackupsEqualAModelWhateverHappens(t *testing.T) {
	if os.Getenv("RAPID_CHECKS") == "" {
		t.Skip("it runs in make soak")
	}
	names := slices.Sorted(maps.Keys(modelActions))
	names = append(names, "snapshot", "snapshot", "back up", "back up", "back up")
	database, bus := services.StartMariaDB(t), rabbitMQ(t)
	var shared bool
	rapid.Check(t, func(r *rapid.T) {
		// The cases take turns, so that even two cover both layouts.
		seed := rapid.Uint64().Draw(r, "seed")
		shared = !shared
		actions := rapid.Permutation(names).Draw(r, "actions")
		passed := t.Run("case", func(t *testing.T) {
			playModel(t, seed, shared, append(actions, "back up"), "--split", "--db", database.NewDatabase(t), "--bus", bus)
		})
		if !passed {
			r.Fail()
		}
	})
}
