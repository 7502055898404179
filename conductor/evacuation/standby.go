package evacuation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// placeOnStandby calls commit with the standby's host, once that has said that the standby is fit to start.
func (s *Service) placeOnStandby(ctx context.Context, plan *evacuationPlan, commit func(placement.Offer) error) error {
	request := plan.placement
	if err := placement.OnStandby(s.DB.Read(ctx), &request); err != nil {
		return err
	}
	unsure := false
	err := s.placer.Place(ctx, request, func(offer placement.Offer) error {
		sees, err := s.seesDisks(ctx, offer.Host, plan)
		if unsure = err != nil; err == nil && !sees {
			err = s.chooseStandby(ctx, plan)
		}
		if err != nil {
			return err
		}
		return commit(offer)
	})
	if !fault.Is(err, fault.NoHost) {
		return err
	}
	err = fault.From(err).WithDetail("The server's standby is on %s, and can start only there (failing that, %s). %s",
		plan.standby.Host, plan.otherWays(), err)
	if unsure {
		return passing{err}
	}
	return err
}

// chooseStandby makes the plan start from the standby, or refuses. It asks the standby's host, since the
// database's record of the standby may be behind.
func (s *Service) chooseStandby(ctx context.Context, plan *evacuationPlan) error {
	id, standby := plan.request.ServerID, plan.standby
	if standby.Base != plan.Image.Base {
		return fault.New(fault.Invalid, "The standby of instance %s is of another base image, so it cannot start: %s.",
			id, plan.otherWays())
	}
	held, err := askWithTimeout(ctx, s, standby.Host, wire.DescribeStandby, wire.CopyQuery{
		GuestQuery: wire.GuestQuery{ServerID: id}, CopyRef: wire.CopyRef{Copy: standby.Copy},
	})
	if err != nil && !fault.Is(err, fault.NotFound) {
		return err
	} else if held.At.IsZero() && standby.Swapped && !standby.Present {
		return fault.New(fault.Conflict, "The copy that instance %s has left is still being made its standby; try again.",
			id)
	} else if held.At.IsZero() {
		return fault.New(fault.Invalid, "The standby of instance %s is not whole, so it cannot start: %s.",
			id, plan.otherWays())
	}
	lag, limit := serverdb.Recovery{At: held.At, LastHeard: plan.LastHeard}.Lag(), s.cfg.Failover.MaxLag.Duration
	if lag > limit && !plan.request.AcceptLag {
		return fault.New(fault.Invalid,
			"The standby of instance %s holds its disks as of %s, which is %s before its host was last heard of. "+
				"That is more than failover.max_lag (%s), so it starts only with --accept-lag.",
			id, held.At.UTC().Format(time.RFC3339), lag.Round(time.Millisecond), limit)
	}
	if err := plan.requireVolumes(held); err != nil {
		return err
	}
	plan.Shared, plan.Standby, plan.Held = false, standby.Copy, held
	return nil
}

// promote makes the new copy out of the standby. Snapshots that the server no longer has are deleted from it, and
// so are those that were being taken or deleted.
func (s *Service) promote(ctx context.Context, run *evacuationRun, fresh wire.NewCopy) (wire.ActivateResult, error) {
	state := &run.State
	snapshots, err := snapshotdb.Of(s.DB.Read(ctx), run.Subject())
	if err != nil {
		return wire.ActivateResult{}, err
	}
	deleted := slices.DeleteFunc(slices.Clone(state.Held.Snapshots), func(id string) bool {
		return slices.ContainsFunc(snapshots, func(row snapshotdb.Snapshot) bool { return row.ID == id && row.Ready })
	})
	state.Unmerged = len(deleted) > 0
	result, err := endpoint.RunOrWriteOff(ctx, s.agents, run, state.New.Host, consequence,
		wire.Promote, wire.PromoteArgs{NewCopy: fresh, Standby: state.Standby, Deleted: deleted})
	// A round may have ended since the standby was described. A reply without its instant leaves the earlier one.
	if !result.Promoted.At.IsZero() {
		state.Held = result.Promoted
	}
	return result, err
}

// recovery says what the server loses, and returns the ids of the snapshots among that. A snapshot that was being
// taken or deleted is lost too, but nobody misses it.
func (state *evacuationState) recovery(query *gorm.DB, serverID string) (*serverdb.Recovery, []string, error) {
	recovery := &serverdb.Recovery{At: state.Held.At, LastHeard: state.LastHeard}
	snapshots, err := snapshotdb.Of(query, serverID)
	var lost []string
	for _, row := range snapshots {
		if row.Ready && slices.Contains(state.Held.Snapshots, row.ID) {
			continue
		}
		lost = append(lost, row.ID)
		if row.Ready {
			recovery.LostSnapshots = append(recovery.LostSnapshots, row.Name)
		}
	}
	return recovery, lost, err
}

// useUpStandby records what the guest was started from. The server stays protected, so it gets a new standby.
func (state *evacuationState) useUpStandby(tx *gorm.DB, serverID string) error {
	recovery, lost, err := state.recovery(tx, serverID)
	if err != nil {
		return err
	}
	if len(lost) > 0 {
		err = cmp.Or(tx.Where("id IN ?", lost).Delete(&snapshotdb.Snapshot{}).Error,
			snapshot.RecordUsage(tx, serverID, wire.SnapshotUsage{}))
	}
	move := serverdb.Move{ID: state.MoveID, Figures: serverdb.MoveFigures{Recovery: recovery}}
	return cmp.Or(err, db.Update(tx, &move, "figures"), standbydb.Drop(tx, serverID))
}
