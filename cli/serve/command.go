package serve

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler"
	"github.com/ferry/ferry/scheduler/plugin"
)

// settings are the flags that name a configuration.
type settings struct {
	path      string
	overrides []string
}

func (s *settings) bind(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&s.path, "config", "/etc/ferry/ferry.toml", "the configuration `FILE`")
	cmd.PersistentFlags().StringArrayVar(&s.overrides, "set", nil, "override a setting, as `KEY=VALUE`")
}

func (s *settings) load() (config.Config, error) { return config.Load(s.path, s.overrides...) }

// Command is `ferry serve`.
func Command(plugins ...plugin.Plugin) *cobra.Command {
	var flags settings
	cmd := &cobra.Command{Use: "serve", Short: "Run one role, as in production", Example: "  ferry serve conductor --config /etc/ferry/ferry.toml"}
	flags.bind(cmd)
	for role, short := range map[Role]string{
		API:       "Serve the HTTP APIs",
		Conductor: "Run the operations on servers",
		Scheduler: "Pick hosts for servers",
		Compute:   "Be this host's agent",
	} {
		cmd.AddCommand(&cobra.Command{
			Use: string(role), Short: short, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				cfg, err := flags.load()
				if err != nil {
					return err
				}
				log := NewLogger(cmd.ErrOrStderr(), cfg.Log).With("role", role)
				if role == Compute {
					log = log.With("host", cfg.Compute.Host)
				}
				return role.serve(cmd.Context(), cfg, plugins, log)
			},
		})
	}
	cmd.AddCommand(fleetCommand(Master, "Carry jobs to one cluster's minions", &flags), fleetCommand(Minion, "Run jobs on this host", &flags))
	return cmd
}

var errNoBroker = errors.New("bus.transport_url is not set: roles in separate processes need RabbitMQ (`ferry dev` needs none)")

func (role Role) serve(ctx context.Context, cfg config.Config, plugins []plugin.Plugin, log *slog.Logger) (err error) {
	if role == Scheduler {
		if err := scheduler.CheckConfig(cfg.Scheduler, plugins...); err != nil {
			return err
		}
	}
	if cfg.Bus.TransportURL == "" {
		return errNoBroker
	}
	backends := Backends{Plugins: plugins}
	if role != Compute {
		if backends.DB, err = awaitDatabase(ctx, cfg.Database, log); err != nil {
			return err
		}
		defer func() { _ = backends.DB.Close() }()
		if err := backends.DB.CheckSchema(ctx); err != nil {
			return err
		}
	}
	if backends.Transport, err = rpc.DialRabbit(ctx, cfg.Bus.TransportURL, log); err != nil {
		return err
	}
	return errors.Join(role.Run(ctx, cfg, backends, log), backends.Transport.Close())
}
