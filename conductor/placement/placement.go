// Package placement turns the scheduler's proposals into a claim. The scheduler works on a snapshot,
// so the ledger has the last word. Not for import by other programs.
package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// maxRerankings is how often a request that keeps being overtaken asks for the best host before it will
// take the next best, so that one busy conductor cannot starve another.
const maxRerankings = 8

// Placer finds hosts.
type Placer struct {
	node        *rpc.Node
	maxAttempts int
	// A build needs this turn and then the first lane, and a move only a lane, so a move, for which a
	// caller waits, never stands behind a burst of builds.
	building turn
	slots    [3]turn
}

// New returns a placer that gives a server to at most maxAttempts hosts.
func New(node *rpc.Node, maxAttempts int) *Placer {
	return &Placer{
		node: node, maxAttempts: maxAttempts, building: newTurn(), slots: [3]turn{newTurn(), newTurn(), newTurn()},
	}
}

// Offer is a host that the scheduler proposes.
type Offer struct {
	wire.Candidate
	request *wire.Placement
	// shared means that several servers take it, each on top of the last.
	shared bool
}

func (o Offer) assumptions() ledger.Assumptions {
	return ledger.Assumptions{Zone: o.Zone, Ratios: o.Ratios, Group: o.request.Hints.Group}
}

func (o Offer) claim(serverID string) ledger.Claim {
	return ledger.Claim{ServerID: serverID, Host: o.Host, Holds: o.request.Needs}
}

// Claim takes the offer for a server. Its error must reach Place.
func (o Offer) Claim(tx *gorm.DB, serverID string) error {
	terms := o.assumptions()
	if !o.shared {
		terms.Load = &o.Load
	}
	return ledger.Take(tx, o.claim(serverID), terms)
}

// For is the offer for one of the servers that go to its host together.
func (o Offer) For(request *wire.Placement) Offer { return Offer{o.Candidate, request, true} }

// denied rules the offer's host out of its request if err is the ledger's denial.
func (o Offer) denied(err error) bool {
	denial, denied := errors.AsType[*ledger.Denial](err)
	if denied {
		o.request.Denied = append(slices.Clip(o.request.Denied), wire.Refusal{
			Host: o.Host, Summary: denial.Summary, Reason: denial.Reason,
		})
	}
	return denied
}

// Place calls commit with one offer after another until the ledger accepts one, or the scheduler has
// none left and gives its fault.NoHost. A host that was given more after it was ranked may no longer
// be the best, so the request is ranked again: a burst then lands as if its requests came one by one.
func (p *Placer) Place(ctx context.Context, request wire.Placement, commit func(Offer) error) error {
	if request.Source == nil {
		defer p.building.take(ctx)()
	}
	slot, release, err := p.takeSlot(ctx, request.Source != nil)
	if err != nil {
		return err
	}
	defer release()
	for round := 0; ; round++ {
		ranking, err := rpc.Call(ctx, p.node, wire.SchedulerQueue, wire.SelectHosts, request)
		if err != nil {
			return err
		}
		if len(ranking.Hosts) == 0 {
			return ranking.Explanation.Refusal
		}
		request.Changed = nil
		if slot < len(ranking.Hosts) && !keepsHost(request, ranking.Hosts[0]) {
			ranking.Hosts = slices.Concat(ranking.Hosts[slot:], ranking.Hosts[:slot])
		}
		for _, candidate := range ranking.Hosts {
			offer := Offer{Candidate: candidate, request: &request}
			err = commit(offer)
			if offer.denied(err) {
				continue
			}
			if !errors.Is(err, ledger.ErrHostChanged) {
				return err
			}
			request.Changed = append(request.Changed, offer.Host)
			if round < maxRerankings && slot == 0 {
				break
			}
		}
	}
}

// keepsHost reports whether the best host is the server's own, for which no other placement competes.
func keepsHost(request wire.Placement, best wire.Candidate) bool {
	return request.Source != nil && request.Source.Host == best.Host
}

// DryRun is Place with an account of every host, and no claim. If none fits, host is "" and the account says why.
func (p *Placer) DryRun(
	ctx context.Context, database *db.DB, request wire.Placement,
) (host string, account wire.Explanation, err error) {
	for {
		ranking, err := rpc.Call(ctx, p.node, wire.SchedulerQueue, wire.ExplainHosts, request)
		if err != nil || len(ranking.Hosts) == 0 {
			return "", ranking.Explanation, err
		}
		for n, candidate := range ranking.Hosts {
			offer := Offer{Candidate: candidate, request: &request}
			err := database.Tx(ctx, func(tx *gorm.DB) error {
				_, err := ledger.Check(tx, offer.claim(request.ServerID), offer.assumptions())
				return err
			})
			if offer.denied(err) {
				continue
			}
			if n == 0 || err != nil {
				return offer.Host, ranking.Explanation, err
			}
			break // for an account that has the denials in it
		}
	}
}

// Retry notes that a host failed the server, and reports whether another may be tried. The note
// lives in one operation's request, so it never keeps the server from that host later.
func (p *Placer) Retry(request *wire.Placement, failure *operationdb.Failure) bool {
	refusal := wire.Refusal{
		Host: failure.Host, Summary: failure.Cause.For(false),
		Reason: fmt.Sprintf("failed at %s: %s", failure.Step, failure.Cause.For(true)),
	}
	request.Tried = append(request.Tried, refusal)
	if failure.Cause.Kind == fault.Silent { // its clean-up is still on the way, whatever the filters say
		request.Denied = append(request.Denied, refusal)
	}
	return request.Host == "" && len(request.Tried) < p.maxAttempts
}
