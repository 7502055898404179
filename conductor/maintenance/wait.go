package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func deadHostAdvice(host string) string {
	return fmt.Sprintf(
		"Bring it back, and resume. If it is dead, run `ferry host force-down %s`, evacuate its servers, run `ferry host remove %[1]s`, and resume.",
		host,
	)
}

func presentHost(query *gorm.DB, name string) (hostdb.Host, error) {
	host, err := hosts.Get(query, name)
	if fault.Is(err, fault.NotFound) {
		err = fault.New(fault.Conflict, "it has been removed. A resume goes on without it.")
	}
	return host, err
}

// requireHost fails the turn of a host that an operator has given up.
func requireHost(query *gorm.DB, name string) (hostdb.Host, error) {
	host, err := presentHost(query, name)
	if err == nil && host.ForcedDown {
		err = fault.New(fault.Conflict,
			"it has been forced down. Undo that, or evacuate its servers and run `ferry host remove %s`; then resume.", name)
	}
	return host, err
}

// hostDownError is the verdict on a wait for a host that has stayed down.
type hostDownError struct{ error }

func (a hostDownError) Unwrap() error { return a.error }

// hostWait is one wait in a host's turn. It says what it is for, and ends if a host that it needs stays down.
type hostWait struct {
	*worker
	host, waiting string
	// downSince is when a host was first seen to be down, and forcedSince to be forced down or removed.
	downSince, forcedSince time.Time
}

func (w *worker) newWait(task string) *hostWait { return &hostWait{worker: w, host: task} }

func (v *hostWait) setWaiting(ctx context.Context, waiting string) error {
	if waiting == "" {
		v.downSince, v.forcedSince = time.Time{}, time.Time{}
	}
	if v.waiting == waiting {
		return nil
	}
	v.waiting = waiting
	return v.worker.setWaiting(ctx, v.host, waiting)
}

func (v *hostWait) waitsForHost() bool { return !v.downSince.IsZero() }

// whileDown reports whether the hosts are up. If not, it lets a pause or a cancel through, and fails once patience runs out.
func (v *hostWait) whileDown(ctx context.Context, what string, names ...string) (up bool, err error) {
	if down, err := v.findDown(ctx, what, names); down || err != nil {
		return false, err
	}
	return true, v.setWaiting(ctx, "")
}

func (v *hostWait) findDown(ctx context.Context, what string, names []string) (down bool, err error) {
	known, err := hosts.Named(v.db.Read(ctx), names)
	if err != nil {
		return false, err
	}
	for _, name := range names {
		host, present := known[name]
		if name == "" || host.Up() {
			continue
		}
		state, now := "is down", time.Now()
		if !present {
			state = "has been removed"
		} else if host.ForcedDown {
			state = "has been forced down"
		}
		v.downSince = cmp.Or(v.downSince, now)
		if !present || host.ForcedDown && !host.Alive {
			v.forcedSince = cmp.Or(v.forcedSince, now)
		}
		// A move that can do without a host which was forced down needs a moment to notice.
		if !v.forcedSince.IsZero() && now.Sub(v.forcedSince) > v.cfg.Conductor.ServiceDownTime.Duration ||
			now.Sub(v.downSince) > v.hostTimeout() {
			advice := map[bool]string{true: " " + deadHostAdvice(name)}[present]
			return true, hostDownError{
				fault.New(fault.Conflict, "gave up waiting for %s, since %s %s.%s", what, name, state, advice),
			}
		}
		return true, cmp.Or(v.setWaiting(ctx, fmt.Sprintf("waiting for %s; %s %s", what, name, state)),
			v.mayGoOn(v.db.Read(ctx)))
	}
	v.downSince, v.forcedSince = time.Time{}, time.Time{}
	return false, nil
}

func (v *hostWait) checkMove(ctx context.Context, server string, move serverdb.Move) error {
	_, err := v.whileDown(ctx, "the move of "+server, move.Source, move.Destination)
	return err
}

// checkServer watches the hosts that an operation on a server may need. waiting is what to say while they are up.
func (v *hostWait) checkServer(ctx context.Context, server serverdb.Server, waiting string) error {
	read := v.db.Read(ctx)
	var names []string
	claimsErr := read.Model(&ledger.Claim{}).Where("server_id = ?", server.ID).Pluck("host", &names).Error
	decision, err := db.One[serverdb.Move](read.Where("server_id = ? AND status IN ?",
		server.ID, []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}), nil)
	if err := cmp.Or(claimsErr, err); err != nil {
		return err
	}
	if down, err := v.findDown(ctx, "the operation on "+server.Name,
		append(names, decision.Source, decision.Destination)); down || err != nil {
		return err
	}
	return v.setWaiting(ctx, waiting)
}
