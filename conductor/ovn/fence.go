package ovn

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
)

// fence stops the transactions of a writer that has lost its lease, however late they arrive. It is one row of OVN,
// which names a writer's token. Every transaction requires that row to be as its writer last saw it.
//
// A new writer puts in its own token only before its first write, or before it first deletes a change. Until then the
// database is as the old writer saw it, so a late transaction does no harm, and a restart need write nothing.
type fence struct {
	render.Key
	// seen is the row's external_ids, or "" if there is no row. mine has this writer's token.
	seen, mine ovsdb.Value
}

func fenceKey(cloud *render.Cloud) render.Key { return cloud.Key(render.AddressSet, "writer") }

var errFenced = fault.New(fault.Unavailable, "OVN's database has been replaced, or another conductor writes to it")

// readFence reads the row, and only then confirms the lease. So the token that it saw is not that of a later writer.
func (w *writer) readFence(ctx context.Context) error {
	key := fenceKey(&render.Cloud{ID: w.cloudID})
	results, err := w.call(ctx, ovsdb.Select(key.Table.Name, []string{"external_ids"}, ovsdb.ID(key.ID)))
	if err != nil {
		return unreachable(err)
	}
	w.fence = fence{Key: key, mine: w.token}
	for _, row := range results[0].Rows {
		w.fence.seen = row["external_ids"]
	}
	return w.db.Write(ctx, w.confirmLease)
}

func (w *writer) confirmLease(tx *gorm.DB) error {
	err := networkdb.SetLease(tx, w.holder, leaseDuration)
	if errors.Is(err, db.ErrNoRow) {
		return errHandedOver
	}
	return err
}

// newToken makes the next write stop all earlier transactions, those of this writer too.
func (w *writer) newToken() {
	w.token = ovsdb.Map(map[string]string{render.CloudKey: w.cloudID.String(), "ferry:writer": uuid.NewString()})
}

func (f fence) raised() bool { return f.seen.Equal(f.mine) }

func (f fence) ops() []ovsdb.Op {
	table, row := f.Table.Name, ovsdb.Row{"external_ids": f.mine}
	if f.seen == "" {
		// The name is new each time, because `ovsdb-client restore` brings back the old row under another id.
		row["name"] = ovsdb.String("ferry_writer_" + rand.Text())
		return []ovsdb.Op{ovsdb.Insert(table, f.ID, row)}
	}
	ops := []ovsdb.Op{ovsdb.Require(table, ovsdb.ID(f.ID), ovsdb.Where("external_ids", "==", f.seen))}
	if !f.raised() {
		ops = append(ops, ovsdb.Update(table, f.ID, row))
	}
	return ops
}

// transact writes behind the fence.
func (w *writer) transact(ctx context.Context, ops ...ovsdb.Op) ([]ovsdb.Result, error) {
	guard := w.fence.ops()
	results, err := w.call(ctx, append(guard, ops...)...)
	refusal, refused := errors.AsType[*ovsdb.Refusal](err)
	switch {
	case refused && refusal.Op == 0:
		return nil, errFenced
	case refused || errors.Is(err, ovsdb.ErrTooLarge):
		return nil, err
	case err != nil:
		w.newToken() // The transaction may yet arrive.
		return nil, unreachable(err)
	}
	w.fence.seen = w.fence.mine
	metrics.OVNWrites.WithLabelValues().Inc()
	return results[len(guard):], nil
}
