package panics_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
)

func TestAPanicIsAFaultWhoseCauseOnlyAdministratorsRead(t *testing.T) {
	var logged strings.Builder
	err := panics.Catch(t.Context(), slog.New(slog.NewTextHandler(&logged, nil)), func() error { panic("at 10.1.2.3") })
	assert.True(t, panics.Caught(err))
	assert.Equal(t, "an unexpected error occurred", fault.From(err).For(false))
	assert.Equal(t, "an unexpected error occurred: panic: at 10.1.2.3", fault.From(err).For(true))
	assert.Contains(t, logged.String(), "panics_test.go")
}

func TestALoopIsStartedAgainUntilItReturns(t *testing.T) {
	runs := 0
	panics.Restart(t.Context(), slog.New(slog.DiscardHandler), func() {
		runs++
		if runs < 3 {
			panic("again")
		}
	})
	assert.Equal(t, 3, runs)
}
