package placement

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
)

func TestAMoveThatHasWaitedTakesASideLaneOrIsTurnedAwayInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(nil, 3)
		p.lanes[0] <- struct{}{}
		began := time.Now()
		lane, release, err := p.takeLane(t.Context(), true)
		require.NoError(t, err)
		assert.NotZero(t, lane)
		assert.Equal(t, longestTurn, time.Since(began))
		release()

		p.lanes[1] <- struct{}{}
		p.lanes[2] <- struct{}{}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		_, _, err = p.takeLane(ctx, true)
		assert.True(t, fault.Is(err, fault.TooMany), err)
		assert.NoError(t, ctx.Err())
	})
}
