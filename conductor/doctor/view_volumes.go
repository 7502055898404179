package doctor

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
)

// volumeView is the part of a view that is about volumes and their snapshots. Their ids are in view.busy too.
type volumeView struct {
	volumes      map[string]volumedb.Volume
	volumeClaims []ledger.Claim
	// pools has one host's report on each pool in Ceph, by the pool's name.
	pools map[string]poolView
}

type poolView struct {
	wire.PoolReport
	host string
}

func readVolumes(read *gorm.DB) (map[string]volumedb.Volume, error) {
	volumes, volumesErr := db.All[volumedb.Volume](read)
	snapshots, err := db.All[volumedb.Snapshot](read)
	byID := map[string]volumedb.Volume{}
	for _, v := range volumes {
		byID[v.ID] = v
	}
	for _, snapshot := range snapshots {
		byID[snapshot.ID] = snapshot.AsVolume()
	}
	return byID, cmp.Or(volumesErr, err)
}

// inspectPools asks one host about each pool. What keeps any other host from Ceph is among that host's own findings.
func (s *Service) inspectPools(ctx context.Context, hosts []hostdb.Host) map[string]poolView {
	ctx, cancel := context.WithTimeout(ctx, wire.MaxPoolInspection+time.Second)
	defer cancel()
	pools := map[string]*poolView{}
	var all sync.WaitGroup
	for _, host := range hosts {
		if !host.Up() || !host.Facts.Has(hosttrait.OfferRBD) || pools[host.Facts.RBDPool] != nil {
			continue
		}
		pool := &poolView{host: host.Name}
		pools[host.Facts.RBDPool] = pool
		all.Go(func() {
			var err error
			if pool.PoolReport, err = agents.Ask(ctx, s.agents, host.Name, wire.InspectPool, wire.None{}); err != nil {
				pool.Problem = err.Error()
			}
		})
	}
	all.Wait()
	views := map[string]poolView{}
	for name, pool := range pools {
		views[name] = *pool
	}
	return views
}

// setVolumesApart takes the volumes' own copies out of the hosts' lists, so that none is taken for a lost server's.
func (v *view) setVolumesApart() {
	for i := range v.hosts {
		host := &v.hosts[i]
		host.Copies = slices.DeleteFunc(host.Copies, func(c wire.InventoryCopy) bool {
			if c.Volume {
				host.volumes = append(host.volumes, c)
			}
			return c.Volume
		})
	}
}

// addVolumes records the rows from after the hosts were asked. A volume is busy if it has changed meanwhile, or if an
// operation under way holds it or its server.
func (v *view) addVolumes(before, after map[string]volumedb.Volume, steps []openStep) {
	v.volumes = after
	unfinished := map[int64]bool{}
	for _, step := range steps {
		unfinished[step.ID] = true
	}
	for _, rows := range []map[string]volumedb.Volume{before, after} {
		for id, row := range rows {
			if !sameRow(before[id], after[id]) || unfinished[row.OperationID] || row.ServerID != "" && v.busy[row.ServerID] {
				v.busy[id] = true
			}
		}
	}
}

func sameRow(a, b volumedb.Volume) bool {
	return a.ID == b.ID && a.Generation == b.Generation && a.OperationID == b.OperationID && a.Status == b.Status &&
		a.Location == b.Location && a.AttachmentID == b.AttachmentID
}

// ownData is a volume's copy on a host or its image in Ceph, as the hosts have reported it.
type ownData struct {
	at volumedb.Location
	// place is the copy's directory, or the image's name.
	place  string
	whole  bool
	damage string
	// bytes is 0 if the size is not known.
	bytes int64
}

// ownData lists what lies outside any server, by the id of its volume or snapshot.
func (v *view) ownData() map[string][]ownData {
	all := map[string][]ownData{}
	for _, host := range v.hosts {
		for _, c := range host.volumes {
			all[c.ServerID] = append(all[c.ServerID], ownData{
				at:    volumedb.Location{Backend: cloud.LocalBackend, Host: host.Name, Copy: c.Copy},
				place: filepath.Join(host.Path, c.Dir), whole: !c.Arriving && c.Damage == "",
				damage: c.Damage, bytes: c.Bytes,
			})
		}
	}
	for _, pool := range v.pools {
		for _, image := range pool.Images {
			if id, _ := cloud.ParseRBDImage(image); id != "" {
				all[id] = append(all[id], ownData{
					at:    volumedb.Location{Backend: cloud.RBDBackend, Image: image},
					place: "the image " + image + " in Ceph", whole: true,
				})
			}
		}
	}
	return all
}

// heldDisk is a volume among the disks of a server's copy.
type heldDisk struct {
	hostCopy
	disk vm.Disk
}

func (h heldDisk) plugged() bool { return !slices.Contains(h.Unplugged, h.disk.Name) }

// heldDisks lists the volumes in the servers' copies, by their ids.
func (v *view) heldDisks() map[string][]heldDisk {
	all := map[string][]heldDisk{}
	for i := range v.hosts {
		for _, c := range v.hosts[i].Copies {
			for _, disk := range c.Volumes {
				all[disk.Volume.ID] = append(all[disk.Volume.ID], heldDisk{hostCopy{&v.hosts[i], c}, disk})
			}
		}
	}
	return all
}

// sawEverything reports whether data that no host has reported is nowhere.
func (v *view) sawEverything() bool {
	return !slices.ContainsFunc(v.hosts, func(host hostView) bool { return host.unreachable != nil })
}
