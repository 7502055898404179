package volume

import (
	"cmp"
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// A server that is being built or unshelved has no copy yet, so its local volumes are copies of their own. Its
// operation holds them, chooses a host with PlaceServer, calls Gather, has the host link them into the new copy, and
// calls Arrive once that copy is the guest.

// HoldAll gives some volumes to an operation, and keeps their statuses.
func HoldAll(tx *gorm.DB, volumes []volumedb.Volume, operationID int64) (err error) {
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = Hold(tx, &volumes[i], operationID, "")
	}
	return err
}

// ReleaseAll is Release for every volume of a server that an operation holds.
func (s *Service) ReleaseAll(tx *gorm.DB, op operationdb.Operation) error {
	return EachOf(tx, op.Subject, func(v *volumedb.Volume) error {
		if v.OperationID != op.ID {
			return nil
		}
		return s.Release(tx, v, nil)
	})
}

// EachOf locks a server, and calls fn with each of its volumes, which are locked too.
func EachOf(tx *gorm.DB, serverID string, fn func(*volumedb.Volume) error) error {
	return eachWithServer(tx, serverID, func(_ *serverdb.Server, v *volumedb.Volume) error { return fn(v) })
}

func eachWithServer(tx *gorm.DB, serverID string, fn func(*serverdb.Server, *volumedb.Volume) error) error {
	server, err := lockServer(tx, serverID)
	if err != nil {
		return err
	}
	volumes, err := volumedb.OfServer(db.Locked(tx), serverID)
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = fn(&server, &volumes[i])
	}
	return err
}

// KeepToZone narrows a server's placement to the zone that its volumes' owner has named, if any.
func KeepToZone(request *wire.Placement, volumes []volumedb.Volume) error {
	for i := range volumes {
		v := &volumes[i]
		if v.ZoneRequested {
			request.Zone = cmp.Or(request.Zone, v.Zone)
		}
		if err := RequireZone(v, request.Zone); err != nil {
			return err
		}
	}
	return nil
}

// ClaimFunc takes the room for a server and its local volumes. The caller must return its error.
type ClaimFunc func(tx *gorm.DB) error

// PlaceServer is Placer.Place for a server and its local volumes. The host that has most of their data is tried
// first, unless the server is in a group, whose policy may rank the hosts otherwise.
func PlaceServer(
	ctx context.Context, placer *placement.Placer, request wire.Placement, volumes []volumedb.Volume,
	commit func(placement.Offer, ClaimFunc) error,
) error {
	var total int64
	var nearest string
	onHost := map[string]int64{}
	for _, v := range volumes {
		if v.IsLocal() {
			total += v.SizeGiB
		}
		if v.Host != "" {
			onHost[v.Host] += v.SizeGiB
		}
		if onHost[v.Host] > onHost[nearest] {
			nearest = v.Host
		}
	}
	placeOn := func(host string) error {
		withVolumes := request
		withVolumes.Host = host
		withVolumes.Needs.DiskGiB += total - onHost[host]
		return placer.Place(ctx, withVolumes, func(offer placement.Offer) error {
			return commit(offer, func(tx *gorm.DB) error {
				if err := offer.Claim(tx, request.ServerID); err != nil || total == 0 {
					return err
				}
				return splitClaim(tx, ledger.Claim{ServerID: request.ServerID, Host: offer.Host, Holds: request.Needs}, volumes)
			})
		})
	}
	tried := slices.ContainsFunc(request.Tried, func(r wire.Refusal) bool { return r.Host == nearest })
	if request.Host == "" && nearest != "" && !tried && request.Hints.Group == "" {
		if err := placeOn(nearest); !fault.Is(err, fault.NoHost) {
			return err
		}
	}
	return placeOn(request.Host)
}

// splitClaim hands the room that a server has just taken for its volumes over to their own claims.
func splitClaim(tx *gorm.DB, own ledger.Claim, volumes []volumedb.Volume) error {
	err := ledger.Shrink(tx, own)
	for i := 0; i < len(volumes) && err == nil; i++ {
		if volumes[i].IsLocal() {
			err = ledger.Set(tx, claimOf(&volumes[i], own.Host))
		}
	}
	return err
}

// GiveUpHost releases what a locked volume holds on a host that its server will not run on.
func (s *Service) GiveUpHost(tx *gorm.DB, v *volumedb.Volume) error {
	return cmp.Or(s.DropNext(tx, v), dropOtherClaims(tx, v))
}

// Unmake drops the data of a new local volume that its owner has never had, so that Make can make it elsewhere.
func (s *Service) Unmake(tx *gorm.DB, v *volumedb.Volume) error {
	made := v.Location
	if made.Host == "" {
		return nil
	}
	v.Host, v.Copy, v.CopyingFrom = "", "", v.SnapshotID
	return cmp.Or(volumedb.Update(tx, v, "host", "copy", "copying_from"), dropClaim(tx, v.ID, made.Host),
		s.Drop(tx, v, made))
}

// Gather makes those of a server's volumes that have no data yet, and brings the local ones to a host. It is the work
// of a step whose subject is the server, and needs no undo.
func Gather[S any](ctx context.Context, s *Service, run *runner.Run[S], host string) error {
	volumes, err := volumedb.OfServer(s.DB.Read(ctx), run.Subject())
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = Make(ctx, s, run, volumes[i].ID, host)
	}
	return err
}

// Gathered stores where a server's volumes now lie in its hardware and in its machine. It returns the local ones for
// wire.NewCopy.
func Gathered(tx *gorm.DB, serverID string, machine *vm.Machine) (map[string]wire.VolumeRef, error) {
	local := map[string]wire.VolumeRef{}
	err := eachWithServer(tx, serverID, func(server *serverdb.Server, v *volumedb.Volume) error {
		disk := DiskOf(v)
		planned, _ := machine.Disk(disk.Name)
		disk.Device = planned.Device
		*machine = machine.WithDisk(disk)
		if v.IsLocal() {
			local[disk.Name] = RefOf(v)
		}
		return serverdb.PutVolumeDisk(tx, server, disk)
	})
	return local, err
}

// Arrive records that the copy which the server's row names has all its volumes, and releases them.
func (s *Service) Arrive(tx *gorm.DB, serverID string) error {
	return eachWithServer(tx, serverID, func(server *serverdb.Server, v *volumedb.Volume) error {
		if !v.HasData() { // It has come from a backup, straight into the copy.
			return cmp.Or(s.followZone(tx, v, server.Host), volumedb.Update(tx, v, "zone"), Attached(tx, v),
				Charge(tx, server), s.Release(tx, v, nil))
		}
		return cmp.Or(s.Linked(tx, server, v), s.Release(tx, v, nil))
	})
}
