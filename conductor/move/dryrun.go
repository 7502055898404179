package move

import (
	"cmp"
	"context"
	"time"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Plan runs Move's checks and scheduling without taking a claim, and then asks the two hosts for an estimate.
// If no host fits, that is not an error: the plan's explanation says why.
func (s *Service) Plan(ctx context.Context, request wire.MoveRequest) (plan wire.MovePlan, err error) {
	d, err := s.preview(ctx, request)
	if err != nil {
		return plan, err
	}
	err = s.preferLive(ctx, d, func(d *draft) (err error) {
		plan, err = s.dryRun(ctx, d)
		if refusal := plan.Explanation.Refusal; err == nil && refusal != nil && d.Live != request.Live {
			return refusal
		}
		return err
	})
	return plan, err
}

func (s *Service) dryRun(ctx context.Context, d *draft) (plan wire.MovePlan, err error) {
	host, explanation, err := s.placer.DryRun(ctx, s.DB, d.Placement)
	plan.Source, plan.Destination, d.New.Host, d.WasRunning = d.Old.Host, host, host, d.Running
	if err == nil && host != "" && (!d.Live || !d.InPlace()) {
		plan, err = s.estimate(ctx, d.request.ServerID, d.moveState)
	}
	plan.Explanation = explanation
	if explanation.Refusal != nil {
		plan.Explanation.Refusal = fault.From(d.explain(explanation.Refusal))
	}
	if d.request.FlavorID != "" {
		plan.Resize = &wire.ResizePlan{Live: d.Live}
	}
	if plan.Resize != nil && !d.Live {
		plan.Resize.WhyCold = cmp.Or(d.Figures.Resize.WhyCold, "A live resize was not asked for.")
	}
	return plan, err
}

// Describe returns the request that Move would send to the scheduler.
func (s *Service) Describe(ctx context.Context, request wire.MoveRequest) (wire.Placement, error) {
	d, err := s.preview(ctx, request)
	if err != nil {
		return wire.Placement{}, err
	}
	return d.Placement, nil
}

// preview is draft for a request that stores nothing, and so is never a repeat.
func (s *Service) preview(ctx context.Context, request wire.MoveRequest) (*draft, error) {
	d, err := s.draft(ctx, request)
	if err == nil && d == nil {
		err = fault.New(fault.Conflict, "A request with this id has been carried out already.")
	}
	return d, err
}

func copyQuery(serverID, copyID string) wire.CopyQuery {
	return wire.CopyQuery{GuestQuery: wire.GuestQuery{ServerID: serverID}, CopyRef: wire.CopyRef{Copy: copyID}}
}

// compareFiles asks the source what the server's copy holds, and a destination which of that it has.
func (s *Service) compareFiles(
	ctx context.Context, serverID string, m *moveState, host string,
) (disk wire.MoveEstimate, has wire.FilesFound, err error) {
	disk, err = agents.Ask(ctx, s.agents, m.Old.Host, wire.MeasureCopy, copyQuery(serverID, m.Old.Copy))
	if err == nil {
		has, err = agents.Ask(ctx, s.agents, host, wire.FindFiles, wire.FileQuery{Dir: disk.Dir, Base: m.Image.Base})
	}
	return disk, has, err
}

func (s *Service) estimate(ctx context.Context, serverID string, m *moveState) (wire.MovePlan, error) {
	plan := wire.MovePlan{Source: m.Old.Host, Destination: m.New.Host}
	disk, has, err := s.compareFiles(ctx, serverID, m, m.New.Host)
	if err != nil {
		return plan, err
	}
	standby, err := standbydb.Of(s.DB.Read(ctx), serverID)
	switch {
	case err != nil:
		return plan, err
	case has.Dir:
		disk.Bytes, disk.BytesOff = 0, 0
	case standby.Host == m.New.Host && standby.Instant != nil:
		disk.Bytes = disk.BytesOff
	}
	download, err := images.Grant(s.DB.Read(ctx), m.Image)
	plan.Bytes = disk.Bytes
	if !has.Base && download == nil {
		plan.Bytes += m.Image.Base.Size
	}
	if m.Live && err == nil {
		// A base that the destination has to download takes as long as one that is sent.
		query := wire.MigrationQuery{CopyQuery: copyQuery(serverID, m.Old.Copy), DiskBytes: plan.Bytes, Shared: has.Dir}
		live, err := agents.Ask(ctx, s.agents, m.Old.Host, wire.MeasureMigration, query)
		if !has.Base && download != nil && err == nil {
			live.Duration += time.Duration(float64(m.Image.Base.Size) / disk.Rate * float64(time.Second))
		}
		plan.Bytes, plan.Live = live.Bytes, &live
		return plan, err
	} else if m.WasRunning {
		plan.Off = disk.Start + time.Duration(float64(disk.BytesOff)/disk.Rate*float64(time.Second))
	}
	return plan, err
}
