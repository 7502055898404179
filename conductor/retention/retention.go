// Package retention deletes old history. It never touches the audit log, or anything that a later
// decision needs. Not for import by other programs.
package retention

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
)

const (
	interval = time.Hour
	// batchSize keeps each transaction short.
	batchSize = 500
)

// WithoutCopies returns those of the servers that have no copy left on any host.
type WithoutCopies func(ctx context.Context, serverIDs []string) ([]string, error)

// Run deletes what ended longer than age ago, until ctx ends. Several conductors may do so at once.
func Run(ctx context.Context, database *db.DB, age time.Duration, withoutCopies WithoutCopies, log *slog.Logger) {
	for pause := time.Duration(0); age > 0 && backoff.Sleep(ctx, pause) == nil; pause = interval {
		p := &purge{db: database, cutoff: db.Now().Add(-age)}
		err := cmp.Or(p.hostOperations(ctx), p.failovers(ctx), p.moves(ctx), p.operations(ctx),
			p.servers(ctx, withoutCopies), serverdb.PruneProperties(ctx, database, p.cutoff))
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot delete all old history", "error", err)
		}
		if p.deleted > 0 {
			log.Info("deleted old history", "records", p.deleted, "before", p.cutoff)
		}
	}
}

type purge struct {
	db      *db.DB
	cutoff  time.Time
	deleted int
}

// reference is a column that holds the ids being deleted.
type reference struct{ table, column string }

func deleteRows[ID any](ctx context.Context, p *purge, ids []ID, references ...reference) error {
	for batch := range slices.Chunk(ids, batchSize) {
		err := p.db.Tx(ctx, func(tx *gorm.DB) (err error) {
			for _, r := range references {
				err = cmp.Or(err, tx.Exec("DELETE FROM "+r.table+" WHERE "+r.column+" IN ?", batch).Error)
			}
			return err
		})
		if err != nil {
			return err
		}
		p.deleted += len(batch)
	}
	return nil
}

// oldestFirst deletes the rows of a table that meet a condition. Ids rise with time, so it reads no further
// than the first row created after the cutoff, and needs no index on the time.
func (p *purge) oldestFirst(ctx context.Context, table string, condition clause.Expr, dependants ...reference) error {
	var firstRecent []int64
	err := p.db.Read(ctx).Table(table).Where("created_at >= ?", p.cutoff).
		Order("id").Limit(1).Pluck("id", &firstRecent).Error
	for after, end := int64(0), append(firstRecent, math.MaxInt64)[0]; err == nil; {
		var ids []int64
		err = p.db.Read(ctx).Table(table).Where("id > ? AND id < ?", after, end).
			Where(condition).Order("id").Limit(batchSize).Pluck("id", &ids).Error
		if err != nil || len(ids) == 0 {
			break
		}
		after, err = ids[len(ids)-1], deleteRows(ctx, p, ids, append(dependants, reference{table, "id"})...)
	}
	return err
}

// hostOperations keeps the operations of a host that is still disabled, because a restore reads them to find
// the servers to bring back.
func (p *purge) hostOperations(ctx context.Context) error {
	return p.oldestFirst(ctx, "upkeeps", gorm.Expr("finished_at < ? AND state NOT IN ? AND NOT EXISTS "+
		"(SELECT 1 FROM turns JOIN hosts ON hosts.name = turns.host WHERE upkeep_id = upkeeps.id AND disabled)",
		p.cutoff, hostop.HoldingHosts),
		reference{"trips", "upkeep_id"}, reference{"turns", "upkeep_id"}, reference{"script_runs", "upkeep_id"})
}

func (p *purge) failovers(ctx context.Context) error {
	return p.oldestFirst(ctx, "failovers", gorm.Expr("finished_at < ?", p.cutoff),
		reference{"failover_servers", "failover_id"})
}

func (p *purge) moves(ctx context.Context) error {
	return p.oldestFirst(ctx, "moves", gorm.Expr("updated_at < ? AND status IN ?", p.cutoff, cloud.MovesEnded))
}

func (p *purge) operations(ctx context.Context) error {
	return p.oldestFirst(ctx, "operations",
		gorm.Expr("finished_at < ? AND NOT EXISTS (SELECT 1 FROM upkeeps WHERE uuid = subject) AND NOT EXISTS "+
			"(SELECT 1 FROM moves WHERE server_id = subject AND operations.id IN (operation_id, decision_id))", p.cutoff),
		reference{"steps", "operation_id"})
}

// servers keeps a deleted server while a host may have a quarantined disk of it. Without the server's record,
// that disk could never be discarded.
func (p *purge) servers(ctx context.Context, withoutCopies WithoutCopies) error {
	var ids []string
	err := p.db.Read(ctx).Table("servers").Where("vm_state = ? AND terminated_at < ?", cloud.Deleted, p.cutoff).
		Where("NOT EXISTS (SELECT 1 FROM operations WHERE subject = servers.id) AND NOT EXISTS (SELECT 1 FROM claims WHERE server_id = servers.id)").
		Pluck("id", &ids).Error
	if err == nil && len(ids) > 0 {
		ids, err = withoutCopies(ctx, ids)
	}
	if err != nil {
		return err
	}
	return deleteRows(ctx, p, ids, reference{"server_hints", "server_id"}, reference{"addresses", "server_id"},
		reference{"server_hardware", "server_id"}, reference{"servers", "id"})
}
