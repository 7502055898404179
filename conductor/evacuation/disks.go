package evacuation

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// askTimeout keeps one host that hangs from using up the whole of a request's time.
const askTimeout = 8 * time.Second

func askWithTimeout[Query, Reply any](
	ctx context.Context, s *Service, host string, question wire.Method[Query, Reply], query Query,
) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return agents.Ask(ctx, s.agents, host, question, query)
}

// passing marks a refusal that time alone may end.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

// MayPass reports whether an evacuation that was refused may be admitted soon, with nobody's help.
func MayPass(err error) bool {
	_, marked := errors.AsType[passing](err)
	return marked || fault.Is(err, fault.Conflict) || fault.Is(err, fault.Unavailable)
}

// placeWithDisks calls commit with the hosts that have the server's data, until the ledger accepts one.
func (s *Service) placeWithDisks(ctx context.Context, plan *evacuationPlan, commit func(placement.Offer) error) error {
	if plan.request.LoseDisks {
		return s.placer.Place(ctx, plan.placement, commit)
	} else if plan.allInCeph() {
		return s.placeFromCeph(ctx, plan, commit)
	}
	return s.placeWithFiles(ctx, plan, commit)
}

// placeWithFiles prefers disks on shared storage, which have every write. The standby is used only if no host that
// could take the server sees those.
func (s *Service) placeWithFiles(ctx context.Context, plan *evacuationPlan, commit func(placement.Offer) error) error {
	useStandby := plan.standby.Copy != "" && cmp.Or(plan.request.Host, plan.standby.Host) == plan.standby.Host
	// The search is spared for local disks, since a host that has just died too would hold it up.
	if !useStandby || !plan.localDisks {
		unsure := false
		err := s.placer.Place(ctx, plan.placement, func(offer placement.Offer) error {
			sees, err := s.seesDisks(ctx, offer.Host, plan)
			if err != nil {
				unsure = true
				return err
			} else if !sees {
				return plan.denyUnseen()
			}
			return commit(offer)
		})
		if unsure && fault.Is(err, fault.NoHost) {
			return passing{err}
		} else if !useStandby || !fault.Is(err, fault.NoHost) {
			return err
		}
	}
	return s.placeOnStandby(ctx, plan, commit)
}

// seesDisks returns a denial if the host cannot say, or cannot open the disks yet.
func (s *Service) seesDisks(ctx context.Context, host string, plan *evacuationPlan) (bool, error) {
	sees, err := askWithTimeout(ctx, s, host, wire.FindDisks, wire.CopyQuery{
		GuestQuery: wire.GuestQuery{ServerID: plan.request.ServerID}, CopyRef: plan.position.Guest.Ref(),
	})
	reason := "did not say whether it sees the server's disks"
	switch {
	case err == nil || ctx.Err() != nil:
		return sees, err
	case fault.Is(err, fault.Conflict) && plan.dryRun: // The host has not been fenced yet.
		return true, nil
	case fault.Is(err, fault.Conflict):
		reason = "cannot open the server's disks yet (NFS holds them until the dead host's lease ends, usually after 90 s: ask again)"
	}
	return false, &ledger.Denial{Summary: reason, Reason: reason + ": " + err.Error()}
}

func (plan *evacuationPlan) denyUnseen() error {
	reason := "does not see the server's disks (" + plan.otherWays() + ")"
	if plan.standby.Copy != "" {
		reason = "has neither the server's disks nor its standby"
	}
	return &ledger.Denial{Summary: reason, Reason: reason}
}

// otherWays says what is left to do for a server whose disks no host has.
func (plan *evacuationPlan) otherWays() string {
	ways, pos := "`ferry server evacuate --lose-disks` builds it afresh from its image", plan.position
	if root, _ := plan.Machine.Disk(vm.RootDisk); root.IsLocalVolume() {
		ways = "`ferry backup restore` puts a backup in place of its disks"
	} else if root.IsRemote() {
		ways = "`ferry server evacuate --lose-disks` starts it with only what is in Ceph"
	}
	if pos.FinalStatus == cloud.Confirmed && pos.Move.Status != cloud.Confirming && !pos.Stacked() {
		ways = "`ferry server revert` brings back the disks from before the move; " + ways
	}
	return ways
}
