package backupstore

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// workers is how many packs a process works on at once, for all its backups and restores together.
	workers = 4
	// bufferSize holds a full pack, also when it is encrypted.
	bufferSize = headSize + packBlocks*blockSize + 2*blockSize
)

// buffers is the memory for one pack. The nil value has none, and makes its users allocate.
type buffers struct{ first, second []byte }

func (b *buffers) main() []byte {
	if b == nil {
		return nil
	}
	b.first = sized(b.first, bufferSize)
	return b.first
}

// scratch holds a pack's encrypted form, or a base's blocks.
func (b *buffers) scratch() []byte {
	if b == nil {
		return nil
	}
	b.second = sized(b.second, bufferSize)
	return b.second
}

type bufferPool struct {
	inUse chan struct{}
	free  sync.Pool
}

// with waits its turn for buffers. It drops them after an error, since a request that timed out may still use them.
func (p *bufferPool) with(ctx context.Context, work func(*buffers) error) error {
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	b, _ := p.free.Get().(*buffers)
	if b == nil {
		b = &buffers{}
	}
	err := work(b)
	if err == nil {
		p.free.Put(b)
	}
	return err
}

// inParallel calls work for each number below n, and stops at the first error.
func inParallel(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for i := 0; i < n && inner.Err() == nil; i++ {
		group.Go(func() error { return work(inner, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// Progress is told how many bytes have been worked through, of those known so far. Its calls do not overlap.
type Progress func(done, total int64)

type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) add(done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done, m.total = m.done+done, m.total+total
	if m.report != nil {
		m.report(m.done, m.total)
	}
}
