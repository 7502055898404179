package ovn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
)

// stepsPerTransaction is about as many ports as fit on a command line.
const stepsPerTransaction = 100

// writer is the reconciler, for as long as one lease lasts. It remembers what OVN has, so a change costs one
// transaction and no read. It trusts that memory only until something fails, or the next full comparison is due.
type writer struct {
	*Service
	cloudID uuid.UUID
	holder  string
	token   ovsdb.Value
	fence   fence

	model *model
	diff
	hosts hostdb.Feed
	// compared is the time of the last full comparison. It is zero if one is needed.
	compared time.Time
	refused  map[render.Thing]error

	watch *watch
	// up is OVN's word on each port.
	up map[string]bool
	// failure is the last one that was logged.
	failure string
}

func (s *Service) newWriter(lease networkdb.Writer) *writer {
	w := &writer{Service: s, cloudID: uuid.MustParse(lease.CloudID), holder: lease.Holder}
	w.newToken()
	return w
}

func (s *Service) write(ctx context.Context, lease networkdb.Writer) {
	w := s.newWriter(lease)
	defer func() {
		w.watch.stop()
		metrics.OVNRefused.WithLabelValues().Set(0)
		metrics.OVNLastSuccess.Reset()
	}()
	s.serve(ctx, w.answer)
}

// answer makes one pass, and tells each request how it went.
func (w *writer) answer(ctx context.Context, asked []request) {
	for _, r := range asked {
		if w.refusal(r.ports) != nil {
			w.compared = time.Time{}
		}
	}
	var sequence int64
	err := w.pass(ctx)
	if err == nil && len(asked) > 0 {
		sequence, err = w.askNorthd(ctx)
	}
	if ctx.Err() != nil {
		err = errHandedOver
	} else {
		w.report(ctx, err)
	}
	for _, r := range asked {
		if err != nil {
			r.answer <- answer{err: err}
		} else {
			r.answer <- answer{sequence: sequence, err: w.refusal(r.ports)}
		}
	}
}

func (w *writer) report(ctx context.Context, err error) {
	if err == nil {
		if w.failure != "" {
			w.log.Info("OVN is up to date again")
		}
		w.failure = ""
		return
	}
	w.compared = time.Time{}
	if failure := fault.From(err); failure.Message != w.failure {
		w.log.Warn("could not bring OVN up to date", "error", failure.For(true))
		w.failure = failure.Message
	}
	if isUnreachable(err) {
		// If this fails too, the next pass tries again.
		_ = w.explainWaiting(ctx)
	}
}

func (w *writer) refusal(ports []string) error {
	for _, id := range ports {
		if cause := w.refused[render.Thing{Kind: networkdb.KindPort, ID: id}]; cause != nil {
			return fault.Hide(fault.Conflict, "OVN refuses the port "+id, cause)
		}
	}
	return nil
}

func (w *writer) pass(ctx context.Context) error {
	if !w.compared.IsZero() {
		err := w.applyChanges(ctx)
		if err == nil && time.Since(w.compared) < w.cfg.RepairInterval.Duration {
			return nil
		}
		if err != nil && !errors.Is(err, errOutOfStep) && !errors.Is(err, errFenced) {
			return err
		}
	}
	err := w.compareAll(ctx)
	metrics.OVNPasses.WithLabelValues("full", metrics.Outcome(err)).Inc()
	return err
}

// errOutOfStep calls for a full comparison at once.
var errOutOfStep = errors.New("OVN or the hosts are not as the reconciler remembers them")

// applyChanges writes what has changed since the last pass.
func (w *writer) applyChanges(ctx context.Context) (err error) {
	read := w.db.Read(ctx)
	changes, err := readChanges(read)
	if err != nil {
		return err
	}
	if err := w.checkHosts(read); err != nil {
		return err
	}
	seen, err := w.takeNews()
	if err != nil {
		return err
	}
	changed := things{}
	for _, change := range changes {
		changed.add(change.Kind, change.ID)
	}
	if len(changes) > 0 {
		defer func() { metrics.OVNPasses.WithLabelValues("changes", metrics.Outcome(err)).Inc() }()
	}
	if err := w.model.refresh(read, changed); err != nil {
		return err
	}
	for thing := range changed {
		if w.refused[thing] != nil {
			return errOutOfStep // What it had before it was refused is no longer known.
		}
	}
	err = w.apply(ctx, w.needed(w.want.update(&w.model.Cloud, changed)), func(step, error) error { return errOutOfStep })
	if err != nil {
		return err
	}
	return w.settle(ctx, append(seen, changed.ids(networkdb.KindPort)...), changes)
}

func (w *writer) checkHosts(read *gorm.DB) error {
	names, complete, err := w.hosts.Next(read)
	if err != nil || complete && len(names) == 0 {
		return err
	}
	slices.Sort(names)
	if names = slices.Compact(names); !complete || len(names) > idsPerQuery {
		return errOutOfStep
	}
	changed, err := w.model.readHosts(read, names)
	if changed {
		return errOutOfStep
	}
	return err
}

// compareAll reads all of both databases, and writes whatever differs.
func (w *writer) compareAll(ctx context.Context) error {
	if err := w.readFence(ctx); err != nil {
		return err
	}
	w.watch.stop()
	w.watch = w.startWatch(ctx)
	rows, err := readSnapshot(ctx, w.client)
	if err != nil {
		return err
	}
	read := w.db.Read(ctx)
	changes, err := readChanges(read)
	if err != nil {
		return err
	}
	if err := w.hosts.Restart(read); err != nil {
		return err
	}
	fresh, all, err := loadModel(read, w.cloudID)
	if err != nil {
		return err
	}
	var steps []step
	had := w.have
	w.model, w.up = fresh, rows.up()
	w.diff, steps = compare(&fresh.Cloud, all, rows)
	var drifted []step
	if had != nil {
		drifted = w.have.driftSince(had, steps)
	} else if len(changes) == 0 && w.fence.seen != "" {
		drifted = slices.Clone(steps)
	}
	before := w.refused
	w.refused = map[render.Thing]error{}
	err = w.apply(ctx, steps, func(s step, cause error) error {
		if before[s.thing] == nil {
			w.log.Warn("OVN refuses "+s.String(), "error", cause)
		}
		w.refused[s.thing] = cause
		return nil
	})
	if err != nil {
		return err
	}
	if drifted = slices.DeleteFunc(drifted, func(s step) bool { return w.refused[s.thing] != nil }); len(drifted) > 0 {
		w.log.Warn("repaired what had drifted in OVN", "count", len(drifted), "first", drifted[0].String())
		metrics.OVNRepairs.WithLabelValues().Add(float64(len(drifted)))
	}
	if err := w.settle(ctx, all.ids(networkdb.KindPort), changes); err != nil {
		return err
	}
	w.compared = time.Now()
	metrics.OVNRefused.WithLabelValues().Set(float64(len(w.refused)))
	metrics.OVNLastSuccess.WithLabelValues().SetToCurrentTime()
	return nil
}

// apply writes the steps in as few transactions as it can. It halves one that fails, until it has the step at fault,
// which it passes to refused.
func (w *writer) apply(ctx context.Context, steps []step, refused func(step, error) error) error {
	for batch := range slices.Chunk(steps, stepsPerTransaction) {
		ops := w.ops(batch)
		if len(ops) == 0 {
			w.record(batch)
			continue
		}
		_, err := w.transact(ctx, ops...)
		_, isRefusal := errors.AsType[*ovsdb.Refusal](err)
		switch {
		case err == nil:
			w.record(batch)
		case !isRefusal && !errors.Is(err, ovsdb.ErrTooLarge):
		case len(batch) == 1:
			err = refused(batch[0], err)
		default:
			if err = w.apply(ctx, batch[:len(batch)/2], refused); err == nil {
				err = w.apply(ctx, batch[len(batch)/2:], refused)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// askNorthd raises nb_cfg, which ovn-northd copies to sb_cfg once it has passed on all that came before. Every chassis
// answers that too, so it is done only for a caller who waits.
func (w *writer) askNorthd(ctx context.Context) (sequence int64, err error) {
	results, err := w.transact(ctx,
		ovsdb.Mutate(globalTable, ovsdb.Where("nb_cfg", "+=", ovsdb.Int(1))), ovsdb.Select(globalTable, []string{"nb_cfg"}))
	if err != nil {
		return 0, err
	}
	if len(results[1].Rows) == 0 {
		return 0, errNoNorthd.WithDetail("%s: it has never run on this database", errNoNorthd.Message)
	}
	return results[1].Rows[0]["nb_cfg"].Int(), nil
}

const (
	globalTable        = "NB_Global"
	unreachableMessage = "OVN's northbound database does not answer"
)

var errNoNorthd = fault.New(fault.Unavailable, "ovn-northd does not pass changes on to the hosts")

func unreachable(cause error) error { return fault.Hide(fault.Unavailable, unreachableMessage, cause) }

func isUnreachable(err error) bool {
	return err != nil && fault.From(err).Message == unreachableMessage
}
