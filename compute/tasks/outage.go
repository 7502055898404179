package tasks

import (
	"errors"
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// outage is an unbroken series of one operation's tasks that have failed with fault.Unavailable.
type outage struct {
	generation int64
	since      time.Time
}

// limitOutage turns fault.Unavailable, which is retried, into a final failure once the hypervisor has hung or
// has been unreachable for limit. A short outage, such as a restart of libvirtd, only delays the step.
func (s *server) limitOutage(generation int64, limit time.Duration, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !fault.Is(err, fault.Unavailable) {
		s.outage = outage{}
		return err
	}
	if s.outage.generation != generation || s.outage.since.IsZero() {
		s.outage = outage{generation, time.Now()}
	}
	_, hung := errors.AsType[virt.HungError](err)
	if !hung && time.Since(s.outage.since) < limit {
		return err
	}
	final := *fault.From(err)
	final.Kind = fault.Internal
	return &final
}
