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
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Placer finds hosts.
type Placer struct {
	node        *rpc.Node
	maxAttempts int
}

// New returns a placer that gives a server to at most maxAttempts hosts.
func New(node *rpc.Node, maxAttempts int) *Placer { return &Placer{node, maxAttempts} }

// Offer is a host that the scheduler proposes.
type Offer struct {
	wire.Candidate
	needs cloud.Resources
}

// Claim takes the offer for a server. Its error must reach Place.
func (o Offer) Claim(tx *gorm.DB, serverID string) error {
	return db.Take(tx, db.Claim{ServerID: serverID, Host: o.Host, Holds: o.needs}, db.Terms{Zone: o.Zone, Ratios: o.Ratios})
}

// Place calls commit with one offer after another until the ledger accepts one. Each denial rules a
// host out, so it ends, if need be with the scheduler's fault.NoHost.
func (p *Placer) Place(ctx context.Context, request wire.Placement, commit func(Offer) error) error {
	request.Denied = slices.Clone(request.Denied)
	for {
		ranking, err := rpc.Call(ctx, p.node, wire.SchedulerQueue, wire.SelectHosts, request)
		if err != nil {
			return err
		}
		for _, candidate := range ranking.Hosts {
			err := commit(Offer{candidate, request.Needs})
			denial, denied := errors.AsType[*db.Denial](err)
			if !denied {
				return err
			}
			request.Denied = append(request.Denied, wire.Refusal{Host: candidate.Host, Summary: denial.Summary, Reason: denial.Reason})
		}
	}
}

// Retry notes that a host failed the server, and reports whether another may be tried. The note
// lives in one operation's request, so it never keeps the server from that host later.
func (p *Placer) Retry(request *wire.Placement, failure *db.Failure) bool {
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
