package standby

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// moveGrace is how long the rounds pause after a move has brought the standby up to date. By then the move has
// built on the standby, which refuses rounds from then on, or has been given up.
const moveGrace = 10 * time.Second

// sender sends one copy's changes to its standby.
type sender struct {
	wire.Replication
	service *Service
	gate    *gate
	stop    func()
	// progress is that of the periodic rounds, and sent counts the bytes of all.
	progress tasks.Progress
	sent     atomic.Int64

	// sending is held during a round, and guards the fields up to mu.
	sending sync.Mutex
	link    *link
	// stopped describes the top layers as the last round left them, if the guest was off.
	stopped     string
	pausedUntil time.Time

	mu   sync.Mutex
	last wire.ReplicationStatus
}

// startSender carries over what an earlier sender knew of the same standby.
func (s *Service) startSender(ctx context.Context, want wire.Replication, earlier *sender) *sender {
	sender := &sender{Replication: want, service: s, gate: s.gateOf(want.ServerID)}
	sender.last.StandbyRef = want.StandbyRef
	if earlier != nil && earlier.StandbyRef == want.StandbyRef {
		sender.last = earlier.last
		sender.sent.Store(earlier.sent.Load())
	}
	sender.stop = s.start(ctx, sender.run)
	return sender
}

func (s *sender) run(ctx context.Context) {
	defer func() {
		s.sending.Lock()
		defer s.sending.Unlock()
		s.disconnect()
	}()
	interval := s.service.Interval
	// A standby admits its ticket a moment after the sender has got it, so the first attempts come quickly.
	retry := min(10*time.Millisecond, interval)
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; {
		var began time.Time
		err := s.gate.run(ctx, func(ctx context.Context) error {
			began = time.Now()
			s.progress.Done.Store(0)
			s.progress.Total.Store(0)
			return s.withRound(ctx, &s.progress, func(r *round) error {
				if began.Before(s.pausedUntil) {
					return nil
				}
				return r.run(ctx)
			})
		})
		switch {
		case err == nil:
			pause, retry = interval-time.Since(began), interval/8
		case errors.Is(err, errInterrupted):
			pause = interval / 50 // The task may be one of several.
		default:
			pause, retry = retry, min(2*retry, interval)
		}
		if ctx.Err() == nil && !errors.Is(err, errInterrupted) {
			s.noteOutcome(ctx, err)
		}
	}
}

// withRound calls fn with a round that has yet to run.
func (s *sender) withRound(ctx context.Context, progress *tasks.Progress, fn func(*round) error) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	err := fn(&round{sender: s, guest: s.service.Guests.Guest(s.ServerID), counted: progress})
	// A connection in an unknown state is never used again.
	if err != nil || ctx.Err() != nil {
		s.disconnect()
	}
	return err
}

func (s *sender) disconnect() {
	if s.link != nil {
		s.link.close()
	}
	s.link, s.stopped = nil, ""
}

// problemOf makes this host's own failures fault.Internal, so that its full disk is not taken for the standby's.
func problemOf(err error) *fault.Error {
	problem := fault.From(err)
	if _, far := errors.AsType[farEnd](err); far || err == nil {
		return problem
	}
	switch problem.Kind {
	case fault.Conflict, fault.Invalid:
		return problem
	case fault.Internal:
		return fault.Hide(fault.Internal, "the changes could not be sent", err)
	}
	const preface = "the guest's host could not send the changes: %s"
	return fault.New(fault.Internal, preface, problem.Message).WithDetail(preface, problem)
}

func (s *sender) noteOutcome(ctx context.Context, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, now := s.last.Problem, problemOf(err)
	s.last.Problem = now
	if (before == nil) == (now == nil) && (now == nil || now.Message == before.Message) {
		return
	}
	s.service.changed.Send()
	if now != nil {
		s.service.Log.InfoContext(ctx, "a round did not reach the standby", "server", s.ServerID, "reason", err)
	}
}

func (s *sender) noteInstant(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.At.IsZero() != at.IsZero() {
		s.service.changed.Send()
	}
	s.last.At = at
}

func (s *sender) noteResync(ctx context.Context, disk, why string) {
	s.service.Log.InfoContext(ctx, "reading a whole disk for its standby",
		"server", s.ServerID, "disk", disk, "reason", why)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last.Resync, s.last.ResyncAt = why, time.Now()
}

func (s *sender) status() wire.ReplicationStatus {
	s.mu.Lock()
	status := s.last
	s.mu.Unlock()
	status.BytesSent = s.sent.Load()
	status.Progress = wire.Progress{Done: s.progress.Done.Load(), Total: s.progress.Total.Load()}
	if !status.At.IsZero() {
		status.Lag = max(time.Since(status.At), 0)
	}
	if task := s.gate.heldBy(); task != "" && (status.At.IsZero() || status.Lag > 2*s.service.Interval) {
		status.Problem = fault.New(fault.Conflict, "the next round waits for the task %s", task)
	}
	return status
}

var errNotSending = fault.New(fault.Conflict, "the server's host is not sending to a standby yet")

// CatchUp brings a copy's standby up to date for a move, and returns the checkpoint that it then holds. Only a task
// may call it.
func (s *Service) CatchUp(ctx context.Context, g *guest.Guest, copyID string) (checkpoint string, sent int64, _ error) {
	sender := s.senderOf(g.ID)
	if sender == nil || sender.Copy != copyID {
		return "", 0, errNotSending
	}
	before := sender.sent.Load()
	err := sender.withRound(ctx, g.Progress, func(r *round) error {
		if err := r.run(ctx); err != nil {
			return err
		}
		checkpoint, sender.pausedUntil = sender.link.state.Point.Checkpoint, time.Now().Add(min(moveGrace, 10*s.Interval))
		return nil
	})
	if err == nil {
		err = g.Journal.UpdateCopy(&journal.Copy{ID: copyID}, func(c *journal.Copy) {
			c.Point = journal.Point{Checkpoint: checkpoint}
		})
	}
	return checkpoint, sender.sent.Load() - before, err
}

func (s *Service) verify(ctx context.Context, task tasks.Task, ref wire.CopyRef) (wire.StandbyComparison, error) {
	var result wire.StandbyComparison
	sender := s.senderOf(task.ServerID)
	if sender == nil || sender.Copy != ref.Copy {
		return result, errNotSending
	}
	err := sender.withRound(ctx, task.Progress, func(r *round) error {
		defer sender.disconnect() // The comparison of snapshots has no end of its own.
		r.comparison = &result
		return r.run(ctx)
	})
	// The conductor would send the task again for as long as the standby is away.
	if failure := fault.From(err); failure != nil && failure.Kind == fault.Unavailable && ctx.Err() == nil {
		err = fault.Hide(fault.Conflict, failure.Message, err)
	}
	return result, err
}
