package backupstore

import (
	"cmp"
	"context"
	"sync"
	"unsafe"
	"weak"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// workers is how many packs a process works on at once, for all its backups and restores together.
	workers = 3
	// headroom is more than encryption adds to a pack. A pack that starts there can be encrypted in place, since
	// the output never catches up with the input.
	headroom = 8 << 10
	// bufferSize holds a full pack, also when it is encrypted.
	bufferSize = (packBlocks + 2) * blockSize
	// baseBlocks is how much of a base is read at once.
	baseBlocks = 16
)

// buffers is the memory for one pack. The nil value has none, and makes its users allocate.
type buffers struct{ object, base []byte }

// stored holds an object as the store has it.
func (b *buffers) stored() []byte {
	if b == nil {
		return nil
	}
	if b.object == nil {
		b.object = inHugePages(bufferSize)
	}
	return b.object
}

// inHugePages allocates memory that is mostly contiguous, if the kernel agrees. Direct I/O then needs far fewer
// segments, which on a virtual disk made it five times as fast.
func inHugePages(size int) []byte {
	const hugePage = 2 << 20
	spare := make([]byte, size+hugePage)
	aligned := spare[-uintptr(unsafe.Pointer(&spare[0]))%hugePage:][:size:size]
	_ = unix.Madvise(aligned[:size/hugePage*hugePage], unix.MADV_HUGEPAGE)
	return aligned
}

// plain holds an object that is to be put, and overlaps stored.
func (b *buffers) plain() []byte { return b.stored()[headroom:] }

func (b *buffers) ofBase() []byte {
	b.base = sized(b.base, baseBlocks*blockSize)
	return b.base
}

// bufferPool has a slot for each worker. The pointers are weak, so that an idle process gives the memory back.
type bufferPool chan weak.Pointer[buffers]

func newBufferPool() bufferPool {
	pool := make(bufferPool, workers)
	for range workers {
		pool <- weak.Pointer[buffers]{}
	}
	return pool
}

// with waits its turn for buffers. It drops them after an error, since a request that timed out may still use them.
func (p bufferPool) with(ctx context.Context, work func(*buffers) error) error {
	var b *buffers
	select {
	case slot := <-p:
		b = cmp.Or(slot.Value(), &buffers{})
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var kept *buffers
	defer func() { p <- weak.Make(kept) }()
	err := work(b)
	if err == nil {
		kept = b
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
