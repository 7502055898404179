package compute

import (
	"context"
	"crypto/rand"

	"github.com/ferry/ferry/internal/wire"
)

// expectBase makes a copy that has no disks, so that its ticket admits a base and nothing else.
func (j *job) expectBase(ctx context.Context, args wire.NewCopy) (wire.PrepResizeResult, error) {
	base := args.Machine.Base
	c, err := j.addCopy(diskCopy{ID: args.Copy, Dir: j.dirName(args.Copy), Machine: args.Machine, Ticket: rand.Text()})
	if err == nil {
		err = j.reserve(ctx, j.incomingBase(c), base.Size)
	}
	if err != nil {
		return wire.PrepResizeResult{}, err
	}
	j.admit(c)
	return wire.PrepResizeResult{NeedsBase: true, Peer: &wire.Peer{Address: j.address, Fingerprint: j.receiver.Fingerprint, Ticket: c.Ticket}}, nil
}

func (j *job) donateBase(ctx context.Context, args wire.DonateBaseArgs) (wire.SendResult, error) {
	if err := j.bases.Verify(ctx, args.Base); err != nil {
		return wire.SendResult{}, err
	}
	s := j.newShipment(args.Peer)
	err := s.send(ctx, []parcel{{baseName, j.bases.File(args.Base).Path}})
	return s.SendResult, err
}
