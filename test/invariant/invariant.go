// Package invariant checks what must be true of an idle cloud, whatever has happened to it. It reads the
// database, the hypervisors and the disks itself, and asks none of Ferry's roles. Not for import by other
// programs.
package invariant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/virt"
)

// Cloud is what Check looks at.
type Cloud struct {
	DB    *db.DB
	Hosts []Host
	// Events returns every start and stop of a guest so far.
	Events func() ([]Event, error)
}

// Host is an agent's settings and its driver.
type Host struct {
	config.Compute
	virt.Driver
}

// Idle reports whether no operation is under way.
func (c Cloud) Idle(ctx context.Context) (bool, error) {
	busy, err := db.Exists[operationdb.Operation](c.DB.Read(ctx).Where("state IN ?", operationdb.Unfinished))
	return !busy, err
}

// Await waits until the cloud is idle and every invariant holds. If the timeout passes first, it returns the
// violations that remain.
func (c Cloud) Await(ctx context.Context, timeout time.Duration) (violations []string) {
	deadline := time.Now().Add(timeout)
	delay := backoff.Delay{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		idle, _ := c.Idle(ctx)
		if idle || time.Now().After(deadline) {
			violations = c.Check(ctx)
			if len(violations) == 0 || time.Now().After(deadline) {
				return violations
			}
		}
		if err := delay.Wait(ctx); err != nil {
			return []string{err.Error()}
		}
	}
}

// record is one server's rows.
type record struct {
	serverdb.Server
	// operations and moves are oldest first.
	operations []operationdb.Operation
	moves      []serverdb.Move
	// claims leaves out those for standbys, which are in standbyClaims.
	claims, standbyClaims map[string]cloud.Resources
	protection            standbydb.Protection
	standby               standbydb.Standby
	// standbyDir is the standby's directory. A swapped one's is named after an earlier copy.
	standbyDir string
}

type check struct {
	Cloud
	ctx     context.Context
	records map[string]*record
	// volumes has their snapshots too.
	volumes    []volumedb.Volume
	violations []string
}

func (c *check) fail(format string, args ...any) {
	c.violations = append(c.violations, fmt.Sprintf(format, args...))
}

// Check returns what is wrong: two running copies, a guest that should run and does not, lost data,
// a claim that differs from reality, a leftover file or domain, or a stuck task.
func (c Cloud) Check(ctx context.Context) []string {
	k := &check{Cloud: c, ctx: ctx, records: map[string]*record{}}
	for _, part := range []func() error{
		k.read, k.readVolumes, k.history, k.shelves, k.standbys, k.hosts, k.pool, k.ports, k.bindings,
	} {
		if err := part(); err != nil {
			return []string{"cannot check: " + err.Error()}
		}
	}
	for _, r := range k.records {
		k.nothingIsStuck(r)
		k.powerIsAsAsked(r)
		k.claimsAreReal(r)
	}
	return k.violations
}

func (c *check) read() error {
	read := c.DB.Read(c.ctx)
	servers, serversErr := db.All[serverdb.Server](read)
	operations, operationsErr := db.All[operationdb.Operation](read.Order("id"))
	moves, movesErr := db.All[serverdb.Move](read.Order("id"))
	claims, claimsErr := db.All[ledger.Claim](read.Where("purpose <> ?", ledger.Volume))
	of := func(id string) *record {
		if c.records[id] == nil {
			c.records[id] = &record{
				Server: serverdb.Server{ID: id, VMState: cloud.Deleted},
				claims: map[string]cloud.Resources{}, standbyClaims: map[string]cloud.Resources{},
			}
		}
		return c.records[id]
	}
	for _, server := range servers {
		of(server.ID).Server = server
	}
	for _, op := range operations {
		of(op.Subject).operations = append(of(op.Subject).operations, op)
	}
	for _, m := range moves {
		of(m.ServerID).moves = append(of(m.ServerID).moves, m)
	}
	for _, claim := range claims {
		if claim.Purpose == ledger.Standby {
			of(claim.ServerID).standbyClaims[claim.Host] = claim.Holds
		} else {
			of(claim.ServerID).claims[claim.Host] = claim.Holds
		}
	}
	return cmp.Or(serversErr, operationsErr, movesErr, claimsErr)
}

// undecided is the move that awaits a confirm or a revert, or the zero Move.
func (r *record) undecided() serverdb.Move {
	n := len(r.moves)
	if n > 0 && r.moves[n-1].Status == cloud.MoveFinished {
		return r.moves[n-1]
	}
	return serverdb.Move{}
}

// kept is the undecided move if it has left an old copy, or else the zero Move.
func (r *record) kept() serverdb.Move {
	if m := r.undecided(); !m.IsLiveResize() {
		return m
	}
	return serverdb.Move{}
}

func (r *record) placed() bool { return r.VMState != cloud.Deleted && r.Host != "" }

func (c *check) nothingIsStuck(r *record) {
	for _, op := range r.operations {
		if op.FinishedAt == nil {
			c.fail("stuck: the %s of %s is %s %s", op.Kind, r.ID, op.State, op.Step)
		}
	}
	if r.TaskState != cloud.NoTask || r.OperationID != 0 || r.VMState == cloud.Building {
		c.fail("stuck: %s is %s with the task %q", r.ID, r.VMState, r.TaskState)
	}
	for _, m := range r.moves {
		ended := slices.Contains([]cloud.MoveStatus{
			cloud.Confirmed, cloud.Reverted, cloud.MoveDone, cloud.LiveCompleted, cloud.MoveFailed, cloud.MoveCancelled,
		}, m.Status)
		if !ended && (m.ID != r.undecided().ID || r.VMState != cloud.Resized) {
			c.fail("stuck: move %s of %s is %s", m.UUID, r.ID, m.Status)
		}
	}
}

// powerIsAsAsked checks the server's power state against its operations. After a start or a stop that failed,
// either state is allowed.
func (c *check) powerIsAsAsked(r *record) {
	mayRun, mayBeOff, suspended := false, true, false
	for _, op := range r.operations {
		done := op.State == operationdb.Done
		switch op.Action {
		case cloud.ActionCreate, cloud.ActionAdopt, cloud.ActionStart, cloud.ActionResume:
			mayRun, mayBeOff = true, mayBeOff && !done
		case cloud.ActionStop:
			mayRun, mayBeOff = mayRun && !done, true
		case cloud.ActionSuspend:
			mayRun, mayBeOff, suspended = mayRun && !done, mayBeOff || done, done
		case cloud.ActionEvacuate: // its memory is gone, so a suspended guest boots
			mayRun = mayRun || suspended
		case cloud.ActionRebuild, cloud.ActionRestoreOver: // It starts a server that is in ERROR.
			mayRun = mayRun || strings.Contains(op.Data, `"from":"error"`) || op.Kind == operation.Evacuate.Kind
		case cloud.ActionRescue:
			mayRun, mayBeOff = mayRun || done, mayBeOff && !done
		case cloud.ActionUnrescue, cloud.ActionUnshelve: // These end with the guest off if it does not start.
			mayRun, mayBeOff = mayRun || done, !done || strings.Contains(op.Data, `"running":false`)
		case cloud.ActionShelve:
			mayRun, mayBeOff = mayRun && !done, mayBeOff || done
		case cloud.ActionRollback: // It leaves a guest off that does not start again.
			mayBeOff = true
		case cloud.ActionReboot:
			mayRun, mayBeOff = true, !done
		default:
		}
	}
	if r.placed() && (r.Running && !mayRun || !r.Running && !mayBeOff) {
		c.fail("power: %s is %s, which nobody asked for", r.ID, map[bool]string{true: "running", false: "off"}[r.Running])
	}
}

func (c *check) claimsAreReal(r *record) {
	expected := map[string]cloud.Resources{}
	if r.placed() {
		expected[r.Host] = r.Flavor.Needs(r.Image.Base)
	}
	if m := r.undecided(); m.ID != 0 {
		host := map[bool]string{true: m.Destination, false: m.Source}[m.IsLiveResize()]
		expected[host] = expected[host].Max(m.OldFlavor.Needs(r.Image.Base))
	}
	if !maps.Equal(expected, r.claims) {
		c.fail("claims: %s is charged %v, but holds %v", r.ID, r.claims, expected)
	}
}
