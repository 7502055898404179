//go:build bench

package backup_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
)

const (
	backupRuns = 3
	blockSize  = 64 << 10
	backups    = "/ferry/v1/backups/"
	rootDevice = "/machine/peripheral/virtio-disk0/virtio-backend"
)

// backup returns the record of a backup that has ended.
func (r *rig) backup(s apitest.Server) apitest.Reply {
	b := s.Post("/ferry/v1/servers/"+s.ID+"/backups", `{"wait": true}`).Want(http.StatusAccepted).Part("backup")
	for b.Text("status") == "creating" {
		time.Sleep(50 * time.Millisecond)
		b = s.Get(backups + b.Text("id")).Want(http.StatusOK).Part("backup")
	}
	require.Equal(r.T, "available", b.Text("status"), "%s", b.Body)
	return b
}

func (r *rig) deleteBackup(b apitest.Reply) {
	r.Admin.Do(http.MethodDelete, backups+b.Text("id"), "").Want(http.StatusAccepted)
	apitest.Until(r.T, "the backup is gone", func() bool {
		return r.Admin.Status(http.MethodGet, backups+b.Text("id"), "") == http.StatusNotFound
	})
}

// restore returns once a new server runs on the other host.
func (r *rig) restore(b apitest.Reply) apitest.Server {
	reply := r.Admin.Post(backups+b.Text("id")+"/restore", `{"name": "restored", "host": "host2"}`)
	s := apitest.Server{User: r.Admin, ID: reply.Want(http.StatusAccepted).Text("restore/server_id")}
	for s.Show().Text("status") == "BUILD" {
		time.Sleep(50 * time.Millisecond)
	}
	return s
}

// evict drops a disk from the page cache, where a guest does not keep it, so that every run reads it from the disk.
func (r *rig) evict(path string) { r.Run("dd", "if="+path, "iflag=nocache", "count=0", "status=none") }

// convert times the baseline, without its flush and with it.
func (r *rig) convert(s apitest.Server) (bare, flushed float64) {
	from, to := r.overlay(s), r.Path("converted")
	r.evict(from)
	flushed = r.seconds(func() {
		began := time.Now()
		r.Run("qemu-img", "convert", "-U", "-f", "qcow2", "-O", "qcow2", from, to)
		bare = time.Since(began).Seconds()
		r.Run("sync", to)
	})
	require.NoError(r.T, os.Remove(to))
	r.evict(from)
	return bare, flushed
}

// scatter changes 1 % of the added data, in single blocks, through the running guest's own disk. It returns the bytes.
func (r *rig) scatter(s apitest.Server, pattern int) float64 {
	blocks := *largeMiB * mib / blockSize
	var commands []string
	for _, block := range rand.Perm(blocks)[:blocks/100] {
		commands = append(commands, fmt.Sprintf(`qemu-monitor-command %s --hmp 'qemu-io -d %s "write -q -P %d %d %d"'`,
			s.ID, rootDevice, pattern, dataStartMiB*mib+block*blockSize, blockSize))
	}
	require.Empty(r.T, r.Virsh(s.Host(), strings.Join(commands, ";")))
	return float64(len(commands) * blockSize)
}

func (r *rig) storeBytes() float64 {
	return r.number(strings.Fields(r.Run("du", "-sb", r.Path("backups")))[0])
}

// procField reads a number about the cloud's process, which has both agents, the API and the conductor in it.
func (r *rig) procField(file, field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", r.DevPID, file))
	require.NoError(r.T, err)
	return r.number(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(string(text))[1])
}

// figures has one value for each run. Bytes are given less 1 MiB, against the changed blocks.
type figures struct {
	convert, flushed, first, second, restore, stored, read []float64
	peakMiB                                                float64
}

func (r *rig) measureBackups(runs int) (f figures) {
	s := r.server(guest.Idle, *largeMiB)
	for run := range runs {
		var first, second apitest.Reply
		var restored apitest.Server
		bare, flushed := r.convert(s)
		f.convert, f.flushed = append(f.convert, bare), append(f.flushed, flushed)
		f.first = append(f.first, r.seconds(func() { first = r.backup(s) }))
		require.Greater(r.T, r.number(first.Text("bytes_stored")), float64(*largeMiB*mib))

		changed := r.scatter(s, run+1)
		stored, read := r.storeBytes(), r.procField("io", "rchar")
		f.second = append(f.second, r.seconds(func() { second = r.backup(s) }))
		stored, read = r.storeBytes()-stored, r.procField("io", "rchar")-read
		require.GreaterOrEqual(r.T, min(stored, read), changed)
		f.stored, f.read = append(f.stored, (stored-mib)/changed), append(f.read, (read-mib)/changed)

		f.restore = append(f.restore, r.seconds(func() { restored = r.restore(second) }))
		restored.Settles("ACTIVE")
		data := func(s apitest.Server) string {
			return fmt.Sprintf("driver=raw,offset=%d,file.driver=qcow2,file.file.filename=%s", dataStartMiB*mib, r.overlay(s))
		}
		r.Virsh(s.Host(), "suspend", s.ID) // QEMU then writes out its tables.
		r.Run("qemu-img", "compare", "-U", "--image-opts", data(s), data(restored))
		r.Virsh(s.Host(), "resume", s.ID)
		restored.Delete()
		r.deleteBackup(first)
		r.deleteBackup(second)
	}
	f.peakMiB = r.procField("status", "VmHWM") / 1024
	r.T.Logf("%+.3v", f)
	return f
}

func TestBackupsBesideTheirBaselines(t *testing.T) {
	f := newRig(t).measureBackups(backupRuns)
	measure.AtMost(
		t,
		"a second backup's bytes stored, less 1 MiB, against the changed blocks",
		measure.Median(f.stored),
		1.2,
	)
	measure.AtMost(t, "a second backup's bytes read, less 1 MiB, against the changed blocks", measure.Median(f.read), 1.2)
	measure.AtMost(
		t,
		"a second backup against qemu-img convert",
		measure.Median(f.second)/measure.Median(f.convert),
		1.0/20,
	)
	measure.AtMost(
		t,
		"a first backup against qemu-img convert and a flush",
		measure.Median(f.first)/measure.Median(f.flushed),
		1.3,
	)
	measure.AtMost(
		t,
		"a restore against qemu-img convert and a flush",
		measure.Median(f.restore)/measure.Median(f.flushed),
		1.3,
	)
	measure.AtMost(t, "the peak memory in MiB", f.peakMiB, 128)
}

// No target is set for the time that encryption takes.
func TestEncryptedBackups(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	require.NoError(t, exec.Command("age-keygen", "-o", key).Run())
	f := newRig(t, "--set", "backup.key_file="+key).measureBackups(1)
	t.Logf("against qemu-img convert and a flush: a first backup %.2f, a restore %.2f",
		f.first[0]/f.flushed[0], f.restore[0]/f.flushed[0])
	measure.AtMost(t, "the peak memory in MiB", f.peakMiB, 128)
}
