//go:build bench

package downtime_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/release"
)

func TestOffTimeBesideTheLastRelease(t *testing.T) {
	released, err := release.Program()
	require.NoError(t, err)
	moves := map[string][]move{}
	// This order cancels a steady drift in the machine's speed.
	for _, program := range []string{released, thisBuild, thisBuild, released} {
		require.True(t, t.Run("moves", func(t *testing.T) {
			r := newRigOf(t, program, "")
			s := r.stoppedServer(guest.Idle, 100)
			defer s.Delete()
			r.plainStart(s)
			for range 2 * runs {
				moves[program] = append(moves[program], r.migrate(s))
			}
		}))
	}
	off := func(program string) float64 { return median(moves[program], func(m move) float64 { return m.off }) }
	fmt.Printf("\nOff time: the last release %.3f s, this build %.3f s.\n\n", off(released), off(thisBuild))
	// Two series of one build differ by up to a tenth.
	atMost(t, "off time against the last release's", 1.1, off(thisBuild)/off(released))
}
