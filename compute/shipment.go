package compute

import (
	"context"
	"errors"
	"os"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// shipment is what one task sends to one destination.
type shipment struct {
	*job
	wire.SendResult
	peer wire.Peer
	// delivered counts each disk's layers that the destination is known to have.
	delivered map[string]int
}

// parcel is a file and the name under which the destination knows it.
type parcel struct{ name, path string }

func (j *job) newShipment(peer wire.Peer) *shipment {
	return &shipment{job: j, peer: peer, delivered: map[string]int{}}
}

// sendLayers sends each disk's layers from the overlay up, but for the top spared, and counts them.
// The attachments go with them, those that the guest writes only with the last.
// The destination knows a layer by its place in the chain, and skips those that it has.
func (s *shipment) sendLayers(ctx context.Context, c diskCopy, spared int) (map[string]int, error) {
	chains, err := s.chains(c)
	if err != nil {
		return nil, err
	}
	var parcels []parcel
	for disk, chain := range chains {
		for n := s.delivered[disk]; n < len(chain.Files)-spared; n++ {
			name := layers.Name(disk, n)
			if chain.Files[n].Format == cloud.Raw {
				name += rawSuffix
			}
			parcels = append(parcels, parcel{name, chain.Files[n].Path})
		}
		s.delivered[disk] = len(chain.Files) - spared
	}
	for _, role := range c.Machine.Hardware.AuxFiles {
		if path := s.side(c, role); !layers.GuestWrites(role) || spared == 0 && exists(path) {
			parcels = append(parcels, parcel{role, path})
		}
	}
	return s.delivered, s.send(ctx, parcels)
}

func (s *shipment) send(ctx context.Context, parcels []parcel) error {
	sizes := make([]int64, len(parcels))
	for i, p := range parcels {
		info, err := os.Stat(p.path)
		if err != nil {
			return err
		}
		sizes[i] = info.Size()
		s.total.Add(sizes[i])
	}
	for i, p := range parcels {
		before, moved := s.done.Load(), false
		sent, err := s.sender.Send(ctx, s.peer, p.name, p.path, func(offset int64) {
			moved = true
			s.done.Store(before + offset)
		})
		s.Bytes += sent
		if refused, ok := errors.AsType[*transfer.RefusedError](err); ok {
			return fault.Hide(fault.Refused, "the destination did not take the disk", refused)
		} else if err != nil {
			return err
		}
		if !moved {
			s.total.Add(-sizes[i])
		}
	}
	return nil
}
