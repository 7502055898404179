package conductor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
)

// heartbeats writes the hosts' records for their agents, which have no access to the database.
type heartbeats struct {
	db        *db.DB
	downTime  time.Duration
	reconcile func(context.Context, wire.HostReport) error
	log       *slog.Logger

	alive       context.Context
	reconciling sync.WaitGroup
	// busy holds the names of the hosts that are being reconciled.
	busy sync.Map

	mu sync.Mutex
	// pending holds the heartbeats that have been received and not yet stored.
	pending  []wire.HostHeartbeat
	received wakeup.Signal
}

func (h *heartbeats) handleHeartbeat(_ context.Context, beat wire.HostHeartbeat) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pending = append(h.pending, beat)
	h.received.Send()
	return nil
}

// runStore stores the pending heartbeats until ctx ends, many hosts in one statement. The larger a batch was,
// the longer it waits before the next. So a small cloud's heartbeats are stored at once, and a large cloud's
// once a second.
func (h *heartbeats) runStore(ctx context.Context) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; {
		select {
		case <-h.received:
		case <-ctx.Done():
			return
		}
		h.mu.Lock()
		beats := h.pending
		h.pending = nil
		h.mu.Unlock()
		pause = min(time.Duration(len(beats))*20*time.Millisecond, h.downTime/20, time.Second)
		// Past 1,000 values MariaDB turns a list into a subquery, and no longer uses the index.
		for batch := range slices.Chunk(beats, 500) {
			err := h.store(ctx, batch)
			if err != nil && ctx.Err() == nil {
				h.log.Warn("cannot store the heartbeats", "hosts", len(batch), "error", err)
			}
		}
	}
}

// store needs only one statement, unless a heartbeat is from a host that is fenced or unknown.
func (h *heartbeats) store(ctx context.Context, batch []wire.HostHeartbeat) error {
	var names, uuids []string
	for _, beat := range batch {
		names, uuids = append(names, beat.Name), append(uuids, beat.UUID)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var stored int64
	renew := func(tx *gorm.DB) error {
		result := tx.Exec(
			"UPDATE hosts SET alive_until = ?, reported_at = ? WHERE name IN ? AND uuid IN ? AND fence_id = 0",
			db.After(tx, h.downTime), db.Now(), names, uuids)
		stored = result.RowsAffected
		return result.Error
	}
	if err := h.db.Write(ctx, renew); err != nil || stored == int64(len(names)) {
		return err
	}
	return h.db.Tx(ctx, func(tx *gorm.DB) error {
		fenced, err := db.All[hostdb.Host](db.Locked(tx).Where("name IN ? AND uuid IN ? AND fence_id <> 0", names, uuids))
		for i := 0; i < len(fenced) && err == nil; i++ {
			err = endProof(tx, &fenced[i])
		}
		return cmp.Or(err, renew(tx))
	})
}

// endProof puts a fenced host back in service. A heartbeat that is merely late ends the proof too, because it
// cannot be told from that of a host whose device has cut another machine's power.
func endProof(tx *gorm.DB, host *hostdb.Host) error {
	if host.FenceID == 0 {
		return nil
	}
	return errors.Join(fencedb.EndProof(tx, host, fencedb.Returned),
		audit.Record(tx, cloud.Caller{}, "fence.end", host.Name, "its agent has reported"))
}

func (h *heartbeats) handleReport(ctx context.Context, report wire.HostReport) error {
	if err := report.Check(); err != nil {
		return err
	}
	known, err := db.One[hostdb.Host](hostdb.Query(h.db.Read(ctx)).Where("name = ?", report.Name), nil)
	if err == nil && unchanged(known, report) {
		err = h.handleHeartbeat(ctx, wire.HostHeartbeat{Name: report.Name, UUID: report.UUID})
	} else if err == nil {
		err = h.db.Tx(ctx, func(tx *gorm.DB) error { return h.record(tx, report) })
	}
	if err != nil {
		return err
	}
	// Reconciling calls the agent, so it runs in the background and does not delay the reply to the agent.
	if _, busy := h.busy.LoadOrStore(report.Name, true); !busy {
		h.reconciling.Go(func() {
			defer h.busy.Delete(report.Name)
			err := panics.Catch(h.alive, h.log, func() error { return h.reconcile(h.alive, report) })
			if err != nil && h.alive.Err() == nil {
				h.log.Info("power states will be checked at the next report", "host", report.Name, "reason", err)
			}
		})
	}
	return nil
}

// sameCapacityAndFacts reports whether the schedulers' view of a host still holds.
func sameCapacityAndFacts(known hostdb.Host, report wire.HostReport) bool {
	return known.Total == report.Total && known.Foreign == report.Foreign && reflect.DeepEqual(known.Facts, report.Facts)
}

// unchanged reports whether the stored record still matches the report. The free disk space may drift by 1%,
// so that most reports need no transaction of their own.
func unchanged(known hostdb.Host, report wire.HostReport) bool {
	drift := max(known.FreeDiskBytes-report.FreeDiskBytes, report.FreeDiskBytes-known.FreeDiskBytes)
	return known.Alive && known.UUID == report.UUID && known.IP == report.IP &&
		sameCapacityAndFacts(known, report) && drift <= report.FreeDiskBytes/100
}

func (h *heartbeats) record(tx *gorm.DB, report wire.HostReport) error {
	known, err := db.One[hostdb.Host](db.Locked(hostdb.Query(tx)).Where("name = ?", report.Name), nil)
	if err != nil {
		return err
	}
	host := hostdb.Host{
		ID: known.ID, UUID: report.UUID, Name: report.Name, IP: report.IP, Facts: report.Facts,
		Total: report.Total, Foreign: report.Foreign, FreeDiskBytes: report.FreeDiskBytes, ReportedAt: db.Now(),
	}
	if known.ID == 0 {
		err = db.Insert(tx, &host, fault.New(fault.Unavailable, "the host is being registered"))
	} else if err = mayReplace(tx, known, report); err == nil {
		err = db.Update(tx, &host, "uuid", "ip", "facts", "total_vcpus", "total_ram_mib", "total_disk_gib",
			"foreign_vcpus", "foreign_ram_mib", "foreign_disk_gib", "free_disk_bytes", "reported_at")
	}
	if err == nil {
		err = endProof(tx, &known)
	}
	if err == nil && (known.ID == 0 || !sameCapacityAndFacts(known, report)) {
		err = hostdb.NoteChange(tx, host.Name)
	}
	if err != nil {
		return err
	}
	return tx.Model(&host).Update("alive_until", db.After(tx, h.downTime)).Error
}

// mayReplace lets a reinstalled machine, which has a new UUID, take its old name. The old host must be down
// and have no claims, so that nothing can be lost.
func mayReplace(tx *gorm.DB, known hostdb.Host, report wire.HostReport) error {
	if known.UUID == report.UUID {
		return nil
	}
	occupied, err := db.Exists[ledger.Claim](tx.Where("host = ?", known.Name))
	if err != nil || !occupied && !known.Alive {
		return err
	}
	return fault.New(fault.Conflict,
		"the name %s belongs to an agent with another state directory, which is up or has servers: "+
			"check compute.host and compute.state_path", report.Name)
}
