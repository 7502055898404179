//go:build bench

package downtime_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/release"
)

func TestOffTimeBesideTheLastRelease(t *testing.T) {
	released, err := release.Program()
	require.NoError(t, err)
	moves, programs := map[string][]move{}, []string{released, thisBuild}
	migrate := map[string]func() move{}
	for _, program := range programs {
		r := newRigOf(t, program, "")
		s := r.stoppedServer(guest.Idle, 100)
		defer s.Delete()
		r.plainStart(s)
		r.awaitWorkload(s)
		migrate[program] = func() move { return r.migrate(s) }
	}
	// The clouds take turns, since the machine's speed changes by the minute.
	for range 4 * runs {
		for _, program := range programs {
			moves[program] = append(moves[program], migrate[program]())
		}
		slices.Reverse(programs)
	}
	off := func(program string) float64 { return median(moves[program], func(m move) float64 { return m.off }) }
	fmt.Printf("\nOff time: the last release %.3f s, this build %.3f s.\n\n", off(released), off(thisBuild))
	// Single moves vary by more than a tenth, so a smaller difference could not be told from chance.
	atMost(t, "off time against the last release's", 1.1, off(thisBuild)/off(released))
}
