// Package share divides what a process can do at once among its users, so that none can take it all.
package share

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Cores is how many processors one user may keep busy: half of them.
func Cores() int64 { return int64(max(runtime.GOMAXPROCS(0)/2, 1)) }

// Slots limits how many things each holder has in progress. A request over the limit is refused, and does not
// wait. Each holder may take half of the slots that the others leave free. The zero value has no limit.
type Slots struct {
	// Total is the limit for all holders together, and Each is the limit for one. 0 means no limit.
	Total, Each int

	mu    sync.Mutex
	held  map[string]int
	taken int
}

// Take gives a holder one more slot, until release is called. If it refuses, release is nil. In both cases
// held is the number of slots that the holder had before.
func (s *Slots) Take(holder string) (release func(), held int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held = s.held[holder]
	if s.Each > 0 && held >= s.Each || s.Total > 0 && held >= s.Total-s.taken {
		return nil, held
	}
	if s.held == nil {
		s.held = map[string]int{}
	}
	s.held[holder], s.taken = held+1, s.taken+1
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.taken--
		s.held[holder]--
		if s.held[holder] == 0 {
			delete(s.held, holder)
		}
	}), held
}

// Queues gives each holder a queue of its own, so that it waits only behind itself. The zero value is ready
// for use.
type Queues struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	*semaphore.Weighted
	users int
}

// FullWeight is the weight of work that keeps one processor busy. A holder may have Cores() times that weight in
// progress.
const FullWeight = 1 << 20

// Enter waits until the holder may start work of the given weight. It fails only if ctx ends.
func (q *Queues) Enter(ctx context.Context, holder string, weight int64) (leave func(), err error) {
	q.mu.Lock()
	own := q.queues[holder]
	if own == nil {
		if q.queues == nil {
			q.queues = map[string]*queue{}
		}
		own = &queue{Weighted: semaphore.NewWeighted(Cores() * FullWeight)}
		q.queues[holder] = own
	}
	own.users++
	q.mu.Unlock()
	forget := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		own.users--
		if own.users == 0 {
			delete(q.queues, holder)
		}
	}
	weight = min(weight, FullWeight)
	if err := own.Acquire(ctx, weight); err != nil {
		forget()
		return func() {}, err
	}
	return sync.OnceFunc(func() {
		own.Release(weight)
		forget()
	}), nil
}
