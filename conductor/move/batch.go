package move

import (
	"context"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Migrate admits the migration of several servers to one host, all or none. live says of each server whether
// it moves while it runs. If group is not "", they make up that affinity group, but for any members that are on
// the host already. Its rule is left out of their placement, since it would keep any one member from leaving
// the others.
func (s *Service) Migrate(ctx context.Context, caller cloud.Caller, live map[string]bool, group, host string) error {
	plans, serverIDs := map[string]*draft{}, slices.Sorted(maps.Keys(live))
	for _, id := range serverIDs {
		plan, err := s.draft(ctx, wire.MoveRequest{
			ServerRequest: wire.ServerRequest{Caller: caller, ServerID: id}, Host: host, Live: live[id],
		})
		if err != nil || plan == nil {
			return err
		}
		plans[id] = plan
		if group != "" {
			plan.Placement.Hints.Group = ""
		}
	}
	return s.placer.Place(ctx, plans[serverIDs[0]].Placement, func(offer placement.Offer) error {
		return s.AdmitAll(ctx, caller, serverIDs, func(req *admission.Request) error {
			if err := requireWholeGroup(req.Tx, group, host, serverIDs); err != nil {
				return err
			}
			plan := plans[req.Server.ID]
			return s.admit(req, plan, offer.For(&plan.Placement))
		})
	})
}

func requireWholeGroup(tx *gorm.DB, groupID, destination string, serverIDs []string) error {
	group, err := ledger.GroupClaims(db.Locked(tx), tx, groupID)
	for host, members := range group.Members {
		if host != destination &&
			slices.ContainsFunc(members, func(id string) bool { return !slices.Contains(serverIDs, id) }) {
			return fault.New(fault.Conflict, "Its affinity group has a member that would stay behind.")
		}
	}
	return err
}

// ConfirmMove is Confirm for one particular move. It never confirms a later move of the same server.
func (s *Service) ConfirmMove(ctx context.Context, caller cloud.Caller, m serverdb.Move) error {
	return s.decide(ctx, wire.ServerRequest{Caller: caller, ServerID: m.ServerID},
		operation.Confirm, onlyForMove(m, s.startConfirm))
}

// RevertAndQuarantine is Revert for one particular move, but it quarantines the newer disks instead of deleting
// them.
func (s *Service) RevertAndQuarantine(ctx context.Context, caller cloud.Caller, m serverdb.Move) error {
	return s.decide(ctx, wire.ServerRequest{Caller: caller, ServerID: m.ServerID}, operation.Revert,
		onlyForMove(m, func(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
			d.KeepNew = m.WasRunning
			return s.startRevert(req, d)
		}))
}

func onlyForMove(m serverdb.Move, start decisionStart) decisionStart {
	return func(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
		if d.MoveID != m.ID {
			return "", fault.New(fault.Conflict, "Move %s has been decided.", m.UUID)
		}
		return start(req, d)
	}
}

// Estimate asks a server's host and a destination what a migration would cost.
func (s *Service) Estimate(
	ctx context.Context, server *serverdb.Server, destination string, live bool,
) (wire.MovePlan, error) {
	m := &moveState{
		Image: server.Image,
		Live:  live,
		Pair: endpoint.Pair{
			Old:        endpoint.Endpoint{Host: server.Host, Copy: server.Copy},
			New:        endpoint.Endpoint{Host: destination},
			WasRunning: server.Running,
		},
	}
	return s.estimate(ctx, server.ID, m)
}
