package snapshot

import (
	"cmp"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// charge makes room in the quota and on the host for snapshots of this many bytes. They are charged beside the
// flavor's disks, since the guest can go on to fill those again.
func (s *Service) charge(req *admission.Request, bytes int64) error {
	server, tx := &req.Server, req.Tx
	flavor := server.Flavor
	flavor.SnapshotGiB = max(cloud.WholeGiB(bytes), 1)
	if flavor.SnapshotGiB <= server.Flavor.SnapshotGiB {
		return nil
	}
	if err := quotas.AdmitResize(tx, server, flavor); err != nil {
		return err
	}
	if _, err := hosts.Get(db.Locked(tx), server.Host); err != nil {
		return err
	}
	found, err := hosts.ListByName(tx, server.Host)
	ratios, ratiosErr := hosts.Ratios(tx, found, s.cfg.Scheduler.Ratios())
	if err := cmp.Or(err, ratiosErr); err != nil {
		return err
	}
	room := cloud.Capacity{Total: found[0].Total, Used: found[0].Used, Ratios: ratios[server.Host]}
	needs, held := flavor.Needs(server.Image.Base), server.Flavor.Needs(server.Image.Base)
	if short := room.Check(cloud.Disk, &needs, &held); short.Lacks != 0 {
		const refusal = "Instance %s needs %d GiB more for a snapshot, and its host %s."
		more := needs.DiskGiB - held.DiskGiB
		return fault.New(fault.Conflict, refusal, server.ID, more, short.Summary()).
			WithDetail(refusal, server.ID, more, short)
	}
	return setCharge(tx, server, flavor.SnapshotGiB)
}

func setCharge(tx *gorm.DB, server *serverdb.Server, gib int64) error {
	if server.Flavor.SnapshotGiB == gib {
		return nil
	}
	server.Flavor.SnapshotGiB = gib
	claim := ledger.Claim{ServerID: server.ID, Host: server.Host, Holds: server.Flavor.Needs(server.Image.Base)}
	return errors.Join(db.Update(tx, server, "flavor"), ledger.Set(tx, claim))
}

// RecordUsage stores what a server's snapshots take, and charges that. The server must have only one copy.
func RecordUsage(tx *gorm.DB, serverID string, usage wire.SnapshotUsage) error {
	server, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", serverID), db.ErrNoRow)
	rows, rowsErr := snapshotdb.Of(tx, serverID)
	if err := cmp.Or(err, rowsErr); err != nil {
		return err
	} else if len(rows) == 0 {
		return setCharge(tx, &server, 0)
	} else if usage.Total == 0 { // The host could not measure them.
		return nil
	}
	for _, row := range rows {
		if bytes, known := usage.Each[row.ID]; known && bytes != row.Bytes {
			err = errors.Join(err, db.Update(tx, &snapshotdb.Snapshot{ID: row.ID, Bytes: bytes}, "bytes"))
		}
	}
	return errors.Join(err, setCharge(tx, &server, cloud.WholeGiB(usage.Total)))
}

// ForgetAll is for a server that has lost its disks.
func ForgetAll(tx *gorm.DB, serverID string) error {
	if err := snapshotdb.DeleteAll(tx, serverID); err != nil {
		return err
	}
	return RecordUsage(tx, serverID, wire.SnapshotUsage{})
}

// RecordFound is for a server whose disks another host has taken over, perhaps in the middle of an operation on a
// snapshot. It keeps those that were found there, and forgets the others.
func RecordFound(tx *gorm.DB, serverID string, found wire.SnapshotUsage) error {
	rows, err := snapshotdb.Of(tx, serverID)
	for _, row := range rows {
		if _, has := found.Each[row.ID]; !has {
			err = cmp.Or(err, tx.Delete(&row).Error)
		} else if !row.Ready {
			row.Ready, row.Consistency = true, cmp.Or(row.Consistency, cloud.AsAfterCrash)
			err = cmp.Or(err, db.Update(tx, &row, "ready", "consistency"))
		}
	}
	return cmp.Or(err, RecordUsage(tx, serverID, found))
}

func recordTaken(tx *gorm.DB, r *run) error {
	result := r.State.Result
	row := snapshotdb.Snapshot{
		ID:           r.State.Snapshot,
		Ready:        true,
		Consistency:  result.Consistency,
		WhyNotFrozen: wire.Truncate(result.WhyNotFrozen),
	}
	if err := db.Update(tx, &row, "ready", "consistency", "why_not_frozen"); err != nil {
		return err
	}
	return RecordUsage(tx, r.Subject(), result.Usage)
}

func recordDeleted(tx *gorm.DB, r *run) error {
	if err := tx.Delete(&snapshotdb.Snapshot{ID: r.State.Snapshot}).Error; err != nil {
		return err
	}
	return RecordUsage(tx, r.Subject(), r.State.Result.Usage)
}
