package invariant

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// readVolumes reads the volumes and their snapshots, and checks their rows against each other.
func (c *check) readVolumes() error {
	read := c.DB.Read(c.ctx)
	snapshots, snapshotsErr := db.All[volumedb.Snapshot](read)
	claims, claimsErr := db.All[ledger.Claim](read.Where("purpose = ?", ledger.Volume))
	disks, disksErr := db.All[serverdb.Disk](read)
	volumes, err := db.All[volumedb.Volume](read)
	if err := cmp.Or(snapshotsErr, claimsErr, disksErr, err); err != nil {
		return err
	}
	for _, snapshot := range snapshots {
		if !slices.ContainsFunc(volumes, func(v volumedb.Volume) bool { return v.ID == snapshot.VolumeID }) {
			c.fail("leftover: snapshot %s has no volume", snapshot.ID)
		}
		volumes = append(volumes, snapshot.AsVolume())
	}
	c.volumes = volumes
	for i := range volumes {
		c.volumeIsSettled(&volumes[i])
	}
	c.volumeClaimsAreReal(claims)
	c.attachmentsAreDisks(disks)
	return nil
}

func (c *check) volumeIsSettled(v *volumedb.Volume) {
	statuses := []cloud.VolumeStatus{cloud.VolumeError, cloud.VolumeErrorDeleting}
	if v.AttachedAt != nil {
		statuses = append(statuses, cloud.VolumeInUse, cloud.VolumeErrorExtending)
	} else if v.HasData() {
		statuses = append(statuses, cloud.VolumeAvailable, cloud.VolumeErrorExtending)
	}
	if v.OperationID != 0 || v.Next.Host != "" || v.CopyingFrom != "" || (v.ServerID != "") != (v.AttachedAt != nil) ||
		!slices.Contains(statuses, v.Status) {
		c.fail("stuck: %s %s is %s, with the operation %d, the next copy %v and the attachment %v",
			v.Noun(), v.ID, v.Status, v.OperationID, v.Next, v.Attachment)
	}
}

func (c *check) volumeClaimsAreReal(claims []ledger.Claim) {
	charged, held, inServers := map[string]int64{}, map[string]int64{}, map[string]int64{}
	for _, claim := range claims {
		charged[claim.ServerID+" on "+claim.Host] = claim.Holds.DiskGiB
	}
	for _, v := range c.volumes {
		if v.Host != "" {
			held[v.ID+" on "+v.Host] = v.SizeGiB
		} else if v.InServer() {
			inServers[v.ServerID] += v.SizeGiB
		}
	}
	if !maps.Equal(charged, held) {
		c.fail("claims: the volumes are charged %v, but hold %v", charged, held)
	}
	for _, r := range c.records {
		if r.VMState != cloud.Deleted && r.Flavor.VolumeGiB != inServers[r.ID] {
			c.fail("claims: %s is charged %d GiB for volumes, but holds %d", r.ID, r.Flavor.VolumeGiB, inServers[r.ID])
		}
	}
}

// attachmentsAreDisks checks that the volumes' rows and their servers' hardware say the same.
func (c *check) attachmentsAreDisks(disks []serverdb.Disk) {
	const format = "volume %s at %q as %s of %s, with %d bytes"
	var attached, inHardware []string
	for _, v := range c.volumes {
		if v.AttachedAt == nil {
			continue
		} else if r := c.records[v.ServerID]; r == nil || r.VMState == cloud.Deleted || v.InServer() && !r.placed() {
			c.fail("lost data: volume %s is attached to %s, which has no copy", v.ID, v.ServerID)
		}
		attached = append(attached, fmt.Sprintf(format, v.ID, v.Image, v.Disk, v.ServerID, v.Bytes()))
	}
	for _, disk := range disks {
		if disk.Volume.ID != "" {
			inHardware = append(inHardware,
				fmt.Sprintf(format, disk.Volume.ID, disk.Volume.Image, disk.Name, disk.ServerID, disk.Bytes))
		}
	}
	slices.Sort(attached)
	if slices.Sort(inHardware); !slices.Equal(attached, inHardware) {
		c.fail("volumes: %q are attached, but the servers' hardware has %q", attached, inHardware)
	}
}

// guestHasItsVolumes checks that a guest has exactly the volumes that are attached to it, so none is in two guests.
func (c *check) guestHasItsVolumes(host Host, guest virt.Guest) {
	if r := c.records[guest.ID]; r.Host != host.Host || r.Copy != guest.Copy {
		return // The old copy of a move does not run.
	}
	var attached []string
	for _, v := range c.volumes {
		if v.ServerID != guest.ID {
			continue
		}
		attached = append(attached, v.ID)
		isTop := func(path string) bool { return strings.HasPrefix(filepath.Base(path), v.Disk+".") }
		if at := slices.IndexFunc(guest.Files, isTop); v.InServer() && at >= 0 {
			c.hasItsSize(host, &v, guest.Files[at])
		} else if v.IsLocal() {
			c.fail("lost data: volume %s is not among the files of %s on %s", v.ID, guest.ID, host.Host)
		}
	}
	if slices.Sort(attached); !slices.Equal(attached, slices.Sorted(slices.Values(guest.Volumes))) {
		c.fail("volumes: %s on %s has %v, but %v are attached", guest.ID, host.Host, guest.Volumes, attached)
	}
}

func (c *check) hasItsSize(host Host, v *volumedb.Volume, path string) virt.Header {
	header, err := host.Disks.Header(path)
	c.sizeIsRight(v, header.Size, err)
	return header
}

// sizeIsRight allows any size after an extend that was cut short.
func (c *check) sizeIsRight(v *volumedb.Volume, size int64, err error) {
	mayDiffer := v.Status == cloud.VolumeErrorExtending || v.Fault != nil && v.Fault.Kind == fault.Cancelled
	if err != nil && v.Status != cloud.VolumeErrorDeleting {
		c.fail("lost data: %s %s: %v", v.Noun(), v.ID, err)
	} else if err == nil && size != v.Bytes() && !mayDiffer {
		c.fail("size: %s %s of %d GiB has %d bytes", v.Noun(), v.ID, v.SizeGiB, size)
	}
}

// ownCopiesAreWhole checks the volumes that lie on a host outside any server, and marks their files as needed.
func (c *check) ownCopiesAreWhole(host Host, needed map[string]bool) {
	for _, v := range c.volumes {
		if v.Host != host.Host {
			continue
		}
		dir := filepath.Join(host.instances(), v.ID+"."+v.Copy)
		file := filepath.Join(dir, layers.Name(vm.RootDisk, 0))
		needed[dir], needed[file] = true, true
		if backing := c.hasItsSize(host, &v, file).Backing; backing != "" {
			c.fail("lost data: %s %s depends on %s", v.Noun(), v.ID, backing)
		}
	}
}

// pool compares Ceph with the database. It checks nothing while Ceph is down.
func (c *check) pool() error {
	at := slices.IndexFunc(c.Hosts, func(h Host) bool { return h.Pool != nil })
	if at < 0 {
		return nil
	}
	pool := c.Hosts[at].Pool
	images, err := pool.List(c.ctx)
	if err != nil {
		return nil
	}
	for _, v := range c.volumes {
		if v.Image != "" {
			size, err := pool.Size(c.ctx, v.Image)
			c.sizeIsRight(&v, size, err)
		}
	}
	for _, image := range images {
		named := slices.ContainsFunc(c.volumes, func(v volumedb.Volume) bool { return v.Image == image })
		if id, _ := cloud.ParseRBDImage(image); id != "" && !named {
			c.fail("leftover: %s in Ceph", image)
		}
	}
	return nil
}
