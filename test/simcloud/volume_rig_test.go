package simcloud_test

import (
	"cmp"
	"context"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// precious is the name of the volumes and the snapshots that must hold what a guest wrote when it got the volume,
// or else the text of their description.
const precious = "precious"

// serverOn builds a server on a host.
func (c *cloud) serverOn(host string) Server {
	s := c.admin.Create("server", "small", c.image, JSONf(`, "host": %s`, host))
	c.waitUntilIdle()
	return s
}

// volumeBeside makes an empty volume of a type, on a server's host if it is local.
func (c *cloud) volumeBeside(s Server, kind string) Volume {
	v := s.CreateVolume(JSONf(`"size": 1, "volume_type": %s, "OS-SCH-HNT:scheduler_hints": {"local_to_instance": %s}`,
		kind, s.ID))
	c.waitUntilIdle()
	return v.Becomes("available")
}

// preciousIn gives a running server a precious volume.
func (c *cloud) preciousIn(s Server, kind string) Volume {
	v := c.volumeBeside(s, kind)
	s.Attach(v)
	v.Do(http.MethodPut, v.Path(), JSONf(`{"volume": {"name": %s}}`, precious)).Want(http.StatusOK)
	c.waitUntilIdle()
	return v
}

func (c *cloud) volumeRow(id string) volumedb.Volume {
	v, err := volumedb.Find(c.backends.DB.Read(c.t.Context()), id)
	require.NoError(c.t, err)
	return v
}

// writtenTo returns what simulated guests have written to a volume or a snapshot, wherever that lies.
func (c *cloud) writtenTo(id string) []string {
	v := c.volumeRow(id)
	var top string
	if !v.IsLocal() {
		top = c.pool().Path(v.Image)
	} else if !v.InServer() {
		own := c.hosts[v.Host].cfg.Compute
		top = filepath.Join(cmp.Or(own.InstancesPath, filepath.Join(own.StatePath, "instances")),
			id+"."+v.Copy, "root.qcow2")
	} else {
		guest, err := c.hosts[Server{User: c.admin, ID: v.ServerID}.Host()].plain.Hypervisor.Inspect(c.t.Context(),
			v.ServerID)
		require.NoError(c.t, err)
		for _, path := range guest.Files {
			if strings.HasPrefix(filepath.Base(path), v.Disk+".") {
				top = path
			}
		}
	}
	written, err := sim.Written(top)
	require.NoError(c.t, err, "%s %s", v.Noun(), id)
	return written
}

// deleteVolumes is for a cloud whose servers are gone. It first checks that the precious data is there.
func (c *cloud) deleteVolumes() {
	read := c.backends.DB.Read(c.t.Context())
	volumes, err := db.All[volumedb.Volume](read)
	require.NoError(c.t, err)
	if len(volumes) == 0 {
		return
	}
	snapshots, err := db.All[volumedb.Snapshot](read)
	require.NoError(c.t, err)
	for _, snapshot := range snapshots {
		volumes = append(volumes, snapshot.AsVolume())
	}
	for _, v := range volumes {
		if v.Name != nil && *v.Name == precious && v.HasData() && v.Status != "error_deleting" {
			require.Contains(c.t, c.writtenTo(v.ID), *cmp.Or(v.Description, new("attach")),
				"%s %s has lost its data", v.Noun(), v.ID)
		}
	}
	for _, v := range volumes {
		if !v.IsSnapshot {
			c.admin.VolumeByID(v.ID).AskToDelete("?cascade=true").Want(http.StatusAccepted)
		}
	}
	c.recovers(c.t)
}

func (h hookedHypervisor) PlugDisk(
	ctx context.Context, d virt.Definition, name string,
) (at vm.DeviceAddress, err error) {
	err = h.before("PlugDisk", func() (err error) { at, err = h.Hypervisor.PlugDisk(ctx, d, name); return err })
	return at, err
}

func (h hookedHypervisor) UnplugDisk(ctx context.Context, id string, disk vm.Disk) error {
	return h.before("UnplugDisk", func() error { return h.Hypervisor.UnplugDisk(ctx, id, disk) })
}
