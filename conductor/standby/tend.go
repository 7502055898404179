package standby

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// errChanged means that the server or its standby has changed since it was read. The next sweep sees it afresh.
var errChanged = errors.New("the server has changed")

// tending is one look at one protected server.
type tending struct {
	*Service
	*standbys.Status
	rooms *rooms
	retry retry
}

// tend makes at most one change to a standby. It makes none while the guest's host is down, when the standby may
// be the last copy, or while an operation holds the server and may use it.
func (t *tending) tend(ctx context.Context) error {
	server, standby := &t.Server, &t.Standby
	switch {
	case server.OperationID != 0:
		return nil
	case server.Host == "" && t.HasStandby():
		return t.drop(ctx, "the server has no guest")
	case !t.GuestHost.Up():
		return t.noteTrouble(ctx, false)
	case !t.HasStandby() && server.VMState != cloud.Resized && !server.VMState.IsShelved():
		return t.tryTo(ctx, func() error { return t.place(ctx, "", false) })
	case !t.HasStandby():
		return nil
	case !standby.Serves(server):
		return t.drop(ctx, "the guest has another base, or has come to the standby's host")
	case t.StandbyHost.Name == "" || t.zoneOf(t.StandbyHost) != t.zoneOf(t.GuestHost):
		return t.drop(ctx, "the guest is in another zone")
	case standby.Sender != server.Copy: // The guest may have moved to an agent that will never send.
		if _, err := t.source(ctx); err != nil {
			return t.tryTo(ctx, func() error { return err })
		}
	}
	switch {
	case standby.Spoiled != "":
		return t.tryTo(ctx, func() error { return t.place(ctx, standby.Spoiled, false) })
	case standby.Leaving && t.StandbyHost.Disabled:
		return t.tryTo(ctx, func() error { return t.place(ctx, "is on a host that is drained", true) })
	}
	trouble, grace, err := t.trouble(ctx)
	if err := cmp.Or(err, t.noteTrouble(ctx, trouble != "")); err != nil {
		return err
	}
	if trouble == "" {
		return t.keep(ctx)
	} else if t.Clock-cmp.Or(standby.TroubledSince, t.Clock) < grace.Milliseconds() {
		return nil
	}
	return t.tryTo(ctx, func() error { return t.place(ctx, trouble, true) })
}

func (t *tending) zoneOf(host hostdb.Host) string { return host.ZoneOr(t.cfg.Scheduler.DefaultZone) }

// refusal returns the reason for which the standby's host does not take its writes, or nil.
func (t *tending) refusal() *fault.Error {
	if problem := t.Standby.Problem; problem != nil && problem.Kind == fault.Refused {
		return cmp.Or(t.Standby.HostProblem, problem)
	}
	return t.Standby.HostProblem
}

// trouble says what is wrong with the standby's place, and how long that may last before it is rebuilt elsewhere.
func (t *tending) trouble(ctx context.Context) (what string, grace time.Duration, err error) {
	settings := t.cfg.Replication
	grace = settings.RebuildAfter.Duration
	brief := min(grace, max(3*settings.Interval.Duration, 2*time.Second))
	switch {
	case t.StandbyHost.ForcedDown:
		return "is on a host that is forced down", 0, nil
	case !t.StandbyHost.Alive:
		return "is on a host that is down", grace, nil
	case t.refusal() != nil && t.Standby.Instant == nil:
		return "is refused by its host", brief, nil
	case t.refusal() != nil:
		return "is refused by its host", grace, nil
	case t.Standby.Problem != nil && t.Standby.Problem.Kind == fault.Unavailable:
		return "cannot be reached", grace, nil
	}
	if missing, err := t.missingForVolumes(ctx); err != nil || len(missing) > 0 {
		return "is on a host that could not run the server with its volumes", 0, err
	}
	group, err := t.rooms.groupOf(t.DB.Read(ctx), t.Server.ID)
	if !group.AllowsStandby(t.Server.ID, t.Server.Host, t.Standby.Host) {
		return "would break its group's rule", brief, err
	}
	return "", 0, err
}

// missingForVolumes lists what the standby's host lacks for volumes that were attached after it was chosen.
func (t *tending) missingForVolumes(ctx context.Context) ([]hosttrait.Trait, error) {
	if len(t.Volumes) == 0 {
		return nil, nil
	}
	var machine vm.Machine
	for _, volume := range t.Volumes {
		machine = machine.WithDisk(vm.Disk{Name: volume.Disk, Volume: vm.Volume{ID: volume.ID, Backend: volume.Backend}})
	}
	offers, err := t.rooms.offersOf(t.DB.Read(ctx), t.Standby.Host)
	return hosttrait.Missing(machine.AgentNeeds(), offers), err
}

// noteTrouble starts or stops the grace. It does not run while the guest's host is down too, so an outage of the
// whole site or of the controllers costs no standby.
func (t *tending) noteTrouble(ctx context.Context, troubled bool) error {
	if troubled == (t.Standby.TroubledSince != 0) {
		return nil
	}
	noted := t.Standby
	if noted.TroubledSince = 0; troubled {
		noted.TroubledSince = t.Clock
	}
	return t.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Model(&noted).Select("troubled_since").Updates(&noted).Error
	})
}

// change runs fn under the server's lock, if the server and its standby are still as they were read.
func (t *tending) change(ctx context.Context, fn func(*gorm.DB) error) error {
	err := t.DB.Tx(ctx, func(tx *gorm.DB) error {
		seen := &t.Server
		_, err := db.One[serverdb.Server](db.Locked(tx).Select("id").Where(
			"id = ? AND generation = ? AND operation_id = 0 AND host = ? AND copy = ?",
			seen.ID, seen.Generation, seen.Host, seen.Copy), errChanged)
		if err != nil {
			return err
		}
		now, err := standbys.Of(tx, seen.ID)
		if err != nil {
			return err
		} else if now.State() == standbys.Unprotected || now.Standby.Ref() != t.Standby.Ref() ||
			now.GuestHost.Up() != t.GuestHost.Up() ||
			now.Server.Flavor.Needs(seen.Image.Base) != seen.Flavor.Needs(seen.Image.Base) {
			return errChanged
		}
		return fn(tx)
	})
	if err == nil {
		clear(t.rooms.groups)
	}
	return err
}

func (t *tending) drop(ctx context.Context, why string) error {
	if t.Standby.Serves(&t.Server) {
		if err := t.requireSender(ctx, &t.Server, t.Standby); err != nil {
			return err
		}
	}
	err := t.change(ctx, func(tx *gorm.DB) error { return standbydb.Drop(tx, t.Server.ID) })
	if err == nil {
		t.log.Info("dropped a standby", "server", t.Server.ID, "host", t.Standby.Host, "reason", why)
		t.wake.Send()
	}
	return err
}

// tryTo makes a change that needs a host. If there is none, it records why, and puts the next try off.
func (t *tending) tryTo(ctx context.Context, change func() error) error {
	if time.Now().Before(t.retry.at) {
		return nil
	}
	err := change()
	if err == nil || errors.Is(err, errChanged) {
		t.wake.Send()
		return err
	}
	interval := t.cfg.Replication.Interval.Duration
	t.retry.pause = min(max(2*t.retry.pause, interval), 12*interval, maxRetryPause)
	t.retry.at = time.Now().Add(t.retry.pause)
	if !fault.Is(err, fault.NoHost) && !fault.Is(err, fault.Conflict) {
		return err
	} else if problem := bounded(fault.From(err)); !sameProblem(problem, t.Protection.Problem) {
		return t.change(ctx, func(tx *gorm.DB) error {
			return db.Update(tx, &standbydb.Protection{ServerID: t.Server.ID, Problem: problem}, "problem")
		})
	}
	return nil
}

// place gives the server a new standby. why says what is wrong with the one that it has, which stays until
// another host has been found.
func (t *tending) place(ctx context.Context, why string, elsewhere bool) error {
	request, refusals, err := t.request(ctx)
	if err != nil {
		return err
	}
	if elsewhere {
		refusal := wire.Refusal{Host: t.Standby.Host, Summary: "has the present standby", Reason: "has the present standby"}
		if cause := t.refusal(); cause != nil {
			refusal.Summary, refusal.Reason = "refused it: "+cause.For(false), "refused it: "+cause.For(true)
			refusals = append(refusals, standbydb.Refusal{Refusal: refusal, Clock: t.Clock})
		}
		request.Denied = append(request.Denied, refusal)
	}
	err = t.placer.Place(ctx, request, func(offer placement.Offer) error {
		if err := t.requireSender(ctx, &t.Server, t.Standby); err != nil {
			return err
		}
		return t.change(ctx, func(tx *gorm.DB) error {
			if err := t.replace(tx, &t.Server, offer, request.Zone); err != nil {
				return err
			}
			return db.Update(tx, &standbydb.Protection{ServerID: t.Server.ID, Refusals: refusals}, "problem", "refusals")
		})
	})
	if err == nil && why != "" {
		t.log.Info("replaced a standby", "server", t.Server.ID, "host", t.Standby.Host, "reason", "it "+why)
	}
	if !fault.Is(err, fault.NoHost) {
		return err
	}
	preface, cause := "The server has no standby.", fault.From(err)
	if why != "" {
		preface = "The standby " + why + ", and cannot be replaced."
	}
	return fault.New(fault.NoHost, "%s %s", preface, cause.For(false)).WithDetail("%s %s", preface, cause.For(true))
}

// source returns the guest's host, and refuses one whose agent knows nothing of standbys.
func (t *tending) source(ctx context.Context) (hostdb.Host, error) {
	host, err := hosts.Get(t.DB.Read(ctx), t.Server.Host)
	return host, cmp.Or(err, (&admission.Request{Server: t.Server}).RequireTasks(host, string(wire.Promote)))
}

// maxRefusals bounds the stored list.
const maxRefusals = 10

// request describes the standby for the scheduler. It also returns the refusals that still count.
func (t *tending) request(ctx context.Context) (wire.Placement, []standbydb.Refusal, error) {
	read := t.DB.Read(ctx)
	server, serverErr := db.One[serverdb.Server](read.Where("id = ?", t.Server.ID), errChanged)
	source, err := t.source(ctx)
	if err := cmp.Or(serverErr, err); err != nil {
		return wire.Placement{}, nil, err
	}
	request, err := placement.ForStandby(read, &server, t.zoneOf(source))
	others, claimsErr := db.All[ledger.Claim](ledger.Guests(read).
		Where("server_id = ? AND host <> ?", server.ID, server.Host))
	for _, claim := range others {
		const reason = "has the copy that a revert needs"
		request.Denied = append(request.Denied, wire.Refusal{Host: claim.Host, Summary: reason, Reason: reason})
	}
	var refusals []standbydb.Refusal
	for _, refusal := range t.Protection.Refusals[max(len(t.Protection.Refusals)-maxRefusals, 0):] {
		if t.Clock-refusal.Clock < max(t.cfg.Replication.RebuildAfter.Duration, maxRetryPause).Milliseconds() {
			refusals, request.Denied = append(refusals, refusal), append(request.Denied, refusal.Refusal)
		}
	}
	return request, refusals, cmp.Or(err, claimsErr)
}

// keep looks after a standby that is in the right place: its claim follows the server's size.
func (t *tending) keep(ctx context.Context) error {
	needs, held := t.Server.Flavor.Needs(t.Server.Image.Base), t.rooms.claims[t.Server.ID].Holds
	grows := held.Max(needs) != held
	switch {
	case t.Standby.Leaving:
		stays := t.Standby
		stays.Leaving = false
		return t.change(ctx, func(tx *gorm.DB) error { return db.Update(tx, &stays, "leaving") })
	// The ledger gives out no room on a disabled host, so nobody else can take it meanwhile.
	case grows && !t.StandbyHost.Disabled:
		return t.tryTo(ctx, func() error { return t.grow(ctx) })
	case !grows && held != needs && t.Server.VMState != cloud.Resized:
		return t.change(ctx, func(tx *gorm.DB) error { return setClaim(tx, &t.Server, t.Standby.Host) })
	case t.Protection.Problem != nil, t.Standby.Instant != nil && len(t.Protection.Refusals) > 0:
		return t.change(ctx, func(tx *gorm.DB) error {
			return db.Update(tx, &standbydb.Protection{ServerID: t.Server.ID}, "problem", "refusals")
		})
	}
	return nil
}

func (t *tending) grow(ctx context.Context) error {
	request, _, err := t.request(ctx)
	if err != nil {
		return err
	}
	request.Host = t.Standby.Host
	err = t.placer.Place(ctx, request, func(offer placement.Offer) error {
		return t.change(ctx, func(tx *gorm.DB) error { return offer.Claim(tx, t.Server.ID) })
	})
	if fault.Is(err, fault.NoHost) {
		return t.place(ctx, "is on a host that cannot take the server at its new size", true)
	}
	return err
}
