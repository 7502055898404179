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

// maxRerankings is how often a request that keeps losing the best host to others is ranked again before it
// takes the next best. The limit keeps one busy conductor from starving another.
const maxRerankings = 8

// Placer finds hosts.
type Placer struct {
	node        *rpc.Node
	maxAttempts int
	// A build takes buildLock and then the first slot, while a move takes only a slot. So a move, whose caller
	// is waiting, never queues behind a burst of builds.
	buildLock timedLock
	slots     [3]timedLock
}

// New returns a placer that gives a server to at most maxAttempts hosts.
func New(node *rpc.Node, maxAttempts int) *Placer {
	return &Placer{
		node: node, maxAttempts: maxAttempts, buildLock: newTimedLock(),
		slots: [3]timedLock{newTimedLock(), newTimedLock(), newTimedLock()},
	}
}

// Offer is a host that the scheduler proposes.
type Offer struct {
	wire.Candidate
	request *wire.Placement
	// shared means that several servers take this offer together, so the host's load is expected to grow.
	shared bool
}

func (o Offer) assumptions() ledger.Assumptions {
	assumptions := ledger.Assumptions{Zone: o.Zone, Ratios: o.Ratios, Group: o.request.Hints.Group}
	if o.request.ForStandby {
		assumptions.GuestHost = o.request.Source.Host
	}
	return assumptions
}

func (o Offer) claim(serverID string) ledger.Claim {
	claim := ledger.Claim{ServerID: serverID, Host: o.Host, Holds: o.request.Needs}
	if o.request.ForStandby {
		claim.Purpose = ledger.Standby
	}
	return claim
}

// Claim takes the offer for a server. The caller must return its error to Place, which then tries another
// host.
func (o Offer) Claim(tx *gorm.DB, serverID string) error {
	assumptions := o.assumptions()
	if !o.shared {
		assumptions.Load = &o.Load
	}
	return ledger.Take(tx, o.claim(serverID), assumptions)
}

// For returns the offer for one of several servers that go to its host together.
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

// Place calls commit with one offer after another until the ledger accepts one. If the scheduler has none
// left, it returns the scheduler's fault.NoHost. A host whose load grew after it was ranked may no longer be
// the best, so the request is ranked again. A burst is thus placed as if its requests had come one by one.
func (p *Placer) Place(ctx context.Context, request wire.Placement, commit func(Offer) error) error {
	if request.Source == nil {
		defer p.buildLock.take(ctx)()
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
		// Each slot starts from a different host, so that concurrent placements do not compete for the same one.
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

// keepsHost reports whether the best host is the server's own or its standby's, for which no other placement
// competes.
func keepsHost(request wire.Placement, best wire.Candidate) bool {
	return request.Source != nil && request.Source.Host == best.Host ||
		request.Standby != nil && request.Standby.Host == best.Host
}

// DryRun is Place with an explanation for every host, and no claim. If no host fits, host is "" and the
// explanation says why.
func (p *Placer) DryRun(
	ctx context.Context, database *db.DB, request wire.Placement,
) (host string, explanation wire.Explanation, err error) {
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
			// Ask again, so that the explanation includes the ledger's denials.
			break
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
	if failure.Cause.Kind == fault.Silent {
		// The host's cleanup is still pending, so it is ruled out whichever filters are enabled.
		request.Denied = append(request.Denied, refusal)
	}
	return request.Host == "" && len(request.Tried) < p.maxAttempts
}
