package move

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/wire"
)

// swapTimeout is how long an operation waits for a host to make a standby of the copy that was given up. One
// that takes longer does so all the same.
const swapTimeout = 5 * time.Second

// findStandby notes whether the destination has the server's standby.
func (m *moveState) findStandby(read *gorm.DB, serverID string) error {
	if m.InPlace() || m.Kept.Copy != "" {
		return nil
	}
	standby, err := standbydb.Of(read, serverID)
	m.Standby, m.Figures.Standby = "", serverdb.StandbyFigures{}
	if standby.Host == m.New.Host {
		m.Standby = standby.Copy
	} else if standby.Copy != "" {
		m.Figures.Standby.WhyWhole = "its standby is on another host"
	}
	return err
}

// holdStandby records whether the new copy is built on the standby, and keeps that as it is from now on.
func holdStandby(tx *gorm.DB, run *moveRun) error {
	m, figures := &run.State, &run.State.Figures.Standby
	figures.Used = m.Standby != "" && m.Prepared.FromStandby
	if figures.Used || m.Shared {
		figures.WhyWhole = ""
	} else if m.Standby != "" {
		figures.WhyWhole = cmp.Or(wire.Truncate(m.Source.WhyWhole), "the destination could not use the standby")
	}
	if m.Standby == "" {
		return nil
	}
	return standbydb.Hold(tx, wire.StandbyRef{ServerID: run.Subject(), Standby: m.Standby}, run.Operation.ID)
}

// releaseStandby ends the hold of an attempt that has been undone, since another may go to another host.
func (m *moveState) releaseStandby(tx *gorm.DB, serverID string) error {
	if m.Standby == "" {
		return nil
	}
	ref := wire.StandbyRef{ServerID: serverID, Standby: m.Standby}
	m.Standby, m.Figures.Standby = "", serverdb.StandbyFigures{}
	return standbydb.Hold(tx, ref, 0)
}

// useUpStandby drops the standby once the guest has arrived on its host.
func useUpStandby(tx *gorm.DB, run *moveRun) error {
	if run.State.Standby == "" {
		return nil
	}
	run.State.Standby = ""
	return standbydb.Drop(tx, run.Subject())
}

// noteLeaving records an instant at which the source still had all of the guest's writes.
func noteLeaving(tx *gorm.DB, run *moveRun) (err error) {
	protected, err := standbydb.IsProtected(tx, run.Subject())
	if protected {
		run.State.Figures.Standby.LeftAt = db.Now()
	}
	return err
}

// swap makes the copy that the guest has given up its standby, if it is protected and has none. instant is zero
// if the guest lacks some of that copy's writes. The room is the server's already, so the claim is not checked.
func swap(
	tx *gorm.DB, serverID string, pair *endpoint.Pair, left endpoint.Endpoint, instant time.Time,
) (swapped bool, err error) {
	if pair.Stacked() || pair.WroteOff(left.Host) {
		return false, nil
	}
	status, err := standbys.Of(tx, serverID)
	if err != nil || status.State() == standbys.Unprotected || status.HasStandby() {
		return false, err
	}
	host, err := db.One[hostdb.Host](hostdb.Query(tx).Where("name = ?", left.Host), nil)
	if err != nil || !host.Up() ||
		len(hosttrait.Missing(wire.TaskCapabilities(string(wire.Promote)), host.Facts.Offers)) > 0 {
		return false, err
	}
	standby := standbydb.New(&status.Server, left.Host)
	standby.Copy, standby.Swapped = left.Copy, true
	if !instant.IsZero() {
		standby.SwappedAt = &instant
	}
	return true, cmp.Or(tx.Create(&standby).Error,
		db.Update(tx, &standbydb.Protection{ServerID: serverID}, "problem", "refusals"),
		ledger.Set(tx, ledger.Claim{ServerID: serverID, Host: left.Host, Purpose: ledger.Standby, Holds: left.Holds}))
}

// awaitSwap has a host make a standby of its sealed copy, so that the next operation finds one. If the host
// cannot, it reports false, and the caller discards the copy as usual.
func awaitSwap[S any](ctx context.Context, s *Service, run *runner.Run[S], left endpoint.Endpoint) (bool, error) {
	s.agents.CheckStandbys(ctx, left.Host)
	delay := backoff.Delay{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for began := time.Now(); time.Since(began) < swapTimeout; {
		standby, err := standbydb.Of(s.DB.Read(ctx), run.Subject())
		switch {
		case err != nil || standby.Copy != left.Copy:
			return false, err
		case standby.HostProblem != nil:
			return false, run.Update(ctx, func(tx *gorm.DB, run *runner.Run[S]) error {
				return standbydb.Drop(tx, run.Subject())
			})
		case standby.Present:
			return true, nil
		}
		if err := delay.Wait(ctx); err != nil {
			return false, err
		}
	}
	return true, nil
}

// admitFlavorsStandby refuses a resize to a flavor that asks for a standby, if the quota has no room for that.
func admitFlavorsStandby(tx *gorm.DB, server *serverdb.Server, to cloud.Flavor) error {
	if !demand.AsksForStandby(to.ExtraSpecs) {
		return nil
	}
	return quotas.AdmitProtection(tx, server)
}

// protectIfAsked protects a server whose resize is confirmed, if its new flavor asks for that.
func (d *decisionState) protectIfAsked(tx *gorm.DB, serverID string) error {
	if d.New.Flavor.Key == d.Old.Flavor.Key || !demand.AsksForStandby(d.New.Flavor.ExtraSpecs) {
		return nil
	}
	return standbydb.Protect(tx, serverID)
}
