package share

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachHolderTakesHalfOfWhatTheOthersLeave(t *testing.T) {
	slots := Slots{Total: 16}
	var releases []func()
	fill := func(holder string) int {
		for {
			release, held := slots.Take(holder)
			if release == nil {
				return held
			}
			releases = append(releases, release)
		}
	}
	assert.Equal(t, []int{8, 4, 2, 1}, []int{fill("a"), fill("b"), fill("c"), fill("d")})
	for _, release := range releases {
		release()
		release()
	}
	assert.Equal(t, 8, fill("e"))
}

func TestAHolderWaitsOnlyBehindItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queues Queues
		for range Cores() {
			leave, err := queues.Enter(t.Context(), "a", 2*FullWeight)
			require.NoError(t, err)
			defer leave()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 1)
		defer cancel()
		_, err := queues.Enter(ctx, "b", FullWeight)
		require.NoError(t, err)
		_, err = queues.Enter(ctx, "a", 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
