//go:build hosts

package hosts_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
)

// ranOn checks that the guest is still in its first boot, and that its log counts its writes with no gap.
func (s *server) ranOn() {
	s.t.Helper()
	_, err := guest.AwaitWrite(ctx, func(context.Context) (string, error) { return s.console(), nil })
	require.NoError(s.t, err)
	require.Contains(s.t, s.console(), "READY boot=1 ")
	require.Equal(s.t, 1, strings.Count(s.console(), "READY"))
}

// migratesLiveAndBack then restarts the guest, so that it checks all that it has written.
func (s *server) migratesLiveAndBack() {
	s.t.Helper()
	for _, to := range []*machine{s.host2, s.host1} {
		s.does(s.api.StartMove(ctx, s.id, client.MoveOptions{Live: true}))
		s.t.Log(s.ferry("move", "show", s.id))
		s.ranOn()
		s.settledOn(to)
	}
	s.restarted(2, before)
}

func TestAGuestMigratesLiveAndBack(t *testing.T) {
	c := onLocalDisks(t)
	c.boot(c.host1).migratesLiveAndBack()
}

func TestOnNFSAGuestMigratesLiveAndBack(t *testing.T) {
	c := onNFS(t)
	c.boot(c.host1).migratesLiveAndBack()
}
