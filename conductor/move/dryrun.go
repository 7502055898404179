package move

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/internal/wire"
)

var errRollBack = errors.New("a dry run commits nothing")

// Plan is Move's own checks, scheduling and claim, rolled back, and then an estimate from the two hosts.
func (s *Service) Plan(ctx context.Context, request wire.MoveRequest) (wire.MovePlan, error) {
	m := &moving{}
	err := s.Preview(ctx, request.ServerRequest, func(e *admission.Entry) (err error) {
		if m, err = s.plan(e, request); err == nil {
			m.WasRunning = e.Server.Running
		}
		return err
	})
	if err != nil {
		return wire.MovePlan{}, err
	}
	err = s.placer.Place(ctx, m.Placement, func(offer placement.Offer) error {
		m.New.Host = offer.Host
		return s.DB.Tx(ctx, func(tx *gorm.DB) error {
			if err := offer.Claim(tx, request.ServerID); err != nil {
				return err
			}
			return errRollBack
		})
	})
	if !errors.Is(err, errRollBack) {
		return wire.MovePlan{}, err
	}
	return s.estimate(ctx, request.ServerID, m)
}

func (s *Service) estimate(ctx context.Context, serverID string, m *moving) (wire.MovePlan, error) {
	plan := wire.MovePlan{Source: m.Old.Host, Destination: m.New.Host}
	disk, err := agents.Ask(ctx, s.agents, m.Old.Host, wire.MeasureCopy, wire.CopyQuery{GuestQuery: wire.GuestQuery{ServerID: serverID}, CopyRef: m.Old.ref()})
	if err != nil {
		return plan, err
	}
	has, err := agents.Ask(ctx, s.agents, m.New.Host, wire.FindFiles, wire.FileQuery{Dir: disk.Dir, Base: m.Image.Base})
	if err != nil {
		return plan, err
	}
	if has.Dir {
		disk.Bytes, disk.BytesOff = 0, 0
	}
	download, err := images.Grant(s.DB.Read(ctx), m.Image)
	if plan.Bytes = disk.Bytes; !has.Base && download == nil {
		plan.Bytes += m.Image.Base.Size
	}
	if m.WasRunning {
		plan.Off = disk.Start + time.Duration(float64(disk.BytesOff)/disk.Rate*float64(time.Second))
	}
	return plan, err
}
