package conductor

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/bell"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
)

// heartbeats keeps the hosts' records, which their agents cannot write.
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
	// pulses have been heard and not yet stored.
	pulses []wire.HostPulse
	felt   bell.Bell
}

func (h *heartbeats) feel(_ context.Context, pulse wire.HostPulse) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pulses = append(h.pulses, pulse)
	h.felt.Ring()
	return nil
}

// keepStoring writes the pulses of many hosts with one statement, until ctx ends. The more have come, the
// longer it waits for the next ones, so a small cloud's are stored at once and a large one's each second.
func (h *heartbeats) keepStoring(ctx context.Context) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; {
		select {
		case <-h.felt:
		case <-ctx.Done():
			return
		}
		h.mu.Lock()
		pulses := h.pulses
		h.pulses = nil
		h.mu.Unlock()
		pause = min(time.Duration(len(pulses))*20*time.Millisecond, h.downTime/20, time.Second)
		// Past 1,000 values MariaDB turns a list into a subquery, and no longer uses the index.
		for batch := range slices.Chunk(pulses, 500) {
			var names, uuids []string
			for _, pulse := range batch {
				names, uuids = append(names, pulse.Name), append(uuids, pulse.UUID)
			}
			err := h.db.Write(ctx, func(tx *gorm.DB) error {
				return tx.Exec("UPDATE hosts SET alive_until = ?, reported_at = ? WHERE name IN ? AND uuid IN ?", db.After(tx, h.downTime), db.Now(), names, uuids).Error
			})
			if err != nil && ctx.Err() == nil {
				h.log.Warn("cannot store the heartbeats", "hosts", len(batch), "error", err)
			}
		}
	}
}

func (h *heartbeats) hear(ctx context.Context, report wire.HostReport) error {
	if err := report.Check(); err != nil {
		return err
	}
	known, err := db.One[db.Host](db.Hosts(h.db.Read(ctx)).Where("name = ?", report.Name), nil)
	if err == nil && saysNothingNew(known, report) {
		err = h.feel(ctx, wire.HostPulse{Name: report.Name, UUID: report.UUID})
	} else if err == nil {
		err = h.db.Tx(ctx, func(tx *gorm.DB) error { return h.record(tx, report) })
	}
	if err != nil {
		return err
	}
	// Reconciling asks the agent questions, so it cannot be part of the answer.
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

// sameOffer reports whether the schedulers' view of a host still holds.
func sameOffer(known db.Host, report wire.HostReport) bool {
	return known.Total == report.Total && known.Foreign == report.Foreign && reflect.DeepEqual(known.Facts, report.Facts)
}

// saysNothingNew lets the free space drift by a hundredth.
func saysNothingNew(known db.Host, report wire.HostReport) bool {
	drift := max(known.FreeDiskBytes-report.FreeDiskBytes, report.FreeDiskBytes-known.FreeDiskBytes)
	return known.Alive && known.UUID == report.UUID && known.IP == report.IP && sameOffer(known, report) && drift <= report.FreeDiskBytes/100
}

func (h *heartbeats) record(tx *gorm.DB, report wire.HostReport) error {
	known, err := db.One[db.Host](db.Locked(db.Hosts(tx)).Where("name = ?", report.Name), nil)
	if err != nil {
		return err
	}
	host := db.Host{
		ID: known.ID, UUID: report.UUID, Name: report.Name, IP: report.IP, Facts: report.Facts,
		Total: report.Total, Foreign: report.Foreign, FreeDiskBytes: report.FreeDiskBytes, ReportedAt: db.Now(),
	}
	if known.ID == 0 {
		err = db.Insert(tx, &host, fault.New(fault.Unavailable, "the host is being registered"))
	} else if err = mayReplace(tx, known, report); err == nil {
		err = db.Update(tx, &host, "uuid", "ip", "facts", "total_vcpus", "total_ram_mib", "total_disk_gib",
			"foreign_vcpus", "foreign_ram_mib", "foreign_disk_gib", "free_disk_bytes", "reported_at")
	}
	if err == nil && (known.ID == 0 || !sameOffer(known, report)) {
		err = db.NoteHost(tx, host.Name)
	}
	if err != nil {
		return err
	}
	return tx.Model(&host).Update("alive_until", db.After(tx, h.downTime)).Error
}

// mayReplace lets a reinstalled machine take its old name, but only when nothing could be lost by it.
func mayReplace(tx *gorm.DB, known db.Host, report wire.HostReport) error {
	if known.UUID == report.UUID {
		return nil
	}
	occupied, err := db.Exists[db.Claim](tx.Where("host = ?", known.Name))
	if err != nil || !occupied && !known.Alive {
		return err
	}
	return fault.New(fault.Conflict, "the name %s belongs to an agent with another state directory, which is up or has servers: "+
		"check compute.host and compute.state_path", report.Name)
}
