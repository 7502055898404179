package ovn

import (
	"context"
	"slices"
	"sync"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

// A port's owner reads these, so they name nothing of the cloud's.
const (
	problemWaiting = "The network service (OVN) does not answer. The port will be set up as soon as it does."
	problemRefused = "The network service (OVN) refuses the port. An administrator can see why with `ferry doctor`."
)

// watch follows OVN's switch ports, to learn at once which are up.
type watch struct {
	cancel context.CancelFunc
	ended  chan struct{}

	mu sync.Mutex
	// news has the latest state of each row that has changed since it was last taken.
	news map[string]sighting
}

type sighting struct {
	name        string
	up, deleted bool
}

// startWatch is called for each full comparison, because ovsdb-client does not notice a connection that goes silent.
func (w *writer) startWatch(ctx context.Context) *watch {
	ctx, cancel := context.WithCancel(ctx)
	started := &watch{cancel: cancel, ended: make(chan struct{}), news: map[string]sighting{}}
	go func() {
		defer close(started.ended)
		// Whatever ends it, the next pass is a full comparison, which finds the cause.
		_ = w.client.Monitor(ctx, render.SwitchPort.Name,
			[]string{"name", "up"}, func(id string, row ovsdb.Row, deleted bool) {
				started.mu.Lock()
				defer started.mu.Unlock()
				started.news[id] = sighting{row["name"].Text(), !deleted && isUp(row), deleted}
				w.changed.Send()
			})
	}()
	return started
}

func (w *watch) stop() {
	if w != nil {
		w.cancel()
		<-w.ended
	}
}

// takeNews returns the ports that have gone up or down.
func (w *writer) takeNews() (ports []string, err error) {
	select {
	case <-w.watch.ended:
		return nil, errOutOfStep
	default:
	}
	w.watch.mu.Lock()
	news := w.watch.news
	w.watch.news = map[string]sighting{}
	w.watch.mu.Unlock()
	for id, seen := range news {
		switch own := w.have.rows[render.Key{Table: render.SwitchPort, ID: id}] != nil; {
		case own && seen.deleted:
			return nil, errOutOfStep
		case own && seen.up != w.up[seen.name]:
			w.up[seen.name], ports = seen.up, append(ports, seen.name)
		}
	}
	return ports, nil
}

// status is what the reconciler writes in a port's row.
type status struct {
	up      bool
	problem string
}

func (w *writer) statusOf(id string) status {
	thing := render.Thing{Kind: networkdb.KindPort, ID: id}
	parts := w.want.parts[thing]
	switch {
	case parts == nil:
		delete(w.up, id)
		return status{}
	case w.refused[thing] != nil:
		return status{w.up[id] && w.have.rows[parts[0].Rows[0].Key] != nil, problemRefused}
	}
	return status{w.up[id] && parts[0].Problem == "", parts[0].Problem}
}

// settle records the status of the ports, and deletes the changes that OVN now has.
func (w *writer) settle(ctx context.Context, ports []string, changes []networkdb.Change) error {
	byStatus := map[status][]string{}
	for _, id := range ports {
		if now, port := w.statusOf(id), w.model.Ports[id]; port != nil && now != (status{port.Up, port.Problem}) {
			port.Up, port.Problem = now.up, now.problem
			byStatus[now] = append(byStatus[now], id)
		}
	}
	if len(byStatus)+len(changes) == 0 {
		return nil
	}
	if len(changes) > 0 && !w.fence.raised() {
		if _, err := w.transact(ctx); err != nil {
			return err
		}
	}
	return w.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := w.confirmLease(tx); err != nil {
			return err
		}
		for now, ids := range byStatus {
			if err := update(tx, ids, "up = ?, problem = ?", now.up, now.problem); err != nil {
				return err
			}
		}
		return deleteChanges(tx, changes)
	})
}

func update(tx *gorm.DB, ports []string, assignments string, values ...any) error {
	for ids := range slices.Chunk(ports, idsPerQuery) {
		if err := tx.Exec("UPDATE ports SET "+assignments+" WHERE id IN ?", append(values, ids)...).Error; err != nil {
			return err
		}
	}
	return nil
}

// deleteChanges names each change, because one with a lower ordinal may have been committed since they were read.
func deleteChanges(tx *gorm.DB, changes []networkdb.Change) error {
	for batch := range slices.Chunk(changes, idsPerQuery) {
		if err := tx.Delete(&batch).Error; err != nil {
			return err
		}
	}
	return nil
}

// explainWaiting tells the owners of the ports whose changes wait that OVN is down.
func (w *writer) explainWaiting(ctx context.Context) error {
	read := w.db.Read(ctx)
	waiting := read.Model(&networkdb.Change{}).Select("id").Where("kind = ?", networkdb.KindPort)
	var ids []string
	err := portsUnderOVN(read).Where("id IN (?) AND problem <> ?", waiting, problemWaiting).Pluck("id", &ids).Error
	if err != nil || len(ids) == 0 {
		return err
	}
	return w.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := w.confirmLease(tx); err != nil {
			return err
		}
		return update(tx, ids, "problem = ?", problemWaiting)
	})
}

func readChanges(read *gorm.DB) ([]networkdb.Change, error) { return db.All[networkdb.Change](read) }
