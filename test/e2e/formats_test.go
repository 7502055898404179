package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/archive"
	"github.com/ferry/ferry/test/bridged"
)

// These archives hold real overlays and libvirt's own definitions. Their image is blank, to keep them small.
const (
	archiveKind = "libvirt"
	// These qemu-io patterns are written to a disk before its move and after it.
	beforeMove, afterMove = "-P 0xb4 0 64k", "-P 0xaf 0 64k"
)

// storedServers maps each server's name to the host that it was resized to, from host1.
var storedServers = map[string]string{"across": "host2", "in-place": "host1"}

func newStoredCloud(t *testing.T) *cloud {
	return newCloud(t, "cloud", "--hosts", "2", "--set",
		"libvirt.virt_type=qemu", "--set", "conductor.shutdown_timeout=1s")
}

func TestTheDisksAndDomainsOfEachReleaseOpenAndRevert(t *testing.T) {
	t.Parallel()
	if archive.NameToWrite() != "" {
		newStoredCloud(t).storeServers()
	}
	for name, stored := range archive.All(t, archiveKind) {
		t.Run(name, func(t *testing.T) {
			c := newStoredCloud(t)
			require.NoError(t, os.Mkdir(c.dir, 0o700))
			stored.Unpack(t, c.dir, c.openDatabase())
			c.repointLayers(archive.Root, c.dir)
			c.start()
			// The releases that have standbys have stored one.
			for _, id := range c.admin.Get("servers?name=protected").Each("servers", "id") {
				c.checkStoredStandby(Server{User: c.admin, ID: id})
			}
			c.run("ferry", "doctor")
			ids := c.admin.Get("servers?status=VERIFY_RESIZE").Each("servers", "id")
			require.Len(t, ids, len(storedServers))
			for _, id := range ids {
				s := Server{User: c.admin, ID: id}
				c.onDisk(s, "read "+afterMove)
				s.Does(Revert, "SHUTOFF")
				c.onDisk(s, "read "+beforeMove)
				assert.EqualValues(t, 1<<30, c.chain("host1", s)[0].Size)
				s.Does(Start, "ACTIVE")
				c.runsOnOneOverlay("host1", s)
				s.Delete()
			}
			// The releases that have volumes have stored one in a moved server, and one by itself with a snapshot.
			for _, id := range c.admin.Get("/volume/v3/volumes").Each("volumes", "id") {
				v := c.admin.VolumeByID(id).Becomes("available")
				c.onVolume(v, "read "+beforeMove)
				v.Delete()
			}
			c.isEmpty("host2")
		})
	}
}

func (c *cloud) checkStoredStandby(s Server) {
	bridged.Protected(s)
	c.run("ferry", "server", "protect", s.ID, "--verify")
	assert.NotContains(c.t, s.Standby().Optional("resync"), "compared", "the stored checkpoint was used")
	s.Delete()
	Until(c.t, "the standby is gone", func() bool {
		dirs, _ := filepath.Glob(filepath.Join(c.dir, "hosts", "host2", "state", "instances", s.ID+"*"))
		return len(dirs) == 0 && !strings.Contains(string(c.admin.Post("/ferry/v1/doctor", `{}`).Body), s.ID)
	})
}

// onDisk runs a command of qemu-io, which fails if a read does not find its pattern.
func (c *cloud) onDisk(s Server, command string) {
	c.run("qemu-io", "-f", "qcow2", "-c", command, c.chain(s.Host(), s)[0].Filename)
}

// onVolume is onDisk for a volume that lies outside any server.
func (c *cloud) onVolume(v Volume, command string) {
	files, _ := filepath.Glob(filepath.Join(c.dir, "hosts", "*", "state", "instances", v.ID+".*", "root.qcow2"))
	require.Len(c.t, files, 1)
	c.run("qemu-io", "-f", "qcow2", "-c", command, files[0])
}

func (c *cloud) openDatabase() *db.DB {
	database, err := db.Open(c.t.Context(), "sqlite://"+filepath.Join(c.dir, "ferry.db"))
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, database.Close()) })
	return database
}

// repointLayers changes the directory that the layers' headers name.
func (c *cloud) repointLayers(from, to string) {
	paths, _ := filepath.Glob(filepath.Join(c.dir, "hosts", "*", "state", "instances", "*", "*.qcow2"))
	require.NotEmpty(c.t, paths)
	for _, path := range paths {
		var backing struct {
			Name   string `json:"backing-filename"`
			Format string `json:"backing-filename-format"`
		}
		info, err := process.Run(c.t.Context(), "qemu-img", "info", "-f", "qcow2", "--output=json", path)
		require.NoError(c.t, err)
		require.NoError(c.t, json.Unmarshal([]byte(info), &backing))
		if backing.Name == "" {
			continue
		}
		_, err = process.Run(c.t.Context(), "qemu-img", "rebase", "-u", "-f", "qcow2",
			"-F", backing.Format, "-b", strings.Replace(backing.Name, from, to, 1), path)
		require.NoError(c.t, err)
	}
}

func (c *cloud) storeServers() {
	c.start()
	c.addFlavors()
	image := c.admin.NewImage("raw", make([]byte, 1<<20))
	for name, host := range storedServers {
		s := c.admin.Create(name, "small", image, `, "networks": "auto", "host": "host1"`)
		s.Settles("ACTIVE")
		s.Does(Stop, "SHUTOFF")
		c.onDisk(s, "write "+beforeMove)
		v := c.admin.NewVolume(`"size": 1`)
		c.onVolume(v, "write "+beforeMove)
		if host == "host1" {
			v.Snapshot("stored")
		} else {
			s.Attach(v)
		}
		c.run("ferry", "server", "resize", s.ID, "--flavor", "large", "--host", host)
		c.onDisk(s, "write "+afterMove)
	}
	s := c.admin.Create("protected", "small", image, `, "networks": "auto", "host": "host1"`)
	s.Settles("ACTIVE")
	s.Does(Stop, "SHUTOFF")
	c.onDisk(s, "write "+beforeMove)
	c.run("ferry", "server", "protect", s.ID)
	c.stop()
	c.repointLayers(c.dir, archive.Root)
	kept := regexp.MustCompile(
		`^(driver|networking|admin-password|images/.*|hosts/\w+/(state/.*|libvirt/etc/libvirt/qemu/[^/]*\.xml)|(master|hosts/\w+/minion)/(key.pem|master.fingerprint))$`,
	)
	archive.Pack(c.t, c.dir, c.openDatabase(), func(name string) bool { return !kept.MatchString(name) }).
		Save(c.t, archiveKind)
}
