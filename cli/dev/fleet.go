package dev

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	domain "github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
)

func minionName(host string) string { return "minion-" + host }

// configureMinions gives each host's minion an accepted key, and a systemctl that controls only that host.
func (c *cloud) configureMinions(
	ctx context.Context, hosts []config.Config,
) (minions []config.Config, accepted []store.KeyRef, err error) {
	program, programErr := os.Executable()
	master, err := protocol.LoadIdentity(c.cfg.Master.StatePath)
	if err := cmp.Or(programErr, err); err != nil {
		return nil, nil, err
	}
	keys := store.New(c.backends.DB, c.cfg)
	var pending []store.KeyRef
	for _, cfg := range hosts {
		name := cfg.Compute.Host
		cfg.Bus = config.Default().Bus
		cfg.Minion.ID, cfg.Minion.StatePath, cfg.Minion.PIDFile = name, c.path("hosts", name, "minion"), ""
		cfg.Minion.Master, cfg.Minion.MasterFingerprint = c.masterAddress, master.Fingerprint
		cfg.Minion.Systemctl = config.List{program, "dev", "systemctl", c.path("run", controlSocket), name}
		minions = append(minions, cfg)

		identity, err := protocol.LoadIdentity(cfg.Minion.StatePath)
		if err != nil {
			return nil, nil, err
		}
		ref := store.KeyRef{Name: name, Fingerprint: identity.Fingerprint}
		key, err := keys.Enrol(ctx, store.Applicant{KeyRef: ref, Cluster: cfg.Fleet.Cluster, Address: "127.0.0.1"},
			cfg.Master.MaxWaitingKeys+len(hosts))
		switch {
		case err != nil:
			return nil, nil, err
		case key.Cluster != cfg.Fleet.Cluster:
			return nil, nil, fmt.Errorf(
				"the minions of %s are in cluster %s: give --set fleet.cluster=%[2]s, or another --dir",
				c.dir,
				key.Cluster,
			)
		case key.State == execution.KeyPending:
			pending = append(pending, ref)
		case key.State == execution.KeyAccepted:
			accepted = append(accepted, ref)
		}
	}
	if len(pending) > 0 {
		err = keys.Accept(ctx, domain.Caller{UserName: "ferry dev"}, pending)
	}
	return minions, append(accepted, pending...), err
}

// minionsConnected returns a probe that passes once the minion of every key has connected. Connections from
// before this call do not count, since the database may remember them from the last run.
func (c *cloud) minionsConnected(ctx context.Context, keys []store.KeyRef) func() error {
	began, fleet := time.Now(), store.New(c.backends.DB, c.cfg)
	return func() error {
		roster, err := fleet.Roster(ctx, c.cfg.Fleet.Cluster)
		notConnected := func(key store.KeyRef) bool {
			m := roster.Find(key.Name)
			return m != nil && (m.Status != store.Online || m.SeenAt.Before(began))
		}
		if err == nil && slices.ContainsFunc(keys, notConnected) {
			err = fmt.Errorf("not all %d minions have connected", len(keys))
		}
		return err
	}
}

// grantFleetRole lets admin run commands on hosts. Only `ferry dev` gives admin that role when it creates the
// user.
func (c *cloud) grantFleetRole(ctx context.Context) error {
	user, userErr := db.One[accountdb.User](c.backends.DB.Read(ctx).Where("name = ?", identity.Admin), db.ErrNoRow)
	project, err := db.One[accountdb.Project](c.backends.DB.Read(ctx).Where("name = ?", identity.Admin), db.ErrNoRow)
	if err := cmp.Or(userErr, err); err != nil {
		return err
	}
	return identity.New(c.backends.DB, c.cfg.API).
		Grant(ctx, accountdb.RoleGrant{UserID: user.ID, ProjectID: project.ID, Role: domain.RoleFleet})
}
