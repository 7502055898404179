package standby

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// maxEntries is far more standbys than one host can have a part in.
	maxEntries = 10_000
	// maxPeerText is the width of the columns for an address and a fingerprint.
	maxPeerText = 300
	// maxDisks is more than a server can have, and maxDiskName the width of the column for a disk's name.
	maxDisks, maxDiskName = 256, 64
	// rowsPerUpdate keeps a statement within every engine's limit on variables.
	rowsPerUpdate = 100
)

// pair is a standby and its guest, as they were when db.Clock had the value Clock.
type pair struct {
	standbydb.Standby
	GuestHost, GuestCopy string
	OperationID, Clock   int64
}

func pairs(read *gorm.DB) *gorm.DB {
	return read.Table("standbys").Joins("LEFT JOIN servers ON servers.id = standbys.server_id").
		Select("standbys.*, COALESCE(servers.host, '') AS guest_host, COALESCE(servers.copy, '') AS guest_copy, " +
			"COALESCE(operation_id, 0) AS operation_id, " + db.Clock(read) + " AS clock")
}

func (p *pair) held() bool { return p.HeldBy != 0 && p.HeldBy == p.OperationID }

// sendable reports whether the standby's host is ready for the guest's.
func (p *pair) sendable() bool {
	return p.State == standbydb.Kept && p.Present && p.Admits == p.GuestCopy && p.GuestHost != "" && p.GuestHost != p.Host
}

// Sync records a host's report, and answers with its part in the standbys. What a host says of a standby in
// which it has no part is ignored. While nothing but the instants changes, that takes two reads and one write.
func (s *Service) Sync(ctx context.Context, report wire.StandbyReport) (plan wire.StandbyPlan, err error) {
	if err := checkReport(report); err != nil {
		return plan, err
	}
	read := s.DB.Read(ctx)
	kept, keptErr := db.All[pair](pairs(read).Where("standbys.host = ?", report.Host))
	sent, sentErr := db.All[pair](pairs(read).Where("servers.host = ? AND state = ?", report.Host, standbydb.Kept))
	if err := cmp.Or(keptErr, sentErr); err != nil {
		return plan, err
	}
	e := exchange{Service: s, report: report}
	e.sendingSide(sent)
	if err := e.keepingSide(read, kept); err != nil {
		return plan, err
	}
	if len(e.writes) > 0 {
		err = s.DB.Tx(ctx, func(tx *gorm.DB) (err error) {
			for i := 0; i < len(e.writes) && err == nil; i++ {
				err = e.writes[i](tx)
			}
			return err
		})
	}
	if err != nil {
		return plan, err
	}
	s.agents.CheckStandbys(ctx, slices.Compact(slices.Sorted(slices.Values(e.toTell)))...)
	return e.plan, nil
}

func checkReport(report wire.StandbyReport) error {
	var why string
	_, _, addressErr := net.SplitHostPort(report.Address)
	switch {
	case report.Host == "":
		why = "it names no host"
	case addressErr != nil || report.Fingerprint == "" || max(len(report.Address), len(report.Fingerprint)) > maxPeerText:
		why = "it names no peer to send to"
	case max(len(report.Sending), len(report.Keeping), len(report.Dropped)) > maxEntries:
		why = fmt.Sprintf("it lists more than %d standbys", maxEntries)
	case slices.ContainsFunc(report.Sending, func(r wire.ReplicationStatus) bool {
		return min(int64(r.Lag), r.BytesSent, r.Progress.Done, r.Progress.Total) < 0
	}):
		why = "it has a negative count"
	case slices.ContainsFunc(report.Keeping, func(s wire.StandbyStatus) bool {
		return len(s.Disks) > maxDisks ||
			slices.ContainsFunc(s.Disks, func(name string) bool { return len(name) > maxDiskName })
	}):
		why = "it has a standby with too many disks, or with one whose name is too long"
	default:
		return nil
	}
	return fault.New(fault.Invalid, "the report on standbys makes no sense: %s", why)
}

// exchange is the work of answering one report.
type exchange struct {
	*Service
	report wire.StandbyReport
	plan   wire.StandbyPlan
	writes []func(*gorm.DB) error
	// toTell lists the other hosts whose part changes with the writes.
	toTell []string
}

// update writes the named columns of a standby, unless its row has gone meanwhile.
func (e *exchange) update(standby standbydb.Standby, columns ...string) {
	e.writes = append(e.writes, func(tx *gorm.DB) error {
		return tx.Model(&standby).Select(columns).Updates(&standby).Error
	})
}

func (e *exchange) keepingSide(read *gorm.DB, rows []pair) error {
	reported, dropped := map[wire.StandbyRef]*wire.StandbyStatus{}, map[wire.StandbyRef]bool{}
	for i, status := range e.report.Keeping {
		reported[status.StandbyRef] = &e.report.Keeping[i]
	}
	for _, ref := range e.report.Dropped {
		dropped[ref] = true
	}
	for _, p := range rows {
		switch {
		case p.State == standbydb.Dropped && dropped[p.Ref()]:
			e.writes = append(e.writes, func(tx *gorm.DB) error { return tx.Delete(&p.Standby).Error })
		case p.State == standbydb.Dropped:
			e.plan.Drop = append(e.plan.Drop, p.Ref())
		case !p.held():
			e.noteKeeping(&p, reported[p.Ref()])
			keep, err := keepOrder(read, &p)
			if err != nil {
				return err
			}
			e.plan.Keep = append(e.plan.Keep, keep)
		}
	}
	return nil
}

// noteKeeping records what a standby's host says of it. status is nil if the host lacks it. Only this host's word
// makes a standby whole, or takes that back.
func (e *exchange) noteKeeping(p *pair, status *wire.StandbyStatus) {
	before := *p
	p.Present, p.Admits, p.Address, p.Fingerprint = status != nil, p.GuestCopy, e.report.Address, e.report.Fingerprint
	status = cmp.Or(status, &wire.StandbyStatus{})
	p.HostProblem = bounded(status.Problem)
	if p.Present != before.Present || p.Admits != before.Admits || p.Address != before.Address ||
		p.Fingerprint != before.Fingerprint || !sameProblem(p.HostProblem, before.HostProblem) {
		e.update(p.Standby, "present", "admits", "address", "fingerprint", "host_problem")
		e.toTell = append(e.toTell, p.GuestHost)
	}
	if !slices.Equal(p.Disks, status.Disks) {
		p.Disks = status.Disks
		e.update(p.Standby, "disks")
	}
	instant := storable(status.At)
	switch {
	case instant == nil && p.Instant == nil:
		return
	case instant == nil:
	case p.Instant == nil:
		// This compares two machines' clocks, but only until the guest's host has reported the lag.
		p.InstantClock = p.Clock - max(time.Since(*instant), 0).Milliseconds()
		e.toTell = append(e.toTell, p.GuestHost)
	case instant.After(*p.Instant) && e.senderIsQuiet(p):
		p.InstantClock = min(p.InstantClock+instant.Sub(*p.Instant).Milliseconds(), p.Clock)
	default:
		return
	}
	p.Instant = instant
	e.update(p.Standby, "instant", "instant_clock")
}

func (s *Service) senderIsQuiet(p *pair) bool {
	return p.Clock-p.ReportClock > (2 * s.cfg.Replication.Interval.Duration).Milliseconds()
}

func keepOrder(read *gorm.DB, p *pair) (wire.Standby, error) {
	keep := wire.Standby{StandbyRef: p.Ref(), Base: p.Base, Ticket: p.Ticket(p.GuestCopy), Swapped: p.Swapped}
	if p.SwappedAt != nil {
		keep.At = *p.SwappedAt
	}
	if p.Instant != nil {
		return keep, nil
	}
	server, err := db.One[serverdb.Server](read.Select("image").Where("id = ?", p.ServerID), nil)
	if err == nil && server.Image.Base == p.Base {
		keep.Download, err = images.Grant(read, server.Image)
	}
	return keep, err
}

func (e *exchange) sendingSide(rows []pair) {
	reported := map[wire.StandbyRef]*wire.ReplicationStatus{}
	for i, status := range e.report.Sending {
		reported[status.StandbyRef] = &e.report.Sending[i]
	}
	var advanced []standbydb.Standby
	for _, p := range rows {
		if status := reported[p.Ref()]; status != nil {
			e.noteSending(&p, status)
			advanced = append(advanced, p.Standby)
		}
		if p.sendable() {
			e.plan.Send = append(e.plan.Send, wire.Replication{
				StandbyRef: p.Ref(), CopyRef: wire.CopyRef{Copy: p.GuestCopy},
				Peer: wire.Peer{Address: p.Address, Fingerprint: p.Fingerprint, Ticket: p.Ticket(p.GuestCopy)},
			})
		}
	}
	for batch := range slices.Chunk(advanced, rowsPerUpdate) {
		e.writes = append(e.writes, func(tx *gorm.DB) error { return storeProgress(tx, batch) })
	}
}

func (e *exchange) noteSending(p *pair, status *wire.ReplicationStatus) {
	before := *p
	if status.BytesSent < p.BytesSent || p.Sender != p.GuestCopy { // The count has begun again.
		before.BytesSent = 0
	}
	metrics.StandbyBytes.WithLabelValues().Add(float64(status.BytesSent - before.BytesSent))
	p.BytesSent, p.BytesDone, p.BytesTotal = status.BytesSent, status.Progress.Done, status.Progress.Total
	p.Sender, p.ReportClock, p.Problem = p.GuestCopy, p.Clock, bounded(status.Problem)
	resyncAt := storable(status.ResyncAt)
	resynced := resyncAt != nil && (p.ResyncAt == nil || !resyncAt.Equal(*p.ResyncAt))
	if resynced {
		p.Resync, p.ResyncAt = wire.Truncate(status.Resync), resyncAt
	}
	if resynced || p.Sender != before.Sender || !sameProblem(p.Problem, before.Problem) {
		e.update(p.Standby, "sender", "problem", "resync", "resync_at")
	}
	if instant := storable(status.At); instant != nil && p.Instant == nil {
		e.toTell = append(e.toTell, p.Host)
	} else if instant != nil {
		p.Instant, p.InstantClock = instant, p.Clock-status.Lag.Milliseconds()
	}
}

// storeProgress writes the columns that change with every report, for many standbys in one statement. The
// instant is written only where the row had one and still has, since the standby's host decides on that.
func storeProgress(tx *gorm.DB, rows []standbydb.Standby) error {
	var assignments []string
	var values []any
	assign := func(column, condition string, value func(*standbydb.Standby) any) {
		var cases strings.Builder
		for _, row := range rows {
			if condition == "" || row.Instant != nil {
				cases.WriteString(" WHEN server_id = ? AND copy = ?" + condition + " THEN ?")
				values = append(values, row.ServerID, row.Copy, value(&row))
			}
		}
		if cases.Len() > 0 {
			assignments = append(assignments, fmt.Sprintf("%s = CASE%s ELSE %[1]s END", column, &cases))
		}
	}
	const whole = " AND instant IS NOT NULL"
	assign("instant_clock", whole, func(s *standbydb.Standby) any { return s.InstantClock })
	assign("instant", whole, func(s *standbydb.Standby) any { return *s.Instant })
	assign("report_clock", "", func(s *standbydb.Standby) any { return s.ReportClock })
	assign("bytes_sent", "", func(s *standbydb.Standby) any { return s.BytesSent })
	assign("bytes_done", "", func(s *standbydb.Standby) any { return s.BytesDone })
	assign("bytes_total", "", func(s *standbydb.Standby) any { return s.BytesTotal })
	ids := make([]string, len(rows))
	for i := range rows {
		ids[i] = rows[i].ServerID
	}
	return tx.Exec("UPDATE standbys SET "+strings.Join(assignments, ", ")+" WHERE server_id IN ?",
		append(values, ids)...).Error
}

// storable returns a time as the database would, or nil for one that is zero or that it cannot store.
func storable(t time.Time) *time.Time {
	if t = t.UTC(); t.Year() < 1970 || t.Year() > 9999 {
		return nil
	}
	return new(t.Truncate(time.Microsecond))
}

func bounded(problem *fault.Error) *fault.Error {
	if problem != nil {
		problem, _ = wire.DecodeFailure(problem)
	}
	return problem
}

func sameProblem(a, b *fault.Error) bool { return a == b || a != nil && b != nil && *a == *b }
