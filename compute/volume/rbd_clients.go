package volume

import (
	"context"
	"sync"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
)

// recordDelay lets the tasks of one operation share a record, and keeps the work out of a move's downtime.
const recordDelay = 500 * time.Millisecond

// recorder knows the servers whose guests may have opened images since their clients were last recorded.
type recorder struct {
	due  sync.Map
	wake wakeup.Signal
}

// TaskEnded has the clients of a server's images recorded soon, since any task may have opened one.
func (s *Service) TaskEnded(serverID string) {
	if s.guests.Pool != nil {
		s.recorder.due.Store(serverID, true)
		s.recorder.wake.Send()
	}
}

// RunRecorder keeps the address of each guest's client in the pool until ctx ends, so that another host can
// blocklist it once this one is lost. It tries again every retry while Ceph is down.
func (s *Service) RunRecorder(ctx context.Context, retry time.Duration) {
	for serverID := range s.guests.Journal.Copies() {
		s.TaskEnded(serverID)
	}
	for {
		select {
		case <-s.recorder.wake:
		case <-ctx.Done():
		}
		if backoff.Sleep(ctx, recordDelay) != nil {
			return
		}
		var failed []string
		for key := range s.recorder.due.Range {
			s.recorder.due.Delete(key)
			if err := s.recordClients(ctx, key.(string)); err != nil && ctx.Err() == nil {
				s.guests.Log.WarnContext(ctx, "cannot record a guest's address in Ceph", "server", key, "error", err)
				failed = append(failed, key.(string))
			}
		}
		for _, serverID := range failed {
			time.AfterFunc(retry, func() { s.TaskEnded(serverID) })
		}
	}
}

func (s *Service) recordClients(ctx context.Context, serverID string) error {
	for _, c := range s.guests.Journal.Entry(serverID).Copies() {
		if c.Role != journal.Active {
			continue
		}
		for _, image := range c.Machine.Images() {
			if err := s.guests.Pool.RecordClients(ctx, image); err != nil && !fault.Is(err, fault.NotFound) {
				return err
			}
		}
	}
	return nil
}
