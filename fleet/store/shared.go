package store

import (
	"context"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

const (
	maxShared     = 256
	sharedTimeout = 15 * time.Second
)

type sharedWrite struct {
	fn   func(*change) error
	done chan error
}

// writeShared is write in one transaction with whatever else is waiting, so that thousands of
// minions cost tens of commits. If ctx ends first, fn may still run.
func (s *Store) writeShared(ctx context.Context, fn func(*change) error) error {
	w := &sharedWrite{fn, make(chan error, 1)}
	s.mu.Lock()
	s.queue = append(s.queue, w)
	if !s.committing {
		s.committing = true
		go s.drain()
	}
	s.mu.Unlock()
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) drain() {
	for {
		s.mu.Lock()
		n := min(len(s.queue), maxShared)
		batch := s.queue[:n]
		s.queue = s.queue[n:]
		if n == 0 {
			s.queue, s.committing = nil, false
		}
		s.mu.Unlock()
		if n == 0 {
			return
		}
		s.commit(batch)
	}
}

func (s *Store) commit(batch []*sharedWrite) {
	ctx, cancel := context.WithTimeout(context.Background(), sharedTimeout)
	defer cancel()
	err := s.write(ctx, func(c *change) error {
		for _, w := range batch {
			if err := w.fn(c); err != nil {
				return err
			}
		}
		return nil
	})
	// One bad write must not fail its neighbours.
	separately := err != nil && len(batch) > 1 && !fault.Is(err, fault.Unavailable)
	for i, w := range batch {
		if separately {
			s.commit(batch[i : i+1])
		} else {
			w.done <- err
		}
	}
}
