package serve

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	fleetapi "github.com/ferry/ferry/api/fleet"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/master"
	"github.com/ferry/ferry/fleet/minion"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
)

// fleetCommand is `ferry serve master` or `ferry serve minion`.
func fleetCommand(role Role, short string, flags *settings) *cobra.Command {
	overridden := map[string]string{
		"log-level": "log.level", "pid-file": string(role) + ".pid_file", "user": string(role) + ".user",
	}
	cmd := &cobra.Command{
		Use: string(role), Short: short, Args: cobra.NoArgs,
		Long: short + ".\n\nSIGUSR1 logs the stack of every goroutine. SIGUSR2 writes profiles to the state directory.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			for name, key := range overridden {
				if flag := cmd.Flag(name); flag.Changed {
					flags.overrides = append(flags.overrides, key+"="+flag.Value.String())
				}
			}
			cfg, err := flags.load(role.check(nil))
			if err != nil {
				return err
			}
			log := NewLogger(cmd.ErrOrStderr(), cfg.Log).With("role", role)
			d, run := daemon{cfg.Master.StatePath, cfg.Master.PIDFile, cfg.Master.User}, serveMaster
			if role == Minion {
				d, run = daemon{cfg.Minion.StatePath, cfg.Minion.PIDFile, cfg.Minion.User}, minion.Run
				log = log.With("minion", cmp.Or(cfg.Minion.ID, cfg.Compute.Host))
			}
			log.Info("starting", "version", build.Version())
			return d.run(cmd.Context(), cmd.ErrOrStderr(), log, func() error {
				return role.monitored(flags.context(cmd), cfg, func(ctx context.Context) error { return run(ctx, cfg, log) })
			})
		},
	}
	cmd.Flags().StringP("log-level", "l", "", "the `LEVEL` to log at: debug, info, warn or error")
	cmd.Flags().String("pid-file", "", "the `FILE` to keep the process id in")
	cmd.Flags().StringP("user", "u", "", "the `ACCOUNT` to switch to")
	return cmd
}

// serveMaster opens the backends while the master is already running, so that it can start during an outage.
func serveMaster(ctx context.Context, cfg config.Config, log *slog.Logger) error {
	var opened Backends
	err := runMaster(ctx, cfg, log,
		func(ctx context.Context) (_ *db.DB, err error) {
			opened.DB, err = awaitDatabase(ctx, cfg.Database, log)
			if err != nil {
				return nil, err
			}
			return opened.DB, schema.Check(ctx, opened.DB)
		},
		func(ctx context.Context) (_ rpc.Transport, err error) {
			opened.Transport, err = awaitBroker(ctx, cfg.Bus, log)
			return opened.Transport, err
		})
	if opened.DB != nil {
		err = errors.Join(err, opened.DB.Close())
	}
	if opened.Transport != nil {
		err = errors.Join(err, opened.Transport.Close())
	}
	return err
}

func runMaster(
	ctx context.Context, cfg config.Config, log *slog.Logger,
	database func(context.Context) (*db.DB, error), broker func(context.Context) (rpc.Transport, error),
) error {
	return master.Run(ctx, cfg, master.Backends{
		Database: database,
		Node: func(ctx context.Context) (*rpc.Node, error) {
			transport, err := broker(ctx)
			if err != nil {
				return nil, err
			}
			watchBroker(ctx, transport)
			return rpc.NewNode(ctx, transport, cfg.Bus.ResponseTimeout.Duration, log)
		},
		ServeSocket: func(ctx context.Context, socket net.Listener, local func() (*store.Store, error)) error {
			return fleetapi.ServeSocket(ctx, socket, local, log)
		},
	}, log)
}
