package invariant

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/virt/sim"
)

// Event is a start or a stop of a guest on a host. Its Writes is Unknown if the guest reported no count.
type Event struct {
	sim.PowerEvent
	Host string
}

// Unknown is a count of writes that was not seen.
const Unknown = -1

// SimulatedEvents reads the logs of simulated hosts.
func SimulatedEvents(hosts []Host) (all []Event, err error) {
	for _, host := range hosts {
		events, err := sim.PowerEvents(host.StatePath)
		if err != nil {
			return nil, err
		}
		for _, event := range events {
			all = append(all, Event{event, host.Host})
		}
	}
	return all, nil
}

// powerHistory follows one server through its starts and stops.
type powerHistory struct {
	// latest is the last event. writes holds the highest count of writes that each copy is known to have had.
	latest Event
	writes map[string]int
	events []Event
}

// writesAt is the count of writes that the guest is known to have had at an instant.
func (l *powerHistory) writesAt(instant time.Time) (writes int) {
	for _, e := range l.events {
		if e.At.Before(instant) {
			writes = e.Writes
		}
	}
	return writes
}

func (c *check) history() error {
	events, err := c.Events()
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	histories := map[string]*powerHistory{}
	for _, e := range events {
		if histories[e.ServerID] == nil {
			histories[e.ServerID] = &powerHistory{writes: map[string]int{}}
		}
		if r := c.records[e.ServerID]; r != nil {
			c.checkEvent(r, histories[e.ServerID], e)
		}
	}
	return err
}

// checkEvent checks one start or stop against the server's history: no two copies run at once, and a copy has
// every write that it should have inherited, unless somebody chose to drop them.
func (c *check) checkEvent(r *record, l *powerHistory, e Event) {
	before := l.latest
	elsewhere := before.Host != e.Host || before.Copy != e.Copy
	if e.On && before.On && elsewhere {
		c.fail("two running copies: %s started on %s at %s, while it ran on %s",
			r.ID, e.Host, e.At.Format(time.StampMilli), before.Host)
	}
	expected, ranBefore := l.writes[e.Copy]
	switch {
	case !ranBefore && r.attemptAtBuild(before.Copy, e.Copy):
	case !ranBefore && r.rebuiltBetween(before.Copy, e.Copy), ranBefore && r.ofFailedRebuild(before.Copy):
	case !ranBefore && r.builtAfresh(e.Copy):
		c.requireQuarantine(r, before, l.writes[before.Copy], e.At)
		expected = l.writesAt(r.recoveredAsOf(e.Copy))
	case !ranBefore && r.revertedTo(before.Copy, e.Copy) != "":
		expected = l.writes[r.revertedTo(before.Copy, e.Copy)]
		if slices.ContainsFunc(r.operations, keepsNew) {
			c.requireQuarantine(r, before, l.writes[before.Copy], e.At)
		}
	case !ranBefore && r.keptOnlyVolumes(e.Copy) != "":
		expected = l.writes[r.keptOnlyVolumes(e.Copy)]
	case !ranBefore:
		expected = l.writes[before.Copy]
	case e.On && elsewhere && !r.mayGoBack(e.At) && !r.ofWrittenOffEvacuation(before.Copy):
		c.fail("lost data: %s went back from copy %s to %s, which nobody decided", r.ID, before.Copy, e.Copy)
	case e.On && elsewhere && r.sharedItsLayers(before.Copy):
		expected = l.writes[before.Copy]
	case e.On && elsewhere && !r.choseToRevert(e):
		c.requireQuarantine(r, before, l.writes[before.Copy], e.At)
	}
	if e.On && r.rolledBack(before.At, e.At) {
		expected = 0
	}
	if e.Writes != Unknown && e.Writes < expected {
		c.fail("lost data: copy %s of %s on %s has %d writes of %d", e.Copy, r.ID, e.Host, e.Writes, expected)
	}
	l.latest, l.writes[e.Copy], l.events = e, max(e.Writes, expected), append(l.events, e)
}

// attemptAtBuild reports whether both copies come from attempts at the server's first build. The earlier one
// then belongs to an attempt that failed, and never held the owner's data.
func (r *record) attemptAtBuild(earlier, later string) bool {
	ofBuild := func(copyID string) bool {
		return strings.HasPrefix(copyID, fmt.Sprint(r.operations[0].Generation, "-"))
	}
	return ofBuild(earlier) && ofBuild(later)
}

// mayGoBack reports whether a revert, or the undo of a move whose destination was forced down, was under way.
func (r *record) mayGoBack(at time.Time) bool {
	return slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return underWay(op, at) && (op.Action == cloud.ActionRevert || hostWasForcedDown(op))
	})
}

// ofWrittenOffEvacuation reports whether a copy was made by an evacuation that was undone because its destination was
// forced down too. The old copy then starts whenever its own host returns.
func (r *record) ofWrittenOffEvacuation(copyID string) bool {
	return slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return op.Kind == operation.Evacuate.Kind && hostWasForcedDown(op) && copyID == vm.CopyID(op.Generation, 1)
	})
}

func underWay(op operationdb.Operation, at time.Time) bool {
	return op.CreatedAt.Before(at) &&
		(op.FinishedAt == nil || op.State == operationdb.Superseded || at.Before(op.FinishedAt.Add(time.Second)))
}

// hostWasForcedDown reports whether an operation failed because a silent host was forced down.
func hostWasForcedDown(op operationdb.Operation) bool {
	return op.Failure != nil && (op.Failure.Cause.Kind == fault.WrittenOff ||
		(op.Action == cloud.ActionLiveMigrate || op.Kind == operation.LiveResize.Kind) &&
			strings.Contains(op.Data, `"written_off"`))
}

// sharedItsLayers reports whether a live migration made a copy in a shared directory. It then wrote to the
// same files as the copy before it.
func (r *record) sharedItsLayers(copyID string) bool {
	return slices.ContainsFunc(r.moves, func(m serverdb.Move) bool {
		return (m.Kind == cloud.LiveMigration || m.IsLiveResize()) && m.NewCopy == copyID && m.Shared
	})
}

// revertedTo covers an evacuation that follows a revert before the old copy has been started again. If the
// revert left the copy left and the evacuation made the copy evacuated, it returns the old copy, which the
// evacuation continued from. Otherwise it returns "".
func (r *record) revertedTo(left, evacuated string) string {
	for i := 1; i < len(r.moves); i++ {
		earlier, m := r.moves[i-1], r.moves[i]
		if m.Kind == cloud.Evacuation && m.NewCopy == evacuated &&
			earlier.Status == cloud.Reverted && earlier.NewCopy == left {
			return earlier.OldCopy
		}
	}
	return ""
}

// keptOnlyVolumes returns the old copy whose root disk a copy has, if a revert made it to keep the volumes' writes.
func (r *record) keptOnlyVolumes(copyID string) (old string) {
	for _, op := range r.operations {
		if op.Kind != operation.RevertKeepingVolumes.Kind || copyID != vm.CopyID(op.Generation, 1) {
			continue
		}
		for _, m := range r.moves {
			if m.OperationID < op.ID {
				old = m.OldCopy
			}
		}
	}
	return old
}

// recoveredAsOf returns the instant that the standby held of which a copy was made, or the zero time.
func (r *record) recoveredAsOf(copyID string) time.Time {
	for _, m := range r.moves {
		if m.NewCopy == copyID && m.Figures.Recovery != nil {
			return m.Figures.Recovery.At
		}
	}
	return time.Time{}
}

// builtAfresh reports whether a copy was made by an evacuation that gave up the disks, for a standby or an image.
func (r *record) builtAfresh(copyID string) bool {
	return slices.ContainsFunc(r.moves, func(m serverdb.Move) bool {
		return m.Kind == cloud.Evacuation && m.NewCopy == copyID && !m.Shared && !m.Figures.FromCeph
	})
}
