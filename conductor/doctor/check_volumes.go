package doctor

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const (
	kindVolume = "volume"
	kindCeph   = "ceph"
)

// volumeChecker compares the rows of volumes and of their snapshots with the hosts and with Ceph.
type volumeChecker struct {
	*checker
	own  map[string][]ownData
	held map[string][]heldDisk
	// attachedGiB sums up the volumes that lie among each server's files.
	attachedGiB map[string]int64
	hostsByName map[string]*hostView
	service     *volume.Service
}

func (chk *checker) checkVolumes(service *volume.Service) {
	c := volumeChecker{chk, chk.ownData(), chk.heldDisks(), map[string]int64{}, map[string]*hostView{}, service}
	for i := range chk.hosts {
		c.hostsByName[chk.hosts[i].Name] = &chk.hosts[i]
	}
	for _, v := range chk.volumes {
		if v.InServer() {
			c.attachedGiB[v.ServerID] += v.SizeGiB
		}
	}
	c.ceph()
	for _, id := range slices.Sorted(maps.Keys(chk.volumes)) {
		if v := chk.volumes[id]; !chk.busy[id] && !c.inBusyGuest(id) {
			c.row(&v)
		}
	}
	for server := range chk.idle() {
		c.guest(server)
	}
	c.strays()
	c.claims()
	for _, f := range chk.findings {
		if _, isVolume := chk.volumes[f.ServerID]; isVolume || len(c.own[f.ServerID]) > 0 {
			f.VolumeID, f.ServerID = f.ServerID, ""
		}
	}
}

// inBusyGuest reports whether a server that was not examined has the volume, whatever the volume's row says.
func (c volumeChecker) inBusyGuest(id string) bool {
	return slices.ContainsFunc(c.held[id], func(h heldDisk) bool { return c.busy[h.ServerID] && !h.Quarantined })
}

func (c volumeChecker) volumeProblem(host, id, format string, args ...any) *finding {
	f := c.problem(kindVolume, host, "", format, args...)
	f.VolumeID = id
	return f
}

func (c volumeChecker) ceph() {
	for _, name := range slices.Sorted(maps.Keys(c.pools)) {
		if pool := c.pools[name]; pool.Problem != "" {
			c.problem(kindCeph, pool.host, "", "cannot use the pool %s in Ceph: %s", name, wire.Truncate(pool.Problem)).
				advise("see `ceph status`; the volumes in it were not examined")
		} else if pool.Warning != "" {
			c.note(kindCeph, pool.host, "", "is warned by Ceph: %s", wire.Truncate(pool.Warning))
		}
	}
	unserved := map[string]int{}
	for _, v := range c.volumes {
		if _, asked := c.pools[poolOf(v.Image)]; v.Image != "" && !asked {
			unserved[poolOf(v.Image)]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unserved)) {
		c.problem(kindCeph, "", "", "the pool %s in Ceph has %s, and no host that is up is set up for it", name,
			english.Plural(unserved[name], "volume or snapshot", "volumes and snapshots")).
			advise("start such a host, or see docs/ceph.md")
	}
}

func poolOf(image string) string {
	pool, _, _ := strings.Cut(image, "/")
	return pool
}

// row makes at most one finding, since the repair of one fault may mend the next.
func (c volumeChecker) row(v *volumedb.Volume) {
	server, known := c.servers[v.ServerID]
	switch {
	case v.OperationID != 0:
		c.volumeProblem(v.Host, v.ID, "is held by an operation that has ended").repairBy("free it").
			change = func(tx *gorm.DB, v *volumedb.Volume) error {
			return volume.Abandon(tx, v, fault.New(fault.Internal, "its operation could be neither finished nor undone"))
		}
	case v.ServerID != "" && (!known || server.VMState == cloud.Deleted):
		c.attachedToNothing(v, server)
	case c.misattached(v), c.leftBehind(v), c.misplaced(v):
	case !statusFits(v):
		c.volumeProblem(v.Host, v.ID, "has the status %s, but is %s", v.Status, describeState(v)).
			repairBy("set it to " + string(volume.SettledStatus(v))).change = func(tx *gorm.DB, v *volumedb.Volume) error {
			v.Status = volume.SettledStatus(v)
			return volumedb.Update(tx, v, "status")
		}
	}
}

// statusFits accepts the errors, and the statuses that a client may set on its way to an attach or a detach.
func statusFits(v *volumedb.Volume) bool {
	switch v.Status {
	case cloud.VolumeError, cloud.VolumeErrorDeleting, cloud.VolumeErrorExtending, cloud.VolumeMaintenance:
		return true
	case cloud.VolumeReserved, cloud.VolumeAttaching:
		return v.HasData() && v.AttachedAt == nil
	case cloud.VolumeDetaching:
		return v.AttachedAt != nil
	}
	return v.Status == volume.SettledStatus(v)
}

func describeState(v *volumedb.Volume) string {
	switch {
	case !v.HasData():
		return "without data"
	case v.AttachedAt != nil:
		return "attached to server " + v.ServerID
	case v.ServerID != "":
		return "reserved for server " + v.ServerID
	}
	return "idle and attached to nothing"
}

// detach ends an attachment in the database alone. A local volume that lay among the server's files is in error until
// a later run has found its data.
func detach(host, copyID string) func(*gorm.DB, *volumedb.Volume) error {
	return func(tx *gorm.DB, v *volumedb.Volume) error {
		if v.InServer() {
			return volume.LeaveIn(tx, v, host, copyID, fault.New(fault.Conflict, "its server no longer has its data"))
		}
		return cmp.Or(volume.Free(tx, v), volume.Abandon(tx, v, nil))
	}
}

func (c volumeChecker) attachedToNothing(v *volumedb.Volume, server serverdb.Server) {
	f := c.volumeProblem(v.Host, v.ID, "is attached to server %s, which is gone", v.ServerID)
	runs := func(h heldDisk) bool { return h.ServerID == v.ServerID && h.host.domainOf(h.ServerID).Running }
	if !c.sawEverything() || slices.ContainsFunc(c.held[v.ID], runs) {
		f.advise("it is left alone until every host answers, and none runs a guest of that server")
		return
	}
	f.repairBy("detach it").change = detach(server.Host, server.Copy)
}

// leftBehind looks for the data of a volume that a forced detach or a delete has left in a server's copy.
func (c volumeChecker) leftBehind(v *volumedb.Volume) (found bool) {
	left := v.LeftIn
	if left == nil {
		return false
	}
	for _, h := range c.held[v.ID] {
		if h.ServerID != left.ServerID || h.Copy != left.Copy || h.disk.Name != left.Disk {
			continue
		}
		f := c.volumeProblem(h.host.Name, v.ID, "has the only data of volume %s in %s", v.Label(),
			filepath.Join(h.host.Path, h.Dir))
		f.ServerID = h.ServerID
		if server, known := c.servers[h.ServerID]; c.busy[h.ServerID] || !known || !h.Quarantined && !isGuest(server, h) {
			f.advise("it is given back once that copy is quarantined, and the server is idle")
		} else {
			f.repairBy("give it back to the volume").hostRepair = diskRepair(h, recoverDisk)
			if c.keptOnlyFor(v.ID, server, h) {
				f.hostRepair.Discard = c.discardArgs(h.host.Name, h.InventoryCopy)
			}
		}
		return true
	}
	return false
}

// keptOnlyFor reports whether a quarantined copy has no use once a volume has its data back. Either it is the copy that
// its server's deletion has spared, or it has no machine, and so was made to keep volumes.
func (c volumeChecker) keptOnlyFor(id string, server serverdb.Server, h heldDisk) bool {
	spared := server.VMState == cloud.Deleted && server.Host == h.host.Name && server.Copy == h.Copy
	others := h.InventoryCopy
	others.Volumes = slices.DeleteFunc(slices.Clone(h.Volumes), func(disk vm.Disk) bool { return disk.Volume.ID == id })
	return h.Quarantined && (spared || h.Size == vm.Size{}) && c.requireNoneLeftIn(others) == nil
}

func isGuest(server serverdb.Server, h heldDisk) bool {
	return server.VMState != cloud.Deleted && server.Host == h.host.Name && server.Copy == h.Copy && !h.Quarantined
}

// guestsWith lists the guests that have a volume.
func (c volumeChecker) guestsWith(id string) []heldDisk {
	return slices.DeleteFunc(slices.Clone(c.held[id]), func(h heldDisk) bool {
		return !isGuest(c.servers[h.ServerID], h)
	})
}

// stateOfOwn returns what the row of a volume names outside any server. seen is false if nobody could say.
func (c volumeChecker) stateOfOwn(v *volumedb.Volume) (data ownData, seen bool) {
	id, at := v.ID, v.Location
	if at.Image != "" {
		// Ceph lists only images, and keeps one for as long as it has snapshots.
		at.Image, _, _ = strings.Cut(at.Image, "@")
		id, _ = cloud.ParseRBDImage(at.Image)
		pool, asked := c.pools[poolOf(at.Image)]
		seen = asked && pool.Problem == ""
	} else {
		// A host that has been removed has nothing.
		host := c.hostsByName[at.Host]
		seen = host == nil || host.unreachable == nil
	}
	for _, data := range c.own[id] {
		if data.at == at {
			return data, true
		}
	}
	return ownData{}, seen
}

// misplaced checks the data that a volume has outside any server, or ought to have.
func (c volumeChecker) misplaced(v *volumedb.Volume) (found bool) {
	data, seen := c.stateOfOwn(v)
	others := slices.DeleteFunc(slices.Clone(c.own[v.ID]), func(d ownData) bool { return !d.whole })
	const remedy = "restore the data from a backup, or delete it"
	switch {
	case v.InServer(), v.HasData() && !seen:
		return false
	case data.damage != "":
		c.volumeProblem(v.Host, v.ID, "has damaged data in %s: %s", data.place, data.damage).advise(remedy)
	case data.whole:
		return c.missized(v, data.bytes)
	case len(others) == 1 && c.sawEverything() && (others[0].at.Image == "" || !v.IsSnapshot && v.ServerID == ""):
		f := c.volumeProblem(v.Host, v.ID, "has its data in %s, which the database does not know", others[0].place)
		f.Host = others[0].at.Host
		f.repairBy("record that").change = func(tx *gorm.DB, v *volumedb.Volume) error {
			return c.service.Relocate(tx, v, others[0].at)
		}
	case v.HasData():
		c.volumeProblem(v.Host, v.ID, "should have its data in %s, which is missing",
			cmp.Or(v.Image, "copy "+v.Copy)).advise(remedy)
	case v.LeftIn != nil && v.Status == cloud.VolumeError:
		f := c.note(kindVolume, v.LeftIn.Host, "", "was left in a copy of server %s that no host has reported",
			v.LeftIn.ServerID)
		f.VolumeID, f.Remedy = v.ID, "repair when that host is back, or delete the volume"
	default:
		return false
	}
	return true
}

// missized compares a volume's size with that of its data, which is 0 if that is not known.
func (c volumeChecker) missized(v *volumedb.Volume, bytes int64) (found bool) {
	gib := cloud.WholeGiB(bytes)
	if bytes == 0 || gib == v.SizeGiB {
		return false
	}
	c.volumeProblem(v.Host, v.ID, "is shown with %d GiB, but has %d", v.SizeGiB, gib).repairBy("record its real size").
		change = func(tx *gorm.DB, v *volumedb.Volume) error {
		v.SizeGiB = gib
		return cmp.Or(volumedb.Update(tx, v, "size_gib"), volume.SetClaim(tx, v))
	}
	return true
}

// strays reports the copies and the images that no row and no guest names. Only --discard deletes them.
func (c volumeChecker) strays() {
	named := map[volumedb.Location]map[string]bool{}
	name := func(id string, at volumedb.Location) {
		if at.Image != "" {
			at.Image, _, _ = strings.Cut(at.Image, "@")
			id, _ = cloud.ParseRBDImage(at.Image)
		}
		if named[at] == nil {
			named[at] = map[string]bool{}
		}
		named[at][id] = true
	}
	for id, v := range c.volumes {
		name(id, v.Location)
	}
	for id := range c.held {
		for _, h := range c.guestsWith(id) {
			name(id, volumedb.Location{Backend: h.disk.Volume.Backend, Image: h.disk.Volume.Image})
		}
	}
	reported := map[string]bool{}
	for _, f := range c.findings {
		reported[f.VolumeID] = reported[f.VolumeID] || f.Repairable
	}
	for _, id := range slices.Sorted(maps.Keys(c.own)) {
		for _, data := range c.own[id] {
			if c.busy[id] || c.inBusyGuest(id) || reported[id] || named[data.at][id] {
				continue
			}
			f := c.volumeProblem(data.at.Host, id, "has data in %s, which the database does not know of", data.place)
			f.advise("it is left alone; save what is wanted of it, then run `ferry doctor --discard " + id + "`")
			f.stray, f.strayIsSpare = &data.at, c.isSpare(id)
		}
	}
}

// isSpare reports whether a volume needs nothing that its row does not name: it has no row, or its data has been seen.
func (c volumeChecker) isSpare(id string) bool {
	v, known := c.volumes[id]
	if !known {
		return c.sawEverything()
	}
	data, _ := c.stateOfOwn(&v)
	return data.whole || v.InServer() && len(c.guestsWith(id)) > 0
}

func (c volumeChecker) claims() {
	charged := map[string]bool{}
	wrong := func(id, host, format string, args ...any) {
		f := c.problem("claim", host, "", format, args...).repairBy("correct the ledger")
		f.VolumeID = id
		f.change = volume.SetClaim
	}
	for _, claim := range c.volumeClaims {
		v := c.volumes[claim.ServerID]
		var due cloud.Resources
		if v.Host == claim.Host {
			due.DiskGiB, charged[v.ID] = v.SizeGiB, true
		}
		if !c.busy[claim.ServerID] && claim.Holds != due {
			wrong(claim.ServerID, claim.Host, "is charged %d GiB, but holds %d", claim.Holds.DiskGiB, due.DiskGiB)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.volumes)) {
		if v := c.volumes[id]; v.Host != "" && !charged[id] && !c.busy[id] {
			wrong(id, v.Host, "is charged nothing, but holds %d GiB", v.SizeGiB)
		}
	}
}
