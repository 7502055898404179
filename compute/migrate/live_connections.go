package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/ovs"
	"github.com/ferry/ferry/virt/transfer"
)

// OVN's firewall lets a reply in because the host has tracked its connection, and OVN does not move that state. Without
// it, the destination would drop all that comes in on a connection which the guest opened, until the guest next sent.
// So the source sends the connections before the memory, again as more are opened, and once more after the handover.
const (
	connectionsPoll = 500 * time.Millisecond
	// connectionsPerMessage keeps a message within the control stream's limit.
	connectionsPerMessage = 10_000
	// maxRemembered bounds the record of what has been sent. To forget it only costs a repeat.
	maxRemembered = 1 << 20
	// wiredTimeout is how long the destination's ovn-controller gets to wire a port.
	wiredTimeout = 30 * time.Second
)

// tracked is a message with some of one port's connections.
type tracked struct {
	PortID      string           `json:"port_id"`
	Connections []ovs.Connection `json:"connections"`
	// Confirm asks for the answer only once they are tracked. It is not set while the answer could delay the handover.
	Confirm bool `json:"confirm,omitempty"`
}

// switchedPorts lists the ids of the copy's ports on this host's switch.
func (m *move) switchedPorts(c journal.Copy) (ids []string) {
	for _, nic := range c.Machine.Hardware.NICs {
		if nic.UnderOVN() && m.service.Switch.RunDir != "" {
			ids = append(ids, nic.PortID(m.guest.ID))
		}
	}
	return ids
}

// connectionSender is the source's end.
type connectionSender struct {
	*departure
	zones map[string]ovs.Zone
	sent  map[portConnection]bool
	// turn is held for each exchange that runs beside the migration.
	turn sync.Mutex
}

type portConnection struct {
	portID string
	ovs.Connection
}

// sendConnections sends those that are open now.
func (d *departure) sendConnections(ctx context.Context) (*connectionSender, error) {
	s := &connectionSender{departure: d, zones: map[string]ovs.Zone{}, sent: map[portConnection]bool{}}
	for _, id := range d.switchedPorts(d.copy) {
		zone, err := d.service.Switch.ZoneOf(ctx, id)
		if err != nil {
			return nil, connectionsError(err)
		} else if zone != 0 {
			s.zones[id] = zone
		}
	}
	return s, s.sendNew(ctx, true)
}

func connectionsError(cause error) error {
	return fault.Hide(fault.Conflict, "the guest's open connections could not be read on its host", cause)
}

// follow sends new connections until stop is called. That waits for no more than one round trip.
func (s *connectionSender) follow(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	if len(s.zones) > 0 {
		go func() {
			for backoff.Sleep(ctx, connectionsPoll) == nil {
				if err := s.sendNew(ctx, false); err != nil && ctx.Err() == nil {
					s.service.Log.WarnContext(ctx, "cannot send a guest's new connections", "server", s.guest.ID, "error", err)
				}
			}
		}()
	}
	return func() {
		s.turn.Lock()
		defer s.turn.Unlock()
		cancel()
	}
}

// finish sends the last connections, and those of UDP again, since the destination forgets them within minutes.
func (s *connectionSender) finish(ctx context.Context) {
	if len(s.switchedPorts(s.copy)) == 0 {
		return
	}
	maps.DeleteFunc(s.sent, func(c portConnection, _ bool) bool { return c.UDP })
	if err := s.sendNew(ctx, true); err != nil {
		s.service.Log.WarnContext(ctx, "the connections that a guest opened last may not have followed it",
			"server", s.guest.ID, "error", err)
	}
	_, _ = exchange(s.departure, handover{}, doubtTimeout) // An empty message ends the connections.
}

func (s *connectionSender) sendNew(ctx context.Context, confirm bool) error {
	for id, zone := range s.zones {
		open, err := s.service.Switch.Connections(ctx, zone)
		if err != nil {
			return connectionsError(err)
		}
		for chunk := range slices.Chunk(open, connectionsPerMessage) {
			if err := s.sendChunk(ctx, tracked{id, chunk, confirm}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *connectionSender) sendChunk(ctx context.Context, message tracked) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	message.Connections = slices.DeleteFunc(message.Connections, func(c ovs.Connection) bool {
		return s.sent[portConnection{message.PortID, c}]
	})
	if len(message.Connections) == 0 {
		return nil
	}
	if len(s.sent) > maxRemembered {
		clear(s.sent)
	}
	for _, c := range message.Connections {
		s.sent[portConnection{message.PortID, c}] = true
	}
	_, err := exchange(s.departure, handover{Tracked: &message}, s.service.Live.StallTimeout.Duration)
	return err
}

// awaitWired refuses the guest unless its ports work here.
func (a *arrival) awaitWired(ctx context.Context) error {
	wiring, cancel := context.WithTimeout(ctx, wiredTimeout)
	defer cancel()
	a.zones = map[string]ovs.Zone{}
	for _, id := range a.switchedPorts(a.copy) {
		zone, err := a.service.Switch.AwaitWired(wiring, id)
		if wiring.Err() != nil {
			err = fmt.Errorf("ovn-controller did not claim it within %s", wiredTimeout)
		}
		if err != nil {
			return cmp.Or(ctx.Err(), error(fault.Hide(fault.Refused, "the destination could not wire the port "+id, err)))
		}
		a.zones[id] = zone
	}
	return nil
}

// receiveAfterConnections tracks the connections that the source sends, and returns its next other message.
func (a *arrival) receiveAfterConnections(ctx context.Context) (handover, error) {
	for {
		given, err := transfer.Receive[handover](a.stream)
		if err != nil || given.Tracked == nil {
			return given, err
		}
		zone, known := a.zones[given.Tracked.PortID]
		if !known {
			return given, fmt.Errorf("the guest has no port %q here", given.Tracked.PortID)
		}
		track := func() error { return a.service.Switch.Track(ctx, zone, given.Tracked.Connections) }
		if !given.Tracked.Confirm {
			a.tracking.Go(func() {
				if err := track(); err != nil && ctx.Err() == nil {
					a.service.Log.WarnContext(ctx, "cannot track a guest's new connections", "server", a.guest.ID, "error", err)
				}
			})
		} else if err := track(); err != nil {
			return given, fault.Hide(fault.Refused, "the destination could not take the guest's open connections", err)
		}
		if err := transfer.Send(a.stream, answer{}); err != nil {
			return given, err
		}
	}
}
