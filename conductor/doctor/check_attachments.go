package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// guestProblem is a finding on a volume whose repair is one of its server's.
func (c volumeChecker) guestProblem(server serverdb.Server, id, format string, args ...any) *finding {
	f := c.volumeProblem(server.Host, id, format, args...)
	f.ServerID = server.ID
	return f
}

// guestOf returns a server's own copy, if its host has reported that and nothing but the volumes may be wrong with it.
func (c volumeChecker) guestOf(server serverdb.Server) (_ hostCopy, found bool) {
	host := c.hostsByName[server.Host]
	if host == nil || server.VMState == cloud.Deleted {
		return hostCopy{}, false
	}
	own, has := host.copyOf(server.ID, server.Copy)
	return hostCopy{host, own}, has && !own.Arriving &&
		!own.Quarantined && (!own.Sealed || server.VMState == cloud.Shelved)
}

// misattached compares a volume's attachment with the guests that have it. The hosts are believed, since they are
// ahead of a database that has been restored.
func (c volumeChecker) misattached(v *volumedb.Volume) (found bool) {
	guests := c.guestsWith(v.ID)
	server := c.servers[v.ServerID]
	if _, seen := c.guestOf(server); seen {
		at := slices.IndexFunc(guests, func(h heldDisk) bool {
			return h.ServerID == server.ID && h.disk.ID == v.AttachmentID
		})
		if at < 0 {
			c.lacking(server, v)
			return true
		} else if found = c.differing(server, v, guests[at]); !found {
			guests = slices.Delete(guests, at, at+1)
		}
	}
	for _, h := range guests {
		if left := v.LeftIn; !found && (left == nil || left.ServerID != h.ServerID || left.Disk != h.disk.Name) {
			c.unexpected(c.servers[h.ServerID], v, h)
			found = true
		}
	}
	return found
}

func (c volumeChecker) lacking(server serverdb.Server, v *volumedb.Volume) {
	f := c.guestProblem(server, v.ID, "should have volume %s, but its guest does not", v.Label())
	if v.AttachedAt == nil {
		f.Detail = fmt.Sprintf("has volume %s reserved, but no operation is attaching it", v.Label())
	}
	if v.Disk == vm.RootDisk {
		f.advise("restore the server from a backup, or delete it")
		return
	}
	f.repairBy("record that it is detached").changeGuest = func(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) error {
		return cmp.Or(detach(server.Host, server.Copy)(tx, v), volume.Charge(tx, server))
	}
}

// differing checks a volume that is in the right guest.
func (c volumeChecker) differing(server serverdb.Server, v *volumedb.Volume, h heldDisk) (found bool) {
	expected := volume.DiskOf(v)
	expected.Volume.ReadOnly = h.disk.Volume.ReadOnly // The flag counts from the next attach.
	switch {
	case v.AttachedAt == nil || v.Host != "" || expected.Volume != h.disk.Volume || expected.Bytes < h.disk.Bytes:
		c.offerToRecord(c.guestProblem(server, v.ID, "has volume %s, but not as the database says", v.Label()), h)
	case !h.plugged():
		f := c.guestProblem(server, v.ID, "should have volume %s, but its domain does not", v.Label())
		f.repairBy("plug it in again").hostRepair = diskRepair(h, plugDisk)
	default:
		return false
	}
	return true
}

// unexpected reports a guest with a volume that the database gives to nobody, or to another server.
func (c volumeChecker) unexpected(server serverdb.Server, v *volumedb.Volume, h heldDisk) {
	f := c.guestProblem(server, h.disk.Volume.ID, "has volume %s, which is not attached to it",
		volumedb.Label(v.Name, h.disk.Volume.ID))
	data, _ := c.stateOfOwn(v)
	elsewhere := len(c.guestsWith(h.disk.Volume.ID)) > 1
	switch {
	case !h.plugged() && (data.whole || elsewhere):
		f.repairBy("take it out of the server, whose guest has released it").hostRepair = diskRepair(h, forgetDisk)
	case elsewhere || v.ServerID != "" || !c.sawEverything():
		f.advise("it is left alone while another guest may have it too; stop this server, and find out which has the data")
	default:
		c.offerToRecord(f, h)
	}
}

func (c volumeChecker) offerToRecord(f *finding, h heldDisk) {
	f.repairBy("record it as the guest has it").changeGuest = func(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) error {
		return c.service.RecordAttachment(tx, server, v, h.disk)
	}
}

// guest reports the volumes of a server that have no row, and a flavor that does not count the others.
func (c volumeChecker) guest(server serverdb.Server) {
	own, seen := c.guestOf(server)
	for _, disk := range own.Volumes {
		if _, known := c.volumes[disk.Volume.ID]; seen && !known && !c.busy[disk.Volume.ID] {
			c.unexpected(server, &volumedb.Volume{}, heldDisk{own, disk})
		}
	}
	if gib := c.attachedGiB[server.ID]; gib != server.Flavor.VolumeGiB && server.VMState != cloud.Deleted {
		c.problem("claim", server.Host, server.ID, "is charged %d GiB for its local volumes, but they hold %d",
			server.Flavor.VolumeGiB, gib).repairBy("correct the ledger").write = func(tx *gorm.DB) error {
			now, err := db.One[serverdb.Server](tx.Where("id = ?", server.ID), db.ErrNoRow)
			if err != nil {
				return err
			}
			return volume.Charge(tx, &now)
		}
	}
}
