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

// requireHost fails the task of a host that an operator has removed or forced down.
func requireHost(query *gorm.DB, name string) (hostdb.Host, error) {
	host, err := presentHost(query, name)
	if err == nil && host.ForcedDown {
		err = fault.New(fault.Conflict,
			"it has been forced down. Undo that, or evacuate its servers and run `ferry host remove %s`; then resume.", name)
	}
	return host, err
}

// hostDownError ends a wait for a host that has stayed down.
type hostDownError struct{ error }

func (e hostDownError) Unwrap() error { return e.error }

// hostWait is one wait in a host task. It shows what the task waits for, and ends if a host that it needs
// stays down.
type hostWait struct {
	*worker
	host, waiting string
	// downSince is when a host was first seen to be down. forcedSince is when it was first seen to be forced
	// down or removed.
	downSince, forcedSince time.Time
}

func (w *worker) newWait(host string) *hostWait { return &hostWait{worker: w, host: host} }

func (wait *hostWait) setWaiting(ctx context.Context, waiting string) error {
	if waiting == "" {
		wait.downSince, wait.forcedSince = time.Time{}, time.Time{}
	}
	if wait.waiting == waiting {
		return nil
	}
	wait.waiting = waiting
	return wait.worker.setWaiting(ctx, wait.host, waiting)
}

func (wait *hostWait) waitsForHost() bool { return !wait.downSince.IsZero() }

// checkHostsUp reports whether the hosts are up. While one is down, it returns errStopRequested for a pause
// or a cancel, and a hostDownError once the wait has timed out.
func (wait *hostWait) checkHostsUp(ctx context.Context, what string, names ...string) (up bool, err error) {
	down, err := wait.findDown(ctx, what, names)
	if down || err != nil {
		return false, err
	}
	return true, wait.setWaiting(ctx, "")
}

func (wait *hostWait) findDown(ctx context.Context, what string, names []string) (down bool, err error) {
	known, err := hosts.Named(wait.db.Read(ctx), names)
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
		wait.downSince = cmp.Or(wait.downSince, now)
		if !present || host.ForcedDown && !host.Alive {
			wait.forcedSince = cmp.Or(wait.forcedSince, now)
		}
		// A move that can do without a host which was forced down needs a moment to notice.
		if !wait.forcedSince.IsZero() && now.Sub(wait.forcedSince) > wait.cfg.Conductor.ServiceDownTime.Duration ||
			now.Sub(wait.downSince) > wait.hostTimeout() {
			advice := map[bool]string{true: " " + deadHostAdvice(name)}[present]
			return true, hostDownError{
				fault.New(fault.Conflict, "gave up waiting for %s, since %s %s.%s", what, name, state, advice),
			}
		}
		return true, cmp.Or(wait.setWaiting(ctx, fmt.Sprintf("waiting for %s; %s %s", what, name, state)),
			wait.requireRunning(wait.db.Read(ctx)))
	}
	wait.downSince, wait.forcedSince = time.Time{}, time.Time{}
	return false, nil
}

func (wait *hostWait) checkMove(ctx context.Context, server string, move serverdb.Move) error {
	_, err := wait.checkHostsUp(ctx, "the move of "+server, move.Source, move.Destination)
	return err
}

// checkServer checks the hosts that an operation on a server may need. waiting is the text to show while they
// are all up.
func (wait *hostWait) checkServer(ctx context.Context, server serverdb.Server, waiting string) error {
	read := wait.db.Read(ctx)
	var names []string
	claimsErr := read.Model(&ledger.Claim{}).Where("server_id = ? AND purpose <> ?", server.ID, ledger.Standby).
		Pluck("host", &names).Error
	decision, err := db.One[serverdb.Move](read.Where("server_id = ? AND status IN ?",
		server.ID, []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}), nil)
	if err := cmp.Or(claimsErr, err); err != nil {
		return err
	}
	down, err := wait.findDown(ctx, "the operation on "+server.Name, append(names, decision.Source, decision.Destination))
	if down || err != nil {
		return err
	}
	return wait.setWaiting(ctx, waiting)
}
