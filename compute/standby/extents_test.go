package standby

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/virt"
)

func blocksIn(parts []virt.Extent) (numbers []int64) {
	for _, part := range parts {
		for n := part.Offset / blockSize; n*blockSize < endOf(part); n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func asSet(numbers []int64) []int64 { return slices.Compact(slices.Sorted(slices.Values(numbers))) }

func TestExtentsBehaveAsSetsOfBlocks(t *testing.T) {
	parts := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) virt.Extent {
		return virt.Extent{
			Offset: 4096 * rapid.Int64Range(0, 400).Draw(r, "offset"),
			Length: 4096 * rapid.Int64Range(1, 90).Draw(r, "length"),
		}
	}), 0, 6)
	rapid.Check(t, func(r *rapid.T) {
		a, b := parts.Draw(r, "a"), parts.Draw(r, "b")
		require.Equal(r, asSet(blocksIn(slices.Concat(a, b))), blocksIn(union(a, b)))

		rest := slices.DeleteFunc(asSet(blocksIn(a)), func(n int64) bool { return slices.Contains(blocksIn(b), n) })
		require.Equal(r, asSet(rest), blocksIn(union(a).without(union(b))))

		var batched []int64
		for batch := range union(a).batches(3 * blockSize) {
			require.LessOrEqual(r, batch.bytes(), int64(3*blockSize))
			batched = append(batched, blocksIn(batch)...)
		}
		require.Equal(r, asSet(blocksIn(a)), batched)
	})
}

func TestZerosAreSentWithoutTheirData(t *testing.T) {
	data := make([]byte, 4*blockSize+512)
	data[2*blockSize+7], data[3*blockSize] = 1, 1
	assert.Equal(t, []blocks{
		{Extent: virt.Extent{Offset: maxData, Length: 2 * blockSize}},
		{virt.Extent{Offset: maxData + 2*blockSize, Length: 2 * blockSize}, data[2*blockSize : 4*blockSize]},
		{Extent: virt.Extent{Offset: maxData + 4*blockSize, Length: 512}},
	}, slices.Collect(runsOf(data, maxData)))
}

func TestATaskInterruptsARoundAndHoldsTheNextOneBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Options{})
		outcomes := make(chan error, 2)
		var rounds atomic.Int64
		go func() {
			for range 2 {
				outcomes <- s.gateOf("server").run(t.Context(), func(ctx context.Context) error {
					if rounds.Add(1) == 1 {
						<-ctx.Done()
					}
					return ctx.Err()
				})
			}
		}()
		synctest.Wait()
		release := s.Hold("server", "backup")
		synctest.Wait()
		assert.ErrorIs(t, <-outcomes, errInterrupted)
		assert.EqualValues(t, 1, rounds.Load())
		release()
		assert.NoError(t, <-outcomes)
	})
}
