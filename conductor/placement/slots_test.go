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

func TestAMoveThatHasWaitedTakesAnotherSlotOrIsRefusedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(nil, 3)
		p.slots[0] <- struct{}{}
		began := time.Now()
		slot, release, err := p.takeSlot(t.Context(), true)
		require.NoError(t, err)
		assert.NotZero(t, slot)
		assert.Equal(t, maxHoldTime, time.Since(began))
		release()

		p.slots[1] <- struct{}{}
		p.slots[2] <- struct{}{}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		_, _, err = p.takeSlot(ctx, true)
		assert.True(t, fault.Is(err, fault.TooMany), err)
		assert.NoError(t, ctx.Err())
	})
}
