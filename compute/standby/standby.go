// Package standby keeps a copy of a guest's disks up to date on another host. It is both ends of that, and agrees
// with the conductors on which standbys there are. Not for import by other programs.
package standby

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// Options are what a Service needs.
type Options struct {
	Host string
	// Address is where other agents reach the Receiver.
	Address  string
	Guests   *guest.Host
	Sender   *transfer.Sender
	Receiver *transfer.Server
	Node     *rpc.Node
	Interval time.Duration
	// StallTimeout is the setting transfer.stall_timeout.
	StallTimeout time.Duration
	Log          *slog.Logger
}

// Service is one host's part in standbys. It stores nothing but the standbys themselves, so after a restart it sends
// and takes nothing until a conductor has told it to.
type Service struct {
	Options
	// changed is signalled when there is news for the conductors, or from them.
	changed wakeup.Signal
	workers sync.WaitGroup
	// gates maps a server's id to its *gate.
	gates sync.Map

	mu      sync.Mutex
	senders map[string]*sender
	keepers map[wire.StandbyRef]*keeper
	// drops is true for each standby of the last plan's Drop that is gone, and false while it is being deleted.
	drops map[wire.StandbyRef]bool
}

// New returns a service that does nothing until it is Run.
func New(options Options) *Service {
	return &Service{
		Options: options, changed: wakeup.New(),
		senders: map[string]*sender{}, keepers: map[wire.StandbyRef]*keeper{}, drops: map[wire.StandbyRef]bool{},
	}
}

// Handlers lists the tasks that this package carries out.
func (s *Service) Handlers() []tasks.Handler {
	return []tasks.Handler{tasks.New(wire.VerifyStandby, "the standby could not be verified", s.verify).Yields()}
}

// Check serves wire.CheckStandbys.
func (s *Service) Check(context.Context, wire.None) error {
	s.changed.Send()
	return nil
}

// Describe serves wire.DescribeStandby.
func (s *Service) Describe(_ context.Context, query wire.CopyQuery) (wire.StandbyStatus, error) {
	c, _ := s.Guests.Journal.Entry(query.ServerID).FindCopy(query.Copy)
	if c.Role != journal.Standby {
		return wire.StandbyStatus{}, fault.New(fault.NotFound, "the host does not have the server's standby")
	}
	return guest.StandbyStatus(query.ServerID, c), nil
}

// Run follows the conductors' plans until ctx ends.
func (s *Service) Run(ctx context.Context) {
	for ctx.Err() == nil {
		report := s.report()
		plan, err := rpc.Call(ctx, s.Node, wire.ConductorQueue, wire.SyncStandbys, report)
		hasPart := len(report.Sending)+len(report.Keeping)+len(plan.Send)+len(plan.Keep)+len(plan.Drop) > 0
		if err == nil {
			s.follow(ctx, plan)
		} else if hasPart && ctx.Err() == nil {
			s.Log.WarnContext(ctx, "cannot report on standbys, which go on as they are", "error", err)
		}
		var due <-chan time.Time
		if hasPart || fault.Is(err, fault.Unavailable) {
			due = time.After(s.Interval)
		}
		select {
		case <-due:
		case <-s.changed:
		case <-ctx.Done():
		}
	}
}

// Wait returns once all has stopped that Run began.
func (s *Service) Wait() { s.workers.Wait() }

func (s *Service) report() wire.StandbyReport {
	report := wire.StandbyReport{Host: s.Host, Address: s.Address, Fingerprint: s.Receiver.Fingerprint}
	keeping := map[wire.StandbyRef]wire.StandbyStatus{}
	for serverID, c := range s.Guests.Journal.Copies() {
		if c.Role == journal.Standby {
			status := guest.StandbyStatus(serverID, c)
			keeping[status.StandbyRef] = status
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref, k := range s.keepers {
		if problem := k.problem.Load(); problem != nil {
			status := keeping[ref]
			status.StandbyRef, status.Problem = ref, problem
			keeping[ref] = status
		}
	}
	for ref, gone := range s.drops {
		if gone {
			report.Dropped = append(report.Dropped, ref)
			delete(keeping, ref)
		}
	}
	report.Keeping = slices.Collect(maps.Values(keeping))
	for _, sender := range s.senders {
		report.Sending = append(report.Sending, sender.status())
	}
	return report
}

// follow is called by Run alone.
func (s *Service) follow(ctx context.Context, plan wire.StandbyPlan) {
	s.mu.Lock()
	oldSenders, oldKeepers := s.senders, s.keepers
	s.mu.Unlock()
	senders, keepers := map[string]*sender{}, map[wire.StandbyRef]*keeper{}
	for id, old := range oldSenders {
		if slices.Contains(plan.Send, old.Replication) {
			senders[id] = old
		} else {
			old.stop()
		}
	}
	for ref, old := range oldKeepers {
		wanted := func(want wire.Standby) bool { return want.StandbyRef == ref && want.Ticket == old.Ticket }
		if slices.ContainsFunc(plan.Keep, wanted) && !old.lost() {
			keepers[ref] = old
		} else {
			old.stop()
		}
	}
	for _, want := range plan.Send {
		if senders[want.ServerID] == nil && uuid.Validate(want.ServerID) == nil {
			senders[want.ServerID] = s.startSender(ctx, want, oldSenders[want.ServerID])
		}
	}
	for _, want := range plan.Keep {
		if keepers[want.StandbyRef] == nil && uuid.Validate(want.ServerID) == nil {
			keepers[want.StandbyRef] = s.startKeeper(ctx, want)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.senders, s.keepers = senders, keepers
	maps.DeleteFunc(s.drops, func(ref wire.StandbyRef, gone bool) bool {
		return gone && !slices.Contains(plan.Drop, ref)
	})
	for _, ref := range plan.Drop {
		if _, begun := s.drops[ref]; !begun {
			s.drops[ref] = false
			s.start(ctx, func(ctx context.Context) { s.drop(ctx, ref) })
		}
	}
}

// start runs work in the background. stop ends it, and waits for that.
func (s *Service) start(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	s.workers.Go(func() {
		defer close(ended)
		defer cancel()
		panics.Restart(ctx, s.Log, func() { work(ctx) })
	})
	return func() {
		cancel()
		<-ended
	}
}

// OmitWorkingFiles takes the files that come and go with each round out of an inventory.
func (s *Service) OmitWorkingFiles(inventory *wire.Inventory) {
	for _, c := range inventory.Copies {
		if !c.Standby && s.senderOf(c.ServerID) == nil {
			continue
		}
		at := slices.IndexFunc(inventory.Entries, func(entry wire.InventoryEntry) bool { return entry.Name == c.Dir })
		if at < 0 {
			continue
		}
		entry := &inventory.Entries[at]
		entry.Disks = slices.DeleteFunc(entry.Disks, func(name string) bool { return c.Standby || layers.IsScratch(name) })
		if c.Standby {
			entry.Foreign = nil
		}
	}
}

func (s *Service) senderOf(serverID string) *sender {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.senders[serverID]
}
