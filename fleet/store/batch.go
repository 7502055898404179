package store

import (
	"context"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

const (
	maxBatchedWrites = 256
	batchTimeout     = 15 * time.Second
)

type batchedWrite struct {
	fn   func(*change) error
	done chan error
}

// writeBatched is like write, but shares one transaction with the other writes that are waiting, so that
// thousands of minions cost tens of commits. If ctx ends first, fn may still run.
func (s *Store) writeBatched(ctx context.Context, fn func(*change) error) error {
	w := &batchedWrite{fn, make(chan error, 1)}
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
		n := min(len(s.queue), maxBatchedWrites)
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

func (s *Store) commit(batch []*batchedWrite) {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	err := s.write(ctx, func(c *change) error {
		for _, w := range batch {
			if err := w.fn(c); err != nil {
				return err
			}
		}
		return nil
	})
	// If the batch failed, each write is tried again alone, so that one bad write does not fail the others.
	separately := err != nil && len(batch) > 1 && !fault.Is(err, fault.Unavailable)
	for i, w := range batch {
		if separately {
			s.commit(batch[i : i+1])
		} else {
			w.done <- err
		}
	}
}
