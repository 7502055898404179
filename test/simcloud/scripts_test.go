package simcloud_test

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/fleet/store"
	domain "github.com/ferry/ferry/internal/cloud"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func init() {
	otherScenarios = append(otherScenarios, scenario{"migrate with scripts", func(c *cloud) func() {
		if c.cfg.Fleet.BeforeMove == "" {
			c.startFleet()
		}
		return actionScenario("", Migrate).prepare(c)
	}})
}

// startFleet has every later move run a script before and after.
func (c *cloud) startFleet() {
	require.NoError(c.t, c.cfg.Override("fleet.before_move=hook", "fleet.after_move=hook"))
	c.startMinions(map[string]string{"hook": "true"})
	c.interceptConductor(c.interceptor)
}

// startMinions adds the scripts to the catalogue, and starts a master and a minion for each host.
func (c *cloud) startMinions(scripts map[string]string) {
	ctx, address := c.t.Context(), "127.0.0.1:"+services.FreePort(c.t)
	require.NoError(c.t, c.cfg.Override("fleet.deadline=5m", "minion.systemctl=/bin/false",
		"master.listen="+address, "minion.master="+address, "master.state_path="+filepath.Join(c.dir, "master")))
	fleet := store.New(c.backends.DB, c.cfg)
	var err error
	for name, body := range scripts {
		_, err = fleet.AddScript(ctx, domain.Caller{}, name, []byte(body))
		require.NoError(c.t, err)
	}
	for name := range c.hosts {
		cfg := c.cfg
		cfg.Minion.ID, cfg.Minion.StatePath = name, filepath.Join(c.dir, "minion-"+name)
		cfg.Minion.Token, _, err = fleet.NewToken(ctx, domain.Caller{}, "", name, time.Hour)
		require.NoError(c.t, err)
		c.background("minion-"+name, func(ctx context.Context) error {
			return serve.Minion.Run(ctx, cfg, serve.Backends{}, c.log)
		})
	}
	c.startRole(serve.Master)
	Until(c.t, "the minions have enrolled", func() bool {
		roster, err := fleet.Roster(ctx, "")
		notOnline := func(m store.Minion) bool { return m.Status != store.Online }
		return err == nil && len(slices.DeleteFunc(roster.Minions, notOnline)) == len(c.hosts)
	})
}
